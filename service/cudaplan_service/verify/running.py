"""The stage `run`: the only one that needs a GPU."""

from contextlib import suppress
from typing import Any

from cudaplan.errors import OutsideError
from cudaplan.model.hardware import Capability
from cudaplan.model.stack import WAYS
from cudaplan.model.versions import Driver
from cudaplan.rules import check
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.missing_tools import raise_if_tool_missing
from cudaplan_service.verify.outcome import NotRunError, StageFailedError
from cudaplan_service.verify.report import Device

_DRIVER_FAULTS = ("driver_too_old", "driver_dropped_gpu", "ptx_too_new")
# Generous, because a CUDA that does not load kernels lazily puts all of torch's, cuBLAS's and cuDNN's on the GPU.
_NEEDED_MEMORY_BYTES = 3e9


def run(context: Context) -> str:
    if context.options.depth != "run":
        raise NotRunError("The depth asked for is `build`.")
    visible = _visible(context)
    with suppress(ValueError):
        context.driver = Driver.parse(context.host.driver or "")
    ways = [way for way in WAYS if way in context.question.stack.needs]
    absent = []
    for capability in context.capabilities:
        if fitting := [index for index, gpu in enumerate(visible) if _capability(context, gpu) == capability]:
            gpu = visible[fitting[0]]
            context.devices.append(Device(name=gpu["name"], capability=str(capability), uuid=gpu["uuid"]))
            visibility = _only_visible(context, fitting[0]) if visible[1:] else {}
            for way in ways:
                _run_way(context, way, gpu, visibility)
        else:
            absent.append(str(capability))
    context.agreed = bool(context.devices)
    ran = f"{', '.join(ways)} agree with the CPU on {', '.join(device.name for device in context.devices)}"
    if absent:
        here = ", ".join(dict.fromkeys(f"{gpu['name']} ({gpu['capability']})" for gpu in visible))
        reason = f"No GPU of capability {' or '.join(absent)} is visible here, only {here}."
        raise NotRunError(f"{reason} So far, {ran}." if context.devices else reason)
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


def _run_way(context: Context, way: str, gpu: dict[str, Any], visibility: dict[str, str]) -> None:
    log = context.workspace.runner.log
    log.write(f"{way} on {gpu['name']} ({gpu['uuid']})")
    try:
        done = context.probe(
            "run",
            visibility,
            way=way,
            target=str(context.jit_target(Capability.parse(gpu["capability"]))),
            extension_path=context.extension and str(context.extension),
        )
    except StageFailedError as error:
        _raise_if_driver_unfit(context)
        raise_if_tool_missing(log.text, own_toolchain=context.own_toolchain)
        _raise_if_gpu_busy(context, gpu, visibility)
        raise StageFailedError(f"{way} on {gpu['name']}: {error}") from None
    if done["gpu"] != gpu:
        raise OutsideError(
            f"torch ran on {done['gpu']['name']} ({done['gpu']['uuid']}), not on the GPU chosen."
        )


def _raise_if_gpu_busy(context: Context, gpu: dict[str, Any], visibility: dict[str, str]) -> None:
    """On a GPU that is taken or full, cuBLAS and cuDNN fail in words that name neither."""
    try:
        memory = context.probe("memory", visibility)
    except StageFailedError as error:
        raise OutsideError(f"{gpu['name']} cannot be used even without torch: {error}") from None
    if memory["free"] < min(_NEEDED_MEMORY_BYTES, memory["total"] / 2):
        raise OutsideError(
            f"{gpu['name']} has only {memory['free'] / 1e9:.1f} GB free, which may be why torch failed on it."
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
