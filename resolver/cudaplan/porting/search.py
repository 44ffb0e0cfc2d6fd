"""Find the nearest stack that runs, by putting ever larger changes to the resolver."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog.records import Build
from cudaplan.model.answer import Plan, Request
from cudaplan.model.stack import Component
from cudaplan.model.versions import Python, matches, overlap
from cudaplan.porting.installation import Installation, installed, offered_builds, releases_of, torch_indexes
from cudaplan.porting.packages import family_of, gpu_packages, repository_of
from cudaplan.projects.pythons import Wheels, likeliest_python, nearest_first, pythons_for
from cudaplan.projects.selection import Selection, local_of, pin_of
from cudaplan.resolution import Resolver
from cudaplan.resolution.candidates import Candidate
from cudaplan.resolution.choice import best, first_ok


class Choice(NamedTuple):
    request: Request
    candidate: Candidate
    plan: Plan
    dropped: tuple[str, ...] = ()
    """The packages of which no release runs beside the rest."""

    @property
    def build(self) -> Build | None:
        return self.candidate.build

    @property
    def python(self) -> Python | None:
        return Python.parse(self.plan.python) if self.plan.python else None

    def component(self, name: str) -> Component | None:
        """The release that stands for a package of the files. It may be a variant with another name."""
        chosen = dict(self.candidate.request.chosen)
        return chosen.get(name) or chosen.get(family_of(name, self.candidate.judgement.catalog) or "")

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

    def __init__(
        self,
        selection: Selection,
        base: Request,
        resolver: Resolver,
        wheels: Wheels,
        as_of: str | None = None,
    ) -> None:
        self.selection, self.base, self.resolver = selection, base, resolver
        self.catalog, self.as_of = resolver.catalog, as_of
        self.question = resolver.understand(base)
        self.packages = gpu_packages(selection)
        self.pythons = pythons_for(selection, self.question.stack.python, wheels)
        self.written = self.installed(self.pythons.fitting)
        self.anchor = likeliest_python(selection, self._own_release())
        self._accepted = {"ok", "limited"} if base.allow_limited else {"ok"}
        self._probes: dict[Request, Candidate | None] = {}

    def installed(self, pythons: list[Python]) -> Installation:
        return installed(self.selection, self.packages.followed, pythons)

    def choose(self) -> Choice | None:
        if self.is_beyond_the_facts("torch"):
            return None
        if not self.as_of and (choice := self._as_written()):
            return choice
        choice = self._nearest(may_drop=False) or self._nearest(may_drop=True)
        if choice is None and "limited" not in self._accepted:
            self._accepted.add("limited")
            self._probes.clear()
            return self.choose()
        return choice

    def request_for(self, installation: Installation, python: Python | None) -> Request | None:
        """The question whether exactly this runs. None where torch would be a build that the facts lack."""
        request = self._of_build(installation.build) if self.selection.torch else self._without_torch()
        if request is None:
            return None
        exact = {name: SpecifierSet(f"=={version}") for name, version in installation.versions.items()}
        names = (name for name in self.packages.followed if not self._conda_matches(name, installation))
        packages = (self.text(name, exact.get(name)) for name in names)
        return replace(request, python=python and str(python), packages=tuple(packages))

    def _conda_matches(self, name: str, installation: Installation) -> bool:
        """Whether it is the right release of a companion, from a channel whose packages the facts hold only in part."""
        build, catalog = installation.build, self.catalog
        if not build or not build.conda_build or catalog.companion(build, name):
            return False
        return installation.versions.get(name) in catalog.companion_versions(build.torch, name)

    def loosest(self) -> Request:
        """The question whose failure explains why nothing was found."""
        if not self.selection.torch:
            return replace(self._without_torch(), packages=tuple(map(self.text, self.packages.followed)))
        if self.is_beyond_the_facts("torch"):
            return replace(self.base, torch=str(self.selection.allowed("torch")))
        return replace(
            self.base, packages=tuple(set(self.packages.followed) & self.catalog.companion_packages)
        )

    def is_beyond_the_facts(self, name: str) -> bool:
        """Whether the files allow only releases after the newest that is known."""
        if repository_of(name, self.catalog):
            return False
        releases = (it.version for it in releases_of(name, *self.selection.platform[:2], self.catalog))
        newest = max(self.catalog.releases if name == "torch" else releases, default=None)
        allowed = self.selection.allowed(name)
        return (
            newest is not None
            and overlap(allowed, SpecifierSet(f">{newest}"))
            and not overlap(allowed, SpecifierSet(f"<={newest}"))
        )

    def probe(self, request: Request) -> Candidate | None:
        if request.torch == "none" and not request.packages:
            return None
        if request not in self._probes:
            find = best if "limited" in self._accepted else first_ok
            self._probes[request] = find(self.resolver.understand(request), self.catalog)
        found = self._probes[request]
        return found if found and found.status in self._accepted else None

    def text(self, name: str, allowed: SpecifierSet | None = None) -> str:
        if repository_of(name, self.catalog):
            return name
        extras = ",".join(self.selection.extras(name))
        return f"{name}{f'[{extras}]' if extras else ''}{self.selection.allowed(name) if allowed is None else allowed}"

    def _choice(self, request: Request | None, dropped: tuple[str, ...] = ()) -> Choice | None:
        if request and self.selection.torch:
            # Some faults of a build show only beside another package.
            beside = sorted(
                {fault.with_package for fault in self.catalog.faults} & self.selection.named.keys()
            )
            request = replace(request, packages=(*request.packages, *beside))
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
        """Whether no release of it runs here, beside any torch."""
        return self.is_beyond_the_facts(name) or not self._fit_one(self._anything(), name)

    def _nearest(self, may_drop: bool) -> Choice | None:
        """Python moves last, and so only if it must."""
        allowed, fitting, others = (nearest_first(group, self.anchor) for group in self.pythons)
        edge = min(allowed[:1] or [self.anchor])
        further = (*(it for it in allowed if it not in fitting), *nearest_first(others, edge))
        for tier in (fitting, *([python] for python in further)):
            pythons = [
                python for python in tier if self._may_run(replace(self._anything(), python=str(python)))
            ]
            for step, may_move in self._ladder() if pythons else ():
                names = [*self.packages.followed, *(() if step.is_as_written else self.packages.prebuilt)]
                if not self._may_run(step.request):
                    continue
                if len(pythons) > 1 and not self._fit(step.request, names, may_move, may_drop):
                    continue
                for request in (replace(step.request, python=str(python)) for python in pythons):
                    if self._may_run(request) and (choice := self._fit(request, names, may_move, may_drop)):
                        return choice
        return None

    def _may_run(self, request: Request) -> bool:
        """Of a request that has no packages yet."""
        return not self.selection.torch or self.probe(request) is not None

    def _anything(self) -> Request:
        return self.base if self.selection.torch else self._without_torch()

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
        own = self._own_release()
        start = sum(earlier < own.release[:2] for earlier in series)
        releases.sort(reverse=True)
        return sorted(releases, key=lambda it: (it != own, abs(series.index(it.release[:2]) - start)))

    def _own_release(self) -> Version:
        pin = pin_of(self.selection.allowed("torch"))
        return self._dated() or self.written.torch or (Version(pin) if pin else max(self.catalog.releases))

    def _dated(self) -> Version | None:
        """With `as_of`, the release that the files would have installed on that day."""
        allowed, day = self.selection.allowed("torch"), self.as_of or ""
        dated = (
            b.torch
            for b in self.catalog.builds
            if b.released and b.released <= day and matches(allowed, b.torch)
        )
        newest = max(dated, default=None)
        return min(newest, self.written.torch) if newest and self.written.torch else newest

    def _builds_of(self, release: Version, only: str | None = None) -> Iterator[Step]:
        """The CUDA that the files name comes first, and of the sources, the kind that they use."""
        if not self.probe(replace(self.base, torch=f"=={release}")):
            return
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
        uses_index = torch.syntax != "conda" and (
            torch_indexes(selection) or local_of(torch).startswith("cu")
        )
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

    def _fit(self, request: Request, names: list[str], may_move: bool, may_drop: bool) -> Choice | None:
        """The packages as they are written, or else each at the nearest release that runs beside those before it."""
        torch = Version(request.torch.removeprefix("==")) if request.torch and self.selection.torch else None
        absorbed = {
            row.absorbs for row in self.catalog.breaks if torch and row.absorbs and torch >= row.since
        }
        names = [name for name in names if name not in absorbed]
        choice = self._choice(replace(request, packages=tuple(map(self.text, names))))
        if choice or not may_move:
            return choice
        dropped: tuple[str, ...] = ()
        for name in names:
            if not self.is_beyond_the_facts(name) and (extended := self._fit_one(request, name)):
                request = extended
            elif name not in self.catalog.companion_packages and (may_drop or self._is_dead_end(name)):
                dropped = (*dropped, name)
            else:
                return None
        return self._choice(request, dropped)

    def _fit_one(self, request: Request, name: str) -> Request | None:
        def adding(text: str) -> Request:
            return replace(request, packages=(*request.packages, text))

        if self.probe(adding(self.text(name))):
            return adding(self.text(name))
        if name in self.catalog.companion_packages:
            free = adding(self.text(name, SpecifierSet()))
            return free if self.probe(free) else None
        allowed = self.selection.allowed(name)
        releases = releases_of(name, *self.selection.platform[:2], self.catalog)
        inside = [it.version for it in releases if matches(allowed, it.version)] or [
            Version(pin_of(allowed) or "0")
        ]
        # The variant for another CUDA is a smaller change than another release. An earlier major is another interface.
        family = family_of(name, self.catalog)
        head = family or self.text(name, SpecifierSet())
        tries = [(str(allowed), "newest")] if family else []
        tries += [(f">{inside[0]}", "oldest"), (f">={inside[-1].major},<{inside[-1]}", "newest")]
        for bounds, prefer in tries:
            found = self.probe(replace(adding(f"{head}{bounds}"), prefer=prefer))
            chosen = dict(found.request.chosen).get(family or name) if found else None
            if chosen and chosen.version:
                return adding(f"{head}=={chosen.version}")
        return None
