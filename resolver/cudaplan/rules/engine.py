"""The rule engine: `check` judges a stack, however little of it is known."""

from collections.abc import Iterator
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.model.answer import Finding, GpuSupport, Support, Way
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.rules import driver, eager, extensions, faults, jit, toolchain, triton
from cudaplan.rules.binary import reach

_WORST_FIRST: dict[Support, int] = {"no": 0, "unknown": 1, "slow": 2, "yes": 3}
_GRAVEST_FIRST = {"error": 0, "warning": 1, "note": 2}


class Judgement(NamedTuple):
    """What the rules say of a stack, as a whole and for each capability in it."""

    stack: Stack
    general: tuple[Issue, ...]
    by_device: dict[Capability, tuple[Issue, ...]]
    supports: dict[Capability, dict[Way, Support]]

    def support(self, device: Capability) -> dict[Way, Support]:
        return self.supports[device].copy()

    def findings(self) -> tuple[Finding, ...]:
        """The gravest first. An issue that several GPUs share is one finding."""
        gpus, needs = self.stack.gpus, self.stack.needs
        names = dict.fromkeys(self.general, tuple(dict.fromkeys([gpu.name for gpu in gpus])))
        for gpu in gpus:
            for issue in self.by_device[gpu.capability]:
                if gpu.name not in (earlier := names.get(issue, ())):
                    names[issue] = (*earlier, gpu.name)
        findings = [issue.as_finding(needs, concerned) for issue, concerned in names.items()]
        return tuple(sorted(findings, key=lambda finding: _GRAVEST_FIRST[finding.severity]))

    def gpus(self, catalog: Catalog) -> tuple[GpuSupport, ...]:
        described = []
        for gpu in self.stack.gpus:
            first = driver.first_branch(self.stack, gpu.capability, catalog)
            known = catalog.architecture.get(gpu.capability)
            described.append(
                GpuSupport(
                    name=gpu.name,
                    capability=str(gpu.capability),
                    min_driver=str(first) if first else None,
                    last_driver=str(known.last_driver) if known and known.last_driver else None,
                    support=self.support(gpu.capability),
                )
            )
        return tuple(described)


def check(stack: Stack, catalog: Catalog) -> tuple[Finding, ...]:
    return judge(stack, catalog).findings()


def judge(stack: Stack, catalog: Catalog) -> Judgement:
    return with_driver(judge_software(stack, catalog), stack, catalog)


def judge_software(stack: Stack, catalog: Catalog) -> Judgement:
    """The half of `judge` that reads neither the driver nor the GPUs' names, so that searches can keep it."""
    devices = dict.fromkeys(gpu.capability for gpu in stack.gpus)
    by_device = {device: tuple(_device_issues(stack, device, catalog)) for device in devices}
    return _summed_up(stack, tuple(_general_issues(stack, catalog)), by_device)


def with_driver(software: Judgement, stack: Stack, catalog: Catalog) -> Judgement:
    """The other half. `stack` is the judged one, with a driver and its GPUs' names."""
    general = (*driver.runs_toolkits(stack, catalog), *software.general)
    by_device = {
        device: (*driver.drives_gpu(stack, device, catalog), *driver.loading_ptx(stack, issues, catalog))
        for device, issues in software.by_device.items()
    }
    if by_device == software.by_device and len(general) == len(software.general):
        return Judgement(stack, general, by_device, software.supports)
    return _summed_up(stack, general, by_device)


def _summed_up(
    stack: Stack, general: tuple[Issue, ...], by_device: dict[Capability, tuple[Issue, ...]]
) -> Judgement:
    supports = {device: _before_issues(stack) for device in by_device}
    for device, support in supports.items():
        for issue in (*general, *by_device[device]):
            for way in issue.affects if issue.outcome != "yes" else ():
                if _WORST_FIRST[issue.outcome] < _WORST_FIRST[support[way]]:
                    support[way] = issue.outcome
    return Judgement(stack, general, by_device, supports)


def may_start(stack: Stack, build: Build, catalog: Catalog) -> bool:
    """A quick part of `judge`, for searches: false where the build's code or CUDA surely rules it out."""
    for gpu in stack.gpus:
        if reach(build.targets, gpu.capability, build.cuda, catalog) == "no":
            return False
    issues = driver.runs_cuda(stack.driver, stack.os, build.cuda, WAYS, catalog)
    return not any(issue.outcome == "no" for issue in issues)


def with_build(stack: Stack, build: Build) -> Stack:
    """The stack with this catalogued build of torch installed."""
    return stack._replace(
        torch=build.torch,
        cuda=build.cuda,
        source=build.source,
        targets=build.targets,
        nvrtc=build.nvrtc or build.cuda,
        min_glibc=build.glibc,
        reference=build.reference,
    )


def _before_issues(stack: Stack) -> dict[Way, Support]:
    """A way counts as working only where the facts that its rules need are known."""
    return {
        "eager": "unknown" if stack.targets is None else "yes",
        "jit": "yes" if stack.torch and (stack.nvrtc or stack.cuda) else "unknown",
        "extensions": "yes"
        if stack.extensions or (stack.arch_list and stack.torch and stack.cuda)
        else "unknown",
        "compile": "yes" if stack.torch and stack.cuda else "unknown",
    }


def _general_issues(stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    yield from eager.loads(stack)
    yield from faults.known_faults(stack, None, catalog)
    yield from toolchain.nvcc_suits(stack, catalog)
    yield from toolchain.extension_suits(stack)
    yield from toolchain.compiler_suits(stack, catalog)
    yield from extensions.list_is_accepted(stack, catalog)
    yield from triton.compiles_here(stack, catalog)


def _device_issues(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    yield from eager.holds_code(stack, device, catalog)
    yield from eager.companions_hold_code(stack, device, catalog)
    yield from jit.nvrtc_accepts(stack, device, catalog)
    yield from extensions.list_covers(stack, device, catalog)
    yield from extensions.binaries_cover(stack, device, catalog)
    yield from triton.triton_supports(stack, device, catalog)
    yield from faults.known_faults(stack, device, catalog)
