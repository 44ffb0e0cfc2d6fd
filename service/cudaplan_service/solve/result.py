"""What lock returns. Every field is plain data, and has the same name in JSON."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cudaplan.model.answer import Finding, Plan, Request
from cudaplan.model.hardware import Machine, Os

CONDA_FILE = "conda-explicit.txt"
PIP_FILE = "requirements.txt"
REPOSITORIES_FILE = "repositories.txt"
EXTENSIONS_FILE = "extensions.txt"
VARIABLES_FILE = "variables.env"
FILE_NAMES = (CONDA_FILE, PIP_FILE, REPOSITORIES_FILE, EXTENSIONS_FILE, VARIABLES_FILE)
HEADER = "# Written by cudaplan lock."


@dataclass(frozen=True, kw_only=True)
class TargetMachine:
    """The machine that a lock is for, as the solvers were told of it."""

    os: Os
    machine: Machine
    python: str
    cuda: str
    """The newest CUDA that its driver supports: conda's `__cuda`."""
    glibc: str | None


@dataclass(frozen=True, kw_only=True)
class Package:
    name: str
    version: str
    installer: Literal["pip", "conda"]
    build: str | None = None
    size: int | None = None
    """Bytes to download, where the index says."""


@dataclass(frozen=True, kw_only=True)
class PassedOver:
    """A plan that was tried and not taken."""

    plan: str
    build: str
    reason: str
    cause: Literal["unavailable", "conflict"] = "unavailable"
    """`unavailable`: its build cannot be had. `conflict`: a further package does not fit it, or only an old release."""


@dataclass(frozen=True, kw_only=True)
class Lock:
    """A plan with every package pinned, or why there is none."""

    status: Literal["locked", "conflict", "unavailable", "no_plan"]
    """`conflict`: the further packages do not fit the plan. `unavailable`: no planned build can be had."""
    digest: str | None = None
    """A hash of `files`: equal digests install the same bytes and set the same variables."""
    files: dict[str, str] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    """How the ordinary tools install `files`."""
    request: Request
    """The request as understood."""
    plan: Plan | None = None
    target: TargetMachine | None = None
    packages: tuple[Package, ...] = ()
    explanation: str | None = None
    """Why nothing was locked, in a few lines."""
    details: str | None = None
    """The solver's whole text."""
    passed_over: tuple[PassedOver, ...] = ()
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def locked(self) -> bool:
        return self.status == "locked"


def describe(plan: Plan) -> str:
    if plan.torch:
        return f"torch {plan.torch} (CUDA {plan.cuda}, {plan.source}, Python {plan.python})"
    first = (
        " ".join(filter(None, (plan.components[0].name, plan.components[0].version)))
        if plan.components
        else "no torch"
    )
    return f"{first} (CUDA {plan.cuda}, Python {plan.python})"


def digest_of(files: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(dict(files), sort_keys=True).encode()).hexdigest()[:32]
