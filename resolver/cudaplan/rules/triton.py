"""torch.compile: the build's Triton must support the GPU, the OS and the Python."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Triton
from cudaplan.model import details
from cudaplan.model.answer import Way
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.model.versions import Python

AFFECTS: tuple[Way, ...] = ("compile",)


@lru_cache(maxsize=512)
def triton_of(torch: Version | None, catalog: Catalog) -> Triton | None:
    return catalog.behaviour(catalog.triton, torch) if torch else None


def compiles_on(torch: Version, python: Python, catalog: Catalog) -> bool:
    """False where this release's torch.compile refuses the Python."""
    row = triton_of(torch, catalog)
    return not row or python[:2] <= row.newest_python[:2]


def compiles_here(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    if not stack.torch:
        return
    row = triton_of(stack.torch, catalog)
    source = row.reference if row else None

    def unavailable(found: details.Details) -> Issue:
        return Issue("compile_unavailable", "no", AFFECTS, found, "torch", source=source)

    def unknown(on_arm: bool) -> Issue:
        return Issue("not_known", "unknown", AFFECTS, details.UnknownTriton(on_arm), source=source)

    if row is None:
        first = min(row.torch for row in catalog.triton)
        yield unavailable(details.NoTorchCompile(first)) if stack.torch < first else unknown(on_arm=False)
        return
    if stack.python and not compiles_on(stack.torch, stack.python, catalog):
        yield unavailable(details.CompileRefusesPython(stack.python, row.newest_python))
    if stack.os == "windows" and not row.windows_package:
        yield unavailable(details.CompileRefusesWindows())
    elif stack.os == "windows" and row.windows_package not in stack.components:
        yield unavailable(details.TritonMissing(row.windows_package, row.triton))
    elif stack.machine == "aarch64" and not row.aarch64:
        yield unknown(on_arm=True)


def triton_supports(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    row = triton_of(stack.torch, catalog)
    if row is None and stack.torch is None:
        # Whichever torch this is, no Triton goes below the lowest floor.
        row = min(catalog.triton, key=lambda row: row.floor)
    if row and device < row.floor:
        below = details.GpuBeforeTriton(row.triton if stack.torch else None, row.floor)
        yield Issue("triton_unsupported_gpu", "no", AFFECTS, below, "triton", device, row.reference)
