"""`judge` runs every rule on a stack, however little of it is known."""

from collections.abc import Iterator
from itertools import combinations

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Finding
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component, Stack
from cudaplan.rules import (
    code,
    companions,
    components,
    driver,
    extensions,
    faults,
    jit,
    linking,
    loading,
    toolchain,
    triton,
)
from cudaplan.rules.binary import reach
from cudaplan.rules.judgement import Judgement, supports_of


def check(stack: Stack, catalog: Catalog) -> tuple[Finding, ...]:
    return judge(stack, catalog).findings()


def judge(stack: Stack, catalog: Catalog) -> Judgement:
    return with_driver(judge_software(stack, catalog), stack)


def judge_software(stack: Stack, catalog: Catalog) -> Judgement:
    """The half of `judge` that reads neither the driver nor the GPUs' names, so that searches can keep it."""
    issues = [*_general_issues(stack, catalog)]
    for device in dict.fromkeys(gpu.capability for gpu in stack.gpus):
        issues += _device_issues(stack, device, catalog)
    return Judgement(stack, catalog, tuple(issues), supports_of(stack, issues))


def with_driver(software: Judgement, stack: Stack) -> Judgement:
    """The other half. `stack` is the judged one, with a driver and its GPUs' names."""
    catalog = software.catalog
    issues = [*driver.serves_host(stack, catalog), *driver.runs_toolkits(stack, catalog)]
    for package in _packages(stack):
        issues += components.driver_issues(package, stack, catalog)
    for device in software.supports:
        issues += driver.drives_gpu(stack, device, catalog)
        issues += triton.ptxas_loads(stack, device, catalog)
    issues += [driver.loading_ptx(stack, issue, catalog) for issue in software.issues]
    if tuple(issues) == software.issues:
        return Judgement(stack, catalog, software.issues, software.supports)
    return Judgement(stack, catalog, tuple(issues), supports_of(stack, issues))


def misfits(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    """The part of `judge` that says why these packages cannot be installed together, on any machine."""
    torch = stack.torch_build
    for component in stack.components.values():
        yield from companions.companion_fits(component, torch, catalog)
        if component.artifact:
            yield from loading.python_fits(component.artifact, stack.python)
            yield from loading.is_released(component.artifact, stack.as_of)


def judge_package(package: Component, stack: Stack, catalog: Catalog) -> list[Issue]:
    """The part of `judge` that would change if this package were added to the stack, for searches."""
    others = [one for one in stack.components.values() if one.name != package.name]
    stack = stack._replace(components={**stack.components, package.name: package})
    issues = [
        *components.general_issues(package, stack, catalog),
        *components.driver_issues(package, stack, catalog),
    ]
    if artifact := package.artifact:
        issues += (*loading.python_fits(artifact, stack.python), *loading.is_released(artifact, stack.as_of))
        issues += loading.loads(artifact, stack)
    for other in others:
        issues += components.pair_issues(other, package, stack, catalog)
    for device in dict.fromkeys(gpu.capability for gpu in stack.gpus):
        issues += components.device_issues(package, stack, device, catalog)
    return [driver.loading_ptx(stack, issue, catalog) for issue in issues]


def may_start(stack: Stack, catalog: Catalog) -> bool:
    """A quick part of `judge`, for searches: false where torch's code, CUDA or glibc surely rules it out."""
    torch = stack.torch_build
    if torch.targets is not None and any(
        reach(torch.targets, gpu.capability, torch.cuda, catalog) == "no" for gpu in stack.gpus
    ):
        return False
    runs = not torch.cuda or driver.can_run(stack.driver, stack.os, torch.cuda, catalog)
    return runs and loading.glibc_suffices(stack.glibc, torch.glibc)


def _general_issues(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    yield from linking.observed_faults(stack)
    yield from misfits(stack, catalog)
    for component in stack.components.values():
        if component.artifact:
            yield from loading.loads(component.artifact, stack)
    for package in _packages(stack):
        yield from components.general_issues(package, stack, catalog)
    for first, second in combinations(stack.components.values(), 2):
        if first.artifact or second.artifact:
            yield from components.pair_issues(first, second, stack, catalog)
    yield from faults.known_faults(stack, None, catalog)
    yield from toolchain.nvcc_suits(stack, catalog)
    yield from toolchain.extensions_suit(stack)
    yield from toolchain.compiler_suits(stack, catalog)
    yield from extensions.list_is_accepted(stack, catalog)
    yield from triton.compiles_here(stack, catalog)


def _device_issues(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    yield from code.torch_covers(stack, device, catalog)
    for package in _packages(stack):
        yield from components.device_issues(package, stack, device, catalog)
    yield from jit.nvrtc_accepts(stack, device, catalog)
    yield from extensions.list_covers(stack, device, catalog)
    yield from code.extensions_cover(stack, device, catalog)
    yield from triton.triton_supports(stack, device, catalog)
    yield from faults.known_faults(stack, device, catalog)


def _packages(stack: Stack) -> list[Component]:
    return [component for component in stack.components.values() if component.name != "torch"]
