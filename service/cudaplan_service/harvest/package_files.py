"""Group a package's files into builds, and read what their names say."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from cudaplan.model.versions import Python
from cudaplan_service.harvest.index import WheelFile, parse_wheel
from cudaplan_service.harvest.measurements import PublishedFile
from cudaplan_service.harvest.metadata import Platform

LINUX: Platform = ("linux", "x86_64")
_TORCH_IN_NAME = (
    r"torch-?([12])\.([0-9]+)",  # flash-attn's +cu12torch2.8cxx11abiTRUE, and mmcv's folder cu121/torch2.1/
    r"\+pt([12])([0-9]{1,2})c",  # torch-scatter's +pt21cu121
    r"_pyt([12])([0-9]{1,2})[0-9]\b",  # pytorch3d's folder py38_cu113_pyt1110
)


@dataclass(frozen=True, kw_only=True)
class PackageBuild:
    """One release for one platform. Its wheels for the several Pythons hold the same GPU code."""

    version: Version
    platform: Platform | None
    """None for a pure wheel or an sdist."""
    file: PublishedFile
    """The one to read."""
    wheels: tuple[WheelFile, ...] = ()
    """Empty for an sdist."""

    @property
    def released(self) -> str:
        return min(wheel.package.released for wheel in self.wheels) if self.wheels else self.file.released


def package_builds(files: Sequence[PublishedFile], *, pypi: bool) -> list[PackageBuild]:
    """Oldest first. On PyPI, only final releases, and an sdist where Linux x86_64 has no wheel."""
    groups: dict[tuple[Version, Platform | None, str], list[WheelFile]] = {}
    for wheel in filter(None, map(parse_wheel, files)):
        # Elsewhere, builds for several CUDAs or torches may differ in nothing but their folder.
        folder = "" if pypi else wheel.package.url.rpartition("/")[0]
        platform = None if wheel.is_pure else (wheel.os, wheel.machine)
        groups.setdefault((wheel.version, platform, folder), []).append(wheel)
    builds = [
        PackageBuild(
            version=version, platform=platform, file=min(wheels, key=_age).package, wheels=tuple(wheels)
        )
        for (version, platform, _), wheels in groups.items()
    ]
    if pypi:
        served = {build.version for build in builds if build.platform in (None, LINUX)}
        sdists = {
            version: file for file in files if (version := _sdist_version(file)) and version not in served
        }
        builds += (
            PackageBuild(version=version, platform=None, file=file) for version, file in sdists.items()
        )
        builds = [build for build in builds if not build.version.is_prerelease]
    return sorted(builds, key=lambda build: (build.version, build.file.filename, build.file.url))


def _age(wheel: WheelFile) -> tuple[object, ...]:
    """The oldest Python's wheel is read: its lower bounds, such as numpy's, hold for the others too."""
    python = wheel.python or wheel.oldest_python or Python(0, 0)
    return python.free_threaded, python, -wheel.rebuild, wheel.package.filename


def _sdist_version(file: PublishedFile) -> Version | None:
    try:
        name, version = parse_sdist_filename(file.filename)
    except (InvalidSdistFilename, InvalidVersion):
        return None
    return version if name == file.project else None


def pythons_of(wheels: Iterable[WheelFile], stated: str) -> tuple[tuple[Python, ...], SpecifierSet | None]:
    """The cells `pythons` and `requires_python`, given the Requires-Python of the metadata."""
    try:
        requires = SpecifierSet(stated)
    except InvalidSpecifier:
        requires = SpecifierSet()
    tags = {(wheel.python, wheel.oldest_python) for wheel in wheels}
    if all(python for python, _ in tags):
        return tuple(sorted(python for python, _ in tags if python)), requires or None
    if (None, None) not in tags:
        floor = min(python for pair in tags for python in pair if python)
        if requires.contains(f"{floor.major}.{floor.minor - 1}.99"):
            requires &= f">={floor.number}"
    return (), requires or None


def named_torch(url: str) -> SpecifierSet | None:
    """The torch that a wheel's local version, or else its folder, says that it was built against."""
    *folders, filename = unquote(urlsplit(url).path).lower().split("/")
    for text in (re.sub(r"^[^+]*", "", filename), *reversed(folders[-2:])):
        if match := next(filter(None, (re.search(pattern, text) for pattern in _TORCH_IN_NAME)), None):
            return SpecifierSet(f"=={match[1]}.{match[2]}.*")
    return None
