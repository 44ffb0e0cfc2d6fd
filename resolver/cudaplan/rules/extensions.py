"""Extensions: nvcc and torch must accept the arch list, and what it builds must run on the GPU."""

from collections.abc import Iterator

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.errors import shown
from cudaplan.model.answer import Way
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.rules.archlist import accepted_entries, best_arch_list, best_target, read_arch_list
from cudaplan.rules.binary import reach, spell
from cudaplan.rules.driver import through_ptx

AFFECTS: tuple[Way, ...] = ("extensions",)
# With the variable unset, torch builds for the GPUs in sight: from this release, no higher than its own code.
_CAPS_DETECTED = Version("1.8")
_READS_NATIVE = Version("2.9")


def _is_unset(stack: Stack) -> bool:
    native = stack.arch_list == "native" and (not stack.torch or stack.torch >= _READS_NATIVE)
    return stack.arch_list == "" or native


def _advice(stack: Stack, catalog: Catalog, verb: str = "Set") -> str:
    devices = (gpu.capability for gpu in stack.gpus)
    if best := best_arch_list(devices, stack.nvcc or stack.cuda, stack.torch, catalog):
        return f"{verb} TORCH_CUDA_ARCH_LIST={best}."
    if stack.gpus:
        return "Use a CUDA toolkit and a torch that both know this GPU."
    return f"{verb} TORCH_CUDA_ARCH_LIST to your GPUs' capabilities, as far as nvcc and torch accept them."


def _rebuild(stack: Stack, catalog: Catalog) -> str:
    return _advice(stack, catalog, "Rebuild it, with no cache and no build isolation, under")


def _detected(stack: Stack) -> tuple[Target, ...]:
    """What torch picks by itself where the GPUs are in sight of the build."""
    devices = set(stack.built_on) or {gpu.capability for gpu in stack.gpus}
    if not stack.torch or stack.torch < _CAPS_DETECTED:
        return tuple(Target(False, device) for device in sorted(devices))
    if not stack.targets:
        return ()
    highest = max(target.capability for target in stack.targets)
    return tuple(sorted({Target(False, min(device, highest)) for device in devices}))


def list_is_accepted(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    row = accepted_entries(stack.torch, catalog)
    if row and not row.entries:
        message = (
            f"torch {stack.torch} never reads TORCH_CUDA_ARCH_LIST: each extension picks its own targets."
        )
        fix = "Give nvcc `-gencode` flags in the extension's setup.py, or use a newer torch."
        yield Issue("arch_list_ignored", "unknown", AFFECTS, message, fix, row.reference)
        return
    if stack.arch_list is None:
        return
    if _is_unset(stack):
        blind = stack.gpu_at_build is False
        message = "TORCH_CUDA_ARCH_LIST is not set for the build, " + (
            "and no GPU is in sight to take it from." if blind else "so it serves only the GPUs in its sight."
        )
        yield Issue("arch_list_not_set", "no" if blind else "yes", AFFECTS, message, _advice(stack, catalog))
        targets = () if blind else _detected(stack)
    else:
        targets, malformed = read_arch_list(stack.arch_list, stack.torch, catalog)
        if malformed:
            message = (
                f"TORCH_CUDA_ARCH_LIST is {shown(stack.arch_list)}, and torch cannot read {shown(malformed[0])}. "
                "Entries look like 8.6 or 8.6+PTX, with one `;` between them and no quotes in the value."
            )
            yield Issue("arch_list_syntax", "no", AFFECTS, message, _advice(stack, catalog))
    wanted = [target for target in targets if not target.ptx]
    if row and (unknown := [target.entry for target in wanted if target.entry not in row.entries]):
        message = f"torch {stack.torch} does not accept {', '.join(unknown)} in an arch list."
        yield Issue("torch_unknown_arch", "no", AFFECTS, message, _advice(stack, catalog), row.reference)
    nvcc = stack.nvcc or stack.cuda
    toolkit = catalog.toolkit.get(nvcc) if nvcc else None
    if toolkit and (refused := [target.entry for target in wanted if target not in toolkit.targets]):
        message = f"nvcc {nvcc} cannot target {', '.join(refused)}."
        yield Issue(
            "nvcc_unsupported_arch", "no", AFFECTS, message, _advice(stack, catalog), toolkit.reference
        )


def list_covers(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    nvcc = stack.nvcc or stack.cuda
    if best_target(device, nvcc, stack.torch, catalog) is None:
        fix = f"Use a CUDA toolkit and a torch that both know {device.sm}."
        if best_target(device, nvcc, None, catalog) is None:
            yield Issue(
                "nvcc_unsupported_arch", "no", AFFECTS, f"nvcc {nvcc} cannot build for {device.sm}.", fix
            )
        else:
            message = f"torch {stack.torch} accepts no arch-list entry that reaches {device.sm}."
            yield Issue("torch_unknown_arch", "no", AFFECTS, message, fix)
    elif stack.arch_list and not _is_unset(stack):
        targets, malformed = read_arch_list(stack.arch_list, stack.torch, catalog)
        if not malformed:
            what = f"An extension built with the arch list {stack.arch_list}"
            yield from _runs(stack, device, what, targets, nvcc, catalog)
    elif stack.built_on and not stack.extensions and (targets := _detected(stack)):
        if stack.torch and stack.torch >= _CAPS_DETECTED:
            targets += (Target(True, max(targets).capability),)
        what = f"An extension built on {', '.join(built.sm for built in stack.built_on)} with no arch list"
        yield from _runs(stack, device, what, targets, nvcc, catalog)


def binaries_cover(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    for extension in stack.extensions:
        cuda = extension.cuda or stack.nvcc or stack.cuda
        yield from _runs(stack, device, extension.name, extension.targets, cuda, catalog)


def _runs(
    stack: Stack,
    device: Capability,
    what: str,
    targets: tuple[Target, ...],
    cuda: Version | None,
    catalog: Catalog,
) -> Iterator[Issue]:
    support = reach(targets, device, cuda, catalog)
    if support == "no":
        message = f"{what} has no code for {device.sm}; it holds {spell(targets)}."
        yield Issue("extension_missing_arch", "no", AFFECTS, message, _rebuild(stack, catalog))
    elif support == "slow":
        best = best_target(device, stack.nvcc or stack.cuda, stack.torch, catalog)
        fix = f"Use a CUDA toolkit and a torch that both know {device.sm}."
        if best and not best.ptx:
            fix = _rebuild(stack, catalog)
        yield through_ptx(device, what, cuda, "extensions", fix)
