"""conda's environment.yml, full exports too."""

import re
from collections.abc import Iterator

import yaml

from cudaplan.model.project import Index, Project, ProjectFile, Span
from cudaplan.projects.matchspec import read_spec
from cudaplan.projects.requirements import read_lines
from cudaplan.projects.strings import Located, Locator


class _Loader(yaml.composer.Composer, yaml.CBaseLoader):
    """libyaml's parser, for speed, under the composer written in Python: the one in C crashes on deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)


def parse_environment(file: ProjectFile) -> Project:
    locator = Locator(file)
    keys = _mapping(_compose(locator))
    if "dependencies" not in keys:
        raise locator.error(0, "an environment file needs a `dependencies:` list.")
    dependencies = _list(keys["dependencies"], "dependencies", locator)
    specs = [read_spec(item) for item in _strings(dependencies, locator, also="pip")]
    channels = _strings(_list(keys.get("channels"), "channels", locator), locator)
    name = keys.get("name")
    project = Project(
        (file,),
        entries=tuple(spec for spec in specs if spec.name != "python"),
        python=tuple(spec for spec in specs if spec.name == "python"),
        indexes=tuple(
            Index(item.value, "channel", item.place, item.span(), tool="conda") for item in channels
        ),
        name=name.value if isinstance(name, yaml.ScalarNode) and name.value not in ("", "null") else None,
    )
    for node in dependencies.value if dependencies else ():
        if pip := _mapping(node).get("pip"):
            project = read_lines(_strings(_list(pip, "pip", locator), locator), project)
    return project


def _compose(locator: Locator) -> yaml.Node | None:
    # PyYAML refuses a tab even where YAML allows one, as before a comment.
    # A surrogate stands for a byte of another encoding, most likely in a comment.
    text = re.sub("[\ud800-\udfff]", "?", locator.file.text.replace("\t", " "))
    # libyaml leaves the byte-order mark out of its offsets. A line break in its place keeps them true.
    text = f"\n{text[1:]}" if text.startswith("\ufeff") else text
    try:
        node: yaml.Node | None = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise locator.error(mark.index if mark else 0, f"this is not valid YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        offset = len(text.encode()[: error.position].decode(errors="ignore"))
        raise locator.error(offset, "this is not valid YAML: it holds a control character.") from None
    except RecursionError:
        raise locator.error(0, "its lists are nested too deeply.") from None
    return node


def _mapping(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _list(node: yaml.Node | None, key: str, locator: Locator) -> yaml.SequenceNode | None:
    if node is None or isinstance(node, yaml.SequenceNode):
        return node
    if isinstance(node, yaml.ScalarNode) and node.value in ("", "null", "~"):
        return None
    raise locator.error(
        node.start_mark.index, f"`{key}:` must be a list, each item after a dash and a space."
    )


def _strings(items: yaml.SequenceNode | None, locator: Locator, also: str = "") -> Iterator[Located]:
    """`also`: the key of a mapping that may stand among them."""
    for node in items.value if items else ():
        start, end = node.start_mark.index, node.end_mark.index
        if not isinstance(node, yaml.ScalarNode):
            if also not in _mapping(node):
                raise locator.error(
                    start, "a package must be plain text. If it holds `: `, put it in quotes."
                )
        elif node.value.strip():
            place = locator.place(Span(start, end), "flow" if items and items.flow_style else "block")
            yield locator.string(node.value, start + (node.style in ("'", '"')), place)
