"""Turn the CUDA builds on a conda channel into rows. Only what really solves is offered."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version
from rattler import RepoDataRecord

from cudaplan.catalog.records import Build, Companion
from cudaplan.model.versions import Python
from cudaplan_service.harvest import channel
from cudaplan_service.harvest.channel import SUBDIRS, Listing, UnsolvableError, file_of, python_specs
from cudaplan_service.harvest.measure import Measurement
from cudaplan_service.harvest.measurements import PublishedFile
from cudaplan_service.harvest.report import HarvestedRows, Remark
from cudaplan_service.harvest.scope import COMPANIONS, Scope, method, note

Solution = dict[str, RepoDataRecord]


@dataclass(frozen=True, kw_only=True)
class Solved:
    """One torch release for one CUDA, and what the solver installs for each Python."""

    listing: Listing
    torch: Version
    cuda: Version
    glob: str
    pins: tuple[str, ...]
    solutions: dict[Python, Solution]

    def specs(self, python: Python) -> list[str]:
        return [f"pytorch={self.torch}={self.glob}", *self.pins, *python_specs(python)]

    @property
    def packages(self) -> list[PublishedFile]:
        """One file with the kernels for each build number that a plan can get, the newest Python's first."""
        files: dict[int, RepoDataRecord] = {}
        for _, solution in sorted(self.solutions.items(), reverse=True):
            record = solution.get("libtorch") or solution["pytorch"]
            files.setdefault(record.build_number, record)
        return [file_of(record, "torch") for record in files.values()]


def harvest_channel(scope: Scope, addresses: Sequence[str], channels: tuple[str, ...]) -> HarvestedRows:
    """`addresses` are the channel's own, then those of `channels`, which supply its dependencies."""
    rows = HarvestedRows()
    subdirs = [name for name, (os, machine) in SUBDIRS.items() if scope.covers_platform(os, machine)]
    for listing in channel.listings(scope.measurements.transport, addresses, subdirs):
        solved = list(_solve_all(scope, listing, rows))
        measured = scope.measurements.measure(
            file for it in solved if not scope.measured(it.packages[0].sha256) for file in it.packages
        )
        for it in solved:
            if build := _build(scope, it, measured, channels, rows):
                rows.builds.append(build)
                rows.companions += filter(None, (_companion(scope, it, build, name) for name in COMPANIONS))
    return rows


def _solve_all(scope: Scope, listing: Listing, rows: HarvestedRows) -> Iterator[Solved]:
    groups: dict[tuple[Version, Version], list[RepoDataRecord]] = {}
    for record in listing.records("pytorch"):
        torch, cuda = channel.version_of(record), channel.cuda_of(record)
        if torch and cuda and scope.covers(torch, *SUBDIRS[listing.subdir]):
            groups.setdefault((torch, cuda), []).append(record)
    for (torch, cuda), records in sorted(groups.items()):
        subject = f"pytorch {torch}, CUDA {cuda}, {listing.subdir}"
        scope.measurements.transport.progress(f"solving {subject}")
        try:
            yield _solve(listing, torch, cuda, records)
        except UnsolvableError as error:
            rows.skipped.append(Remark(subject=subject, message=f"it cannot be installed: {error}"))
            rows.withdrawn.add((torch, cuda, scope.source, *SUBDIRS[listing.subdir]))


def _glob(records: Sequence[RepoDataRecord]) -> str:
    """A build string that holds for every Python."""
    tags = [match for record in records if (match := channel.CUDA_IN_BUILD.search(str(record.build)))]
    return f"{'*' * any(match.start() for match in tags)}{tags[0][0]}*"


def _pins(cuda: Version, records: Sequence[RepoDataRecord]) -> Iterator[tuple[str, ...]]:
    """The ways to hold the CUDA libraries, best first. Unpinned, a build for 12.0 gets those of 12.9."""
    needs = {need.split()[0] for record in records for need in record.depends}
    runtime = tuple(f"{name}={cuda}" for name in ("cudatoolkit", "pytorch-cuda") if name in needs)
    yield (f"cuda-version={cuda}", *runtime)
    if runtime:
        yield runtime


