"""pip's requirements files. conda hands each item of a `pip:` list to pip as such a line."""

import re
from collections.abc import Iterable, Iterator

from cudaplan.errors import shown
from cudaplan.model.project import Entry, Include, Index, Project, ProjectFile, Role, Span
from cudaplan.projects.pep508 import read_requirement
from cudaplan.projects.strings import Located, Locator

_INDEXES: dict[str, Role] = {
    "-i": "default",
    "--index-url": "default",
    "--pypi-url": "default",
    "--extra-index-url": "extra",
    "-f": "links",
    "--find-links": "links",
}
_INCLUDES = ("-r", "--requirement", "-c", "--constraint")
_EDITABLE = ("-e", "--editable")
_WITH_VALUE = (
    *_INDEXES,
    *_INCLUDES,
    *_EDITABLE,
    *("--hash", "--no-binary", "--only-binary", "--trusted-host", "--use-feature"),
    *("-C", "--config-settings", "--global-option", "--install-option", "--all-releases", "--only-final"),
)
_FLAGS = ("--no-index", "--prefer-binary", "--require-hashes", "--pre")

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.DOTALL)
_OPTIONS = re.compile(r"(?:^|(?<=\s))-")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")


def parse_requirements(file: ProjectFile) -> Project:
    return read_lines(_logical_lines(Locator(file)), Project((file,)))


def read_lines(lines: Iterable[Located], project: Project) -> Project:
    """`project`, with what these lines add to it."""
    entries: list[Entry] = []
    indexes: list[Index] = []
    includes: list[Include] = []
    for line in lines:
        first = _OPTIONS.search(line.value)
        end = first.start() if first else len(line.value)
        entry = read_requirement(line.part(0, end)) if line.value[:end].strip() else None
        hashes = []
        for option, value, whole in _options(line, end, of_requirement=entry is not None):
            if option in _INDEXES:
                role = "ignored" if entry else _INDEXES[option]
                place = line.place._replace(item=whole, layout="line") if entry and whole else line.place
                indexes.append(Index(value.value, role, place, value.span()))
            elif option in _INCLUDES and not entry:
                includes.append(Include(value.value, line.place, constraint=option in _INCLUDES[2:]))
            elif option in _EDITABLE:
                entry = read_requirement(value, editable=True)
            elif option == "--hash" and whole:
                hashes.append(whole)
        if entry:
            entries.append(entry._replace(hashes_at=tuple(hashes)) if hashes else entry)
    return project._replace(
        entries=(*project.entries, *entries),
        indexes=(*project.indexes, *indexes),
        includes=(*project.includes, *includes),
    )


def _logical_lines(locator: Locator) -> Iterator[Located]:
    """Lines less their comments, with continued ones joined. Blanks keep every offset true."""
    text = locator.file.text
    parts: list[str] = []
    start = 0
    for found in _LINE.finditer(text, text.startswith("\ufeff")):
        start = start if parts else found.start()
        line = found[0].rstrip("\r\n")
        if line.endswith("\\") and not line.lstrip().startswith("#") and found[0]:
            parts.append(line[:-1].ljust(len(found[0])))
            continue
        joined = _COMMENT.sub("", "".join([*parts, line]))
        parts = []
        if value := joined.strip():
            begin = start + joined.index(value)
            yield Located(value, begin, len(value), locator.place(Span(begin, begin + len(value)), "line"))


def _options(line: Located, start: int, of_requirement: bool) -> Iterator[tuple[str, Located, Span | None]]:
    """Each option that has a value: its full name, the value, and the span of both."""
    words = _WORD.finditer(line.value, start)
    for word in words:
        if not word[0].startswith("-"):
            continue
        written = word[0].partition("=")[0] if word[0].startswith("--") else word[0][:2]
        # pip takes any unambiguous start of an option's name.
        known = [name for name in (*_WITH_VALUE, *_FLAGS) if name.startswith(written)]
        option = written if written in known else known[0] if len(known) == 1 else None
        if option is None and not of_requirement:
            raise line.error(f"{shown(written)} is not an option that pip takes in a requirements file.")
        if option not in _WITH_VALUE:
            continue
        begin, end = word.start() + len(written) + word[0].startswith("=", len(written)), word.end()
        if begin == end:
            following = next(words, None)
            if following is None:
                raise line.error(f"{shown(written)} has no value.")
            begin, end = following.span()
        if option in _EDITABLE and (rest := re.match(r"\s*(?:@|;).*?(?=\s+--|$)", line.value[end:])):
            end += rest.end()
        quoted = end - begin > 1 and line.value[begin] == line.value[end - 1] in "\"'"
        yield option, line.part(begin + quoted, end - quoted), line.span(word.start(), end)
