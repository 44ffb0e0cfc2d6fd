"""Measure the named releases that are newer than the facts, so that the rules can plan for them."""

from cudaplan.catalog.packages import known_versions
from cudaplan.catalog.records import Wheel
from cudaplan.model.answer import Answer
from cudaplan.model.stack import Stack
from cudaplan.model.versions import matches
from cudaplan.request.packages import Package
from cudaplan.resolution import Resolver
from cudaplan_service.solve.listings import Listings
from cudaplan_service.solve.measuring import SUSPECT_BYTES, is_newer_than_facts, read_wheel, with_wheels
from cudaplan_service.solve.result import TargetMachine
from cudaplan_service.solve.tags import is_pure
from cudaplan_service.solve.uv import Uv
from cudaplan_service.solve.workspace import Workspace


def with_new_releases(answer: Answer, workspace: Workspace) -> Resolver:
    """The site's resolver, which also knows those releases where they could be read."""
    resolver = workspace.settings.resolver
    catalog, question = resolver.catalog, resolver.understand(answer.request)
    listings = Listings(Uv(workspace))
    rows: list[Wheel] = []
    for package in question.packages:
        known = known_versions(package.name, catalog) if package.name in catalog.package else ()
        if known and not package.url and not any(matches(package.specifier, version) for version in known):
            rows += _measured(package, question.stack, listings)
    return Resolver(with_wheels(catalog, rows), resolver.mirrors, resolver.sources) if rows else resolver


def _measured(package: Package, stack: Stack, listings: Listings) -> list[Wheel]:
    workspace, catalog = listings.workspace, listings.workspace.settings.resolver.catalog
    for release in listings.releases(package.name):
        if not matches(package.specifier, release.version) or not is_newer_than_facts(
            package.name, release.version, catalog
        ):
            continue
        for python in (
            [str(stack.python)] if stack.python else (f"3.{minor}" for minor in (12, 13, 11, 14, 10, 15))
        ):
            glibc = str(stack.glibc or "2.99") if stack.os != "windows" else None
            target = TargetMachine(
                os=stack.os or "linux", machine=stack.machine or "x86_64", python=python, cuda="", glibc=glibc
            )
            if wheels := release.wheels_for(target):
                workspace.step(f"{release} is newer than the facts: measuring it")
                address = release.files[min(wheels, key=is_pure)]
                (rows,) = listings.in_parallel(
                    lambda url: read_wheel(url, SUSPECT_BYTES, listings, catalog), [address]
                )
                outcome = (
                    "was measured for this lock"
                    if rows and rows[0].code != "unknown"
                    else "was too large, or not possible, to read now"
                )
                workspace.note(f"{release} is newer than the facts, and {outcome}.")
                return rows
    return []