def _solve(listing: Listing, torch: Version, cuda: Version, records: list[RepoDataRecord]) -> Solved:
    failure = UnsolvableError("it names no Python")
    for pins in _pins(cuda, records):
        solved = Solved(listing=listing, torch=torch, cuda=cuda, glob=_glob(records), pins=pins, solutions={})
        for python in sorted(set(filter(None, map(channel.python_of, records)))):
            try:
                solved.solutions[python] = listing.solve(solved.specs(python), cuda)
            except UnsolvableError as error:
                failure = error
        if solved.solutions:
            return solved
    raise failure


def _build(
    scope: Scope,
    solved: Solved,
    results: dict[PublishedFile, Measurement],
    channels: tuple[str, ...],
    rows: HarvestedRows,
) -> Build | None:
    first = solved.packages[0]
    solution = solved.solutions[max(solved.solutions)]
    floors = [
        Version(match[1])
        for need in solution["pytorch"].depends
        if (match := re.match(r"__glibc >=([0-9]+\.[0-9]+)", need))
    ]
    if known := scope.measured(first.sha256):
        targets, remark, reference = known.targets, known.note, known.reference
        floors += filter(None, [known.glibc])
    else:
        if any(file not in results for file in solved.packages):
            return None
        measured = [results[file] for file in solved.packages]
        targets = tuple(t for t in measured[0].parsed_targets if all(str(t) in it.targets for it in measured))
        remark, reference = note(measured[0]), f"the package: {method(measured[0])}"
        floors += [Version(it.glibc) for it in measured if it.glibc]
    if not targets:
        rows.skipped.append(Remark(subject=first.filename, message="no GPU code was found in it"))
        return None
    runtime = solution.get("cuda-nvrtc") or solution.get("cudatoolkit")
    nvrtc = channel.version_of(runtime) if runtime else None
    os, machine = SUBDIRS[solved.listing.subdir]
    return Build(
        torch=solved.torch,
        cuda=solved.cuda,
        source=scope.source,
        os=os,
        machine=machine,
        targets=targets,
        pythons=tuple(solved.solutions),
        all_pythons=True,
        nvrtc=Version(f"{nvrtc.major}.{nvrtc.minor}") if nvrtc else None,
        glibc=max(floors, default=None),
        conda_build=solved.glob,
        conda_specs=solved.pins,
        channels=channels,
        filename=first.filename,
        sha256=first.sha256,
        note=remark,
        reference=reference,
        evidence="measured",
    )


def _companion(scope: Scope, solved: Solved, build: Build, package: str) -> Companion | None:
    minors = {version.release[:2] for version in scope.documented_pairs(package, build.torch)}
    releases: dict[Version, list[RepoDataRecord]] = {}
    for record in solved.listing.records(package):
        version = channel.version_of(record)
        if not version or channel.cuda_of(record) != build.cuda:
            continue
        # Some packages allow any `pytorch <2`, though they were compiled against one release.
        bounded = any(re.match(r"(pytorch|libtorch) (>=|=*[0-9])", need) for need in record.depends)
        if bounded or version.release[:2] in minors:
            releases.setdefault(version, []).append(record)
    for version, records in sorted(releases.items(), reverse=True):
        found: dict[Python, RepoDataRecord] = {}
        for python in solved.solutions:
            specs = [*solved.specs(python), f"{package}={version}={_glob(records)}"]
            try:
                found[python] = solved.listing.solve(specs, build.cuda)[package]
            except UnsolvableError:
                continue
        if not found:
            continue
        file = file_of(found[max(found)], package)
        if not (measurement := scope.measurements.measure([file]).get(file)):
            return None
        return Companion(
            package=package,
            torch=build.torch,
            cuda=build.cuda,
            source=build.source,
            os=build.os,
            machine=build.machine,
            version=version,
            host=build.source,
            pythons=tuple(found),
            targets=measurement.parsed_targets,
            conda_build=_glob(records),
            filename=file.filename,
            sha256=file.sha256,
            reference="the package: it solves with this build",
            evidence="measured",
        )
    return None
