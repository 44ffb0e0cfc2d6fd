"""Extensions: nvcc and torch must accept the arch list, and what it builds must run on the GPU."""

from collections.abc import Iterator

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.answer import Way
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.rules.archlist import accepted_entries, best_target, read_arch_list
from cudaplan.rules.code import covers

AFFECTS: tuple[Way, ...] = ("extensions",)
# With the variable unset, torch builds for the GPUs in sight: from this release, no higher than its own code.
_CAPS_DETECTED = Version("1.8")
_READS_NATIVE = Version("2.9")


def _is_unset(stack: Stack) -> bool:
    native = stack.arch_list == "native" and (not stack.torch or stack.torch >= _READS_NATIVE)
    return stack.arch_list == "" or native


def _detected(stack: Stack) -> tuple[Target, ...]:
    """What torch picks by itself where the GPUs are in sight of the build."""
    devices = set(stack.built_on) or {gpu.capability for gpu in stack.gpus}
    if not stack.torch or stack.torch < _CAPS_DETECTED:
        return tuple(Target(False, device) for device in sorted(devices))
    own = stack.torch_build.targets
    if not own:
        return ()
    highest = max(target.capability for target in own)
    return tuple(sorted({Target(False, min(device, highest)) for device in devices}))


def list_is_accepted(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    row = accepted_entries(stack.torch, catalog)
    if row and not row.entries:
        yield Issue("arch_list_ignored", "unknown", AFFECTS, details.ArchListIgnored(), source=row.reference)
        return
    if stack.arch_list is None:
        return
    if _is_unset(stack):
        in_sight = stack.gpu_at_build is not False
        yield Issue(
            "arch_list_not_set", "yes" if in_sight else "no", AFFECTS, details.ArchListUnset(in_sight)
        )
        targets = _detected(stack) if in_sight else ()
    else:
        targets, malformed = read_arch_list(stack.arch_list, stack.torch, catalog)
        if malformed:
            yield Issue(
                "arch_list_syntax", "no", AFFECTS, details.ArchListMalformed(stack.arch_list, malformed[0])
            )
    wanted = [target for target in targets if not target.ptx]
    if row and (unknown := tuple(target.entry for target in wanted if target.entry not in row.entries)):
        yield Issue(
            "torch_unknown_arch",
            "no",
            AFFECTS,
            details.EntriesRefused("torch", unknown),
            source=row.reference,
        )
    nvcc = stack.nvcc or stack.cuda
    toolkit = catalog.toolkit.get(nvcc) if nvcc else None
    if toolkit and (refused := tuple(target.entry for target in wanted if target not in toolkit.targets)):
        yield Issue(
            "nvcc_unsupported_arch",
            "no",
            AFFECTS,
            details.EntriesRefused("nvcc", refused),
            source=toolkit.reference,
        )


def list_covers(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    nvcc, torch = stack.nvcc or stack.cuda, stack.torch
    if best_target(device, nvcc, torch, catalog) is None:
        if best_target(device, nvcc, None, catalog) is None:
            yield Issue("nvcc_unsupported_arch", "no", AFFECTS, details.NoEntryReaches("nvcc"), device=device)
        else:
            yield Issue("torch_unknown_arch", "no", AFFECTS, details.NoEntryReaches("torch"), device=device)
    elif stack.arch_list and not _is_unset(stack):
        targets, malformed = read_arch_list(stack.arch_list, torch, catalog)
        build = details.FutureBuild(stack.arch_list, ())
        if not malformed and (issue := covers(build, targets, nvcc, device, catalog)):
            yield issue
    elif stack.built_on and not stack.extensions and (targets := _detected(stack)):
        if torch and torch >= _CAPS_DETECTED:
            targets += (Target(True, max(targets).capability),)
        if issue := covers(details.FutureBuild(None, stack.built_on), targets, nvcc, device, catalog):
            yield issue
