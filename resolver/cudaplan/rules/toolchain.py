"""Extensions: nvcc must go with torch's CUDA, and the host compiler with both."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.model.versions import matches
from cudaplan.rules.extensions import AFFECTS


@lru_cache(maxsize=1024)
def gcc_range(nvcc: Version, torch: Version | None, catalog: Catalog) -> SpecifierSet:
    """The gcc versions that this nvcc and this torch both accept."""
    toolkit = catalog.toolkit.get(nvcc)
    allowed = SpecifierSet()
    if toolkit and toolkit.min_gcc:
        allowed &= f">={toolkit.min_gcc}"
    if toolkit and toolkit.max_gcc:
        allowed &= f"<{toolkit.max_gcc + 1}"
    for limit in catalog.compiler_limits:
        if torch and matches(limit.torch, torch) and matches(limit.cuda, nvcc):
            allowed &= limit.gcc
    floors = [bound for bound in allowed if bound.operator.startswith(">")]
    ceilings = [bound for bound in allowed if bound.operator.startswith("<")]
    tightest = sorted(floors, key=lambda bound: Version(bound.version))[-1:]
    tightest += sorted(ceilings, key=lambda bound: (Version(bound.version), bound.operator))[:1]
    return SpecifierSet(",".join(map(str, tightest)))


def msvc_ceiling(nvcc: Version, catalog: Catalog) -> Version | None:
    """The newest cl.exe that this nvcc accepts: `_MSC_VER` 1939 is cl.exe 19.39."""
    toolkit = catalog.toolkit.get(nvcc)
    return Version("{}.{}".format(*divmod(toolkit.max_msvc, 100))) if toolkit and toolkit.max_msvc else None


def must_agree(one: Version, other: Version) -> Literal["majors", "minors"] | None:
    """What keeps code of two CUDA releases from sharing a runtime. Before CUDA 11, each minor had its own."""
    if one.major != other.major:
        return "majors"
    return "minors" if one.major < 11 and one != other else None


def nvcc_suits(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    nvcc, cuda = stack.nvcc, stack.cuda
    if not nvcc or nvcc == cuda:
        return
    if nvcc not in catalog.toolkit:
        yield Issue("not_known", "unknown", AFFECTS, details.UnknownNvcc(nvcc))
    if cuda:
        clash = must_agree(nvcc, cuda)
        yield Issue(
            "cuda_mismatch", "no" if clash else "yes", AFFECTS, details.NvccDiffers(nvcc, cuda, clash)
        )


def extensions_suit(stack: Stack) -> Iterator[Issue]:
    cuda = stack.cuda
    for component in stack.components.values():
        built = component.artifact
        if cuda and built and built.kind == "built" and built.cuda and built.cuda.major != cuda.major:
            # Two runtimes can live in one process, so it works where the other one is found too.
            differs = details.ExtensionCudaDiffers(built.cuda, cuda)
            yield Issue("cuda_mismatch", "unknown", AFFECTS, differs, component.name)


def compiler_suits(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    nvcc = stack.nvcc or stack.cuda
    if not nvcc or not stack.compiler:
        return
    kind, version = stack.compiler
    found: details.Details | None = None
    if kind == "gcc":
        if not matches(allowed := gcc_range(nvcc, stack.torch, catalog), version):
            found = details.GccUnsupported(nvcc, version, allowed)
    elif (ceiling := msvc_ceiling(nvcc, catalog)) and version.release[:2] > ceiling.release:
        found = details.MsvcUnsupported(nvcc, version, ceiling)
    if found:
        source = toolkit.reference if (toolkit := catalog.toolkit.get(nvcc)) else None
        yield Issue("host_compiler_unsupported", "no", AFFECTS, found, source=source)
