"""This machine: its GPUs, driver, system and C library."""

import os
import platform
import sys
from dataclasses import dataclass

from cudaplan_service.host.gpus import Devices, HostGpu, from_nvidia_smi, from_nvml

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True, kw_only=True)
class Host:
    """Values are spelled as in a request."""

    gpus: tuple[HostGpu, ...]
    """Every GPU that the driver shows, whatever CUDA_VISIBLE_DEVICES says."""
    driver: str | None
    os: str
    """`linux` (WSL too) or `windows`; on any other system, its own name."""
    machine: str
    glibc: str | None
    problem: str | None = None
    """Why NVIDIA's tools, though installed, listed no GPU."""


def this_host(nvidia_smi: str | None = None) -> Host:
    """Ask NVML, else `nvidia-smi`; with the path of an `nvidia-smi`, ask only that. Having no GPU is no error."""
    devices = Devices() if nvidia_smi else from_nvml()
    if not devices.gpus:
        devices = from_nvidia_smi(nvidia_smi)
    machine = platform.machine().lower()
    return Host(
        gpus=devices.gpus,
        driver=devices.driver,
        os="windows" if sys.platform == "win32" else sys.platform,
        machine=_MACHINES.get(machine, machine),
        glibc=_glibc(),
        problem=devices.problem,
    )


def _glibc() -> str | None:
    try:
        name, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
    except (AttributeError, ValueError, OSError):
        return None
    return ".".join(version.split(".")[:2]) if name == "glibc" else None
