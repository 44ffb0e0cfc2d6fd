"""What workers and launchers exchange with the server. Unknown fields are ignored, so releases can mix."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from cudaplan.model.answer import Plan, Request
from cudaplan.model.versions import Driver
from cudaplan_service.solve.result import Lock
from cudaplan_service.verify.report import STAGES, Depth, Report, Stage, StageName

Kind = Literal["verification", "lock"]
Step = Literal["whole", "prepare", "run"]


def one_line(text: str, limit: int = 1000) -> str:
    """Text from another machine, made safe for a database column and a terminal."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text[:limit]).split())


OneLine = Annotated[str, AfterValidator(one_line)]
Id = Annotated[str, Field(pattern=r"^[0-9a-f]{8,64}$")]
Lease = Annotated[str, Field(pattern=r"^[0-9a-f]{32,64}$", description="A secret that the worker made up.")]
WorkerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:@-]{0,99}$")]
DriverVersion = Annotated[str, AfterValidator(lambda text: Driver.parse(text).text)]


class OfferedGpu(BaseModel):
    name: OneLine
    capability: str = Field(pattern=r"^[0-9]{1,2}\.[0-9]$")


class Offer(BaseModel):
    """What a machine can run."""

    os: OneLine
    machine: OneLine
    glibc: str | None = Field(default=None, pattern=r"^[0-9]{1,2}\.[0-9]{1,3}$")
    driver: DriverVersion | None = None
    gpus: tuple[OfferedGpu, ...] = Field(default=(), max_length=256)
    toolkits: tuple[Annotated[str, Field(pattern=r"^[0-9]{1,2}\.[0-9]$")], ...] | None = Field(
        default=None, max_length=16, description="The versions of its own nvcc; null where that is not known."
    )
    sdists: bool = False
    cpu_jobs: bool = True

    def __str__(self) -> str:
        gpus = ", ".join(dict.fromkeys(f"{gpu.name} ({gpu.capability})" for gpu in self.gpus)) or "no GPU"
        return (
            f"{gpus}, driver {self.driver or 'none'}, {self.os} on {self.machine}, "
            f"glibc {self.glibc or 'unknown'}, nvcc {' '.join(self.toolkits or ()) or 'none'}"
        )


class Claim(BaseModel):
    worker: WorkerName
    lease: Lease
    offer: Offer


class Assignment(BaseModel):
    id: Id
    kind: Kind
    request: Request
    depth: Depth | None
    capability: str | None
    forced: bool
    allow_sdists: bool
    lease_seconds: float


class Claimed(BaseModel):
    job: Assignment | None


class Leased(BaseModel):
    lease: Lease


class JobProgress(BaseModel):
    stage: StageName | None = None
    log: str = ""
    stages: tuple[Stage, ...] = Field(default=(), max_length=len(STAGES))


class Heartbeat(Leased):
    progress: JobProgress | None = Field(default=None, description="Left out where nothing has changed.")


class Solved(Leased):
    """The lock that the worker is about to install: the server may already hold a result for it."""

    lock: Id
    plan: Plan
    driver: DriverVersion | None


class Outcome(Leased):
    report: Report | None = None
    lock: Lock | None = None
    error: OneLine | None = Field(default=None, description="Why there is neither.")

    @model_validator(mode="after")
    def _only_one(self) -> "Outcome":
        if sum(part is not None for part in (self.report, self.lock, self.error)) != 1:
            raise ValueError("give one of `report`, `lock` and `error`")
        return self


class Prepared(Leased):
    """The stages before `run` passed, in the launcher's shared folder."""

    stages: tuple[Stage, ...] = Field(max_length=len(STAGES))


class Receipt(BaseModel):
    status: Literal["ok", "accepted", "repeated", "reused"]


class SchedulerState(BaseModel):
    """What a launcher sees in its scheduler. Keys are launch ids; values are the scheduler's messages."""

    launcher: WorkerName
    offers: tuple[Offer, ...] = Field(max_length=256)
    active: dict[Id, OneLine] = Field(default={}, max_length=10_000)
    submitted: tuple[Id, ...] = Field(default=(), max_length=10_000, description="Since the last report.")
    refused: dict[Id, OneLine] = Field(default={}, max_length=10_000)
    max_jobs: int = Field(ge=0, le=10_000)
    prepares: bool = False


class Launch(BaseModel):
    id: Id
    job: Id
    step: Step
    capability: str | None = Field(description="Null where no GPU is needed.")
    gpus: tuple[str, ...] = Field(description="The models asked for: one of them is preferred.")
    token: str = Field(
        pattern=r"^[a-z0-9_]{32,200}$",
        repr=False,
        description="Good for this launch of this job, and nothing else.",
    )


class LaunchOrders(BaseModel):
    start: tuple[Launch, ...]
    stop: tuple[Id, ...]
    held: tuple[Id, ...] = Field(description="The jobs whose folders are still needed.")
