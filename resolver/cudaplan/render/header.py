"""The comment at the top of every generated file."""

from collections.abc import Iterable

from cudaplan.model.answer import Answer, Plan, Prerequisite


def header(answer: Answer, plan: Plan, needs: Iterable[Prerequisite] = (), mark: str = "#") -> list[str]:
    gpus = ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in answer.gpus)
    lines = [
        f"cudaplan plan {plan.id}: torch {plan.torch} with CUDA {plan.cuda}, on {plan.os} {plan.machine}.",
        f"For {gpus}.",
    ]
    if answer.status == "limited":
        lines += [f"Limited: {f.message}" for f in answer.findings if f.severity != "note"]
    lines += [f"Needs {need.name} {need.specifier}".rstrip() + f". {need.how}" for need in needs]
    return comment(lines, mark)


def comment(lines: Iterable[str], mark: str = "#") -> list[str]:
    # Whatever a name in site data holds, it must not end the comment's line.
    return [f"{mark} {' '.join(line.split())}" for line in lines]
