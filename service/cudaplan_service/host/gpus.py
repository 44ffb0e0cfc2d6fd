"""List the GPUs through NVML or `nvidia-smi`. Neither opens a CUDA context."""

import csv
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cudaplan.catalog import shipped
from cudaplan.errors import InputError
from cudaplan.request.names import match_gpu

_FIELDS = "index,uuid,driver_version,pci.device_id,name"
_WSL_TOOLS = "/usr/lib/wsl/lib"
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class HostGpu:
    index: int
    """As nvidia-smi counts; CUDA may count otherwise, so select a GPU by `uuid`."""
    name: str
    capability: str | None
    """Null only where an old driver does not tell, and the facts know neither the PCI id nor the name."""
    uuid: str | None


class Devices(NamedTuple):
    gpus: tuple[HostGpu, ...] = ()
    driver: str | None = None
    problem: str | None = None


def from_nvml() -> Devices:
    """Empty on any failure: `nvidia-smi` is asked next, and says better what is wrong."""
    try:
        import pynvml
    except ImportError:
        return Devices()
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return Devices()
    try:
        gpus = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
            name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
            gpus.append(HostGpu(index=index, name=name, capability=f"{major}.{minor}", uuid=uuid))
        return Devices(tuple(gpus), pynvml.nvmlSystemGetDriverVersion())
    except (pynvml.NVMLError, UnicodeDecodeError):
        return Devices()
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def from_nvidia_smi(program: str | None = None) -> Devices:
    program = program or shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL_TOOLS)
    if not program:
        return Devices()
    try:
        fields = f"compute_cap,{_FIELDS}"
        status, output = _query(program, fields)
        if status == 2:
            # Tools before about R510 lack compute_cap, and one unknown field fails the whole query.
            fields = _FIELDS
            status, output = _query(program, fields)
    except subprocess.TimeoutExpired:
        return Devices(problem=f"nvidia-smi did not answer in {_TIMEOUT_SECONDS} s.")
    except OSError as error:
        return Devices(problem=f"nvidia-smi could not be started: {error.strerror}.")
    table = csv.DictReader(output.splitlines(), fields.split(","), restval="", skipinitialspace=True)
    # One GPU that has fallen off the bus fails the command, which still lists the others.
    rows = [row for row in table if row["index"].isdecimal() and row["name"]]
    if not rows:
        message = " ".join(output.split())[:300] or f"exit status {status}"
        return Devices(problem=f"nvidia-smi listed no GPU: {message}")
    gpus = tuple(
        HostGpu(
            index=int(row["index"]),
            name=row["name"].strip(),
            capability=_capability(row),
            uuid=row["uuid"] if re.fullmatch(r"[\w-]+", row["uuid"]) else None,
        )
        for row in rows
    )
    driver = rows[0]["driver_version"]
    return Devices(gpus, driver if re.fullmatch(r"[0-9.]+", driver) else None)


def _query(program: str, fields: str) -> tuple[int, str]:
    done = subprocess.run(
        [program, f"--query-gpu={fields}", "--format=csv,noheader"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_TIMEOUT_SECONDS,
        encoding="utf-8",
        errors="replace",
    )
    return done.returncode, done.stdout


def _capability(row: dict[str, str]) -> str | None:
    if re.fullmatch(r"[0-9]{1,2}\.[0-9]", row.get("compute_cap", "")):
        return row["compute_cap"]
    # The PCI id comes first: some names stand for several chips.
    for text in (row["pci.device_id"], row["name"]):
        with suppress(InputError):
            if gpu := match_gpu(text, shipped()):
                return str(gpu.capability)
    return None
