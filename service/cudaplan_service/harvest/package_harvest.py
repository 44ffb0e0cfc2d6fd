"""Harvest packages other than torch from one source: list their files, and read those in scope."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import MainLibrary, Wheel
from cudaplan.model.versions import matches
from cudaplan_service.harvest.index import file_name_in, list_files, list_links
from cudaplan_service.harvest.package_files import PackageBuild, package_builds
from cudaplan_service.harvest.packages import PackageReader, is_judged
from cudaplan_service.harvest.report import HarvestedRows, Remark
from cudaplan_service.harvest.scope import Scope
from cudaplan_service.harvest.transport import MissingError, RefusedError, public

FIRST_DAY = "2022-01-01"
"""PyPI's older wheels are left out, unless a range asks for them."""


@dataclass(frozen=True, kw_only=True)
class PackageRequest:
    releases: dict[str, SpecifierSet] = field(default_factory=dict)
    """By normalised name. An empty range asks for the usual releases."""
    everything: bool = False
    """Also every package that the facts have from this source."""
    library: tuple[str, ...] = ()
    built_against: SpecifierSet | None = None
    measure_all: bool = False


def harvest_packages(scope: Scope, request: PackageRequest, address: str, *, is_page: bool) -> HarvestedRows:
    """`address` is an index, a page of links or a folder; `is_page` rules out the first."""
    catalog, rows = scope.catalog, HarvestedRows()
    known = _catalogued(catalog, scope.source) if request.everything else ()
    wanted = dict.fromkeys(known, SpecifierSet()) | request.releases
    judged = is_judged(catalog, wanted)
    for package, releases in wanted.items():
        try:
            listed = _listed(scope, address, package, is_page)
        except MissingError as error:
            if len(wanted) == 1:
                raise
            scope.measurements.failed.append(Remark(subject=package, message=str(error)))
            continue
        library = _main_library(package, releases, request.library)
        reader = PackageReader(
            package=package,
            source=scope.source,
            catalog=catalog,
            measurements=scope.measurements,
            judged=judged,
            library=library,
            built_against=request.built_against,
            measure_all=request.measure_all,
        )
        failures = len(scope.measurements.failed)
        found = reader.rows(_in_scope(scope, listed, releases, rows.skipped))
        rows.wheels += found
        rows.libraries += [library] if library and any(row.code != "unknown" for row in found) else []
        rows.skipped += [*reader.remarks, *_without_known_torch(found)]
        rows.outdated.update(map(Catalog.wheels.key, _outdated(scope, package, address, listed, found)))
        if found and not (releases or scope.os or scope.machine or scope.measurements.failed[failures:]):
            rows.harvests.append(scope.completed(package))
    return rows


def _without_known_torch(rows: Iterable[Wheel]) -> Iterator[Remark]:
    """On PyPI, a documented row or a dependant's pin may name it; elsewhere only the harvester can."""
    for row in rows:
        pinned = any(text.startswith("torch==") for text in row.requires)
        if row.url and row.torch_abi == "unstable" and not (row.built_against or pinned):
            advice = "it suits only the torch that it was built with; name that with --built-against"
            yield Remark(subject=file_name_in(row.url), message=advice)


def _catalogued(catalog: Catalog, source: str) -> list[str]:
    names = {
        name
        for name in catalog.wheel_packages
        if any(row.source == source for row in catalog.wheels_of(name))
    }
    return sorted(names)


def _main_library(package: str, releases: SpecifierSet, patterns: tuple[str, ...]) -> MainLibrary | None:
    if not patterns:
        return None
    return MainLibrary(
        package=package,
        versions=releases or None,
        library=patterns,
        extras=("*",),
        reference="cudaplan harvest --library",
        evidence="documented",
    )


def _listed(scope: Scope, address: str, package: str, is_page: bool) -> list[PackageBuild]:
    transport, pypi = scope.measurements.transport, scope.source == "pypi"
    builds, refusal = [], None
    if not is_page:
        try:
            builds = package_builds(list_files(transport, address, package), pypi=pypi)
        except RefusedError as error:
            refusal = error
    # A source's address does not say whether it is an index or one page of links.
    if not builds and not pypi:
        try:
            builds = package_builds(list_links(transport, address, package), pypi=False)
        except RefusedError as error:
            refusal = refusal or error
    if builds:
        return builds
    if refusal and (is_page or not isinstance(refusal, MissingError)):
        raise refusal
    raise MissingError(f"{public(address)} has no files of {package} for Linux or Windows")


def _in_scope(
    scope: Scope, builds: list[PackageBuild], releases: SpecifierSet, skipped: list[Remark]
) -> list[PackageBuild]:
    chosen = []
    # A list of sdists costs little, and a package whose last release is old is still in use.
    cut = scope.source == "pypi" and not releases and any(build.wheels for build in builds)
    first = min(
        (it.version for it in builds if (it.released or FIRST_DAY) >= FIRST_DAY), default=builds[-1].version
    )
    for build in builds:
        if not matches(releases, build.version) or (cut and build.version < first):
            continue
        if build.platform and not scope.covers_platform(*build.platform):
            continue
        if scope.source == "pypi" and build.version.local:
            advice = "PyPI has no local versions; name a source of your own, as in `cudaplan harvest lab`"
            skipped.append(Remark(subject=build.file.filename, message=advice))
        else:
            chosen.append(build)
    return chosen


def _outdated(
    scope: Scope, package: str, address: str, listed: list[PackageBuild], found: list[Wheel]
) -> Iterable[Wheel]:
    """Known rows whose file was read anew, or was yanked or removed."""
    known = [row for row in scope.catalog.wheels_of(package) if row.source == scope.source]
    if scope.source == "pypi":
        published, renewed = {build.version for build in listed}, {row.version for row in found}
        return (
            row
            for row in known
            if row.version not in published
            or (
                row.version in renewed
                and (not row.os or not row.machine or scope.covers_platform(row.os, row.machine))
            )
        )
    # One source may gather several release pages, so only what lies under this address can be missed.
    linked = {public(wheel.package.url) for build in listed for wheel in build.wheels}
    read, root = {row.url for row in found}, f"{unquote(public(address)).rstrip('/')}/"
    return (
        row
        for row in known
        if row.url in read or (row.url not in linked and unquote(row.url).startswith(root))
    )
