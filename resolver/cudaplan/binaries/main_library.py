"""Find the libraries that decide whether a package runs on a GPU. Harvest and inspect share this rule."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from cudaplan.binaries.archives import is_library
from cudaplan.binaries.library import Library
from cudaplan.binaries.units import embedded_targets, general_targets
from cudaplan.catalog.records import MainLibrary
from cudaplan.model.hardware import Target


class GpuCode(NamedTuple):
    targets: tuple[Target, ...]
    """Empty where the libraries hold no GPU code."""
    embedded_targets: tuple[Target, ...]
    """Those of a second set of kernels, which is needed as well."""
    ptx_isa: Version | None


def find(patterns: Sequence[str], path: str) -> re.Match[str] | None:
    """Match the end of a path, in a wheel or on disk, against the patterns of a row of libraries.csv."""
    return next(filter(None, (_compiled(pattern).search(path) for pattern in patterns)), None)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    text = re.escape(pattern).replace("/", r"[/\\]").replace(r"\*", r"[^/\\]*")
    text = text.replace(r"\{cuda\}", "([0-9]{1,2})([0-9])")
    return re.compile(rf"(?:^|[/\\!]){text}$")


def main_paths(row: MainLibrary | None, paths: Iterable[str]) -> dict[str, list[str]]:
    """The main libraries among a package's files, by the CUDA that they are for, or else under "".

    With no row, they are all of its own libraries: not those that auditwheel bundled.
    """
    found: dict[str, list[str]] = {}
    for path in filter(is_library, paths):
        if row is None:
            if not re.search(r"\.libs[/\\]", path):
                found.setdefault("", []).append(path)
        elif match := find(row.library, path):
            found.setdefault(".".join(match.groups()), []).append(path)
    return found


def general_libraries(libraries: Iterable[Library]) -> list[Library]:
    """Without the fast paths: code for `a` targets alone is loaded only on that GPU."""
    return [library for library in libraries if not all(target.suffix == "a" for target in library.targets)]


def gpu_code(row: MainLibrary | None, libraries: Sequence[Library]) -> GpuCode:
    """The code of a package's main libraries, taken together."""
    isa = max((library.ptx_isa for library in libraries if library.ptx_isa), default=None)
    if row is None or row.alternatives:
        # A package may keep a library for each family of GPUs, so it has the targets of them all.
        return GpuCode(tuple(sorted({target for it in libraries for target in it.targets})), (), isa)
    section: Counter[frozenset[Target]] = Counter()
    embedded: Counter[frozenset[Target]] = Counter()
    for library in libraries:
        section.update(library.section_units)
        embedded.update(library.embedded)
    return GpuCode(general_targets(section or embedded), embedded_targets(section, embedded), isa)
