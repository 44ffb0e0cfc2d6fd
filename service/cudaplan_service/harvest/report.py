"""What a harvest found, and how that differs from what was known."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import ArchEntries, Build, Companion, Harvest, MainLibrary, Nvrtc, Wheel
from cudaplan.catalog.tables import cell


@dataclass(frozen=True, kw_only=True, order=True)
class Remark:
    subject: str
    message: str


@dataclass(frozen=True, kw_only=True, order=True)
class Disagreement:
    subject: str
    column: str
    known: str
    measured: str
    reference: str
    """Where the known value came from."""


@dataclass(frozen=True, kw_only=True)
class Report:
    source: str
    rows: dict[str, int]
    """The number of rows in each file that holds results."""
    fetched: int
    """How many packages were read in this run; the others were known already."""
    disagreements: tuple[Disagreement, ...]
    skipped: tuple[Remark, ...]
    """Builds that are published and cannot be offered, each with the reason."""
    failed: tuple[Remark, ...]
    """Files that could not be read. Run the harvest again to try only those."""


@dataclass
class HarvestedRows:
    """The rows that one source yields."""

    builds: list[Build] = field(default_factory=list)
    companions: list[Companion] = field(default_factory=list)
    arch_entries: list[ArchEntries] = field(default_factory=list)
    nvrtc: list[Nvrtc] = field(default_factory=list)
    wheels: list[Wheel] = field(default_factory=list)
    libraries: list[MainLibrary] = field(default_factory=list)
    harvests: list[Harvest] = field(default_factory=list)
    skipped: list[Remark] = field(default_factory=list)
    withdrawn: set[tuple[object, ...]] = field(default_factory=set)
    """The keys of builds that an earlier harvest may have written, and that no longer install."""
    outdated: set[tuple[object, ...]] = field(default_factory=set)
    """The keys of wheels that were known, and that are no longer published as they were."""


def describe(row: Build | Companion) -> str:
    return f"torch {row.torch}, CUDA {row.cuda}, {row.os} {row.machine}, {row.source}"


def describe_wheel(row: Wheel) -> str:
    platform = f"{row.os} {row.machine}" if row.os else row.kind
    return f"{row.package} {row.version}{f' for CUDA {row.variant}' * bool(row.variant)}, {platform}, {row.source}"


def disagreements(rows: HarvestedRows, catalog: Catalog) -> Iterator[Disagreement]:
    for build in rows.builds:
        yield from _of_build(build, catalog)
    companions = {Catalog.companions.key(row): row for row in catalog.companions}
    for companion in rows.companions:
        if known := companions.get(Catalog.companions.key(companion)):
            yield from _compare(f"{companion.package} for {describe(companion)}", known, companion, "version")
    for package in dict.fromkeys(row.package for row in rows.wheels):
        wheels = {Catalog.wheels.key(row): row for row in catalog.wheels_of(package)}
        for wheel in rows.wheels:
            if wheel.code != "unknown" and (listed_wheel := wheels.get(Catalog.wheels.key(wheel))):
                columns = ("targets", "cuda", "cudnn", "torch_abi")
                yield from _compare(describe_wheel(wheel), listed_wheel, wheel, *columns)
    for entries in rows.arch_entries:
        if listed := catalog.behaviour(catalog.arch_entries, entries.torch):
            yield from _compare(
                f"the arch list of torch {entries.torch}", listed, entries, "entries", "names"
            )
    for nvrtc in rows.nvrtc:
        if before := next((row for row in catalog.nvrtc if row.cuda == nvrtc.cuda), None):
            yield from _compare(f"NVRTC {nvrtc.cuda}", before, nvrtc, "targets")
        elif toolkit := catalog.toolkit.get(nvrtc.cuda):
            yield from _compare(f"NVRTC {nvrtc.cuda}", toolkit, nvrtc, "targets")


def _of_build(build: Build, catalog: Catalog) -> Iterator[Disagreement]:
    for known in catalog.releases.get(build.torch, ()):
        if (known.os, known.machine) != (build.os, build.machine):
            continue
        if known.source == build.source and known.cuda == build.cuda:
            columns = ["targets", "nvrtc", "glibc", "local", *["pythons"] * known.all_pythons]
            yield from _compare(describe(build), known, build, *columns)
        elif known.source == build.source and known.filename and known.filename == build.filename:
            yield from _compare(describe(known), known, build, "cuda")
        # PyPI's wheel is the same build as one variant on PyTorch's index.
        elif known.cuda == build.cuda and (known.source, build.source) == ("pytorch-index", "pypi"):
            yield from _compare(describe(known), known, build, "targets")


def _compare(subject: str, known: object, measured: object, *columns: str) -> Iterator[Disagreement]:
    for column in columns:
        was, now = cell(getattr(known, column)), cell(getattr(measured, column))
        # An empty cell made no claim.
        if was and set(was.split()) != set(now.split()):
            reference = vars(known)["reference"]
            yield Disagreement(subject=subject, column=column, known=was, measured=now, reference=reference)
