"""From what the stages found to a verdict, its diagnosis, and where the rules were wrong."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from cudaplan.errors import InputError
from cudaplan.model.answer import Finding, Request, Way
from cudaplan.model.stack import WAYS
from cudaplan.rules import check
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.report import Report, Stage, StageName, Verdict

_WAYS_OF: dict[StageName, set[Way]] = {
    "solve": set(),
    "install": {"eager"},
    "inspect": {"eager"},
    "jit": {"jit"},
    "build": {"extensions"},
    "run": set(WAYS),
}


def conclude(context: Context) -> Report:
    verdict, summary = _verdict(context)
    findings = list(context.findings)
    cause = next((finding.code for finding in findings if finding.severity == "error"), None)
    if context.installed:
        findings += [
            finding for finding in check(context.stack(), context.catalog) if finding.severity != "note"
        ]
    if (
        verdict == "failed"
        and context.stopped
        and (culprit := context.cause or _culprit(context, context.stopped))
    ):
        findings.insert(0, culprit)
        cause = culprit.code
    return Report(
        id=uuid.uuid4().hex,
        verdict=verdict,
        summary=summary,
        depth=context.options.depth,
        request=context.question.understood,
        capabilities=tuple(map(str, context.capabilities)),
        plan=context.plan,
        lock=context.lock.digest if context.lock else None,
        installed=context.installed,
        stages=tuple(context.stages),
        gpus=tuple(context.devices),
        driver=context.host.driver if context.devices else None,
        ways=context.ways,
        packages=tuple(context.covered.values()),
        checks=tuple(context.checks),
        cause=cause,
        findings=tuple(dict.fromkeys(findings)),
        surprises=tuple(dict.fromkeys([*context.surprises, *_surprises(context)])),
        notes=tuple(context.workspace.notes),
        finished_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


def _verdict(context: Context) -> tuple[Verdict, str]:
    if stopped := context.stopped:
        if stopped.result == "failed":
            return "failed", f"Failed at `{stopped.name}`: {stopped.reason}"
        return "inconclusive", f"Inconclusive, because `{stopped.name}` could not be done: {stopped.reason}"
    run = context.stages[-1]
    if run.result == "passed":
        driver = f", with driver {context.host.driver}" if context.host.driver else ""
        untried = _not_run(context)
        rest = f" No operation was run of {', '.join(untried)}." if untried else ""
        return "verified", f"Verified: {run.reason}{driver}.{rest}"
    return "built", f"Built, but not verified on a GPU. {run.reason}"


def _not_run(context: Context) -> list[str]:
    """The packages that have GPU code or a check of their own."""
    checked = {check.package for check in context.checks}
    return [
        name
        for name, package in context.covered.items()
        if not package.ran and (package.targets or name in checked)
    ]


def _culprit(context: Context, stage: Stage) -> Finding | None:
    """The rules' error for the stage that failed, which rests on what was measured; or else what its log shows."""
    ways, stack = _WAYS_OF[stage.name], context.stack()
    if not ways:
        return None
    errors = [
        finding
        for finding in check(stack, context.catalog)
        if finding.severity == "error" and ways.intersection(finding.affects)
    ]
    shown = None if stage.name == "inspect" else _read_log(context, stage)
    return next((finding for finding in errors if not shown or finding.code == shown.code), shown)


def _read_log(context: Context, stage: Stage) -> Finding | None:
    from cudaplan.diagnosis import diagnose

    stack = context.stack()
    seen = {
        "torch": stack.torch,
        "cuda": stack.cuda,
        "nvcc": stack.nvcc,
        "driver": stack.driver,
        "glibc": stack.glibc,
    }
    fields: dict[str, Any] = {name: str(value) for name, value in seen.items() if value}
    request = Request(gpus=tuple(gpu.name for gpu in stack.gpus), os=stack.os, **fields)
    try:
        diagnosis = diagnose(f"{stage.log}\n{stage.reason}", request, context.workspace.settings.resolver)
    except InputError:
        return None
    return next((finding for finding in diagnosis.findings if finding.code == diagnosis.cause), None)


def _surprises(context: Context) -> Iterator[str]:
    for stage in context.stages:
        if stage.predicted == "passed" and stage.result == "failed":
            yield f"The rules predicted that `{stage.name}` would pass, and it failed."
        elif stage.predicted == "failed" and stage.result == "passed":
            yield f"The rules predicted that `{stage.name}` would fail, and it passed."
