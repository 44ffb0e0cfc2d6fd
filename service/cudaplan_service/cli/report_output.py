"""A verification's report as text for a person."""

from collections.abc import Iterator

import click

from cudaplan_service.cli.output import finding_lines, heading, table_lines
from cudaplan_service.verify.report import Check, CoveredPackage, Report, Stage

_COLOURS = {"passed": "green", "verified": "green", "built": "green", "failed": "red"}
_LOG_LINES = 15
_PACKAGE_COLUMNS = ("package", "version", "imported", "ran", "GPU code")


def report_lines(report: Report) -> Iterator[str]:
    yield click.style(report.summary, fg=_COLOURS.get(report.verdict, "yellow"), bold=True)
    yield ""
    yield from map(_stage_line, report.stages)
    facts = [f"plan {report.plan.id}"] if report.plan else []
    facts += [f"lock {report.lock}"] if report.lock else []
    facts += [f"{gpu.name} ({gpu.capability})" for gpu in report.gpus] or ["no GPU was used"]
    facts += [f"driver {report.driver}"] if report.driver else []
    yield "\n  " + " · ".join(facts)
    if [package.name for package in report.packages] not in ([], ["torch"]):
        yield heading("Packages")
        yield from (
            f"  {line}" for line in table_lines(_PACKAGE_COLUMNS, list(map(_package_row, report.packages)))
        )
    if report.checks:
        yield heading("Checks")
        yield from map(_check_line, report.checks)
    if report.findings:
        yield heading("Diagnosis" if report.cause else "Findings")
        yield from finding_lines(report.findings)
    for title, lines in (("Not as the rules predicted", report.surprises), ("Notes", report.notes)):
        if lines:
            yield heading(title)
            yield from (f"  {line}" for line in lines)
    ended = next((stage for stage in reversed(report.stages) if stage.log), None)
    if ended and ended.result != "passed" and report.verdict in ("failed", "inconclusive"):
        yield heading(f"The end of the log of `{ended.name}` (--json has it all)")
        yield from (f"  {line[:300]}" for line in ended.log.splitlines()[-_LOG_LINES:])


def _stage_line(stage: Stage) -> str:
    result = click.style(f"{stage.result:8}", fg=_COLOURS.get(stage.result))
    return f"  {stage.name:8}{result}{stage.seconds:7.1f} s  {stage.reason}"


def _package_row(package: CoveredPackage) -> tuple[str, ...]:
    imported, ran = ("yes" if done else "no" for done in (package.imported, package.ran))
    return package.name, package.version or "-", imported, ran, " ".join(package.targets) or "-"


def _check_line(check: Check) -> str:
    result = click.style(f"{check.result:8}", fg=_COLOURS.get(check.result))
    return f"  {result}{check.capability:6}{check.package}: {check.reason or check.name}"
