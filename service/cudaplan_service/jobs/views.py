"""What the routes for verifications and locks return. Every field is plain data, with the same name in JSON."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from cudaplan.model.answer import Finding, Plan, Request, Way
from cudaplan_service.solve.result import Lock, Package, PassedOver, TargetMachine
from cudaplan_service.verify.report import (
    Check,
    CoveredPackage,
    Depth,
    Device,
    Installed,
    Report,
    Stage,
    StageName,
    State,
    Verdict,
)

WaitReason = Literal["no_worker", "no_fitting_worker", "busy", "scheduler"]


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """Why a queued job has not started. The job's `summary` says it in words."""

    reason: WaitReason
    """No worker is connected; none that is can run it; those that can are busy; or Slurm or Kubernetes has it."""
    needs: str
    """What a machine must have."""
    workers: tuple[str, ...]
    """What the connected workers and launchers have: the first few kinds."""
    ahead: int
    """Queued jobs with the same needs that came first."""
    expires_at: str | None
    """Null while a worker can take it."""


@dataclass(frozen=True, kw_only=True)
class CapabilityJob:
    """The part of a verification that is about one capability."""

    id: str
    capability: str
    state: State
    verdict: Verdict | None
    summary: str
    """The outcome, what is being done, or what the job waits for."""
    waiting: Waiting | None = None
    """Null unless the state is `queued`."""
    lost_attempts: int
    worker: str | None
    stage: StageName | None = None
    """The stage that is running."""
    log: str = ""
    """The end of that stage's log."""
    stages: tuple[Stage, ...] = ()
    """Those that are done so far; once there is a report, they are in it."""
    report: Report | None = None
    """Null until a worker has sent one."""


@dataclass(frozen=True, kw_only=True)
class Verification:
    """A report's fields, and the jobs behind it. With several jobs, the details are the least successful one's."""

    id: str
    state: State
    verdict: Verdict | None
    """Null unless the state is `finished`."""
    summary: str
    depth: Depth
    request: Request
    capabilities: tuple[str, ...]
    plan: Plan | None
    lock: str | None = None
    installed: Installed | None = None
    stages: tuple[Stage, ...] = ()
    gpus: tuple[Device, ...] = ()
    """Every GPU that really ran."""
    driver: str | None = None
    """Null where the jobs ran on different drivers."""
    ways: tuple[Way, ...] = ()
    packages: tuple[CoveredPackage, ...] = ()
    checks: tuple[Check, ...] = ()
    """Those of every job."""
    cause: str | None = None
    findings: tuple[Finding, ...] = ()
    surprises: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    created_at: str
    finished_at: str | None
    revision: int
    """Grows with every change: pass it as `after` to wait for the next."""
    jobs: tuple[CapabilityJob, ...]

    @property
    def reached(self) -> bool:
        """Whether the depth asked for was reached, for every capability."""
        return self.state == "finished" and all(job.report and job.report.reached for job in self.jobs)


@dataclass(frozen=True, kw_only=True)
class LockJob:
    """A lock's fields, and the state of the job that makes it."""

    id: str
    state: State
    status: Literal["locked", "conflict", "unavailable", "no_plan", "inconclusive"] | None
    """Null unless the state is `finished`. `inconclusive`: the network, the disk or the worker failed."""
    summary: str
    waiting: Waiting | None = None
    """Null unless the state is `queued`."""
    digest: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    request: Request
    plan: Plan | None
    target: TargetMachine | None = None
    packages: tuple[Package, ...] = ()
    explanation: str | None = None
    details: str | None = None
    passed_over: tuple[PassedOver, ...] = ()
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    log: str = ""
    """The end of the solver's log, while it runs."""
    created_at: str
    finished_at: str | None
    revision: int

    @property
    def lock(self) -> Lock | None:
        """What the worker's `lock` returned, if it got that far."""
        if self.status in (None, "inconclusive"):
            return None
        return Lock(**{name: getattr(self, name) for name in Lock.__dataclass_fields__})


@dataclass(frozen=True, kw_only=True)
class Proof:
    """One plan, tried for one capability."""

    id: str
    """The verification that holds the details."""
    plan: str | None
    capability: str
    depth: Depth
    state: State
    verdict: Verdict | None
    gpu: str | None
    """The GPU that really ran; null where none did."""
    driver: str | None
    lock: str | None
    date: str
    """When it was proved, or else submitted: in UTC, as ISO 8601."""
    needs: tuple[Way, ...] = ()
    """The ways that it was asked to try."""
    ways: tuple[Way, ...] = ()
    """Those that ran on the GPU and agreed with the CPU."""
    packages: tuple[CoveredPackage, ...] = ()
    """Empty for a result of cudaplan 1.0.0, which ran only torch."""
    not_run: tuple[str, ...] | None = None
    """Beside an answer: that request's ways and its plan's components, less those that ran here."""


@dataclass(frozen=True, kw_only=True)
class ProofList:
    verifications: tuple[Proof, ...]
    """The newest first."""
    next: str | None
    """Pass it as `before` for the next page."""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
