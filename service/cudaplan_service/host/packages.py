"""The packages in some site-packages folders, and the libraries of each. Nothing is imported."""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudaplan.binaries.archives import is_library

_MOST_FILES_IN_A_PROJECT = 200_000
_LONGEST_TEXT = 1 << 25
_NOT_MODULES = frozenset(
    ("benchmark", "benchmarks", "doc", "docs", "examples", "scripts", "test", "tests", "tools")
)
_MODULE = re.compile(r"([A-Za-z]\w*)(?:/__init__\.py|\.py|(?:\.[\w-]+)?\.(?:so|pyd))")


@dataclass(kw_only=True)
class InstalledPackage:
    name: str
    """Normalised. For libraries that no package claims, the name of their folder."""
    root: Path
    """Its site-packages, or the source folder of an editable install."""
    version: Version | None = None
    kind: Literal["wheel", "conda", "built"] | None = "built"
    """None for a wheel with a plain tag such as linux_x86_64: local builds have it, and some published ones too."""
    modules: tuple[str, ...] = ()
    """The names to import it by."""
    libraries: list[str] = field(default_factory=list)

    def relative(self, path: str) -> str:
        """The path of one of its files, fit to be shown."""
        name = os.path.relpath(path, self.root) if Path(path).is_relative_to(self.root) else path
        return "".join(character if character.isprintable() else "?" for character in name)


def installed_packages(sites: Sequence[Path]) -> dict[str, InstalledPackage]:
    """By name. Where two folders hold a package, it is the first one's, as for Python."""
    packages: dict[str, InstalledPackage] = {}
    for site in sites:
        owners: dict[str, InstalledPackage] = {}
        here: dict[str, InstalledPackage] = {}
        for package, files in _distributions(site):
            here.setdefault(package.name, package)
            owners |= dict.fromkeys(filter(is_library, files), package)
            if package.root != site:
                package.libraries += _libraries(package.root, is_project=True)
        for path in _libraries(site, is_project=False):
            relative = Path(path).relative_to(site)
            name = canonicalize_name(relative.parts[0].partition(".")[0])
            owner = owners.get(relative.as_posix()) or here.setdefault(
                name, InstalledPackage(name=name, root=site)
            )
            owner.libraries.append(path)
        packages |= {name: package for name, package in here.items() if name not in packages}
    return packages


def read_text(path: Path) -> str:
    """A file that a tool wrote, so in UTF-8. Empty if it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_LONGEST_TEXT)
    return ""


def _distributions(site: Path) -> Iterator[tuple[InstalledPackage, list[str]]]:
    for info in sorted([*site.glob("*.dist-info"), *site.glob("*.egg-info")]):
        # Both parts have their hyphens escaped; an egg's name goes on with its Python.
        spelled, version, *_ = [*info.stem.split("-"), ""]
        name, files = canonicalize_name(spelled), _recorded_files(info)
        package = InstalledPackage(
            name=name,
            root=_editable_folder(info) or site,
            version=_version(version),
            kind=_kind(info),
            modules=_modules(name, files, read_text(info / "top_level.txt").split()),
        )
        yield package, files
    for link in sorted(site.glob("*.egg-link")):
        if folder := read_text(link).partition("\n")[0].strip():
            yield InstalledPackage(name=canonicalize_name(link.stem), root=site / folder), []


def _recorded_files(info: Path) -> list[str]:
    try:
        return [row[0] for row in csv.reader(read_text(info / "RECORD").splitlines()) if row]
    except csv.Error:
        return []


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _kind(info: Path) -> Literal["wheel", "conda", "built"] | None:
    if read_text(info / "INSTALLER").strip() == "conda":
        return "conda"
    if info.suffix == ".egg-info" or _origin(info).keys() & {"dir_info", "vcs_info"}:
        return "built"
    return None if re.search(r"(?m)^Tag: .*-(linux_|win)", read_text(info / "WHEEL")) else "wheel"


def _origin(info: Path) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(origin := json.loads(read_text(info / "direct_url.json")), dict):
            return origin
    return {}


def _editable_folder(info: Path) -> Path | None:
    """`pip install -e` leaves its builds in the source folder."""
    match _origin(info):
        case {"dir_info": {"editable": True}, "url": str(url)}:
            with suppress(ValueError):
                return Path(url2pathname(urlsplit(url).path))
    return None


def _modules(name: str, files: list[str], declared: list[str]) -> tuple[str, ...]:
    """The one that bears the package's name; else its public packages, or else its public modules."""
    found = [match for match in map(_MODULE.fullmatch, files) if match]
    own = [
        module for module in (*(match[1] for match in found), *declared) if canonicalize_name(module) == name
    ]
    public = [match for match in found if match[1] not in _NOT_MODULES]
    folders = [match[1] for match in public if "/" in match[0]]
    return tuple(dict.fromkeys(own[:1] or folders or [match[1] for match in public]))


def _libraries(root: Path, is_project: bool) -> Iterator[str]:
    # A project's `build` holds stale copies.
    skipped, seen = {"__pycache__", *(("build", "site-packages") if is_project else ())}, 0
    for folder, inside, names in os.walk(root):
        seen += len(names)
        if is_project and seen > _MOST_FILES_IN_A_PROJECT:
            return
        # auditwheel once kept a package's own copies of libraries in `.libs`.
        inside[:] = sorted(
            name for name in inside if name not in skipped and (name[0] != "." or name == ".libs")
        )
        yield from (os.path.join(folder, name) for name in sorted(filter(is_library, names)))
