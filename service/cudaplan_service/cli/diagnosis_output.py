"""A diagnosis as text for a person, and as an exit status: shared by `diagnose` and `doctor`."""

from collections.abc import Iterator
from typing import Literal, NoReturn

import click

from cudaplan.diagnosis.own_output import STACK_HEADING, stack_lines
from cudaplan.diagnosis.result import Diagnosis
from cudaplan.serialize import to_dict
from cudaplan_service.cli.output import (
    build_label,
    echo_json,
    echo_lines,
    finding_lines,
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
    if read := list(stack_lines(to_dict(result.stack))):
        yield heading(STACK_HEADING)
        yield from read
    if result.missing:
        yield heading("Missing")
    for missing in result.missing:
        yield from (f"  {missing.fact}: {missing.why}", f"    {missing.command}")
    if result.plan:
        yield heading(f"A setup that works: {build_label(result.plan)}")
        yield from plan_lines(result.plan)
