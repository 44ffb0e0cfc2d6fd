"""Read several files, and those that they include, as one project."""

import posixpath
import re
from collections.abc import Callable, Iterable

from cudaplan.errors import InputError, shown
from cudaplan.model.project import Format, Include, Project, ProjectFile
from cudaplan.projects.pep508 import is_remote
from cudaplan.projects.requirements import parse_requirements
from cudaplan.projects.strings import error_at

MAX_SIZE = 1_000_000
"""Characters, in all of a project's files together."""
MAX_ITEMS = 30_000
"""Lines and comma-separated items: parsed, each takes about a kilobyte."""
MAX_FILES = 50
MAX_DEPTH = 10

Loader = Callable[[str], str | None]
"""Gives the text of an included file, or None where there is none."""

_OTHER_TOOLS = re.compile(
    r"setup\.(?:py|cfg)|pipfile|pixi\.toml|pylock\..*|.*[.-]lock(?:\.ya?ml)?|.*dockerfile.*"
)


def format_of(name: str, text: str) -> Format:
    """By the name's ending where that tells, or else by the text."""
    if name.lower().endswith(".toml") or re.search(
        r"^\ufeff?[ \t]*\[(?:project|tool\.|dependency-groups|build-system)", text, re.MULTILINE
    ):
        return "pyproject.toml"
    if name.lower().endswith((".yml", ".yaml")) or re.search(
        r"^\ufeff?[ \t]*(?:dependencies|channels)[ \t]*:", text, re.MULTILINE
    ):
        return "environment.yml"
    return "requirements.txt"


def parse(file: ProjectFile) -> Project:
    """One file, with its includes unread. Raises InputError, which names the line."""
    try:
        return _parse(file)
    except InputError as error:
        if "\u00a0" not in file.text:
            raise
        line = file.text.count("\n", 0, file.text.index("\u00a0")) + 1
        raise InputError(f"{error} Line {line} holds a no-break space.", field=error.field) from None


def _parse(file: ProjectFile) -> Project:
    # Only the format at hand pays for importing its library.
    if file.format == "environment.yml":
        from cudaplan.projects.environment import parse_environment

        return parse_environment(file)
    if file.format == "pyproject.toml":
        from cudaplan.projects.pyproject import parse_pyproject

        return parse_pyproject(file)
    return parse_requirements(file)


def read_project(files: Iterable[tuple[str, str]], load: Loader | None = None) -> Project:
    """Read files, each a name and a text. An include is looked for among them, and then through `load`."""
    given: dict[str, tuple[str, str]] = {}
    for name, text in files:
        name = name or format_of("", text)
        if given.setdefault(_path(name), (name, text))[1] != text:
            raise InputError(f"Two different files are named {shown(name)}.", field="project")
        if _OTHER_TOOLS.fullmatch(posixpath.basename(_path(name)).lower()):
            raise InputError(
                f"{shown(name)} is not a requirements file, an environment.yml or a pyproject.toml.",
                field="project",
            )
    _check_limits(given)
    parsed: dict[str, Project] = {}
    # How each file is reached: as what is installed or as a constraint, and in which group.
    uses: dict[str, list[tuple[bool, str]]] = {}
    included: set[str] = set()
    unread: dict[Include, None] = {}

    def visit(path: str, use: tuple[bool, str], chain: tuple[str, ...]) -> None:
        if use in uses.setdefault(path, []):
            return
        uses[path].append(use)
        if path not in parsed:
            name, text = given[path]
            parsed[path] = parse(
                ProjectFile(name, text, "requirements.txt" if chain else format_of(name, text))
            )
        for include in parsed[path].includes:
            target = beside(path, include.path)
            if target in (*chain, path):
                raise error_at(
                    *include.place[:2], f"the includes form a loop: {' -> '.join((*chain, path, target))}."
                )
            if len(chain) >= MAX_DEPTH:
                raise error_at(*include.place[:2], f"includes are nested over {MAX_DEPTH} deep.")
            if (
                target not in given
                and load
                and not is_remote(include.path)
                and (found := load(target)) is not None
            ):
                given[target] = (target, found)
                _check_limits(given)
            if target in given:
                included.add(target)
                visit(target, (use[0] or include.constraint, use[1] or include.group), (*chain, path))
            else:
                unread[include] = None

    # A file that is given and also included is used as the include says, whichever comes first.
    roots = list(given)
    for path in roots:
        visit(path, (False, ""), ())
    if included.intersection(roots):
        uses.clear()
        for path in roots:
            if path not in included:
                visit(path, (False, ""), ())
    return _joined([_used(parsed[path], min(uses[path])) for path in given], tuple(unread))


def beside(file: str, path: str) -> str:
    """A path that stands in `file`, as a name like `file`'s own."""
    return _path(posixpath.join(posixpath.dirname(_path(file)), _path(path)))


def _path(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/").removeprefix("file:"))


def _check_limits(files: dict[str, tuple[str, str]]) -> None:
    if len(files) > MAX_FILES:
        raise InputError(f"The project has over {MAX_FILES} files.", field="project")
    if sum(len(text) for _, text in files.values()) > MAX_SIZE:
        raise InputError(f"The project's files hold over {MAX_SIZE:,} characters.", field="project")
    if (
        sum(max(text.count("\n"), text.count("\r")) + text.count(",") for _, text in files.values())
        > MAX_ITEMS
    ):
        raise InputError(
            f"The project's files hold over {MAX_ITEMS:,} lines and list items.", field="project"
        )


def _used(project: Project, use: tuple[bool, str]) -> Project:
    if not any(use):
        return project
    return project._replace(
        entries=tuple(entry._replace(constraint=use[0], group=use[1]) for entry in project.entries)
    )


def _joined(parts: list[Project], unread: tuple[Include, ...]) -> Project:
    return Project(
        files=tuple(file for part in parts for file in part.files),
        entries=tuple(entry for part in parts for entry in part.entries),
        python=tuple(entry for part in parts for entry in part.python),
        indexes=tuple(index for part in parts for index in part.indexes),
        sources=tuple(source for part in parts for source in part.sources),
        includes=unread,
        name=next((part.name for part in parts if part.name), None),
    )
