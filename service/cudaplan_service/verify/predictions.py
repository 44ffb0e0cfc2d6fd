"""What the rules expect of each stage, so that the report can say where they were wrong."""

from collections.abc import Iterable
from typing import Literal

from packaging.version import Version

from cudaplan.model.answer import Support, Way
from cudaplan.model.hardware import Target
from cudaplan.model.stack import Stack
from cudaplan.rules import judge, reach
from cudaplan_service.verify.report import StageName
from cudaplan_service.verify.trial import Trial

Prediction = Literal["passed", "failed"] | None


def predict(name: StageName, trial: Trial) -> Prediction:
    """From versions and the facts alone: never from what this stage itself found."""
    if name in ("solve", "install"):
        return "passed" if trial.plan else None
    stack = trial.stack()._replace(extensions=())
    if name == "inspect":
        if stack.cpu_only:
            return "failed"
        targets = _catalogued_targets(trial, stack)
        return (
            _overall(reach(targets, gpu, stack.cuda, trial.catalog) for gpu in trial.capabilities)
            if targets
            else None
        )
    ways: Iterable[Way] = stack.needs
    if name == "jit":
        ways, stack = ["jit"], stack._replace(nvrtc=Version(trial.plan.nvrtc) if trial.plan else stack.nvrtc)
    elif name == "build":
        ways = ["extensions"]
    judgement = judge(stack, trial.catalog)
    return _overall(judgement.support(gpu)[way] for gpu in trial.capabilities for way in ways)


def _catalogued_targets(trial: Trial, stack: Stack) -> tuple[Target, ...]:
    if trial.plan:
        return tuple(map(Target.parse, trial.plan.targets))
    place = (stack.cuda, stack.os, trial.host.machine)
    builds = trial.catalog.releases.get(stack.torch, []) if stack.torch else []
    # An existing environment does not say where its torch came from, so the sources must agree.
    agreed = {build.targets for build in builds if (build.cuda, build.os, build.machine) == place}
    return agreed.pop() if len(agreed) == 1 else ()


def _overall(supports: Iterable[Support]) -> Prediction:
    seen = set(supports)
    return "failed" if "no" in seen else None if "unknown" in seen else "passed"
