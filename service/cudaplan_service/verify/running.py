"""The stage `run`: the only one that needs a GPU."""

from contextlib import suppress
from typing import Any

from cudaplan.errors import OutsideError
from cudaplan.model.hardware import Capability
from cudaplan.model.stack import WAYS
from cudaplan.model.versions import Driver
from cudaplan.rules import check
from cudaplan_service.verify.lacking import excuse_by_prerequisite
from cudaplan_service.verify.outcome import NotRunError, StageFailedError
from cudaplan_service.verify.report import Device
from cudaplan_service.verify.trial import Trial

_DRIVER_FAULTS = ("driver_too_old", "driver_dropped_gpu", "ptx_too_new")
# Generous, because a CUDA that does not load kernels lazily puts all of torch's, cuBLAS's and cuDNN's on the GPU.
_ROOM_BYTES = 3e9


def run(trial: Trial) -> str:
    if trial.options.depth != "run":
        raise NotRunError("The depth asked for is `build`.")
    visible = _visible(trial)
    with suppress(ValueError):
        trial.driver = Driver.parse(trial.host.driver or "")
    ways = [way for way in WAYS if way in trial.question.stack.needs]
    absent = []
    for capability in trial.capabilities:
        if fitting := [index for index, gpu in enumerate(visible) if _capability(trial, gpu) == capability]:
            gpu = visible[fitting[0]]
            trial.devices.append(Device(name=gpu["name"], capability=str(capability), uuid=gpu["uuid"]))
            alone = _alone(trial, fitting[0]) if visible[1:] else {}
            for way in ways:
                _run_way(trial, way, gpu, alone)
        else:
            absent.append(str(capability))
    trial.agreed = bool(trial.devices)
    ran = f"{', '.join(ways)} agree with the CPU on {', '.join(device.name for device in trial.devices)}"
    if absent:
        here = ", ".join(dict.fromkeys(f"{gpu['name']} ({gpu['capability']})" for gpu in visible))
        lacking = f"No GPU of capability {' or '.join(absent)} is visible here, only {here}."
        raise NotRunError(f"{lacking} So far, {ran}." if trial.devices else lacking)
    return ran


def _visible(trial: Trial) -> list[dict[str, Any]]:
    """Asked of the driver, not of torch: a torch that cannot see a GPU which is there has failed."""
    try:
        answer = trial.probe("devices")
    except StageFailedError as error:
        raise OutsideError(f"This machine's driver does not start: {error}") from None
    if not answer["devices"]:
        raise NotRunError(answer.get("reason") or "No NVIDIA GPU is visible here.")
    devices: list[dict[str, Any]] = answer["devices"]
    return devices


def _capability(trial: Trial, gpu: dict[str, Any]) -> Capability:
    reported = Capability.parse(gpu["capability"])
    known = trial.catalog.architecture.get(reported)
    return known.capability if known else reported


def _alone(trial: Trial, index: int) -> dict[str, str]:
    """Hide the other GPUs. With a GTX 1080 in sight, for one, a recent torch refuses cuDNN on any GPU."""
    listed = trial.entered().get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": listed.split(",")[index].strip() if listed else str(index)}


def _run_way(trial: Trial, way: str, gpu: dict[str, Any], alone: dict[str, str]) -> None:
    log = trial.workspace.runner.log
    log.write(f"{way} on {gpu['name']} ({gpu['uuid']})")
    try:
        done = trial.probe(
            "run",
            alone,
            way=way,
            target=str(trial.jit_target(Capability.parse(gpu["capability"]))),
            extension_path=trial.extension and str(trial.extension),
        )
    except StageFailedError as error:
        _excuse_by_driver(trial)
        excuse_by_prerequisite(log.text, own_toolchain=trial.own_toolchain)
        _excuse_by_gpu(trial, gpu, alone)
        raise StageFailedError(f"{way} on {gpu['name']}: {error}") from None
    if done["gpu"] != gpu:
        raise OutsideError(
            f"torch ran on {done['gpu']['name']} ({done['gpu']['uuid']}), not on the GPU chosen."
        )


def _excuse_by_gpu(trial: Trial, gpu: dict[str, Any], alone: dict[str, str]) -> None:
    """On a GPU that is taken or full, cuBLAS and cuDNN fail in words that name neither."""
    try:
        memory = trial.probe("memory", alone)
    except StageFailedError as error:
        raise OutsideError(f"{gpu['name']} cannot be used even without torch: {error}") from None
    if memory["free"] < min(_ROOM_BYTES, memory["total"] / 2):
        raise OutsideError(
            f"{gpu['name']} has only {memory['free'] / 1e9:.1f} GB free, which may be why torch failed on it."
        )


def _excuse_by_driver(trial: Trial) -> None:
    """A plan says which drivers it needs, so its failure on another proves nothing about it."""
    if not trial.plan:
        return
    for finding in check(trial.stack(), trial.catalog):
        if finding.code in _DRIVER_FAULTS and finding.severity == "error":
            trial.findings.append(finding)
            raise OutsideError(
                f"{finding.message} For a plan that suits this machine, add `driver {trial.driver}`."
            )
