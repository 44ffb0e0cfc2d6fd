"""What the look-ups return: a GPU's span of software, and lists of builds."""

from dataclasses import dataclass

from cudaplan.model.answer import Evidence
from cudaplan.model.hardware import Machine, Os


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """In `maximum`, null means still supported; in `minimum`, that there is none."""

    cuda: str | None
    nvrtc: str | None
    torch: str | None
    driver: str | None


@dataclass(frozen=True, kw_only=True)
class GpuFacts:
    """The first and last software that has a GPU's own target; for torch, machine code that runs on it."""

    name: str
    capability: str
    architecture: str
    machine: Machine | None
    minimum: Bounds
    maximum: Bounds


@dataclass(frozen=True, kw_only=True)
class GpuList:
    gpus: tuple[GpuFacts, ...]
    rules: str


@dataclass(frozen=True, kw_only=True)
class BuildFacts:
    torch: str
    cuda: str
    nvrtc: str
    source: str
    os: Os
    machine: Machine
    targets: tuple[str, ...]
    pythons: tuple[str, ...]
    evidence: Evidence
    reference: str


@dataclass(frozen=True, kw_only=True)
class BuildList:
    builds: tuple[BuildFacts, ...]
    rules: str
