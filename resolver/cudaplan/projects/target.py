"""What a project asks for on one machine, which is never the machine that reads it."""

import re
from typing import NamedTuple

from packaging.markers import Marker
from packaging.version import Version

from cudaplan.model.hardware import Machine, Os
from cudaplan.model.markers import marker_holds
from cudaplan.model.project import Entry, Index, Project, Source
from cudaplan.model.versions import Python, matches

# Where the Python is not known, the newest that a marker could name is tried first.
_PYTHONS = tuple(Python(3, minor) for minor in range(20, 4, -1))
_VARIANT = re.compile(r"[/+](cu\d{2,3}|cpu|rocm|xpu)(?![a-z\d])|/(rocm)\d")


class Platform(NamedTuple):
    os: Os = "linux"
    machine: Machine = "x86_64"
    python: Python | None = None


def applies(marker: Marker | None, platform: Platform, group: str = "") -> bool:
    """Whether a marker holds. With the Python unknown, whether it holds for some Python."""
    if marker is None:
        return True
    pythons = [platform.python] if platform.python else _PYTHONS if "python" in str(marker) else _PYTHONS[:1]
    extra = group.removeprefix("extra:") if group.startswith("extra:") else ""
    return any(marker_holds(marker, platform.os, platform.machine, python, extra) for python in pythons)


def entries_for(project: Project, platform: Platform) -> list[Entry]:
    """The entries of every group whose markers hold, for the newest Python that the project allows if none is given."""
    python = platform.python or next((python for python in _PYTHONS if allows(project, python)), None)
    certain = platform._replace(python=python)
    kept = [entry for entry in project.entries if applies(entry.marker, certain, entry.group)]
    if platform.python:
        return kept
    # A package that is listed only for older Pythons may yet be installed.
    names = {entry.name for entry in kept}
    return kept + [e for e in project.entries if e.name not in names and applies(e.marker, platform, e.group)]


def allows(project: Project, python: Python) -> bool:
    """Whether some patch release of this Python meets all that the files ask."""
    ranges = [entry.allowed for entry in project.python if entry.allowed]
    return any(
        all(matches(allowed, Version(f"{python.number}.{patch}")) for allowed in ranges)
        for patch in range(30)
    )


def sources_for(project: Project, entry: Entry, platform: Platform) -> list[Source]:
    """The origins that pyproject.toml gives this entry. Several where they differ by extra, and it is in none."""
    own = [
        source
        for source in project.sources
        if source.package == entry.name and applies(source.marker, platform, entry.group or source.group)
    ]
    if entry.syntax == "poetry":
        return [source for source in own if source.group == entry.group]
    return [source for source in own if not source.group or entry.group in ("", source.group)]


def indexes_for(project: Project, entry: Entry, platform: Platform) -> list[Index]:
    """The indexes, besides PyPI, in which an installer looks for this entry. One that it names is its `default`."""
    if entry.syntax == "conda":
        return [index for index in project.indexes if index.role == "channel"]
    named = {source.index_name for source in sources_for(project, entry, platform) if source.index_name}
    if named:
        return [index._replace(role="default") for index in project.indexes if index.name in named]
    listed = [index for index in project.indexes if index.role in ("default", "first", "extra", "links")]
    # A later `--index-url` replaces an earlier one.
    last = [index for index in listed if index.role == "default"][-1:]
    return [index for index in listed if index.role != "default" or index in last]


def variant_of(url: str) -> str | None:
    """Which of torch's builds an index holds: `cu118`, `cpu`, `rocm`, `xpu`, or `all`. None for another's index."""
    url = url.lower()
    if re.search(r"detectron2|mmcv|pytorch3d|kaolin|flashinfer|whl/torch-\d|/torch-[\d.]+[_+%]|dgl\.ai", url):
        return None
    if found := _VARIANT.search(url):
        return found[1] or found[2]
    return "all" if re.search(r"torch_stable\.html|/whl(?:/torch\w*)?/?$", url) else None
