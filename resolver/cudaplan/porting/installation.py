"""What an installer would take from a project's files. It reads declared requirements, and knows no GPU."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import releases
from cudaplan.catalog.records import Build
from cudaplan.model.artifact import Dependency
from cudaplan.model.hardware import Machine, Os
from cudaplan.model.project import Entry, Index
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import ANY_VERSION, Python, matches, overlap, parse_cuda
from cudaplan.porting.packages import gpu_packages
from cudaplan.projects import indexes_for, variant_of
from cudaplan.projects.cuda_packages import CUDA_SELECTORS
from cudaplan.projects.pythons import pythons_for
from cudaplan.projects.selection import Selection, local_of, pin_of
from cudaplan.rules.requirements import declared

# The last release that the page torch_stable.html lists.
_LAST_ON_STABLE_PAGE = Version("2.3.1")


class Release(NamedTuple):
    """One release of a package other than torch."""

    version: Version
    requires: dict[str, SpecifierSet]
    pythons: tuple[Python, ...] = ()
    requires_python: SpecifierSet | None = None

    def serves(self, python: Python) -> bool:
        in_range = matches(self.requires_python, Version(f"{python.number}.99"))
        return in_range and (not self.pythons or python in self.pythons)


class Installation(NamedTuple):
    torch: Version | None
    """None where the files need no torch, or allow no release in the facts."""
    build: Build | None
    """None where it would be no CUDA build that the facts know."""
    versions: dict[str, Version]
    """Of the other catalogued packages, where one of their releases fits."""


def installed(selection: Selection, names: list[str], pythons: list[Python]) -> Installation:
    """The newest of everything that the files allow, for any of these Pythons. `names` are the packages to follow."""
    catalog, (os, machine, _) = selection.catalog, selection.platform
    offered = offered_builds(selection) if selection.torch else {}
    allowed = selection.allowed("torch")
    torches = [torch for torch in offered if matches(allowed, torch)]
    torches = [torch for torch in torches if _has_file(offered[torch], torch, pythons, catalog)] or torches
    torches = [torch for torch in torches if _suits_pins(selection, torch)] or torches
    fitting: dict[str, list[Release]] = {}
    # A pin leaves no choice; then a package chooses its torch, and the companions follow.
    for name in sorted(
        names, key=lambda n: (not pin_of(selection.allowed(n)), n in catalog.companion_packages)
    ):
        wanted = selection.allowed(name)
        inside = [it for it in releases_of(name, os, machine, catalog) if matches(wanted, it.version)]
        fitting[name] = [it for it in inside if any(map(it.serves, pythons))] or inside
        accepted = ([t for t in torches if matches(it.requires.get("torch"), t)] for it in fitting[name])
        torches = next(filter(None, accepted), torches)
    torch = max(torches, default=None)
    versions = {}
    for name, own in fitting.items():
        if suited := [it for it in own if not torch or matches(it.requires.get("torch"), torch)]:
            versions[name] = suited[0].version
    if torch and selection.torch and selection.torch.syntax == "conda":
        # conda's companions all pin their torch.
        for name in catalog.companion_packages & versions.keys():
            own_releases = selection.allowed(name).filter(catalog.companion_versions(torch, name))
            versions[name] = max(own_releases, default=versions[name])
    return Installation(torch, offered[torch] if torch else None, versions)


def installed_on_any_python(selection: Selection) -> Installation:
    """On the platform's Python, or else on whichever of those that the files allow gives the newest."""
    pythons = pythons_for(selection, selection.platform.python, {}).allowed
    return installed(selection, gpu_packages(selection).followed, pythons)


def _has_file(build: Build | None, torch: Version, pythons: list[Python], catalog: Catalog) -> bool:
    builds = [build] if build else catalog.releases[torch]
    return any(python in catalog.artifact(one).pythons for one in builds for python in pythons)


def _suits_pins(selection: Selection, torch: Version) -> bool:
    required = required_by("torch", torch, selection.catalog)
    return all(
        overlap(selection.allowed(name), required[name]) for name in required if name in selection.named
    )


@lru_cache(maxsize=512)
def required_by(package: str, version: Version, catalog: Catalog) -> dict[str, SpecifierSet]:
    """What a release of torch or a companion declares, as far as the facts have it."""
    rows = (r for r in catalog.requirements if r.package == package and matches(r.versions, version))
    return dict(Dependency.parse(text)[:2] for row in rows if not row.hidden for text in row.requires)


@lru_cache(maxsize=256)
def releases_of(name: str, os: Os, machine: Machine, catalog: Catalog) -> list[Release]:
    """The newest first."""
    found: dict[Version, Release] = {}
    if name in catalog.companion_packages:
        torches: dict[Version, set[Version]] = {}
        for row in catalog.companions:
            if row.package == name:
                torches.setdefault(Version(row.version.public), set()).add(row.torch)
        for version, own in torches.items():
            pinned = {"torch": SpecifierSet(f">={min(own)},<={max(own)}")}
            found[version] = Release(version, required_by(name, version, catalog) or pinned)
    platform = Stack(os=os, machine=machine)
    for file in releases(name, os, machine, catalog):
        if file.source == "pypi" and file.version:
            requires = {one.name: one.specifier for one in declared(Component.of(file), platform).values()}
            found[file.version] = Release(file.version, requires, file.pythons, file.requires_python)
    return sorted(found.values(), key=lambda release: release.version, reverse=True)


