"""torchvision and torchaudio are built for one torch release each."""

from collections.abc import Iterator

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.artifact import Artifact
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component
from cudaplan.model.versions import matches, without_local


def companion_fits(component: Component, torch: Artifact, catalog: Catalog) -> Iterator[Issue]:
    """One that is built from source, or comes from an address of its own, is not judged here."""
    name, artifact = component.name, component.artifact
    if name not in catalog.companion_packages or not torch.version or component.recipe or component.address:
        return
    own = catalog.companion_of(torch, name)
    if component.planned and not own:
        yield Issue("no_such_build", "no", ("eager",), details.NoCompanion(name, torch), name)
        return
    fitting = (
        (own.wheel_version,) if own and component.planned else catalog.companion_versions(torch.version, name)
    )
    installed = artifact and artifact is not own and artifact.version
    allowed = (
        component.allowed & f"=={installed}" if installed and not component.allowed else component.allowed
    )
    if not component.planned:
        # The local version names a CUDA, which is no part of this tie.
        allowed = without_local(allowed)
    if fitting and not any(matches(allowed, version) for version in fitting):
        differs = details.CompanionDiffers(name, torch, fitting, allowed)
        yield Issue("no_such_build", "no", ("eager",), differs, name)
