"""Find the nearest stack that runs, by putting ever larger changes to the resolver."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog.records import Build
from cudaplan.model.answer import Plan, Request
from cudaplan.model.versions import Python, matches, overlap
from cudaplan.porting.installation import Installation, installed, offered_builds, releases_of, torch_indexes
from cudaplan.porting.packages import gpu_packages
from cudaplan.projects.pythons import Wheels, likeliest_python, nearest_first, pythons_for
from cudaplan.projects.selection import Selection, local_of, pin_of
from cudaplan.resolution import Resolver
from cudaplan.resolution.candidates import Candidate
from cudaplan.resolution.choice import best


class Choice(NamedTuple):
    request: Request
    candidate: Candidate
    plan: Plan
    dropped: tuple[str, ...] = ()
    """The packages of which no release runs beside the rest."""

    @property
    def build(self) -> Build | None:
        return self.candidate.build if self.plan.torch else None

    @property
    def python(self) -> Python | None:
        return Python.parse(self.plan.python) if self.plan.python else None

    @property
    def versions(self) -> dict[str, Version]:
        return {it.name: Version(Version(it.version).public) for it in self.plan.components if it.version}


class Step(NamedTuple):
    """One place to look for torch."""

    request: Request
    is_as_written: bool
    """Whether it is the very build that the files install."""


class Search:
    """`base` is the user's request as understood, less its packages."""

    def __init__(self, selection: Selection, base: Request, resolver: Resolver, wheels: Wheels) -> None:
        self.selection, self.base, self.resolver = selection, base, resolver
        self.catalog = resolver.catalog
        self.question = resolver.understand(base)
        self.packages = gpu_packages(selection)
        self.pythons = pythons_for(selection, self.question.stack.python, wheels)
        self.written = self.installed(self.pythons.fitting)
        self.anchor = likeliest_python(selection, self.written.torch)
        self._accepted = {"ok", "limited"} if base.allow_limited else {"ok"}
        self._probes: dict[Request, Candidate | None] = {}

    def installed(self, pythons: list[Python]) -> Installation:
        return installed(self.selection, self.packages.followed, pythons)

    def choose(self) -> Choice | None:
        if self.is_beyond_the_facts("torch"):
            return None
        if not self.base.as_of and (choice := self._as_written()):
            return choice
        names = (*self.packages.followed, *self.packages.prebuilt)
        dead = tuple(
            name for name in names if name not in self.catalog.companion_packages and self._is_dead_end(name)
        )
        choice = self._nearest(dead, may_drop=False) or self._nearest(dead, may_drop=True)
        if choice is None and "limited" not in self._accepted:
            self._accepted.add("limited")
            return self.choose()
        return choice

    def request_for(self, installation: Installation, python: Python | None) -> Request | None:
        """The question whether exactly this runs. None where torch would be a build that the facts lack."""
        request = self._of_build(installation.build) if self.selection.torch else self._without_torch()
        if request is None:
            return None
        exact = {name: SpecifierSet(f"=={version}") for name, version in installation.versions.items()}
        packages = (self.text(name, exact.get(name)) for name in self.packages.followed)
        return replace(request, python=python and str(python), packages=tuple(packages))

    def loosest(self) -> Request:
        """The question whose failure explains why nothing was found."""
        if not self.selection.torch:
            return self._without_torch()
        if self.is_beyond_the_facts("torch"):
            return replace(self.base, torch=str(self.selection.allowed("torch")))
        return replace(
            self.base, packages=tuple(set(self.packages.followed) & self.catalog.companion_packages)
        )

    def is_beyond_the_facts(self, name: str) -> bool:
        """Whether the files allow only releases after the newest that is known."""
        releases = (it.version for it in releases_of(name, *self.selection.platform[:2], self.catalog))
        newest = max(self.catalog.releases if name == "torch" else releases, default=None)
        allowed = self.selection.allowed(name)
        return (
            newest is not None
            and overlap(allowed, SpecifierSet(f">{newest}"))
            and not overlap(allowed, SpecifierSet(f"<={newest}"))
        )

    def probe(self, request: Request) -> Candidate | None:
        if request not in self._probes:
            self._probes[request] = best(self.resolver.understand(request), self.catalog)
        found = self._probes[request]
        return found if found and found.status in self._accepted else None

    def text(self, name: str, allowed: SpecifierSet | None = None) -> str:
        extras = ",".join(self.selection.extras(name))
        return f"{name}{f'[{extras}]' if extras else ''}{self.selection.allowed(name) if allowed is None else allowed}"

    def _choice(self, request: Request | None, dropped: tuple[str, ...] = ()) -> Choice | None:
        candidate = self.probe(request) if request else None
        return (
            Choice(request, candidate, self.resolver.plan(candidate), dropped)
            if request and candidate
            else None
        )

    def _as_written(self) -> Choice | None:
        fitting = nearest_first(self.pythons.fitting, self.anchor)
        is_fixed = pin_of(self.selection.allowed("torch"))
        for python in fitting + (nearest_first(self.pythons.allowed, self.anchor) if is_fixed else []):
            installation = self.installed([python])
            if installation.torch == self.written.torch and (
                choice := self._choice(self.request_for(installation, python))
            ):
                return choice
        return None

    def _of_build(self, build: Build | None) -> Request | None:
        question = self.question
        if not build or build.source not in question.sources:
            return None
        if not matches(question.torch, build.torch) or not matches(question.cuda, build.cuda):
            return None
        return replace(self.base, torch=f"=={build.torch}", cuda=str(build.cuda), sources=(build.source,))

    def _without_torch(self) -> Request:
        return replace(self.base, torch="none")

    def _is_dead_end(self, name: str) -> bool:
        request = self.base if self.selection.torch else self._without_torch()
        return self.is_beyond_the_facts(name) or not self._fit_one(request, name)

    def _nearest(self, dead: tuple[str, ...], may_drop: bool) -> Choice | None:
        """Python moves last, and so only if it must."""
        allowed, fitting, others = (nearest_first(group, self.anchor) for group in self.pythons)
        edge = min(allowed[:1] or [self.anchor])
        tiers = [
            fitting,
            *([it] for it in allowed if it not in fitting),
            *([it] for it in nearest_first(others, edge)),
        ]
        ladder = list(self._ladder())
        for pythons in tiers:
            for (step, may_move), python in product(ladder, pythons):
                request = replace(step.request, python=str(python))
                if self.probe(step.request) and self.probe(request):
                    names = [*self.packages.followed, *(() if step.is_as_written else self.packages.prebuilt)]
                    if choice := self._fit(
                        request, [n for n in names if n not in dead], dead, may_move, may_drop
                    ):
                        return choice
        return None

    def _ladder(self) -> Iterator[tuple[Step, bool]]:
        """Each step, and whether other packages' pins may move with it.

        First the releases that the files allow, with every pin kept: as the files' own sources hold them, then
        any build. Then the same with pins moved. Then the other releases.
        """
        if not self.selection.torch:
            yield from ((Step(self._without_torch(), True), may_move) for may_move in (False, True))
            return
        releases = self._by_distance()
        inside = [release for release in releases if matches(self.selection.allowed("torch"), release)]
        offered = offered_builds(self.selection)
        for may_move in (False, True):
            for release in inside:
                if request := self._of_build(offered.get(release)):
                    yield Step(request, offered[release] == self.written.build), may_move
            yield from ((step, may_move) for release in inside for step in self._builds_of(release))
        outside = [release for release in releases if release not in inside]
        if not self._can_name_an_index():
            later = (it for it in outside if not self.written.torch or it > self.written.torch)
            yield from ((step, True) for release in later for step in self._builds_of(release, only="pypi"))
        yield from ((step, True) for release in outside for step in self._builds_of(release))

    def _by_distance(self) -> list[Version]:
        """From the release that the files install. Within a series, its last patch comes first."""
        releases = [release for release in self.catalog.releases if matches(self.question.torch, release)]
        series = sorted({release.release[:2] for release in self.catalog.releases})
        pin = pin_of(self.selection.allowed("torch"))
        own = self._dated() or self.written.torch or (Version(pin) if pin else max(self.catalog.releases))
        start = sum(earlier < own.release[:2] for earlier in series)
        releases.sort(reverse=True)
        return sorted(releases, key=lambda it: (it != own, abs(series.index(it.release[:2]) - start)))

    def _dated(self) -> Version | None:
        return None

    def _builds_of(self, release: Version, only: str | None = None) -> Iterator[Step]:
        """The CUDA that the files name comes first, and of the sources, the kind that they use."""
        torch = self.selection.entry("torch")
        local = local_of(torch) if torch else ""
        builds = [
            b for b in self.catalog.releases[release] if (b.os, b.machine) == self.selection.platform[:2]
        ]
        for source in self._sources():
            # A wheel with no local version can be told from PyPI's only by its address.
            own = [b for b in builds if b.source == source and (b.local or b.conda_build or source == "pypi")]
            own = [build for build in own if self._of_build(build) and only in (None, source)]
            named = [build for build in own if local and build.local == local]
            for group in filter(None, (named, own)):
                others = "".join(f",!={b.cuda}" for b in builds if b.source == source and b not in group)
                request = replace(self.base, torch=f"=={release}", cuda=f">=1{others}", sources=(source,))
                yield Step(request, False)

    def _sources(self) -> list[str]:
        selection, torch = self.selection, self.selection.torch
        assert torch
        usable = [self.catalog.source[name] for name in self.question.sources]
        wheels = [source.name for source in usable if source.kind == "wheel"]
        uses_index = torch.syntax != "conda" and (torch_indexes(selection) or local_of(torch))
        wheels.sort(key=lambda name: (name == "pypi") == bool(uses_index))
        if torch.syntax != "conda" or self.packages.prebuilt:
            return wheels
        # A wheel brings its own libraries, so it disturbs an old environment less than another channel's torch.
        own = self.written.build.source if self.written.build else self._first_channel()
        channels = [source.name for source in usable if source.kind == "conda"]
        # But conda's torch is there before pip builds anything.
        near = [
            name
            for name in channels
            if name == own or "extensions" in self.base.needs or self.packages.stranded
        ]
        near.sort(key=lambda name: name != own)
        return [*near, *wheels, *(name for name in channels if name not in near)]

    def _first_channel(self) -> str | None:
        torch = self.selection.torch
        listed = [
            torch and torch.channel,
            *(i.url for i in self.selection.project.indexes if i.role == "channel"),
        ]
        by_address = {
            source.address: source.name for source in self.catalog.sources if source.kind == "conda"
        }
        return next((by_address[channel] for channel in listed if channel in by_address), None)

    def _can_name_an_index(self) -> bool:
        """pip reads no index from a pyproject.toml."""
        assert self.selection.torch
        (file,) = (
            file for file in self.selection.project.files if file.name == self.selection.torch.place.file
        )
        return file.format != "pyproject.toml" or "tool.uv" in file.text or "tool.poetry" in file.text

    def _fit(
        self, request: Request, names: list[str], dropped: tuple[str, ...], may_move: bool, may_drop: bool
    ) -> Choice | None:
        """The packages as they are written, or else each at the nearest release that runs beside those before it."""
        torch = Version(request.torch.removeprefix("==")) if request.torch and self.selection.torch else None
        absorbed = {
            row.absorbs for row in self.catalog.breaks if torch and row.absorbs and torch >= row.since
        }
        names = [name for name in names if name not in absorbed]
        choice = self._choice(replace(request, packages=tuple(map(self.text, names))), dropped)
        if choice or not may_move:
            return choice
        for name in names:
            if extended := self._fit_one(request, name):
                request = extended
            elif may_drop and name not in self.catalog.companion_packages:
                dropped = (*dropped, name)
            else:
                return None
        return self._choice(request, dropped)

    def _fit_one(self, request: Request, name: str) -> Request | None:
        def adding(allowed: SpecifierSet | None) -> Request:
            return replace(request, packages=(*request.packages, self.text(name, allowed)))

        if self.probe(adding(None)):
            return adding(None)
        if name in self.catalog.companion_packages:
            return adding(SpecifierSet()) if self.probe(adding(SpecifierSet())) else None
        allowed = self.selection.allowed(name)
        releases = releases_of(name, *self.selection.platform[:2], self.catalog)
        inside = [it.version for it in releases if matches(allowed, it.version)] or [
            Version(pin_of(allowed) or "0")
        ]
        # An earlier major release is another interface.
        later, earlier = f">{inside[0]}", f">={inside[-1].major},<{inside[-1]}"
        for bounds, prefer in ((later, "oldest"), (earlier, "newest")):
            found = self._choice(replace(adding(SpecifierSet(bounds)), prefer=prefer))
            if found and name in found.versions:
                return adding(SpecifierSet(f"=={found.versions[name]}"))
        return None
