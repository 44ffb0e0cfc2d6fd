"""Turn the wheels on an index into rows: one for each build, measured on one of its wheels."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build, Companion
from cudaplan.model.answer import Evidence
from cudaplan.model.hardware import Target
from cudaplan.model.versions import Python, matches
from cudaplan_service.harvest.index import WheelFile, list_wheels
from cudaplan_service.harvest.locations import Location, locate
from cudaplan_service.harvest.measure import Measurement
from cudaplan_service.harvest.report import HarvestedRows, Remark
from cudaplan_service.harvest.scope import COMPANIONS, Scope, arch_entries, method, note
from cudaplan_service.harvest.torch_metadata import with_metadata
from cudaplan_service.harvest.transport import MissingError, public

Variants = dict[WheelFile, list[WheelFile]]
"""The wheel to measure, and the wheels of the same build for every Python."""

_NOT_CUDA = re.compile(r"cpu|rocm|xpu")


def harvest_index(scope: Scope, address: str) -> HarvestedRows:
    listed = list_wheels(scope.measurements.transport, address, "torch")
    if not listed:
        raise MissingError(f"{public(address)} has no torch wheels for Linux or Windows")
    variants = _variants(wheel for wheel in listed if scope.covers(_release(wheel), wheel.os, wheel.machine))
    known = {wheel: scope.measured(wheel.package.sha256) for wheel in variants}
    measured = scope.measurements.measure(wheel.package for wheel in variants if not known[wheel])
    rows = HarvestedRows()
    builds: dict[object, tuple[WheelFile, Build]] = {}
    for wheel, siblings in variants.items():
        build = known[wheel]
        if measurement := measured.get(wheel.package):
            build = _build(scope, wheel, measurement, rows)
        if not build:
            continue
        if found := locate(wheel, siblings, address, default_index=scope.source == "pypi"):
            build = _as_listed(scope, build, wheel, found)
            # Of two variants for one CUDA, such as cu121 and cu121.with.pypi.cudnn, the plain one is first.
            builds.setdefault(Catalog.builds.key(build), (wheel, build))
        else:
            advice = "pip could not tell it from PyPI's wheel; give it a local version, such as +cu128"
            rows.skipped.append(Remark(subject=wheel.package.filename, message=advice))
    rows.builds = list(with_metadata(scope, dict(builds.values())))
    for package in COMPANIONS if builds else ():
        rows.companions += _companions(scope, address, package, dict(builds.values()))
    return rows


def _release(wheel: WheelFile) -> Version:
    return Version(wheel.version.public)


def _variants(wheels: Iterable[WheelFile]) -> Variants:
    groups: dict[tuple[Version, str, str, str], list[WheelFile]] = {}
    for wheel in wheels:
        if not _NOT_CUDA.match(wheel.version.local or "") and "/cpu/" not in wheel.package.url:
            groups.setdefault((wheel.version, wheel.folder, wheel.os, wheel.machine), []).append(wheel)
    return {max(group, key=attrgetter("preference")): group for _, group in sorted(groups.items())}


def _build(scope: Scope, wheel: WheelFile, measurement: Measurement, rows: HarvestedRows) -> Build | None:
    if not measurement.cuda or not measurement.targets:
        if measurement.cuda or measurement.targets:
            lack = "no GPU code was found in it" if measurement.cuda else "it does not state its CUDA"
            rows.skipped.append(Remark(subject=wheel.package.filename, message=lack))
        return None
    if entries := arch_entries(_release(wheel), measurement):
        rows.arch_entries.append(entries)
    key = (_release(wheel), Version(measurement.cuda), scope.source, wheel.os, wheel.machine)
    if not measurement.declared:
        measurement = _confirmed(measurement, scope.known(key))
    floors = (wheel.glibc, Version(measurement.glibc) if measurement.glibc else None)
    return Build(
        torch=_release(wheel),
        cuda=key[1],
        source=scope.source,
        os=wheel.os,
        machine=wheel.machine,
        targets=measurement.parsed_targets,
        nvrtc=Version(measurement.nvrtc) if measurement.nvrtc else None,
        glibc=max(filter(None, floors), default=None),
        note=note(measurement),
        reference=f"the wheel: {method(measurement)}",
        evidence="measured",
    )


def _confirmed(measurement: Measurement, known: Build | None) -> Measurement:
    """torch 1.0 has no list, and mostly vendor kernels: a count cannot refute a documented target."""
    listed = [str(target) for target in known.targets] if known else []
    confirmed = [target for target in measurement.partial if target in listed]
    return dataclasses.replace(
        measurement,
        targets=sorted(measurement.targets + confirmed, key=Target.parse),
        partial=[target for target in measurement.partial if target not in confirmed],
    )


def _as_listed(scope: Scope, build: Build, wheel: WheelFile, found: Location) -> Build:
    """Add what the listing says, which can change while the measured file stays the same."""
    build = build.but(source=scope.source)
    every_python = {python for row in scope.catalog.builds for python in row.pythons}
    every_python |= {sibling.python for sibling in found.wheels if sibling.python}
    before = scope.known(Catalog.builds.key(build))
    return build.but(
        pythons=_pythons(found.wheels, every_python),
        all_pythons=True,
        # That a file exists does not say that its makers stand behind it.
        standing="unadvertised" if before and before.standing == "unadvertised" else "advertised",
        local=found.version.local or "",
        folder=found.folder,
        platform_tag=wheel.platform_tag,
        filename=found.filename,
        sha256=wheel.package.sha256,
        released=_released(found.wheels) or build.released,
    )


def _released(wheels: list[WheelFile]) -> str:
    return min(wheel.package.released for wheel in wheels)


def _pythons(wheels: list[WheelFile], among: Iterable[Python]) -> tuple[Python, ...]:
    return tuple(sorted(python for python in among if any(wheel.serves(python) for wheel in wheels)))


def _companions(
    scope: Scope, address: str, package: str, builds: dict[WheelFile, Build]
) -> Iterator[Companion]:
    variants = _variants(list_wheels(scope.measurements.transport, address, package))
    candidates = {torch: _candidates(scope, variants, torch) for torch in builds}
    measured = scope.measurements.measure(wheel.package for wheels in candidates.values() for wheel in wheels)
    for torch, build in builds.items():
        if any(wheel.package not in measured for wheel in candidates[torch]):
            continue  # The file that failed may be the best match.
        fits = []
        for wheel in candidates[torch]:
            siblings = [it for it in variants[wheel] if _pythons([it], build.pythons)]
            fit = _fit(scope, wheel, measured[wheel.package], torch, build.cuda)
            if not (fit and siblings):
                continue
            named = max(siblings, key=attrgetter("preference"))
            found = locate(named, siblings, address, default_index=scope.source == "pypi")
            # A plan looks for a companion in its build's folder.
            if found and found.folder == build.folder:
                fits.append((fit, named, found, measured[wheel.package]))
        if fits:
            fit, named, found, measurement = max(fits, key=lambda it: (it[0].rank, it[1].version))
            yield Companion(
                package=package,
                torch=build.torch,
                cuda=build.cuda,
                source=build.source,
                os=build.os,
                machine=build.machine,
                version=found.version,
                host=build.source,
                pythons=_pythons(found.wheels, build.pythons),
                targets=measurement.parsed_targets,
                filename=found.filename,
                sha256=named.package.sha256,
                released=_released(found.wheels),
                reference=fit.reference,
                evidence=fit.evidence,
            )


def _candidates(scope: Scope, wheels: Iterable[WheelFile], torch: WheelFile) -> list[WheelFile]:
    """Judged by the listing alone, so that few files need to be read."""
    found = []
    for wheel in wheels:
        if (wheel.os, wheel.machine) == (torch.os, torch.machine) and wheel.folder in ("", torch.folder):
            first, last = scope.companion_span(wheel.package.project, _release(torch))
            if first <= wheel.version.release[:2] <= last:
                found.append(wheel)
    return found


class _Fit(NamedTuple):
    rank: int
    evidence: Evidence
    reference: str


def _fit(
    scope: Scope, wheel: WheelFile, measurement: Measurement, torch: WheelFile, cuda: Version
) -> _Fit | None:
    """How firmly a companion goes with a build; nothing where it does not."""
    requirement = SpecifierSet(measurement.torch_requirement)
    if (
        not matches(requirement, torch.version)
        # Most companions refuse, on import, a torch built with another CUDA.
        or measurement.cuda not in (None, str(cuda))
        or measurement.cuda_major not in (None, cuda.major)
        or (wheel.package.project == "torchvision" and not measurement.targets)
    ):
        return None
    if any(part.operator in ("==", "===") for part in requirement):
        return _Fit(2, "measured", "the wheel: it pins this torch")
    if _release(wheel) in scope.documented_pairs(wheel.package.project, _release(torch)):
        return _Fit(1, "documented", "PyTorch's release table; the wheel allows this torch")
    if measurement.cuda:
        return _Fit(0, "inferred", "the wheel: it allows this torch, and has its CUDA")
    return None
