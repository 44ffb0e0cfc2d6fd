"""torchvision and torchaudio are built for one torch release each."""

from collections.abc import Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.artifact import Artifact, Dependency
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component
from cudaplan.model.versions import exact_version, matches, without_local


def companion_fits(component: Component, torch: Artifact, catalog: Catalog) -> Iterator[Issue]:
    """One that is built from source, or comes from an address of its own, is not judged here."""
    name = component.name
    if name not in catalog.companion_packages or not torch.version or component.recipe or component.address:
        return
    artifact, allowed = component.artifact, component.allowed
    if component.planned and not artifact:
        yield Issue("no_such_build", "no", ("eager",), details.NoCompanion(name, torch), name)
        return
    if component.planned and artifact:
        fitting: tuple[Version, ...] = (artifact.wheel_version,)
    else:
        fitting = catalog.companion_versions(torch.version, name)
        # A local version names a CUDA, which is no part of this tie.
        allowed = without_local(SpecifierSet(f"=={component.version}") if component.version else allowed)
    if fitting and not any(matches(allowed, version) for version in fitting):
        differs = details.CompanionDiffers(name, torch, fitting, allowed)
        yield Issue("no_such_build", "no", ("eager",), differs, name)


def required_companion(
    name: str, requires: Mapping[str, Dependency], torch: Artifact, catalog: Catalog
) -> Artifact | None:
    """The build's own; or another of PyPI's, where a package pins that one beside this very torch."""
    own, needed = catalog.companion_of(torch, name), requires.get(name)
    if not needed or (own and matches(needed.specifier, own.wheel_version)):
        return own
    pinned = exact_version(needed.specifier)
    if (
        pinned
        and torch.source == "pypi"
        and "torch" in requires
        and exact_version(requires["torch"].specifier) == torch.version
    ):
        return catalog.companion_on_pypi(name, pinned, torch.machine) or own
    return own
