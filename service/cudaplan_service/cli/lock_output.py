"""A lock, as the terminal shows it."""

from collections.abc import Iterator
from pathlib import Path

import click

from cudaplan_service.cli.output import finding_lines, heading
from cudaplan_service.solve.result import Lock, describe

_OF_PINS = ("held_back", "source_only", "not_judged")


def lock_lines(lock: Lock, folder: Path | None, *, verbose: bool = False) -> Iterator[str]:
    if lock.locked and lock.plan and (target := lock.target):
        yield click.style(
            f"Locked {len(lock.packages)} packages, with {describe(lock.plan)}", fg="green", bold=True
        )
        glibc = f" · glibc {target.glibc}" if target.glibc else ""
        yield f"\n  for {target.os} {target.machine}{glibc} · a driver for CUDA {target.cuda} · lock {lock.digest}"
        yield heading(f"To install, in {folder}")
        yield from (f"  {command}" for command in lock.commands)
        if lock.plan.prerequisites:
            yield heading("Needs")
            yield from (
                f"  {need.name} {need.specifier}".rstrip() + f": {need.how}"
                for need in lock.plan.prerequisites
            )
    else:
        why = {
            "conflict": "the further packages do not fit the plan",
            "unavailable": "no planned build can be had",
        }
        yield click.style(
            f"Nothing was locked: {why.get(lock.status, 'there is no plan')}", fg="red", bold=True
        )
        if lock.status != "unavailable":
            yield ""
            yield from (f"  {line}" for line in (lock.explanation or "").splitlines())
        if lock.details and verbose:
            yield heading("The solver's whole text")
            yield from (f"  {line}" for line in lock.details.splitlines())
        elif lock.details:
            yield click.style("\n  --verbose shows the solver's whole text.", dim=True)
    for passed in lock.passed_over:
        what = "was planned, but cannot be had" if passed.cause == "unavailable" else "was passed over"
        yield heading(f"{passed.build} {what}")
        yield from (f"  {line}" for line in passed.reason.splitlines())
    own = [finding for finding in lock.findings if finding.subject == "this"]
    if findings := [finding for finding in own if finding.severity != "note"]:
        yield heading("Findings")
        yield from finding_lines(findings)
    about_pins = [
        finding
        for finding in lock.findings
        if lock.locked and finding.severity == "note" and finding.code in _OF_PINS
    ]
    if lock.notes or about_pins:
        yield heading("Notes")
        yield from finding_lines(about_pins)
        yield from (f"  {note}" for note in lock.notes)
