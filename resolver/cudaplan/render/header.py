"""The comment at the top of every generated file."""

from collections.abc import Iterable

from cudaplan.model.answer import Answer, Plan, Prerequisite


def header(answer: Answer, plan: Plan, needs: Iterable[Prerequisite] = (), mark: str = "#") -> list[str]:
    gpus = ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in answer.gpus)
    main = f"torch {plan.torch} with CUDA {plan.cuda}" if plan.torch else f"CUDA {plan.cuda}, with no torch"
    lines = [f"cudaplan plan {plan.id}: {main}, on {plan.os} {plan.machine}.", f"For {gpus}."]
    if plan.name:
        lines.append(f"Environment: {plan.name}.")
    if others := [f"{it.name} {it.version or ''}".rstrip() for it in plan.components if it.name != "torch"]:
        lines.append(f"Judged{' too' * bool(plan.torch)}: {', '.join(others)}.")
    own = [finding for finding in answer.findings if finding.subject == "this"]
    lines += [finding.message for finding in own if finding.code == "not_judged"]
    if answer.status == "limited":
        lines += [
            f"Limited: {f.message}"
            for f in answer.findings
            if f.severity != "note" and f.code != "not_judged"
        ]
    lines += [f"Needs {need.name} {need.specifier}".rstrip() + f". {need.how}" for need in needs]
    return comment(lines, mark)


def comment(lines: Iterable[str], mark: str = "#") -> list[str]:
    # Whatever a name in site data holds, it must not end the comment's line.
    return [f"{mark} {' '.join(line.split())}" for line in lines]
