"""What the look-ups return: a GPU's span of software, lists of builds, and a package's releases."""

from dataclasses import dataclass
from typing import Literal

from cudaplan.model.answer import Evidence, Finding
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


@dataclass(frozen=True, kw_only=True)
class PackageName:
    name: str
    spellings: tuple[str, ...]
    """What else free text may call it."""
    kind: Literal["wheel", "source"]
    newest: str | None
    """Null where PyPI has no release under this very name."""


@dataclass(frozen=True, kw_only=True)
class PackageList:
    packages: tuple[PackageName, ...]
    rules: str


@dataclass(frozen=True, kw_only=True)
class PackageRelease:
    name: str
    """As it is installed: `jax[cuda12]`, `cupy-cuda13x`."""
    version: str | None
    """Null for a build from its repository."""
    kind: Literal["wheel", "source"]
    released: str | None
    cuda: str | None
    """The oldest that can have built it; each of them where it has a library for each; a range for a source build."""
    targets: tuple[str, ...]
    """The main library's, or those of all its libraries for each CUDA."""
    torch: str | None
    """The releases that it suits."""
    evidence: Evidence
    runs: Literal["yes", "no", "unknown"] | None
    """Null where neither GPUs nor a driver were given."""
    findings: tuple[Finding, ...]
    """Why it does not run, or the warnings where it does."""


@dataclass(frozen=True, kw_only=True)
class PackageFacts:
    name: str
    releases: tuple[PackageRelease, ...]
    """The newest first."""
    rules: str
    facts_date: str | None
