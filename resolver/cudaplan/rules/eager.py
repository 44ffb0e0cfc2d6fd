"""Eager: the torch build must load, and hold code that runs on the GPU."""

from collections.abc import Iterator

from cudaplan.catalog import Catalog
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.rules.binary import reach, runs_on, spell
from cudaplan.rules.driver import through_ptx


def torch_name(stack: Stack) -> str:
    name = f"torch {stack.torch}" if stack.torch else "This torch"
    return f"{name} (CUDA {stack.cuda})" if stack.cuda else name


def loads(stack: Stack) -> Iterator[Issue]:
    if stack.cpu_only:
        message = f"{torch_name(stack)} is a CPU-only build."
        yield Issue("cpu_only_build", "no", WAYS, message, "Install a CUDA build of torch.")
    if stack.glibc and stack.min_glibc and stack.glibc < stack.min_glibc:
        message = f"{torch_name(stack)} needs glibc {stack.min_glibc} or newer; this is {stack.glibc}."
        fix = "Use an older torch, or a container with a newer system."
        yield Issue("glibc_too_old", "no", WAYS, message, fix, stack.reference)


def holds_code(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    fix = f"Install a build of torch with machine code for {device.sm}."
    if stack.targets is not None:
        support = reach(stack.targets, device, stack.cuda, catalog)
        if support == "no":
            message = f"{torch_name(stack)} has no code for {device.sm}; it holds {spell(stack.targets)}."
            yield Issue("torch_missing_arch", "no", ("eager",), message, fix, stack.reference)
        elif support == "slow":
            yield through_ptx(device, torch_name(stack), stack.cuda, "eager", fix, stack.reference)
    elif stack.cuda and (toolkit := catalog.toolkit.get(stack.cuda)):
        # With the build's own list unknown, its toolkit still bounds what it can hold.
        oldest = min(target.capability for target in toolkit.targets)
        if device < oldest:
            message = (
                f"{torch_name(stack)} cannot hold code for {device.sm}: that CUDA starts at {oldest.sm}."
            )
            yield Issue("torch_missing_arch", "no", ("eager",), message, fix, toolkit.reference)
        elif not any(runs_on(target, device, stack.cuda, catalog) for target in toolkit.targets):
            message = (
                f"{torch_name(stack)} cannot hold machine code for {device.sm}, which is newer than that CUDA. "
                "At best it has PTX, which takes minutes at the first call."
            )
            yield Issue("torch_missing_arch", "unknown", ("eager",), message, fix, toolkit.reference)


def companions_hold_code(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    """Where torch has code for the GPU, its companions may still lack it."""
    for companion in stack.companions:
        support = reach(companion.targets, device, stack.cuda, catalog)
        if support == "yes" or reach(stack.targets or (), device, stack.cuda, catalog) != "yes":
            continue
        fix = f"Use another release, or build it from source for {device}."
        if support == "no":
            message = f"{companion.name} has no code for {device.sm}; it holds {spell(companion.targets)}."
            yield Issue("extension_missing_arch", "no", ("eager",), message, fix)
        else:
            # A few small kernels compile in moments, so this does not hold the plan back.
            issue = through_ptx(device, companion.name, stack.cuda, "extensions", fix)
            yield issue._replace(outcome="yes", affects=("eager",), risky=True)
