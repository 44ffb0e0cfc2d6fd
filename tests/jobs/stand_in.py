"""`cudaplan` with `lock` and `verify` replaced, so that the queue can be tested without gigabytes or a GPU.

Run it as a program, or `install` it. In the folder STAND_IN_FOLDER, each call is a line of calls.jsonl, and
a verification goes on for as long as the file `hold` is there. The package `broken` makes it fail.
"""

import json
import os
import secrets
import time
from pathlib import Path

from cudaplan.errors import OutsideError
from cudaplan.model.answer import Request
from cudaplan.serialize import to_dict
from cudaplan_service.host import this_host
from cudaplan_service.processes import CancelledError
from cudaplan_service.solve.result import Lock, digest_of
from cudaplan_service.verify.report import STAGES, Device, Progress, Report, Stage


def report(request, capability, depth="run", *, gpu="Stand-in GPU", driver="535.104.05", **fields):
    ran = depth == "run" and fields.get("verdict", "verified") == "verified"
    stages = tuple(
        Stage(name=name, result="passed" if ran or name != "run" else "skipped", reason="stand-in")
        for name in STAGES
    )
    usual = {
        "verdict": "verified" if ran else "built",
        "summary": f"Stand-in run {secrets.token_hex(8)}.",
        "stages": stages,
        "gpus": (Device(name=gpu, capability=capability),) if ran else (),
        "driver": driver if ran else None,
        "ways": ("eager", "jit") if ran else (),
        "lock": "a" * 32,
    }
    when = "2026-01-01T00:00:00Z"
    return Report(
        id="0", depth=depth, request=request, capabilities=(capability,), finished_at=when, **usual | fields
    )


def calls(folder):
    path = Path(folder, "calls.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _record(**call):
    with open(Path(os.environ["STAND_IN_FOLDER"], "calls.jsonl"), "a") as file:
        file.write(json.dumps(call | {"pid": os.getpid()}) + "\n")


def _hold(cancel):
    time.sleep(float(os.environ.get("STAND_IN_SECONDS", 0)))
    while Path(os.environ["STAND_IN_FOLDER"], "hold").exists():
        if cancel.wait(0.02):
            _record(call="cancelled")
            raise CancelledError("Cancelled.")


def _ran(request, capability, device, **fields):
    host = this_host()
    (gpu,) = [gpu for gpu in host.gpus if gpu.uuid == device]
    return report(request, capability, gpu=gpu.name, driver=host.driver, **fields)


def lock(request, settings, *, progress, **options):
    if "offline" in request.packages:
        raise OutsideError(f"No route to the index, with {options['secrets'][0]}")
    plan = settings.resolver.resolve(request).plan
    files = {"requirements.txt": "\n".join(plan.requirements)}
    progress("solving")
    return Lock(status="locked", request=request, plan=plan, files=files, digest=digest_of(files))


def verify(request, settings, options, *, progress, cancel):
    progress(Progress(stage="solve", finished=Stage(name="solve", result="passed", reason="stand-in")))
    progress(Progress(stage="install", line="installing"))
    _record(call="verify", device=options.device, depth=options.depth, sdists=options.allow_sdists)
    _hold(cancel)
    fields = {"plan": options.lock.plan, "lock": options.lock.digest}
    if "broken" in request.packages:
        return report(request, options.capability, options.depth, verdict="failed", **fields)
    if options.keep:
        options.keep.mkdir()
        (options.keep / "kept.json").write_text(json.dumps([to_dict(request), options.capability]))
    if options.depth == "run":
        return _ran(request, options.capability, options.device, **fields)
    return report(request, options.capability, "build", **fields)


def run_kept(folder, settings, *, device, cancel, **_):
    request, capability = json.loads((folder / "kept.json").read_text())
    _record(call="run_kept", device=device, folder=str(folder))
    _hold(cancel)
    lists = {name: tuple(value) for name, value in request.items() if isinstance(value, list)}
    return _ran(Request(**request | lists), capability, device)


def install(replace=setattr):
    from cudaplan_service import host
    from cudaplan_service.solve import locking
    from cudaplan_service.verify import pipeline

    replace(host.machine, "from_nvml", host.gpus.Devices)
    replace(locking, "lock", lock)
    replace(pipeline, "verify", verify)
    replace(pipeline, "run_kept", run_kept)


if __name__ == "__main__":
    from cudaplan_service.__main__ import main

    install()
    main()
