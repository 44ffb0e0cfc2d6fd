"""Read what a wheel or an sdist says of itself, and spell its requirements for a table."""

import email.parser
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import groupby
from typing import IO

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from cudaplan.binaries import BinaryError
from cudaplan.binaries.archives import is_library, reading
from cudaplan.model.hardware import Machine, Os
from cudaplan.model.versions import normalised

Platform = tuple[Os, Machine]

LONGEST_TEXT = 1 << 22
# The values that markers see.
_SYSTEMS = {"linux": ("linux", "Linux", "posix"), "windows": ("win32", "Windows", "nt")}
_MACHINES: dict[Platform, str] = {
    ("linux", "x86_64"): "x86_64",
    ("linux", "aarch64"): "aarch64",
    ("windows", "x86_64"): "AMD64",
}
_PYTHON_MINORS = range(6, 30)
_ELF_AARCH64 = 183


@dataclass(kw_only=True)
class Metadata:
    """Plain data, so that it can be cached as JSON."""

    requires: list[str] = field(default_factory=list)
    requires_python: str = ""
    libraries: dict[str, int] = field(default_factory=dict)
    """The compressed size of each native library."""
    platform: list[str] = field(default_factory=list)
    """For a wheel that is tagged `any` and holds libraries all the same: their os and machine."""


def read_metadata(file: IO[bytes], filename: str) -> Metadata:
    """Of a wheel, this fetches only the list of members and METADATA."""
    with reading(filename):
        if filename.endswith(".tar.gz"):
            with tarfile.open(fileobj=file, mode="r|gz") as tar:
                member = next((it for it in tar if re.fullmatch(r"[^/]*/PKG-INFO", it.name)), None)
                stream = tar.extractfile(member) if member and member.isfile() else None
                return _parsed(stream) if stream else Metadata()
        archive = zipfile.ZipFile(file)
        names = (
            name for name in archive.namelist() if re.fullmatch(r"[^/]*(-info/METADATA|/PKG-INFO)", name)
        )
        if not (name := next(names, None)):
            raise BinaryError(filename, "it has no METADATA, so it is not a wheel")
        with archive.open(name) as stream:
            metadata = _parsed(stream)
        metadata.libraries = {
            it.filename: it.compress_size for it in archive.infolist() if is_library(it.filename)
        }
        if metadata.libraries and filename.endswith("-any.whl"):
            with archive.open(max(metadata.libraries, key=metadata.libraries.__getitem__)) as stream:
                metadata.platform = _platform(stream.read(20))
        return metadata


def _parsed(stream: IO[bytes]) -> Metadata:
    headers = email.parser.BytesHeaderParser().parsebytes(stream.read(LONGEST_TEXT))
    return Metadata(
        requires=[str(line) for line in headers.get_all("Requires-Dist", [])],
        requires_python=str(headers.get("Requires-Python", "")),
    )


def _platform(head: bytes) -> list[str]:
    if head.startswith(b"\x7fELF"):
        return ["linux", "aarch64" if int.from_bytes(head[18:], "little") == _ELF_AARCH64 else "x86_64"]
    return ["windows", "x86_64"] if head.startswith(b"MZ") else []


def requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """pip refuses a wheel over a line that does not parse; older ones passed over it, as this does."""
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue


def spelled_requirements(
    lines: Iterable[str], platform: Platform | None, wanted: Callable[[str], bool], extras: Sequence[str]
) -> tuple[str, ...]:
    """The `requires` cell: the requirements on `wanted` packages, with markers reduced to what is still open.

    `platform` is None for a pure wheel. `extras` are patterns for the extras to keep.
    """
    spelled = []
    relevant = (line for line in lines if wanted(normalised(re.split(r"[^\w.-]", line.strip())[0])))
    for requirement in requirements(relevant):
        own_extras = ",".join(sorted(map(normalised, requirement.extras)))
        text = f"{normalised(requirement.name)}{f'[{own_extras}]' * bool(own_extras)}{requirement.specifier}"
        named = map(normalised, re.findall(r"""extra *== *["']([^"']+)""", str(requirement.marker)))
        kept = [extra for extra in named if any(fnmatchcase(extra, pattern) for pattern in extras)]
        for extra in ("", *kept):
            for condition in _conditions(requirement.marker, platform, extra):
                spelled.append(f"{extra}{':' * bool(extra)}{text}{';' * bool(condition)}{condition}")
    return tuple(dict.fromkeys(spelled))


def _conditions(marker: Marker | None, platform: Platform | None, extra: str) -> Iterator[str]:
    """Markers, without spaces, that together hold where this one does. "" holds everywhere."""
    if marker is None:
        yield ""
        return
    holds = {place: _pythons(marker, place, extra) for place in ([platform] if platform else _MACHINES)}
    if len(set(holds.values())) == 1:
        groups: dict[tuple[str, ...], tuple[bool, ...]] = {(): next(iter(holds.values()))}
    else:
        groups = {}
        for (os, machine), pythons in holds.items():
            terms = [f'sys_platform=="{_SYSTEMS[os][0]}"']
            if any(other != pythons for place, other in holds.items() if place[0] == os):
                terms.append(f'platform_machine=="{_MACHINES[os, machine]}"')
            groups[tuple(terms)] = pythons
    for platform_terms, pythons in groups.items():
        for python_terms in _python_ranges(pythons):
            parts = [*platform_terms, *python_terms]
            yield "and".join(f"({part})" for part in parts) if parts[1:] else "".join(parts)


def _pythons(marker: Marker, platform: Platform, extra: str) -> tuple[bool, ...]:
    """Whether the marker holds, for each of _PYTHON_MINORS."""
    names = dict(zip(("sys_platform", "platform_system", "os_name"), _SYSTEMS[platform[0]], strict=True))
    names |= {"platform_machine": _MACHINES[platform], "extra": extra}
    names |= {"implementation_name": "cpython", "platform_python_implementation": "CPython"}

    def holds(minor: int) -> bool:
        try:
            return marker.evaluate(
                names | {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.99"}
            )
        except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
            return False

    if "python_" not in str(marker):
        return (holds(0),) * len(_PYTHON_MINORS)
    return tuple(map(holds, _PYTHON_MINORS))


def _python_ranges(pythons: Sequence[bool]) -> Iterator[list[str]]:
    for holds, run in groupby(zip(_PYTHON_MINORS, pythons, strict=True), key=lambda pair: pair[1]):
        if holds:
            minors = [minor for minor, _ in run]
            lower = [f'python_version>="3.{minors[0]}"'] * (minors[0] != _PYTHON_MINORS[0])
            yield lower + [f'python_version<"3.{minors[-1] + 1}"'] * (minors[-1] != _PYTHON_MINORS[-1])


def required_cudnn(lines: Iterable[str]) -> int | None:
    """The major of the cuDNN wheel that it asks for, in an extra or not."""
    wheels = requirements(line for line in lines if re.match(r"nvidia[-_]cudnn[-_]cu[0-9]", line))
    bounds = (bound for it in wheels for bound in it.specifier if bound.operator in ("==", ">=", "~="))
    return next((int(match[0]) for bound in bounds if (match := re.match(r"[0-9]+", bound.version))), None)
