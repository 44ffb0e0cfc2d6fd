"""Packages must agree on CUDA and cuDNN where they share one copy of NVIDIA's libraries."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.artifact import Artifact
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import matches, overlap
from cudaplan.rules.requirements import requirements

# From CUDA 13 on, NVIDIA's wheels have a folder for each major, but for these.
_IN_ONE_FOLDER = ("nvidia-cudnn", "nvidia-nccl")
_OWN_FOLDER_SINCE = 13


def loaded(artifact: Artifact, stack: Stack, catalog: Catalog) -> Artifact | None:
    """The artifact, or of its libraries the one that it would load. None where it has none for torch's CUDA."""
    cuda = stack.cuda
    if not artifact.variants or not cuda:
        return artifact
    by_cuda = {one.cuda: one for one in artifact.variants if one.cuda and one.cuda.major == cuda.major}
    known = catalog.package.get(artifact.name)
    if known and known.nearest_cuda and artifact.version and matches(known.nearest_cuda, artifact.version):
        cuda = max((one for one in by_cuda if one <= cuda), default=None) or min(by_cuda, default=cuda)
    return by_cuda.get(cuda)


def library_exists(artifact: Artifact, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    if stack.cuda and not loaded(artifact, stack, catalog):
        yield Issue(
            "runtime_conflict",
            "no",
            ("eager",),
            details.NoLibraryForCuda(artifact, stack.cuda),
            artifact.name,
        )
    if (
        stack.cuda_range
        and artifact.cuda
        and not overlap(stack.cuda_range, SpecifierSet(f"=={artifact.cuda.major}.*"))
    ):
        yield Issue(
            "runtime_conflict",
            "no",
            ("eager",),
            details.OtherCudaAsked(artifact, stack.cuda_range),
            artifact.name,
        )


def runtimes_agree(first: Component, second: Component, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    one, other = (second, first) if first.name == "torch" else (first, second)
    ours, theirs = one.artifact, other.artifact
    if not ours or not theirs or not ours.cuda or not theirs.cuda or "built" in (ours.kind, theirs.kind):
        return
    clash = None
    if ours.cuda.major != theirs.cuda.major:
        shares_torch = theirs.name == "torch" and ours.torch_abi in ("stable", "unstable")
        if shares_torch or _overwrite(one, other, max(ours.cuda.major, theirs.cuda.major), stack, catalog):
            clash = details.RuntimesClash("CUDA", ours, ours.cuda.major, theirs, theirs.cuda.major)
    elif ours.cudnn and theirs.cudnn and ours.cudnn != theirs.cudnn:
        clash = details.RuntimesClash("cuDNN", ours, ours.cudnn, theirs, theirs.cudnn)
    if clash:
        issue = Issue("runtime_conflict", "no", ("eager",), clash, one.name)
        yield issue.in_optional_part() if is_optional(one) or is_optional(other) else issue


def is_optional(component: Component) -> bool:
    """Whether the stack runs without this component's GPU code."""
    return component.optional or bool(component.artifact and component.artifact.optional_code)


def _overwrite(one: Component, other: Component, newer: int, stack: Stack, catalog: Catalog) -> bool:
    prefixes = _IN_ONE_FOLDER if newer >= _OWN_FOLDER_SINCE else ("nvidia-",)
    return all(
        component.name == "torch"
        or any(name.startswith(prefixes) for name in requirements(component, stack, catalog))
        for component in (one, other)
    )
