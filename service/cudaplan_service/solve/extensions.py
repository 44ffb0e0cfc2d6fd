"""Pin the packages that are built against the plan's torch, and find what they require."""

from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from cudaplan.model.versions import normalised
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.listings import Listings
from cudaplan_service.solve.problem import PipProblem, Stub
from cudaplan_service.solve.result import EXTENSIONS_FILE
from cudaplan_service.solve.search import Search
from cudaplan_service.solve.uv import BuildError


class Extension(NamedTuple):
    line: str
    stub: Stub | None = None
    """Its version and its declared requirements, where the index has its source."""


def pin_extensions(problem: PipProblem, listings: Listings) -> list[Extension]:
    """`problem` has their requirements as its lines."""
    workspace = listings.workspace
    inputs = ("extensions", problem, listings.uv.settings, workspace.allow_sdists)
    pinned = workspace.cached(
        inputs, list[Extension], lambda: [_pin(one, problem, listings) for one in problem.named.values()]
    )
    workspace.note(
        f"{EXTENSIONS_FILE} has no hashes: its packages are built after the rest, and a build may ask for "
        "more than its source declares."
    )
    for extension in pinned:
        if not extension.stub:
            workspace.note(
                f"The dependencies of {extension.line} are not locked: only its build can tell them."
            )
    return pinned


def _pin(requirement: Requirement, problem: PipProblem, listings: Listings) -> Extension:
    if requirement.url:
        return _from_address(requirement, problem, listings)
    name, python = normalised(requirement.name), problem.target.python
    if not listings.releases(name) and listings.incomplete:
        return Extension(str(requirement))
    sources = [release for release in Search(problem, listings).releases(name) if release.sdist]
    sources = [one for one in sources if not one.version.is_prerelease] or sources
    if not sources:
        raise UnsolvableError(f"The index has no source of {requirement}, so it cannot be built.")
    release = next((one for one in sources if one.accepts(python)), sources[0])
    contents = listings.contents(release.files[release.sdist or ""])
    release.requires_python = release.requires_python or (contents.requires_python if contents else None)
    if not release.accepts(python):
        pythons = [f"3.{minor}" for minor in range(6, 25) if release.accepts(f"3.{minor}")]
        raise UnsolvableError(f"{release.why_no_wheel(problem.target)}.", pythons=pythons)
    requires = tuple(
        line for line in (contents.requires if contents else ()) if _can_be_locked(line, listings)
    )
    extras = f"[{','.join(sorted(requirement.extras))}]" * bool(requirement.extras)
    stub = Stub(name=name, version=str(release.version), requires=requires)
    return Extension(f"{name}{extras}=={release.version}", stub)


def _can_be_locked(line: str, listings: Listings) -> bool:
    """Not a requirement that is itself built against torch."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return False
    catalog = listings.workspace.settings.resolver.catalog
    return not requirement.url and not catalog.recipe(normalised(requirement.name))


def _from_address(requirement: Requirement, problem: PipProblem, listings: Listings) -> Extension:
    """A repository's commit, where uv can tell it: most such builds stop without torch."""
    if listings.workspace.allow_sdists:
        lines = [*listings.option_lines, str(requirement)]
        with suppress(BuildError):
            (pin,) = listings.uv.compile(lines, problem.target, "--no-deps", from_source=[requirement.name])
            return Extension(pin.requirement)
    return Extension(str(requirement))
