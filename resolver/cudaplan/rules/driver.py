"""The driver must know the GPU, still drive it, and run the CUDA that the code was built with."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Architecture
from cudaplan.model.answer import Way
from cudaplan.model.hardware import Capability, Os
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.model.versions import Driver


def drives_gpu(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    gpu = catalog.architecture.get(device)
    if gpu is None:
        return
    if stack.driver:
        branch = catalog.branch(stack.driver)
        if gpu.first_driver and branch < gpu.first_driver:
            message = (
                f"Driver {stack.driver} is older than {_name(gpu)}, which starts at R{gpu.first_driver}."
            )
            fix = f"Install driver {gpu.first_driver} or newer."
            yield Issue("driver_too_old", "no", WAYS, message, fix, gpu.reference)
        if gpu.last_driver and branch > gpu.last_driver:
            message = (
                f"Driver {stack.driver} no longer drives {_name(gpu)}, which ends at R{gpu.last_driver}."
            )
            fix = f"Install a driver of the R{gpu.last_driver} branch."
            yield Issue("driver_dropped_gpu", "no", WAYS, message, fix, gpu.reference)
    elif gpu.last_driver and stack.cuda and (toolkit := catalog.toolkit.get(stack.cuda)):
        floor = toolkit.floor(stack.os)
        if catalog.branch(floor) > gpu.last_driver:
            message = f"CUDA {stack.cuda} needs driver {floor}, but {_name(gpu)} ends at R{gpu.last_driver}."
            yield Issue("driver_dropped_gpu", "no", WAYS, message, "Use an older CUDA.", gpu.reference)


def _name(gpu: Architecture) -> str:
    return f"{gpu.architecture} ({gpu.capability.sm})"


def runs_toolkits(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    """The driver runs torch's CUDA, and that of the nvcc which builds extensions."""
    if stack.driver:
        yield from runs_cuda(stack.driver, stack.os, stack.cuda, WAYS, catalog)
        if stack.nvcc in catalog.toolkit and stack.nvcc != stack.cuda:
            yield from runs_cuda(stack.driver, stack.os, stack.nvcc, ("extensions",), catalog)


def runs_cuda(
    driver: Driver | None, os: Os | None, cuda: Version | None, ways: tuple[Way, ...], catalog: Catalog
) -> Iterator[Issue]:
    toolkit = catalog.toolkit.get(cuda) if cuda else None
    if not driver or not cuda:
        return
    if not toolkit:
        yield Issue("not_known", "unknown", ways, f"The facts do not say which driver CUDA {cuda} needs.")
        return
    floor, branch = toolkit.floor(os), catalog.branch(driver)
    fix = f"Install driver {floor.text} or newer, or use a build for an older CUDA."
    if branch < catalog.branch(floor):
        message = f"CUDA {cuda} needs driver {floor} or newer; this is {driver}."
        yield Issue("driver_too_old", "no", ways, message, fix, toolkit.reference)
    elif driver.is_below(floor):
        message = f"Driver {driver} is in the right branch for CUDA {cuda}, but NVIDIA documents {floor}."
        yield Issue("driver_too_old", "yes", ways, message, fix, toolkit.reference, risky=True)
    elif branch < (needed := ptx_branch(cuda, os, catalog) or 0):
        message = (
            f"Driver {driver} runs CUDA {cuda} through minor-version compatibility: machine code works, "
            f"but PTX written by CUDA {cuda} does not load."
        )
        fix = f"Build machine code for each GPU, or install driver {needed} or newer."
        yield Issue("ptx_too_new", "yes", ways, message, fix, toolkit.reference)


@lru_cache(maxsize=256)
def ptx_branch(cuda: Version, os: Os | None, catalog: Catalog) -> int | None:
    """The first driver branch that compiles the PTX which this CUDA writes."""
    toolkit = catalog.toolkit.get(cuda)
    if not toolkit:
        return None
    first = next(other for other in catalog.toolkit.values() if other.ptx_isa == toolkit.ptx_isa)
    return catalog.branch(first.driver(os))


def through_ptx(
    device: Capability, what: str, cuda: Version | None, way: Way, fix: str, source: str | None = None
) -> Issue:
    message = f"{what} reaches {device.sm} only through PTX, which the driver compiles at the first call."
    if way == "eager":
        message += " That takes minutes, and cuBLAS or cuDNN of that age may still fail there."
    return Issue("ptx_fallback", "slow", (way,), message, fix, source, ptx_of=cuda)


def loading_ptx(stack: Stack, issues: tuple[Issue, ...], catalog: Catalog) -> Iterator[Issue]:
    """These issues, where one that relies on PTX fails if the driver is too old to compile it."""
    for issue in issues:
        needed = ptx_branch(issue.ptx_of, stack.os, catalog) if issue.ptx_of else None
        if needed and stack.driver and catalog.branch(stack.driver) < needed:
            reaches = issue.message.partition(", which")[0]
            message = f"{reaches}, and driver {stack.driver} cannot load CUDA {issue.ptx_of}'s."
            issue = Issue(
                "ptx_too_new",
                "no",
                issue.affects,
                message,
                f"{issue.fix} Or install driver {needed} or newer.",
            )
        yield issue


def supports_fully(driver: Driver, os: Os | None, cuda: Version, catalog: Catalog) -> bool:
    toolkit = catalog.toolkit.get(cuda)
    return bool(toolkit and catalog.branch(driver) >= catalog.branch(toolkit.driver(os)))


def first_branch(stack: Stack, device: Capability, catalog: Catalog) -> int | None:
    """The oldest driver branch that serves this GPU and the stack's CUDA. A Jetson's comes with JetPack."""
    gpu = catalog.architecture.get(device)
    if not gpu or not gpu.first_driver:
        return None
    toolkit = catalog.toolkit.get(stack.cuda) if stack.cuda else None
    return max(gpu.first_driver, catalog.branch(toolkit.floor(stack.os)) if toolkit else 0)
