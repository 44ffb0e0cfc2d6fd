"""torch.compile: the build's Triton must support the GPU, the OS and the Python."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Triton
from cudaplan.model.answer import Way
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack

AFFECTS: tuple[Way, ...] = ("compile",)


@lru_cache(maxsize=512)
def triton_of(torch: Version | None, catalog: Catalog) -> Triton | None:
    return catalog.behaviour(catalog.triton, torch) if torch else None


def compiles_here(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    if not stack.torch:
        return
    row = triton_of(stack.torch, catalog)
    if row is None:
        first = min(row.torch for row in catalog.triton)
        if stack.torch < first:
            message = f"torch {stack.torch} has no torch.compile."
            yield Issue("compile_unavailable", "no", AFFECTS, message, f"Use torch {first} or later.")
        else:
            yield Issue(
                "not_known", "unknown", AFFECTS, f"The facts do not cover torch {stack.torch}'s Triton."
            )
        return
    if stack.python and stack.python[:2] > row.newest_python[:2]:
        message = f"torch.compile in torch {stack.torch} does not run on Python {stack.python}."
        fix = f"Use Python {row.newest_python}; a plan that needs `compile` chooses it."
        yield Issue("compile_unavailable", "no", AFFECTS, message, fix, row.reference)
    if stack.os == "windows" and not row.windows_package:
        message = f"torch {stack.torch} refuses torch.compile on Windows."
        yield Issue(
            "compile_unavailable", "no", AFFECTS, message, "Use a newer torch, or WSL.", row.reference
        )
    elif stack.os == "windows" and row.windows_package not in stack.packages:
        message = "On Windows, torch comes without the Triton that torch.compile needs."
        fix = f"Install {row.windows_package}=={row.triton}.*; a plan that needs `compile` includes it."
        yield Issue("compile_unavailable", "no", AFFECTS, message, fix, row.reference)
    elif stack.machine == "aarch64" and not row.aarch64:
        message = f"The facts do not say whether torch {stack.torch} for Arm comes with Triton."
        yield Issue("not_known", "unknown", AFFECTS, message, "Use a newer torch.", row.reference)


def triton_supports(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    row = triton_of(stack.torch, catalog)
    if row is None and stack.torch is None:
        # Whichever torch this is, no Triton goes below the lowest floor.
        row = min(catalog.triton, key=lambda row: row.floor)
    if row and device < row.floor:
        triton = f"Triton {row.triton}" if stack.torch else "Triton"
        message = f"{triton}, which torch.compile uses, supports {row.floor.sm} and newer, not {device.sm}."
        older = [other.torch for other in catalog.triton if other.floor <= device]
        fix = "Run without torch.compile on this GPU" + (
            f", or give it torch {max(older)} or older." if older else "."
        )
        yield Issue("triton_unsupported_gpu", "no", AFFECTS, message, fix, row.reference)
