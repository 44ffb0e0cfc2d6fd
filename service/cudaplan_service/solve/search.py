"""Steer uv to pins that the target's own pip installs.

Left to itself, uv ignores the upper bound of Requires-Python, and builds one source release after another while it
backtracks. So it gets wheels only. Where that fails for want of a wheel, the search widens by the least that helps:
a newer glibc, or a package's source. Source releases are offered as empty wheels, so that uv picks among them without
running anything, and only the one that it picks is built for its requirements.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.versions import matches
from cudaplan_service.solve import conflicts
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.listings import Listings
from cudaplan_service.solve.problem import PipProblem, Stub
from cudaplan_service.solve.releases import Release, accepts
from cudaplan_service.solve.stubs import write_stub
from cudaplan_service.solve.uv import BuildError, PipPackage, known_glibc

MOST_BUILDS = 3
"""Of one package's source releases."""
_MOST_ROUNDS = 40
_NO_LIMIT = "9999-01-01"


class Search:
    def __init__(self, problem: PipProblem, listings: Listings) -> None:
        self.problem, self.listings, self.uv = problem, listings, listings.uv
        self.workspace, self.target = listings.workspace, problem.target
        self._folder = Path(tempfile.mkdtemp(dir=self.workspace.scratch))
        self._refused: dict[str, set[Version]] = defaultdict(set)
        """Releases whose Requires-Python leaves the target's out."""
        self._offered: dict[str, set[Version]] = defaultdict(set)
        self._picked: dict[str, Version] = {}
        """The offered releases that uv picked, and that now come from their real source."""
        self._builds: Counter[str] = Counter()
        self._dropped: set[tuple[str, Version]] = set()
        self._addresses: set[str] = set()
        """Packages that are built from a repository or an archive's address."""

    def solve(self) -> list[PipPackage]:
        source_conflict = None
        for _ in range(_MOST_ROUNDS):
            try:
                pins = self.compile()
            except BuildError as error:
                self._allow_address(error)
            except UnsolvableError as error:
                if self.widen(error, may_compile=self.problem.may_compile):
                    continue
                source_conflict = source_conflict or (error if self._picked else None)
                if not self._drop_picked(error):
                    raise self._explained(source_conflict or error) from None
            else:
                if not self._refuse_wrong_python(pins) and not self._pick_sources(pins):
                    return pins
        raise UnsolvableError(
            f"No pins suit the target after {_MOST_ROUNDS} solves: pin more of the packages."
        )

    def compile(self, further: Sequence[str] = (), *, free: str | None = None) -> list[PipPackage]:
        """One run of uv. `free` names a package that is not held to the source release that was picked."""
        picked = {name: version for name, version in self._picked.items() if name != free}
        problem = self.problem
        stubs = [f"{stub.name} @ {write_stub(stub, self._folder).as_uri()}" for stub in problem.stubs]
        options = ["--find-links", str(self._write_offers(picked))]
        if problem.as_of:
            options += ["--exclude-newer", f"{problem.as_of}T23:59:59Z"]
            options += [f"--exclude-newer-package={name}={_NO_LIMIT}" for name in problem.undated]
        own = [name + ",".join(f"!={one}" for one in versions) for name, versions in self._refused.items()]
        own += [f"{name}=={version}" for name, version in picked.items()]
        pins = self.uv.compile(
            [*problem.lines, *stubs, *further],
            self.target,
            *options,
            constraints=[*problem.constraints, *own],
            from_source={*picked, *self._addresses},
        )
        return [pin for pin in pins if all(pin.name != stub.name for stub in problem.stubs)]

    def _write_offers(self, picked: Mapping[str, Version]) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="offers", dir=self._folder))
        for name, versions in self._offered.items():
            for version in () if name in picked else versions:
                write_stub(Stub(name=name, version=str(version)), folder)
        return folder

    def is_offer(self, pin: PipPackage) -> bool:
        return any(address.startswith(self._folder.as_uri()) for address in pin.files.values())

    def releases(self, name: str) -> list[Release]:
        """Those that the request admits, the newest first."""
        problem, requirement = self.problem, self.problem.named.get(name)
        last = None if name in problem.undated else problem.as_of
        return [
            release
            for release in self.listings.releases(name)
            if matches(requirement.specifier if requirement else None, release.version)
            and not (last and release.released and release.released > last)
        ]

    def without_wheels(self, error: UnsolvableError) -> dict[str, list[Release]]:
        """The releases that the conflict wanted and that the target has no wheel of, the newest first."""
        text = error.details or ""
        ranges = conflicts.without_wheels(text)
        self.listings.load(ranges)
        lacking = {name: self._lacking(name, found) for name, found in ranges.items()}
        for name in self._refused.keys() & conflicts.mentions(str(error)):
            refused = [one for one in self.releases(name) if one.version in self._refused[name]]
            lacking[name] = sorted(
                [*lacking.get(name, ()), *refused], key=lambda one: one.version, reverse=True
            )
        return {name: releases for name, releases in lacking.items() if releases}

    def _lacking(self, name: str, ranges: Sequence[SpecifierSet]) -> list[Release]:
        wanted = [
            release
            for release in self.releases(name)
            if any(matches(bounds, release.version) for bounds in ranges)
            and not release.wheels_for(self.target)
        ]
        return [release for release in wanted if not release.version.is_prerelease] or wanted

    def widen(
        self, error: UnsolvableError, *, may_raise_glibc: bool = True, may_compile: bool = False
    ) -> bool:
        """Take one step that may give the conflict a missing file; false if there is none."""
        lacking = self.without_wheels(error)
        return (
            (may_raise_glibc and self._raise_glibc(lacking))
            or self._offer(self._sources(error, lacking, compiled=False))
            or (may_compile and self._offer(self._sources(error, lacking, compiled=True)))
        )

    def _raise_glibc(self, lacking: Mapping[str, Sequence[Release]]) -> bool:
        if not (self.problem.glibc_assumed and self.target.glibc):
            return False
        floors = (release.glibc_for(self.target) for releases in lacking.values() for release in releases)
        if not (floor := min(filter(None, floors), default=None)) or not (glibc := known_glibc(floor)):
            return False
        self.workspace.step(f"A wheel needs glibc {floor}; solving again for that")
        self.target = replace(self.target, glibc=glibc)
        return True

    def _sources(
        self, error: UnsolvableError, lacking: Mapping[str, Sequence[Release]], *, compiled: bool
    ) -> Iterator[Release]:
        """Source releases that are not on offer yet. Without `compiled`, only those that nobody gets as a binary."""
        if not self.workspace.allow_sdists:
            return
        clashing = conflicts.dependants(error.details or "")
        for name, releases in lacking.items():
            listed = self.releases(name)
            # Where a release with a wheel is in conflict, an older source would fit only by declaring too little.
            barriers = [one.version for one in listed if name in clashing and one.wheels_for(self.target)]
            if not compiled:
                barriers += [one.version for one in self.listings.releases(name) if one.is_compiled]
            barrier = max(barriers, default=None)
            for release in releases:
                untried = (
                    release.version not in self._offered[name]
                    and (name, release.version) not in self._dropped
                )
                usable = release.sdist and release.accepts(self.target.python)
                if untried and usable and not (barrier and release.version <= barrier):
                    yield release

    def _offer(self, releases: Iterator[Release]) -> bool:
        new = list(releases)
        for release in new:
            self._offered[release.name].add(release.version)
        if new:
            self._picked.clear()
        return bool(new)

    def _pick_sources(self, pins: Sequence[PipPackage]) -> bool:
        picked = {pin.name: Version(pin.version) for pin in pins if self.is_offer(pin)}
        for name, version in picked.items():
            self.workspace.step(f"Reading the requirements of {name} {version} from its source")
        self._picked |= picked
        return bool(picked)

    def _drop_picked(self, error: UnsolvableError) -> bool:
        """Withdraw the source releases whose real requirements clash, while the bound on builds allows."""
        clashing = self._picked.keys() & conflicts.dependants(error.details or "")
        self._builds.update(clashing)
        if not clashing or any(self._builds[name] >= MOST_BUILDS for name in clashing):
            return False
        for name in clashing:
            self._offered[name].discard(self._picked[name])
            self._dropped.add((name, self._picked[name]))
        self._picked.clear()
        return True

    def _allow_address(self, error: BuildError) -> None:
        """Let a repository's or an archive's code run, if that is all that the error asks for."""
        if error.package in {*self._picked, *self._addresses}:
            raise error
        if not self.workspace.allow_sdists:
            reason = f"{error.package} comes as source, and its build code may not run here."
            raise UnsolvableError(reason, error.details)
        self._addresses.add(error.package)

    def _refuse_wrong_python(self, pins: Sequence[PipPackage]) -> bool:
        """Rule out the pins that pip would refuse, and with each the other releases that the index says it would."""
        python = self.target.python
        self.listings.load(pin.name for pin in pins if not pin.url)
        refused = False
        for pin, declared in zip(pins, self.listings.in_parallel(self._requires_python, pins), strict=True):
            if accepts(declared, python):
                continue
            release = self.listings.release(pin.name, pin.version)
            release = release or Release(name=pin.name, version=Version(pin.version))
            release.requires_python = declared
            if pin.url or not self.listings.releases(pin.name):
                raise self._refusal(release)
            self.workspace.step(f"{release.why_no_wheel(self.target)}; solving again without it")
            others = [one for one in self.listings.releases(pin.name) if _is_too_old(one, python)]
            self._refused[pin.name] |= {one.version for one in (release, *others)}
            if all(one.version in self._refused[pin.name] for one in self.releases(pin.name)):
                raise self._refusal(release)
            refused = True
        return refused

    def _requires_python(self, pin: PipPackage) -> str | None:
        release = None if pin.url else self.listings.release(pin.name, pin.version)
        if release and release.requires_python:
            return release.requires_python
        # Many indexes do not say, and pip then goes by the file.
        address = next(iter(pin.files.values()), None) or pin.url
        if release and release.sdist and self.is_offer(pin):
            address = release.files[release.sdist]
        contents = self.listings.contents(address) if address else None
        return contents.requires_python if contents else None

    def _refusal(self, release: Release) -> UnsolvableError:
        reason = sentence(release.why_no_wheel(self.target))
        return UnsolvableError(reason, pythons=release.pythons_for(self.target))

    def other_pythons(self, lacking: Mapping[str, Sequence[Release]]) -> list[str]:
        """Those that have a file of each package that the target's Python has none of."""
        served = (
            {python for release in releases for python in release.pythons_for(self.target)}
            for releases in lacking.values()
            if self.target.python not in releases[0].pythons_for(self.target)
        )
        sets = [pythons - {self.target.python} for pythons in served]
        return sorted(set.intersection(*sets)) if sets else []

    def _explained(self, error: UnsolvableError) -> UnsolvableError:
        """uv knows only that a wheel is missing; the index says why."""
        # A login page in place of an index raises here.
        self.listings.load(name for name, requirement in self.problem.named.items() if not requirement.url)
        lacking = self.without_wheels(error)
        clashing = conflicts.dependants(error.details or "")
        reasons = [
            sentence(self.why_lacking(releases[0]))
            for name, releases in lacking.items()
            if name not in clashing
        ]
        return UnsolvableError(
            "\n".join([*reasons[:2], *[str(error)] * (not reasons or bool(clashing))]),
            error.details,
            pythons=self.other_pythons({name: one for name, one in lacking.items() if name not in clashing}),
            could_compile=any(self._sources(error, lacking, compiled=True)),
        )

    def why_lacking(self, release: Release) -> str:
        barred = release.sdist and release.accepts(self.target.python) and not self.workspace.allow_sdists
        return release.why_no_wheel(self.target) + "; build code may not run here" * bool(barred)


def _is_too_old(release: Release, python: str) -> bool:
    """Whether it refuses this Python for being too new; uv itself passes over those that need a newer one."""
    minor = int(python.removesuffix("t").partition(".")[2])
    return not release.accepts(python) and any(release.accepts(f"3.{older}") for older in range(minor))


def sentence(clause: str) -> str:
    """A package's name keeps its case."""
    return f"{'The' + clause[3:] if clause.startswith('the ') else clause}."
