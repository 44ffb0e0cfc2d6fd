"""Extensions: nvcc must go with torch's CUDA, and the host compiler with both."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.model.versions import matches
from cudaplan.rules.binary import reach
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


def nvcc_suits(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    if not stack.nvcc or stack.nvcc == stack.cuda:
        return
    if stack.nvcc not in catalog.toolkit:
        yield Issue("not_known", "unknown", AFFECTS, f"The facts do not cover nvcc {stack.nvcc}.")
    if not stack.cuda:
        return
    message = f"nvcc is {stack.nvcc}, and torch was built with CUDA {stack.cuda}"
    if stack.nvcc.major != stack.cuda.major:
        fix = f"Build with a CUDA {stack.cuda} toolkit."
        if _torch_exists_for(stack.nvcc.major, stack, catalog):
            fix = f"{fix[:-1]}, or install a torch built with CUDA {stack.nvcc.major}."
        yield Issue("cuda_mismatch", "no", AFFECTS, f"{message}: their majors must agree.", fix)
    else:
        yield Issue(
            "cuda_mismatch", "yes", AFFECTS, f"{message}: another minor is accepted, at most with a warning."
        )


def _torch_exists_for(major: int, stack: Stack, catalog: Catalog) -> bool:
    """Whether some build of this CUDA has machine code for the GPUs, and keeps torch's major release."""
    return any(
        build.cuda.major == major
        and (not stack.torch or build.torch.major >= stack.torch.major)
        and all(reach(build.targets, gpu.capability, build.cuda, catalog) == "yes" for gpu in stack.gpus)
        for build in catalog.builds
    )


def extension_suits(stack: Stack) -> Iterator[Issue]:
    built = stack.extension_cuda
    if built and stack.cuda and built.major != stack.cuda.major:
        message = f"An extension was built with CUDA {built}, and torch with CUDA {stack.cuda}."
        fix = f"Install the extension's build for CUDA {stack.cuda}, or rebuild it with that toolkit."
        # Two runtimes can live in one process, so it works where the other one is found too.
        yield Issue("cuda_mismatch", "unknown", AFFECTS, message, fix)


def compiler_suits(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    nvcc = stack.nvcc or stack.cuda
    if not nvcc or not stack.compiler:
        return
    kind, version = stack.compiler
    source = toolkit.reference if (toolkit := catalog.toolkit.get(nvcc)) else None
    if kind == "gcc":
        allowed = gcc_range(nvcc, stack.torch, catalog)
        if not matches(allowed, version):
            message = f"CUDA {nvcc} extensions need gcc {allowed}; this is {version}."
            fix = f"Install gcc and g++ {allowed}, and name them in CC and CXX."
            yield Issue("host_compiler_unsupported", "no", AFFECTS, message, fix, source)
    elif (ceiling := msvc_ceiling(nvcc, catalog)) and version.release[:2] > ceiling.release:
        message = f"nvcc {nvcc} accepts MSVC up to {ceiling}; this is {version}."
        fix = f"Install the MSVC {ceiling} build tools beside it, or use a newer CUDA."
        yield Issue("host_compiler_unsupported", "no", AFFECTS, message, fix, source)
