"""The stage `run`: the only one that needs a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.errors import OutsideError
from cudaplan.model.answer import Way
from cudaplan.model.hardware import Capability
from cudaplan.model.stack import WAYS
from cudaplan.model.versions import Driver, matches
from cudaplan.rules import check
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.importing import import_package
from cudaplan_service.verify.missing_tools import raise_if_tool_missing
from cudaplan_service.verify.outcome import NotRunError, StageFailedError
from cudaplan_service.verify.probe.comparison import JOURNAL
from cudaplan_service.verify.probe.packages import CHECKS
from cudaplan_service.verify.report import Check, Device, Result

_DRIVER_FAULTS = ("driver_too_old", "driver_dropped_gpu", "ptx_too_new")
# Generous, because a CUDA that does not load kernels lazily puts all of torch's, cuBLAS's and cuDNN's on the GPU.
_NEEDED_MEMORY_BYTES = 3e9


def run(context: Context) -> str:
    if context.options.depth != "run":
        raise NotRunError("The depth asked for is `build`.")
    visible = _visible(context)
    with suppress(ValueError):
        context.driver = Driver.parse(context.host.driver or "")
    ways = [way for way in WAYS if way in context.needs] if context.stack().uses_torch else []
    absent = []
    for capability in context.capabilities:
        if fitting := [index for index, gpu in enumerate(visible) if _capability(context, gpu) == capability]:
            gpu = visible[fitting[0]]
            context.devices.append(Device(name=gpu["name"], capability=str(capability), uuid=gpu["uuid"]))
            visibility = _only_visible(context, fitting[0]) if visible[1:] else {}
            for way in ways:
                _run_way(context, way, gpu, visibility)
            for name in context.tasks:
                _run_package(context, name, gpu, visibility)
        else:
            absent.append(str(capability))
    passed = [*(ways if context.devices else ()), *_record_what_ran(context, ways)]
    gpus = ", ".join(device.name for device in context.devices)
    ran = f"{', '.join(passed)} agree{'' if passed[1:] else 's'} with the CPU on {gpus}"
    if absent:
        here = ", ".join(dict.fromkeys(f"{gpu['name']} ({gpu['capability']})" for gpu in visible))
        reason = f"No GPU of capability {' or '.join(absent)} is visible here, only {here}."
        raise NotRunError(f"{reason} So far, {ran}." if passed else reason)
    if not passed:
        context.devices.clear()
        raise NotRunError("None of these packages has a check that could be run.")
    return ran


def _record_what_ran(context: Context, ways: list[Way]) -> list[str]:
    """The packages other than torch whose checks all passed."""
    for name in context.covered:
        if {check.result for check in context.checks if check.package == name} == {"passed"}:
            context.cover(name, ran=True)
    ran = [name for name, package in context.covered.items() if package.ran and name != "torch"]
    for name in context.covered:
        # A plugin, such as jax-cuda12-pjrt, is what its package runs on.
        if name.startswith(tuple(f"{package}-cu" for package in ran)):
            context.cover(name, ran=True)
    if context.devices:
        context.ways = tuple(ways or (["eager"] if ran else []))
    return ran


def _visible(context: Context) -> list[dict[str, Any]]:
    """Asked of the driver, not of torch: a torch that cannot see a GPU which is there has failed."""
    try:
        answer = context.probe("devices")
    except StageFailedError as error:
        raise OutsideError(f"This machine's driver does not start: {error}") from None
    if not answer["devices"]:
        raise NotRunError(answer.get("reason") or "No NVIDIA GPU is visible here.")
    devices: list[dict[str, Any]] = answer["devices"]
    return devices


def _capability(context: Context, gpu: dict[str, Any]) -> Capability:
    reported = Capability.parse(gpu["capability"])
    known = context.catalog.architecture.get(reported)
    return known.capability if known else reported


def _only_visible(context: Context, index: int) -> dict[str, str]:
    """Hide the other GPUs. With a GTX 1080 in sight, for one, a recent torch refuses cuDNN on any GPU."""
    listed = context.environ().get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": listed.split(",")[index].strip() if listed else str(index)}


def _run_way(context: Context, way: Way, gpu: dict[str, Any], visibility: dict[str, str]) -> None:
    context.workspace.runner.log.write(f"{way} on {gpu['name']} ({gpu['uuid']})")
    with _recording(context, "torch", way, gpu, visibility):
        done = context.probe(
            "run",
            visibility,
            way=way,
            target=str(context.jit_target(Capability.parse(gpu["capability"]))),
            extension_path=context.extension and str(context.extension),
        )
    if done["gpu"] != gpu:
        raise OutsideError(
            f"torch ran on {done['gpu']['name']} ({done['gpu']['uuid']}), not on the GPU chosen."
        )


def _run_package(context: Context, name: str, gpu: dict[str, Any], visibility: dict[str, str]) -> None:
    task = context.tasks[name]
    module = next((module for module in task.modules if module in CHECKS and task.uses_gpu), None)
    skipped = task.skip
    try:
        with _recording(context, name, "eager", gpu, visibility):
            if not skipped and not context.covered[name].imported:
                import_package(context, name, visibility)
            if not skipped and module:
                context.workspace.runner.log.write(f"{name} on {gpu['name']} ({gpu['uuid']})")
                skipped = context.probe("package", visibility, module=module).get("skipped")
    except StageFailedError as error:
        if not task.optional:
            raise
        context.workspace.note(f"{error}. The request does not need {name}, so that is no failure.")
    if skipped and module:
        _add_check(context, name, "eager", name, "skipped", skipped)


@contextmanager
def _recording(
    context: Context, package: str, way: Way, gpu: dict[str, Any], visibility: dict[str, str]
) -> Iterator[None]:
    """List the checks that the probe makes. A failure is the environment's only on a sound machine."""
    journal, subject = context.workspace.scratch / JOURNAL, way if package == "torch" else package
    journal.write_bytes(b"")
    try:
        try:
            yield
        finally:
            for name in journal.read_text(encoding="utf-8").splitlines():
                _add_check(context, package, way, name, "passed")
    except StageFailedError as error:
        _raise_if_driver_unfit(context)
        raise_if_tool_missing(context.workspace.runner.log.text, own_toolchain=context.own_toolchain)
        _raise_if_gpu_busy(context, gpu, visibility)
        _add_check(context, package, way, subject, "failed", str(error))
        raise StageFailedError(f"{subject} on {gpu['name']}: {error}") from None


