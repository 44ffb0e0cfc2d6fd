"""Declared requirements must hold, and a library that links to torch must be built for that torch."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.artifact import Artifact
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import ANY_VERSION, exact_version, matches, overlap
from cudaplan.rules.companions import required_companion
from cudaplan.rules.faults import trap_pins
from cudaplan.rules.requirements import declared, requirements

_MONTHS_APART = 18


def torch_range(component: Component, stack: Stack) -> SpecifierSet:
    """A quick part of these rules, for searches: no torch outside it suits the component."""
    artifact, own = component.artifact, declared(component, stack).get("torch")
    allowed = own.specifier if own else ANY_VERSION
    if artifact and artifact.built_against and not artifact.optional_code and not component.optional:
        allowed &= artifact.built_against
    return allowed & component.recipe.torch if component.recipe and component.recipe.torch else allowed


def latest_torch_date(component: Component) -> str | None:
    """Likewise quick: a library on the unstable ABI cannot have been built against a torch of a later date."""
    artifact = component.artifact
    if not artifact or artifact.built_against or artifact.optional_code or component.optional:
        return None
    return artifact.released if artifact.torch_abi == "unstable" else None


def has_torch(component: Component, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    if stack.uses_torch:
        return
    known = catalog.package.get(component.name)
    dependants = (row for row in catalog.dependants if row.package == component.name)
    if (
        component.recipe
        or component.name in catalog.companion_packages
        or (known and known.needs_torch and not known.runs_alone)
        or any(row.extra in ("", *component.extras) for row in dependants)
        or "torch" in declared(component, stack)
    ):
        yield Issue("package_conflict", "no", ("eager",), details.NeedsTorch(component.name), component.name)


def requirements_hold(
    component: Component, other: Component, stack: Stack, catalog: Catalog
) -> Iterator[Issue]:
    """Those of `component` on `other`."""
    artifact = component.artifact
    needed = requirements(component, stack, catalog).get(other.name)
    if not artifact or not needed:
        return
    version = other.version
    if not (matches(needed.specifier, version) if version else overlap(needed.specifier, other.allowed)):
        unmet = details.RequirementUnmet(
            artifact, other.name, needed.specifier, str(version or other.allowed)
        )
        code = "torch_mismatch" if other.name == "torch" else "package_conflict"
        # Where torch pins the other package, it is the other one that has to move.
        yield Issue(code, "no", ("eager",), unmet, other.name if artifact.name == "torch" else artifact.name)


def companions_exist(component: Component, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    """Those that it requires, and the stack does not hold yet."""
    torch = stack.torch_build
    if not component.planned or not component.artifact or not torch.version:
        return
    own = declared(component, stack)
    for name in sorted(catalog.companion_packages & own.keys() - stack.components.keys()):
        companion = required_companion(name, own, torch, catalog)
        if not companion:
            yield Issue("no_such_build", "no", ("eager",), details.NoCompanion(name, torch), name)
        else:
            yield from requirements_hold(component, Component.of(companion), stack, catalog)


def requirements_agree(
    first: Component, second: Component, stack: Stack, catalog: Catalog
) -> Iterator[Issue]:
    """What both require, such as one of NVIDIA's wheels, must have a release that suits both."""
    if not first.artifact or not second.artifact:
        return
    ones, others = (_allowed(component, stack, catalog) for component in (first, second))
    for name in sorted(ones.keys() & others.keys() - stack.components.keys()):
        if not overlap(ones[name], others[name]):
            clash = details.RequirementsClash(name, first.artifact, ones[name], second.artifact, others[name])
            yield Issue(
                "package_conflict",
                "no",
                ("eager",),
                clash,
                second.name if first.name == "torch" else first.name,
            )


def _allowed(component: Component, stack: Stack, catalog: Catalog) -> dict[str, SpecifierSet]:
    allowed = {name: one.specifier for name, one in requirements(component, stack, catalog).items()}
    return allowed | trap_pins(stack, catalog) if component.name == "torch" else allowed


def abi_suits(artifact: Artifact, stack: Stack) -> Iterator[Issue]:
    """torch's C++ symbols change from release to release, whatever a package's metadata admits."""
    torch = stack.torch_build
    if not torch.version or (artifact.torch_abi != "unstable" and not artifact.built_against):
        return
    other = details.BuiltForOtherTorch(artifact, torch.version, artifact.built_against)
    issue = Issue("torch_mismatch", "no", ("eager",), other, artifact.name)
    if not artifact.built_against:
        is_older = artifact.released and torch.released and artifact.released < torch.released
        yield issue if is_older else issue._replace(code="not_known", outcome="unknown")
    elif not matches(artifact.built_against, torch.version):
        # Its own pin has said so already.
        if not any(
            one.name == "torch" and one.specifier == artifact.built_against for one in artifact.requires
        ):
            yield issue
    elif artifact.torch_abi == "unstable" and _cpp_abi_differs(artifact, torch):
        yield issue._replace(details=details.OtherCppAbi(artifact, torch))


def of_one_age(component: Component, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    """An open range says nothing of a torch that came out long after the package."""
    artifact, torch, known = component.artifact, stack.torch_build, catalog.package.get(component.name)
    if not artifact or not artifact.released or not torch.released or component.required_by:
        return
    is_open = not artifact.built_against and not exact_version(torch_range(component, stack))
    months = _month(torch.released) - _month(artifact.released)
    if (component.recipe or (known and known.needs_torch)) and is_open and months > _MONTHS_APART:
        yield Issue(
            "not_known",
            "yes",
            ("eager",),
            details.LongBeforeTorch(artifact, torch, months),
            artifact.name,
            risky=True,
        )


def _month(date: str) -> int:
    return int(date[:4]) * 12 + int(date[5:7])


def _cpp_abi_differs(artifact: Artifact, torch: Artifact) -> bool:
    """conda's builds of torch come from other compilers and flags than the wheels that packages link to."""
    differs = None not in (artifact.cxx11, torch.cxx11) and artifact.cxx11 != torch.cxx11
    return differs or (artifact.kind, torch.kind) == ("wheel", "conda")
