"""What this machine offers, and which of its GPUs a job gets."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.model.hardware import Capability
from cudaplan.model.versions import Driver
from cudaplan.request.names import match_gpu
from cudaplan_service.host import HostGpu, this_host
from cudaplan_service.host.toolchain import toolchain_facts
from cudaplan_service.jobs.messages import Assignment, Offer, OfferedGpu
from cudaplan_service.settings import Settings


@dataclass(frozen=True)
class Hardware:
    offer: Offer
    gpus: tuple[HostGpu, ...]
    problem: str | None
    catalog: Catalog

    def __str__(self) -> str:
        gpus = ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in self.gpus)
        platform = f"{self.offer.os} on {self.offer.machine}"
        if gpus:
            return f"{gpus}, driver {self.offer.driver or 'unknown'}, {platform}"
        return f"no GPU, so only locks and `depth: build`; {platform}" + (
            f". {self.problem}" if self.problem else ""
        )

    def device_for(self, job: Assignment) -> str | None:
        """The very model that was asked for, if it is here; else any of its capability."""
        fitting = [gpu for gpu in self.gpus if gpu.capability == job.capability]
        if not fitting:
            return None
        gpu = next((gpu for gpu in fitting if self._known_as(gpu) in job.request.gpus), fitting[0])
        return gpu.uuid or str(gpu.index)

    def _known_as(self, gpu: HostGpu) -> str | None:
        with suppress(InputError):
            if known := match_gpu(gpu.name, self.catalog):
                return known.name
        return None


def detect_hardware(settings: Settings) -> Hardware:
    host, catalog = this_host(), settings.catalog()
    gpus, offered = [], []
    for gpu in visible_gpus(host.gpus, os.environ.get("CUDA_VISIBLE_DEVICES")):
        if gpu.capability:
            # One capability has had two numbers; jobs use the one that the facts do.
            known = catalog.architecture.get(Capability.parse(gpu.capability))
            capability = str(known.capability) if known else gpu.capability
            gpus.append(replace(gpu, capability=capability))
            offered.append(OfferedGpu(name=gpu.name, capability=capability))
    driver = None
    with suppress(ValueError):
        driver = Driver.parse(host.driver or "").text
    # No environment has been made yet, so no prefix adds to the PATH.
    tools = toolchain_facts(os.environ, Path(os.devnull), host.os)
    offer = Offer(
        os=host.os,
        machine=host.machine,
        glibc=host.glibc,
        driver=driver,
        gpus=tuple(offered),
        toolkits=tuple(fact["nvcc"] for fact in tools if "nvcc" in fact),
        sdists=settings.jobs.allow_sdists,
    )
    return Hardware(offer, tuple(gpus), host.problem, catalog)


def visible_gpus(gpus: Sequence[HostGpu], visible: str | None) -> list[HostGpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves to this process. Numbers are nvidia-smi's, as Slurm's are."""
    if visible is None:
        return list(gpus)
    found = []
    for entry in (part.strip() for part in visible.split(",")):
        if entry.startswith("MIG-") and len({(gpu.name, gpu.capability) for gpu in gpus}) == 1:
            named = [replace(gpus[0], uuid=entry)]
        elif entry.startswith("GPU-"):
            named = [gpu for gpu in gpus if (gpu.uuid or "").startswith(entry)]
        else:
            named = [gpu for gpu in gpus if str(gpu.index) == entry]
        # CUDA, too, stops at the first entry that names no one device.
        if len(named) != 1:
            break
        found += named
    return found
