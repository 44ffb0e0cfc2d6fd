"""Messages about the driver and glibc."""

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.model.versions import Driver
from cudaplan.rules.messages.names import Words, label, named


def words(issue: Issue, stack: Stack, catalog: Catalog) -> Words:
    known = catalog.architecture[issue.device] if issue.device else None
    gpu = f"{known.architecture} ({known.capability.sm})" if known else ""
    match issue.details:
        case details.DriverBeforeGpu(driver, first):
            return (
                f"Driver {driver} is older than {gpu}, which starts at R{first}.",
                f"Install driver {first} or newer.",
            )
        case details.DriverAfterGpu(driver, last):
            return (
                f"Driver {driver} no longer drives {gpu}, which ends at R{last}.",
                f"Install a driver of the R{last} branch.",
            )
        case details.CudaAfterGpu(cuda, floor, last):
            return f"CUDA {cuda} needs driver {floor}, but {gpu} ends at R{last}.", "Use an older CUDA."
        case details.NoCommonDriver(old, last, new, first):
            bounds = f"{old.name} ends at R{last}, and {new.name} starts at R{first}"
            return f"No one driver drives both of its GPUs: {bounds}.", "Move one to another host."
        case details.DriverBelowCuda(driver, cuda, floor) if issue.component:
            name = named(issue.component, stack.components[issue.component].version)
            message = f"{name} is built for CUDA {cuda.major}, which needs driver {floor} or newer; this is {driver}."
            return message, _upgrade(floor)
        case details.DriverBelowCuda(driver, cuda, floor):
            return f"CUDA {cuda} needs driver {floor} or newer; this is {driver}.", _upgrade(floor)
        case details.DriverBelowDocumentedFloor(driver, cuda, floor):
            message = f"Driver {driver} is in the right branch for CUDA {cuda}, but NVIDIA documents {floor}."
            return message, _upgrade(floor)
        case details.MinorCompatibility(driver, cuda, ptx_branch):
            return (
                f"Driver {driver} runs CUDA {cuda} through minor-version compatibility: machine code works, "
                f"but PTX written by CUDA {cuda} does not load.",
                f"Build machine code for each GPU, or install driver {ptx_branch} or newer.",
            )
        case details.UnknownDriverFloor(cuda):
            return f"The facts do not say which driver CUDA {cuda} needs.", None
        case details.GlibcTooOld(artifact, glibc):
            return (
                f"{label(artifact)} needs glibc {artifact.glibc} or newer; this is {glibc}.",
                f"Use an older {artifact.name}, or a container with a newer system.",
            )
    raise TypeError(issue.details)


def _upgrade(floor: Driver) -> str:
    return f"Install driver {floor} or newer, or use a build for an older CUDA."
