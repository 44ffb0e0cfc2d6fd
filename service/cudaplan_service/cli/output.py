"""Results as text for a person. Plain click: rich takes longer to import than a resolve takes."""

from collections.abc import Iterable, Iterator, Sequence

import click

from cudaplan.model.answer import Answer, Finding, GpuSupport, Plan
from cudaplan.serialize import to_json

_COLOURS = {"ok": "green", "limited": "yellow", "error": "red", "warning": "yellow", "note": "cyan"}


def echo_json(result: object) -> None:
    click.echo(to_json(result), nl=False)


def echo_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))


def heading(text: str) -> str:
    return "\n" + click.style(text, bold=True)


def answer_lines(answer: Answer) -> Iterator[str]:
    plan = answer.plan
    gpus = ", ".join(map(gpu_label, answer.gpus))
    if plan:
        verdict = (
            f"{build_label(plan)} {'works' if answer.status == 'ok' else 'works only in part'} on {gpus}"
        )
    elif answer.status == "unknown":
        verdict = f"Unknown: the facts do not cover this request for {gpus}"
    else:
        verdict = f"No build fits this request for {gpus}"
    yield click.style(verdict, fg=_COLOURS.get(answer.status, "red"), bold=True)
    if plan:
        yield ""
        yield from plan_lines(plan, answer.gpus)
    own = [finding for finding in answer.findings if finding.subject == "this"]
    if own:
        yield heading("Notes" if answer.status == "ok" else "Why")
        yield from finding_lines(own)
    if rejected := [finding for finding in answer.findings if finding.subject == "rejected"]:
        yield heading("Why not the obvious choice")
        yield from (f"  {finding.message}" for finding in rejected)
    if answer.alternatives:
        yield heading("What would work")
    for alternative in answer.alternatives:
        yield f"  {alternative.change}: {build_label(alternative.plan)}, Python {alternative.plan.python or 'unknown'}"
        yield from command_lines(alternative.plan, "    ")


def plan_lines(plan: Plan, gpus: Sequence[GpuSupport] = ()) -> Iterator[str]:
    yield f"  Python {plan.python or 'unknown'} · CUDA {plan.cuda} · from {plan.source} ({plan.evidence})"
    for gpu in gpus:
        ways = (
            f"{'torch.compile' if way == 'compile' else way} {support}"
            for way, support in gpu.support.items()
        )
        yield f"  {gpu.name + ': ' if len(gpus) > 1 else ''}{' · '.join((_drivers(gpu), *ways))}"
    yield ""
    yield from command_lines(plan)
    if others := [need for need in plan.prerequisites if need.name not in ("python", "driver")]:
        yield heading("Needs")
        yield from (f"  {need.name} {need.specifier}".rstrip() + f": {need.how}" for need in others)


def command_lines(plan: Plan, indent: str = "  ") -> Iterator[str]:
    """On Windows, each shell gets its own: cmd's `set` does nothing in PowerShell, and raises no error."""
    if not plan.powershell_commands:
        yield from (indent + command for command in plan.commands)
        return
    for shell, commands in (("cmd", plan.commands), ("PowerShell", plan.powershell_commands)):
        yield click.style(f"{indent}In {shell}:", dim=True)
        yield from (f"{indent}  {command}" for command in commands)


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        label = "" if finding.severity == "note" else f"{finding.severity} [{finding.code}]: "
        if label:
            yield f"  {click.style(label, fg=_COLOURS[finding.severity])}{finding.message}"
            if finding.fix:
                yield f"    fix: {finding.fix}"
            yield click.style(f"    see: {finding.help}", dim=True)
        else:
            yield f"  {finding.message} {finding.fix or ''}".rstrip()


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns that line up and are never cut or wrapped, so that grep and awk can read them."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        yield click.style(line, bold=True) if row is header else line


def gpu_label(gpu: GpuSupport) -> str:
    sm = f"sm_{gpu.capability.replace('.', '')}"
    return sm if gpu.name == sm else f"{gpu.name} ({sm})"


def build_label(plan: Plan) -> str:
    pinned = plan.requirements[0] if plan.requirements else ""
    if pinned.startswith("torch==") and "+" in pinned:
        return pinned.replace("==", " ")
    return f"torch {plan.torch} (CUDA {plan.cuda})"


def _drivers(gpu: GpuSupport) -> str:
    if not gpu.min_driver:
        return "driver from JetPack"
    return f"driver {gpu.min_driver} " + (f"to {gpu.last_driver}" if gpu.last_driver else "or newer")
