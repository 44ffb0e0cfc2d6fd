"""The `[jobs]` settings, with `[jobs.launcher]`, `[jobs.slurm]` and `[jobs.kubernetes]`."""

from dataclasses import dataclass, field


def _check_positive(section: object, *names: str) -> None:
    for name in names:
        if not 0 < getattr(section, name) < 10**9:
            raise ValueError(f"{name} must be above 0, and below a billion")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LauncherSettings:
    name: str | None = None
    """Tells this launcher's jobs from another's. Default: the host's name, or the Kubernetes namespace."""
    worker_server: str | None = None
    """The server's address as the nodes see it, where that differs."""
    shared_folder: str | None = None
    """A folder at the same path here and on the nodes. With it, only `run` is scheduled."""
    max_jobs: int = 20
    cpu_jobs: bool = False
    """Also schedule locks and `depth: build`, with no GPU."""
    machine: str = "x86_64"
    driver: str | None = None
    """The nodes' driver. Without it, jobs that name a driver are left to others."""
    cpus: int = 4
    memory_gb: int = 16
    """0 asks for none, for clusters that allot memory themselves."""
    minutes: int = 120

    def __post_init__(self) -> None:
        _check_positive(self, "max_jobs", "cpus", "minutes")
        if not 0 <= self.memory_gb < 10**9:
            raise ValueError("memory_gb must be 0 or more, and below a billion")
        if self.machine not in ("x86_64", "aarch64"):
            raise ValueError("machine must be x86_64 or aarch64")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SlurmSettings:
    gpus: dict[str, str] = field(default_factory=dict)
    """The GPU that each GRES type stands for."""
    partition: str | None = None
    partitions: dict[str, str] = field(default_factory=dict)
    """For GRES types that have a partition of their own."""
    account: str | None = None
    options: tuple[str, ...] = ()
    """Further arguments for sbatch."""
    command: tuple[str, ...] = ()
    """How a node starts cudaplan. Default: the launcher's own interpreter."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class KubernetesSettings:
    gpus: tuple[str, ...] = ()
    image: str | None = None
    namespace: str = "cudaplan-jobs"
    node_selector: dict[str, str] = field(default_factory=dict)
    gpu_selectors: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each of `gpus`, the node labels that find it, in place of GPU Feature Discovery's."""
    runtime_class: str | None = None
    config_map: str | None = None
    """Its entries become the workers' variables."""
    shared_claim: str | None = None
    """The PersistentVolumeClaim that holds the launcher's `shared_folder`."""
    api_server: str | None = None
    """This and the two files default to those of the pod that the launcher runs in."""
    token_file: str | None = None
    ca_file: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class JobSettings:
    database: str | None = None
    """A postgresql:// or sqlite:/// URL. Default: a SQLite file in the home folder."""
    lease_seconds: float = 60
    attempts: int = 3
    queue_limit: int = 1000
    queue_hours: float = 24
    """How long a job waits while no worker can take it."""
    fresh_hours: float = 24
    keep_days: float = 90
    keep_jobs: int = 10_000
    log_limit: int = 64_000
    """Characters, for each stage."""
    allow_sdists: bool = False
    """Both the server and the worker must allow it."""
    require_token: bool = False
    """Reading jobs and proofs needs a token too, for sites whose package names are private."""
    server: str | None = None
    """The server that workers and launchers ask."""
    token: str | None = None
    token_file: str | None = None
    poll_seconds: float = 2
    launcher: LauncherSettings = field(default_factory=LauncherSettings)
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    kubernetes: KubernetesSettings = field(default_factory=KubernetesSettings)

    def __post_init__(self) -> None:
        _check_positive(self, "lease_seconds", "attempts", "queue_limit", "queue_hours", "keep_days")
        _check_positive(self, "keep_jobs", "log_limit", "poll_seconds")
        if not 0 <= self.fresh_hours < 10**9:
            raise ValueError("fresh_hours must be 0 or more, and below a billion")