def offered_builds(selection: Selection) -> dict[Version, Build | None]:
    """For each release of torch that the files' sources hold, the build that the installer would take."""
    assert selection.torch
    here: dict[Version, list[Build]] = {
        torch: [build for build in builds if (build.os, build.machine) == selection.platform[:2]]
        for torch, builds in selection.catalog.releases.items()
    }
    return dict((_from_channels if selection.torch.syntax == "conda" else _from_indexes)(selection, here))


def torch_indexes(selection: Selection, name: str = "torch") -> list[Index]:
    """Those of the indexes that this package is looked for in which hold PyTorch's own builds."""
    assert selection.torch
    entry = selection.entry(name) or selection.torch._replace(name=name)
    chosen = {s.group for s in selection.project.sources if s.package == name} - selection.left_out - {""}
    if not entry.group and chosen and entry.syntax != "poetry":
        entry = entry._replace(group=min(chosen))
    project = selection.project._replace(
        sources=tuple(
            source for source in selection.project.sources if source.group not in selection.left_out
        )
    )
    return [index for index in indexes_for(project, entry, selection.platform) if variant_of(index.url)]


def _from_indexes(
    selection: Selection, here: dict[Version, list[Build]]
) -> Iterator[tuple[Version, Build | None]]:
    catalog, entries = selection.catalog, selection.named.get("torch", [])
    local = next(filter(None, map(local_of, entries)), "")
    plain = any(bound.operator == "===" for entry in entries for bound in entry.allowed or ()) and not local
    address = selection.address("torch")
    indexes = torch_indexes(selection)
    variants = (
        [variant_of(address) or "all"] if address else [variant_of(index.url) or "" for index in indexes]
    )
    has_pypi = not (address and variant_of(address)) and not any(
        i.role in ("default", "first") for i in indexes
    )
    is_stable_page = any("torch_stable" in index.url for index in indexes)
    for torch, builds in here.items():
        wheels = [build for build in builds if catalog.source[build.source].kind == "wheel"]
        is_listed = "all" in variants and not (is_stable_page and torch > _LAST_ON_STABLE_PAGE)
        found = [b for b in wheels if b.source != "pypi" and (is_listed or b.folder in variants)]
        found += [build for build in wheels if build.source == "pypi" and has_pypi]
        if local or plain or address:
            own = [build for build in found if build.local == local]
            yield torch, min(own, key=lambda build: build.source != "pypi", default=None)
        elif is_listed or {"rocm", "xpu"} & {*variants}:
            # Local versions sort as text, so ROCm's build wins, or CUDA 9.2's.
            yield torch, None
        elif "cpu" in variants and not any(build.local for build in found):
            yield torch, None
        elif found:
            yield torch, max(found, key=lambda build: (build.local, build.source == "pypi"))
        elif has_pypi:
            yield torch, None


def _from_channels(
    selection: Selection, here: dict[Version, list[Build]]
) -> Iterator[tuple[Version, Build | None]]:
    torch = selection.entry("torch")
    selectors = {name: selection.allowed(name) for name in CUDA_SELECTORS if name in selection.named}
    is_cpu = "cpuonly" in selection.named or bool(torch and "cpu" in f"{torch.name} {torch.build}")
    order = _channel_order(selection, torch)
    is_pinned = pin_of(selection.allowed("torch"))
    for release, builds in here.items():
        found = [build for build in builds if build.source in order]
        # conda takes from the first channel that has the package, unless the pins leave it no build there.
        if not found and order and not is_pinned:
            continue
        found = [build for build in found if not is_cpu and _is_selected(build, torch, selectors)]
        yield (
            release,
            min(found, key=lambda b: (order.index(b.source), -b.cuda.major, -b.cuda.minor), default=None),
        )


def _channel_order(selection: Selection, torch: Entry | None) -> list[str]:
    """The sources among the file's channels, first to last."""
    by_address = {row.address: row.name for row in selection.catalog.sources if row.kind == "conda"}
    listed = [index.url for index in selection.project.indexes if index.role == "channel"]
    channels = [torch.channel] if torch and torch.channel else listed
    if torch and re.match(r"py\d\.\d+_cuda", torch.build or ""):
        # Only PyTorch's own channel names its builds so, and an export may leave the channel out.
        channels = ["pytorch"]
    names = (channel.rstrip("/").rpartition("/")[2] for channel in channels)
    order = [by_address[name] for name in names if name in by_address]
    is_newer = torch and not any(
        matches(selection.allowed("torch"), build.torch)
        for build in selection.catalog.builds
        if build.source in order[:1]
    )
    # An open range stays on the first channel.
    return order if is_newer or pin_of(selection.allowed("torch")) else order[:1]


def _is_selected(build: Build, torch: Entry | None, selectors: dict[str, SpecifierSet]) -> bool:
    if torch and torch.build and (named := re.search(r"cuda(\d+\.\d|1\d\d)", torch.build)):
        return parse_cuda(named[1]) == build.cuda and (build.source == "conda-forge") == ("." not in named[1])
    if torch and torch.build and not fnmatchcase("cuda", torch.build):
        return False
    own = {spec.partition("=")[0] for spec in build.conda_specs}
    # Without this package, conda is free to take the CPU-only build, and often does.
    if "pytorch-cuda" in own and "pytorch-cuda" not in selectors:
        return False
    series = SpecifierSet(f"=={build.cuda}.*")
    return all(overlap(selectors.get(name, ANY_VERSION), series) for name in own)
