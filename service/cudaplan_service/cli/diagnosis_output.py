"""A diagnosis as text for a person, and as an exit status: shared by `diagnose` and `doctor`."""

from collections.abc import Iterator
from typing import Literal, NoReturn

import click

from cudaplan.diagnosis.own_output import STACK_HEADING
from cudaplan.diagnosis.result import Diagnosis, StackSeen
from cudaplan_service.cli.output import (
    build_label,
    echo_json,
    echo_lines,
    finding_lines,
    gpu_label,
    heading,
    plan_lines,
)

_COLOURS = {"fault": "red", "clean": "green"}


def finish(result: Diagnosis, form: Literal["text", "json", "nothing"], strict: bool) -> NoReturn:
    if form == "json":
        echo_json(result)
    elif form == "text":
        echo_lines(diagnosis_lines(result))
    failed = result.cause or any(finding.severity == "error" for finding in result.findings)
    raise SystemExit(1 if failed or (strict and result.verdict != "clean") else 0)


def diagnosis_lines(result: Diagnosis) -> Iterator[str]:
    label = f"{'Cause' if result.confirmed else 'Likely cause'} [{result.cause}]: " if result.cause else ""
    yield click.style(label + result.summary, fg=_COLOURS.get(result.verdict, "yellow"), bold=True)
    if result.culprit:
        yield f"At fault: {result.culprit}"
    if result.evidence:
        yield heading("Shown by")
    for quote in result.evidence:
        yield f"  {f'{quote.file}:' if quote.file else 'line '}{quote.line} ({quote.shows}): {quote.text}"
    if result.fix:
        yield heading(f"Fix ({result.fix.syntax})" if result.fix.lines else "Fix")
        yield f"  {result.fix.summary}"
        yield from [""] * bool(result.fix.lines) + [f"  {line}" for line in result.fix.lines]
    if further := [finding for finding in result.findings if finding.message not in result.summary]:
        yield heading("Also" if result.cause else "Findings")
        yield from finding_lines(further)
    if read := list(_stack_lines(result.stack)):
        yield heading(STACK_HEADING)
        yield from read
    if result.missing:
        yield heading("Missing")
    for missing in result.missing:
        yield from (f"  {missing.fact}: {missing.why}", f"    {missing.command}")
    if result.plan:
        yield heading(f"A setup that works: {build_label(result.plan)}")
        yield from plan_lines(result.plan)


def _stack_lines(stack: StackSeen) -> Iterator[str]:
    def joined(*parts: str | None) -> str:
        return ", ".join(filter(None, parts))

    build = "CPU only" if stack.cpu_only else stack.cuda and f"built with CUDA {stack.cuda}"
    python = stack.python and f"Python {stack.python}"
    rows = [
        *(("GPU", gpu_label(gpu)) for gpu in stack.gpus),
        ("driver", joined(stack.driver, stack.driver_cuda and f"implements CUDA {stack.driver_cuda}")),
        ("torch", joined(stack.torch, build, (stack.targets and "holds " + " ".join(stack.targets)) or None)),
        ("toolkit", joined(stack.nvcc and f"nvcc {stack.nvcc}", stack.compiler)),
        ("arch list", "not set" if stack.arch_list == "" else stack.arch_list),
        *(("extension", f"{built.name} holds {' '.join(built.targets)}") for built in stack.extensions),
        ("packages", " ".join(f"{name}=={version}" for name, version in stack.packages.items())),
        ("system", joined(stack.os, stack.machine, python, stack.glibc and f"glibc {stack.glibc}")),
        *(("assumed", why) for why in stack.assumed.values()),
    ]
    yield from (f"  {name:<10} {value}" for name, value in rows if value)
