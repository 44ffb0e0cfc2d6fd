"""The stack that was read, as plain data."""

from collections.abc import Iterator
from dataclasses import replace

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.assembly import Setup
from cudaplan.diagnosis.result import BuiltExtension, StackSeen
from cudaplan.model.answer import Finding, GpuSupport
from cudaplan.model.stack import Stack
from cudaplan.rules import judge


def seen(
    setup: Setup, stack: Stack, stacks: list[Stack], findings: list[Finding], catalog: Catalog
) -> StackSeen:
    """`stack` is what `stacks` agree on."""

    def text(value: object) -> str | None:
        return None if value is None else str(value)

    torch = stack.torch_build
    return StackSeen(
        gpus=tuple(_support(stacks, findings, catalog)),
        os=stack.os,
        machine=stack.machine,
        driver=text(setup.kernel_driver or stack.driver),
        driver_cuda=text(setup.driver_cuda),
        nvcc=text(stack.nvcc),
        torch=text(stack.torch),
        cuda=text(stack.cuda),
        cpu_only=torch.cpu_only,
        source=torch.source,
        targets=tuple(map(str, torch.targets)) if torch.targets else None,
        extensions=tuple(
            BuiltExtension(name=one.name, targets=tuple(map(str, one.targets or ())))
            for one in stack.extensions
        ),
        packages=setup.versions,
        arch_list=stack.arch_list,
        compiler=f"{stack.compiler.kind} {stack.compiler.version}" if stack.compiler else None,
        python=text(stack.python),
        glibc=text(stack.glibc),
        assumed=setup.assumed,
    )


def _support(stacks: list[Stack], findings: list[Finding], catalog: Catalog) -> Iterator[GpuSupport]:
    """A way counts as working only with every likely build, and where no error line says otherwise."""
    for first, *others in zip(*(judge(stack, catalog).gpus() for stack in stacks), strict=True):
        support = {
            way: value if all(other.support[way] == value for other in others) else "unknown"
            for way, value in first.support.items()
        }
        for finding in findings:
            if finding.severity == "error" and first.name in finding.gpus:
                support |= dict.fromkeys(finding.affects, "no")
        yield replace(first, support=support)
