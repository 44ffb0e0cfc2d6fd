"""Poetry's tables in pyproject.toml."""

from collections.abc import Iterator
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudaplan.errors import shown
from cudaplan.model.project import Entry, Index, Project, Role, Source
from cudaplan.projects.pep508 import of_address, read_marker
from cudaplan.projects.ranges import poetry_range
from cudaplan.projects.strings import Located
from cudaplan.projects.toml import at, pairs, string, strings, tables


def read_poetry(poetry: Any, project: Project) -> Project:
    """`project`, with what `[tool.poetry]` adds to it."""
    groups = [("", at(poetry, "dependencies")), ("group:dev", at(poetry, "dev-dependencies"))]
    groups += [
        (f"group:{canonicalize_name(name)}", at(t, "dependencies")) for name, t in pairs(poetry, "group")
    ]
    extra_of = {
        canonicalize_name(package.value): f"extra:{canonicalize_name(extra)}"
        for extra, packages in pairs(poetry, "extras")
        for package in strings(packages)
    }
    entries, sources = [], []
    for group, dependencies in groups:
        for written, value in pairs(dependencies):
            name = canonicalize_name(written)
            for table in [*({"version": version} for version in strings(value)), *tables(value)]:
                own = extra_of.get(name, "extra:") if table.get("optional") and not group else group
                marker = _marker(table)
                if entry := _entry(name, table):
                    entries.append(entry._replace(marker=marker, group=own))
                if index := string(table, "source"):
                    sources.append(Source(name, index.place, index.value, index.span(), None, marker, own))
    return project._replace(
        entries=(*project.entries, *(entry for entry in entries if entry.name != "python")),
        python=(*project.python, *(entry for entry in entries if entry.name == "python")),
        indexes=(*project.indexes, *_indexes(poetry)),
        sources=(*project.sources, *sources),
    )


def _entry(name: str, table: dict[str, Any]) -> Entry | None:
    """None for a table that only adds a source to one of `[project]`'s dependencies."""
    extras = tuple(sorted(extra.value for extra in strings(table.get("extras"))))
    if url := string(table, "git") or string(table, "url") or string(table, "path"):
        address = f"git+{url.value}" if "git" in table else url.value
        entry = Entry(name, "poetry", f"{name} @ {address}", url.place, of_address(address)[1], extras=extras)
        return entry._replace(url=address, url_at=url.span(), editable=table.get("develop") is True)
    if version := string(table, "version"):
        text = f"{name} {version.value}"
        return Entry(
            name, "poetry", text, version.place, _range(version), version_at=version.span(), extras=extras
        )
    return None


def _range(item: Located) -> SpecifierSet:
    try:
        return poetry_range(item.value)
    except ValueError:
        raise item.error(f"{shown(item.value)} is not a version constraint, such as `^2.4`.") from None


def _marker(table: dict[str, Any]) -> Marker | None:
    """`markers`, `platform` and `python` must all hold."""
    parts = []
    if markers := string(table, "markers"):
        parts.append(f"({read_marker(markers)})")
    if platform := string(table, "platform"):
        parts.append(str(read_marker(platform._replace(value=f"sys_platform == {platform.value!r}"))))
    if python := string(table, "python"):
        for bound in _range(python):
            variable = "python_version" if bound.version.count(".") < 2 else "python_full_version"
            parts.append(f"{variable} {bound.operator} '{bound.version}'")
    return Marker(" and ".join(parts)) if parts else None


def _indexes(poetry: Any) -> Iterator[Index]:
    for table in tables(at(poetry, "source")):
        if (url := string(table, "url")) and (name := string(table, "name")):
            priority = string(table, "priority")
            # A supplemental source is asked only for what PyPI lacks.
            rank = priority.value if priority else "secondary" if table.get("secondary") else "primary"
            role: Role = "explicit" if rank in ("explicit", "supplemental") else "extra"
            yield Index(url.value, role, url.place, url.span(), name.value, "poetry")
