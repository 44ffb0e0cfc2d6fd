"""Add to the diagnosis of a machine and its torch what the rules say of the other installed packages."""

import shlex
from dataclasses import replace

from cudaplan.diagnosis.result import BuiltExtension, Diagnosis, Remedy
from cudaplan.model.answer import Finding, Support, Way
from cudaplan.model.details import AboutCode
from cudaplan.model.issue import Issue
from cudaplan.model.linking import IncompleteToolkit, LoadFailure
from cudaplan.rules.judgement import Judgement
from cudaplan_service.host.gpu_packages import GpuInstall
from cudaplan_service.host.survey import Survey


def is_local_build(package: GpuInstall) -> bool:
    """Its code is judged with torch's, by `diagnose`, which knows how to rebuild it."""
    return bool(
        package.code and package.links_torch and package.artifact.kind == "built" and package.essential
    )


def with_packages(result: Diagnosis, judgement: Judgement, survey: Survey) -> Diagnosis:
    issues = _own_issues(judgement, survey)
    # What the loader would meet is proof, so it comes before what the facts only predict.
    observed = [issue for issue in issues if issue.details in judgement.stack.observed]
    found = [*judgement.findings(observed), *judgement.findings(one for one in issues if one not in observed)]
    found = [_for_those_who_build(finding, judgement) for finding in _without_repeats(found, result)]
    cause = next((finding for finding in found if finding.severity == "error"), None)
    result = _with_stack(result, judgement, survey, found)
    if cause and (not result.cause or result.culprit == cause.package):
        fix = (result.cause and result.fix) or _remedy(cause, judgement)
        others = [one for one in (*result.findings, *found) if one is not cause and not _repeats(one, cause)]
        result = replace(
            result,
            verdict="fault",
            cause=cause.code,
            culprit=cause.package or ("toolkit" if cause.code == "wrong_cuda_home" else "driver"),
            confirmed=True,
            summary=cause.message,
            findings=(cause, *others),
            fix=fix,
            plan=result.plan if result.cause else None,
        )
    else:
        result = replace(result, findings=(*result.findings, *found))
    return _with_rebuilds(result, survey)


def _own_issues(judgement: Judgement, survey: Survey) -> list[Issue]:
    packages = {package.name: package for package in survey.gpu_packages}

    def is_own(issue: Issue) -> bool:
        if isinstance(issue.details, LoadFailure | IncompleteToolkit):
            return True
        if package := packages.get(issue.component or ""):
            return not (isinstance(issue.details, AboutCode) and is_local_build(package))
        return not judgement.stack.uses_torch and bool(packages) and "eager" in issue.affects

    return list(filter(is_own, judgement.issues))


def _repeats(finding: Finding, earlier: Finding) -> bool:
    ties = ("torch_mismatch", "no_such_build", "package_conflict")
    is_same_tie = (
        earlier.code == "torch_mismatch" and finding.code in ties and finding.package == earlier.package
    )
    return finding.message == earlier.message or is_same_tie


def _without_repeats(findings: list[Finding], result: Diagnosis) -> list[Finding]:
    kept: list[Finding] = []
    for finding in findings:
        known = any(finding.message == other.message for other in result.findings)
        if not known and finding.code != "not_judged" and not any(_repeats(finding, other) for other in kept):
            kept.append(finding)
    return kept


def _for_those_who_build(finding: Finding, judgement: Judgement) -> Finding:
    """A toolkit that cannot build is a fault where extensions are needed, and otherwise worth a warning."""
    if finding.code == "wrong_cuda_home" and "extensions" not in judgement.stack.needs:
        return replace(finding, severity="warning")
    return finding


def _with_stack(
    result: Diagnosis, judgement: Judgement, survey: Survey, findings: list[Finding]
) -> Diagnosis:
    gpus = result.stack.gpus if judgement.stack.uses_torch or not survey.gpu_packages else judgement.gpus()
    for finding in (finding for finding in findings if finding.severity == "error"):
        failing: dict[Way, Support] = dict.fromkeys(finding.affects, "no")
        gpus = tuple(
            replace(gpu, support=gpu.support | failing) if gpu.name in finding.gpus else gpu for gpu in gpus
        )
    packages = survey.gpu_packages
    holding = (
        BuiltExtension(name=package.name, targets=tuple(map(str, package.artifact.targets or ())))
        for package in packages
        if package.code and not is_local_build(package)
    )
    versions = {
        package.name: str(package.installed.version) for package in packages if package.installed.version
    }
    stack = replace(
        result.stack,
        gpus=gpus,
        extensions=(*result.stack.extensions, *holding),
        packages=result.stack.packages | versions,
    )
    return replace(result, stack=stack)


def _remedy(cause: Finding, judgement: Judgement) -> Remedy | None:
    homes = (fault.real_home for fault in judgement.stack.observed if isinstance(fault, IncompleteToolkit))
    home = next(homes, None) if cause.code == "wrong_cuda_home" and judgement.stack.os == "linux" else None
    lines = (f"export CUDA_HOME={shlex.quote(home)}",) if home else ()
    return Remedy(summary=cause.fix, syntax="sh", lines=lines) if cause.fix else None


def _with_rebuilds(result: Diagnosis, survey: Survey) -> Diagnosis:
    """Where a change of torch is the fix or the other way out, name what would then stop loading."""
    plan, seen = result.plan, result.stack
    changes = bool(plan and (plan.torch, plan.cuda) != (seen.torch, seen.cuda))
    is_mismatch = result.cause == "torch_mismatch"
    tied = [name for name in survey.tied_to_torch if not (is_mismatch and name == result.culprit)]
    if not (result.fix and tied and (changes or is_mismatch)):
        return result
    warning = (
        f"A change of torch obliges you to rebuild or replace what is built against it: {', '.join(tied)}."
    )
    return replace(result, fix=replace(result.fix, summary=f"{result.fix.summary} {warning}"))
