"""pyproject.toml: PEP 621, dependency groups, and the tables of uv, PDM and setuptools. Poetry has its own module."""

from collections.abc import Iterator
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudaplan.errors import shown
from cudaplan.model.project import Entry, Include, Index, Project, ProjectFile, Role, Source
from cudaplan.projects.pep508 import read_marker, read_requirement
from cudaplan.projects.poetry import read_poetry
from cudaplan.projects.strings import Located, Locator
from cudaplan.projects.toml import at, load, pairs, string, strings, tables

_UV_OPTIONS: dict[str, Role] = {"index-url": "default", "extra-index-url": "first", "find-links": "links"}


def parse_pyproject(file: ProjectFile) -> Project:
    document = load(Locator(file))
    name = string(document, "project", "name") or string(document, "tool", "poetry", "name")
    project = Project(
        (file,),
        entries=tuple(_entries(document)),
        python=tuple(map(_python, strings(at(document, "project", "requires-python")))),
        indexes=tuple(_indexes(document)),
        sources=tuple(_sources(document)),
        includes=tuple(_includes(at(document, "tool", "setuptools", "dynamic"))),
        name=name.value if name else None,
    )
    return read_poetry(at(document, "tool", "poetry"), project)


def _entries(document: dict[str, Any]) -> Iterator[Entry]:
    uv = at(document, "tool", "uv")
    groups = [*pairs(document, "dependency-groups"), *pairs(document, "tool", "pdm", "dev-dependencies")]
    lists = [
        ("", at(document, "project", "dependencies")),
        *(
            (_group("extra", name), items)
            for name, items in pairs(document, "project", "optional-dependencies")
        ),
        *((_group("group", name), items) for name, items in groups),
        ("group:dev", at(uv, "dev-dependencies")),
        ("build", at(document, "build-system", "requires")),
    ]
    for group, items in lists:
        for item in strings(items):
            # PDM writes an editable install as pip does.
            editable = item.value.startswith("-e ")
            yield read_requirement(item.part(3 * editable, len(item.value)), editable)._replace(group=group)
    for key in ("constraint-dependencies", "override-dependencies"):
        yield from (read_requirement(item)._replace(constraint=True) for item in strings(at(uv, key)))


def _group(kind: str, name: str) -> str:
    return f"{kind}:{canonicalize_name(name)}"


def _python(item: Located) -> Entry:
    try:
        allowed = SpecifierSet(item.value)
    except InvalidSpecifier:
        raise item.error(f"`requires-python` is {shown(item.value)}, not a range such as `>=3.10`.") from None
    return Entry("python", "pip", f"python {item.value}", item.place, allowed, version_at=item.span())


def _indexes(document: dict[str, Any]) -> Iterator[Index]:
    for table in tables(at(document, "tool", "uv", "index")):
        if url := string(table, "url"):
            role: Role = (
                "explicit" if table.get("explicit") else "default" if table.get("default") else "first"
            )
            name = string(table, "name")
            yield Index(url.value, role, url.place, url.span(), name.value if name else "", "uv")
    for key, role in _UV_OPTIONS.items():
        for url in strings(at(document, "tool", "uv", key)):
            yield Index(url.value, role, url.place, url.span(), tool="uv")
    for table in tables(at(document, "tool", "pdm", "source")):
        if url := string(table, "url"):
            yield Index(url.value, "extra", url.place, url.span(), tool="pdm")


def _sources(document: dict[str, Any]) -> Iterator[Source]:
    for package, value in pairs(document, "tool", "uv", "sources"):
        for table in tables(value):
            index, marker = string(table, "index"), string(table, "marker")
            git = string(table, "git")
            url = (
                (git and git._replace(value=f"git+{git.value}"))
                or string(table, "url")
                or string(table, "path")
            )
            groups = (_group(key, name.value) for key in ("extra", "group") if (name := string(table, key)))
            if origin := index or url:
                yield Source(
                    canonicalize_name(package),
                    origin.place,
                    index.value if index else None,
                    index.span() if index else None,
                    url.value if url else None,
                    read_marker(marker) if marker else None,
                    next(groups, ""),
                )


def _includes(dynamic: Any) -> Iterator[Include]:
    extras = [(_group("extra", name), table) for name, table in pairs(dynamic, "optional-dependencies")]
    for group, table in [("", at(dynamic, "dependencies")), *extras]:
        yield from (Include(path.value, path.place, group=group) for path in strings(at(table, "file")))
