"""What verify returns. Every field is plain data, and has the same name in JSON."""

from dataclasses import dataclass
from typing import Literal, get_args

from cudaplan.model.answer import Finding, Plan, Request, Way

StageName = Literal["solve", "install", "inspect", "jit", "build", "run"]
Result = Literal["passed", "failed", "skipped"]
Verdict = Literal["verified", "built", "failed", "inconclusive"]
State = Literal["queued", "running", "finished", "cancelled", "expired"]
Depth = Literal["build", "run"]

STAGES: tuple[StageName, ...] = get_args(StageName)


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: StageName
    result: Result
    """A stage that the network, the disk or its time limit stopped is `skipped`, never `failed`."""
    reason: str
    """What was found, or why the stage was skipped."""
    seconds: float = 0.0
    predicted: Literal["passed", "failed"] | None = None
    """What the rules expected; null where they do not say."""
    log: str = ""


@dataclass(frozen=True, kw_only=True)
class Device:
    """A GPU that code really ran on, as its driver names it."""

    name: str
    capability: str
    uuid: str | None = None


@dataclass(frozen=True, kw_only=True)
class Installed:
    """What the environment was found to hold."""

    torch: str | None
    """Null where it has none."""
    cuda: str | None
    """torch's."""
    python: str
    targets: tuple[str, ...] = ()
    nvrtc: str | None = None
    nvcc: str | None = None
    gcc: str | None = None
    arch_list: str | None = None
    extension_targets: tuple[str, ...] = ()
    """The code in the reference extension, as built."""


@dataclass(frozen=True, kw_only=True)
class CoveredPackage:
    """How far one installed package was tried."""

    name: str
    version: str | None
    imported: bool = False
    targets: tuple[str, ...] = ()
    """The GPU code that was read in its main libraries."""
    ran: bool = False
    """Whether an operation of its own, or of the package that it is a plugin of, agreed with the CPU on each GPU."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """One operation of the stage `run`, on one GPU."""

    package: str
    name: str
    way: Way
    capability: str
    result: Result
    reason: str | None = None
    """Why it failed or was skipped."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """How far a plan or an environment got, stage by stage."""

    id: str
    state: State = "finished"
    verdict: Verdict
    summary: str
    depth: Depth
    """The depth asked for."""
    request: Request
    """The request as understood."""
    capabilities: tuple[str, ...]
    """Those that the verdict is about."""
    plan: Plan | None = None
    """Null for an existing environment, and where the request has no plan."""
    lock: str | None = None
    """The digest of the lock that was installed."""
    installed: Installed | None = None
    stages: tuple[Stage, ...]
    """All six, in order."""
    gpus: tuple[Device, ...] = ()
    driver: str | None = None
    ways: tuple[Way, ...] = ()
    """Those that ran on every one of `gpus` and agreed with the CPU."""
    packages: tuple[CoveredPackage, ...] = ()
    """torch, the GPU packages that were found, and those that the request names."""
    checks: tuple[Check, ...] = ()
    cause: str | None = None
    """The code of the finding that best explains a failure."""
    findings: tuple[Finding, ...] = ()
    surprises: tuple[str, ...] = ()
    """Where what happened differs from what the rules predicted."""
    notes: tuple[str, ...] = ()
    finished_at: str
    """In UTC, as ISO 8601."""

    @property
    def reached(self) -> bool:
        """Whether the depth asked for was reached."""
        return self.verdict == "verified" or (self.verdict == "built" and self.depth == "build")

    @property
    def exit_status(self) -> int:
        """3 where something outside stopped it; 1 where a fault was found, or there was no GPU to run on."""
        return 0 if self.reached else 3 if self.verdict == "inconclusive" and not self.cause else 1


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A stage has started (no `line`, no `finished`), has logged a line, or has finished."""

    stage: StageName
    line: str | None = None
    finished: Stage | None = None
