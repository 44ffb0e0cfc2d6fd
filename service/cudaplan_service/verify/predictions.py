"""What the rules expect of each stage, so that the report can say where they were wrong."""

from collections.abc import Iterable
from typing import Literal

from packaging.version import Version

from cudaplan.model.answer import Support, Way
from cudaplan.model.hardware import Target
from cudaplan.model.stack import Stack
from cudaplan.rules import judge, reach
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.report import StageName

Prediction = Literal["passed", "failed"] | None


def predict(name: StageName, context: Context) -> Prediction:
    """From versions and the facts alone: never from what this stage itself found."""
    # Of a package in an environment that no plan made, the facts need not hold.
    if name in ("solve", "install") or (
        not context.plan and context.cause and context.cause.package != "torch"
    ):
        return "passed" if context.plan else None
    stack = context.stack_without_packages()
    if not stack.uses_torch:
        return "passed" if context.plan else None
    if name == "inspect":
        if stack.torch_build.cpu_only:
            return "failed"
        targets = _catalogued_targets(context, stack)
        return (
            _overall(reach(targets, gpu, stack.cuda, context.catalog) for gpu in context.capabilities)
            if targets
            else None
        )
    ways: Iterable[Way] = stack.needs
    if name == "jit":
        planned = context.plan and context.plan.nvrtc
        ways, stack = (
            ["jit"],
            stack.with_torch(nvrtc=Version(planned) if planned else stack.torch_build.nvrtc),
        )
    elif name == "build":
        ways = ["extensions"]
    judgement = judge(stack, context.catalog)
    return _overall(judgement.support(gpu)[way] for gpu in context.capabilities for way in ways)


def _catalogued_targets(context: Context, stack: Stack) -> tuple[Target, ...]:
    if context.plan:
        return tuple(map(Target.parse, context.plan.targets))
    place = (stack.cuda, stack.os, context.host.machine)
    builds = context.catalog.releases.get(stack.torch, []) if stack.torch else []
    # An existing environment does not say where its torch came from, so the sources must agree.
    agreed = {build.targets for build in builds if (build.cuda, build.os, build.machine) == place}
    return agreed.pop() if len(agreed) == 1 else ()


def _overall(supports: Iterable[Support]) -> Prediction:
    seen = set(supports)
    return "failed" if "no" in seen else None if "unknown" in seen else "passed"
