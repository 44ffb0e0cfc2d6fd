"""What resolve returns. Every field is plain data, and has the same name in JSON."""

from dataclasses import dataclass, field
from typing import Literal

from cudaplan.model.hardware import Machine, Os
from cudaplan.model.record import Compared

Evidence = Literal["measured", "documented", "inferred"]
Way = Literal["eager", "jit", "extensions", "compile"]
Status = Literal["ok", "limited", "impossible", "unknown"]
Support = Literal["yes", "slow", "no", "unknown"]
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Finding(Compared):
    """One thing that fails, may fail, or is worth knowing."""

    code: str
    severity: Severity
    affects: tuple[Way, ...] = ()
    gpus: tuple[str, ...] = ()
    message: str
    fix: str | None = None
    source: str | None = None
    subject: Literal["this", "rejected"] = "this"
    """`rejected`: it explains a choice that was passed over, and is no fault of this plan."""
    package: str | None = None
    """The package that it is about; null for the host and the toolchain."""
    help: str = ""
    """Where the manual explains the code."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "help", f"docs/findings.md#{self.code}")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GpuSupport(Compared):
    """A GPU, the drivers that its host may have, and the ways in which code reaches it."""

    name: str
    capability: str
    min_driver: str | None
    last_driver: str | None
    support: dict[Way, Support]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Prerequisite(Compared):
    """Something that a plan needs and its commands do not install."""

    name: str
    specifier: str
    how: str
    conda: tuple[str, ...] = ()
    """conda-forge packages that supply it; environment.yml includes them."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CondaPart(Compared):
    """What conda installs, and from where."""

    channels: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProjectText(Compared):
    """One of a project's dependency files. An include is found among the others by its name."""

    name: str = ""
    text: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Request(Compared):
    """A question for the resolver. Versions are strings; explicit fields win over `query`."""

    query: str | None = None
    gpus: tuple[str, ...] = ()
    torch: str | None = None
    cuda: str | None = None
    nvcc: str | None = None
    driver: str | None = None
    python: str | None = None
    glibc: str | None = None
    os: str | None = None
    machine: str | None = None
    installer: str | None = None
    sources: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    extension_packages: tuple[str, ...] = ()
    prefer: str | None = None
    allow_limited: bool = False
    as_of: str | None = None
    name: str | None = None
    channels: tuple[str, ...] = ()
    conda_packages: tuple[str, ...] = ()
    project: tuple[ProjectText, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PlanComponent(Compared):
    """A package that was judged, at the version that the plan installs."""

    name: str
    version: str | None
    """Null for a source build from an address."""
    kind: Literal["wheel", "conda", "source"]
    evidence: Evidence


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan(Compared):
    """What to install, and the variables to set."""

    id: str
    torch: str | None
    """Null only where the request has `torch: none`."""
    cuda: str
    """torch's; with no torch, the oldest that serves the packages."""
    nvrtc: str | None
    python: str | None
    os: Os
    machine: Machine
    installer: Literal["pip", "conda"]
    source: str
    evidence: Evidence
    targets: tuple[str, ...]
    arch_list: str | None
    """Null where no list that nvcc and torch accept reaches every GPU."""
    nvcc: str | None = None
    """The toolkit that builds extensions; null unless they are needed."""
    requirements: tuple[str, ...] = ()
    index_url: str | None = None
    """The mirror of PyPI, where one is set."""
    find_links: tuple[str, ...] = ()
    conda: CondaPart = CondaPart()
    extension_packages: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    prerequisites: tuple[Prerequisite, ...] = ()
    components: tuple[PlanComponent, ...] = ()
    """All that was judged, followed dependencies too."""
    pythons: tuple[str, ...] = ()
    """Every Python that would do."""
    request: Request | None = None
    """A request that gives this very plan, whatever later facts add. Null in a plan that release 1.0.0 stored."""
    name: str | None = None
    """The environment's, where the request gives one."""
    shell: Literal["sh", "cmd"] = "sh"
    """The shell that `commands` are for."""
    powershell_commands: tuple[str, ...] = ()
    """On Windows, the same commands for PowerShell."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shell", "cmd" if self.os == "windows" else "sh")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Alternative(Compared):
    """A change to the request that makes it `ok`. `request` holds only the fields to replace."""

    change: str
    request: dict[str, str | tuple[str, ...] | None]
    plan: Plan


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Answer(Compared):
    """The plan for a request, or why there is none."""

    status: Status
    request: Request
    """The request as understood."""
    gpus: tuple[GpuSupport, ...]
    plan: Plan | None
    findings: tuple[Finding, ...]
    alternatives: tuple[Alternative, ...]
    rules: str
    """The version of the facts."""
    facts_date: str | None = None
    """When they were last refreshed. Later releases are not known."""

    @property
    def accepted(self) -> bool:
        """Whether the plan is one that the request takes as success."""
        return self.status == "ok" or (self.status == "limited" and self.request.allow_limited)