def _add_check(
    context: Context, package: str, way: Way, name: str, result: Result, reason: str | None = None
) -> None:
    capability = context.devices[-1].capability
    context.checks.append(
        Check(package=package, name=name, way=way, capability=capability, result=result, reason=reason)
    )


def _raise_if_gpu_busy(context: Context, gpu: dict[str, Any], visibility: dict[str, str]) -> None:
    """On a GPU that is taken or full, cuBLAS and cuDNN fail in words that name neither."""
    try:
        memory = context.probe("memory", visibility)
    except StageFailedError as error:
        raise OutsideError(f"{gpu['name']} cannot be used even without torch: {error}") from None
    if memory["free"] < min(_NEEDED_MEMORY_BYTES, memory["total"] / 2):
        raise OutsideError(
            f"{gpu['name']} has only {memory['free'] / 1e9:.1f} GB free, which may be why the check failed on it."
        )


def _raise_if_driver_unfit(context: Context) -> None:
    """A plan says which drivers it needs, so its failure on another proves nothing about it."""
    if not context.plan:
        return
    for finding in check(context.stack(), context.catalog):
        if finding.code in _DRIVER_FAULTS and finding.severity == "error":
            context.findings.append(finding)
            raise OutsideError(
                f"{finding.message} For a plan that suits this machine, add `driver {context.driver}`."
            )
    for needed in (item.specifier for item in context.plan.prerequisites if item.name == "driver"):
        if context.driver and not matches(SpecifierSet(needed), Version(str(context.driver))):
            raise OutsideError(f"The plan needs driver {needed}, and this machine has {context.driver}.")
