"""What diagnose takes and returns. Every field is plain data, and has the same name in JSON."""

from dataclasses import dataclass, field
from typing import Literal

from cudaplan.model.answer import Finding, GpuSupport, Plan

Verdict = Literal["fault", "clean", "unrelated", "unknown"]

MAX_TEXT = 12 * 2**20
"""In all files together: bytes where they are read, and characters after that."""
MAX_DOCUMENTS = 64


@dataclass(frozen=True, kw_only=True)
class Document:
    """A paste or a file. The name only labels quoted lines: the format is told from the text."""

    text: str
    name: str = ""


@dataclass(frozen=True, kw_only=True)
class Quote:
    """A line of the input, shortened, and what it shows."""

    file: str
    line: int
    text: str
    shows: str


@dataclass(frozen=True, kw_only=True)
class Missing:
    """A fact that would make the diagnosis surer, and the command that prints it."""

    fact: str
    why: str
    command: str


@dataclass(frozen=True, kw_only=True)
class Remedy:
    """The smallest change that removes the cause."""

    summary: str
    syntax: str
    """What `lines` are written in: `sh`, `cmd`, `powershell`, or a kind of file such as `Dockerfile`."""
    lines: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BuiltExtension:
    name: str
    targets: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class StackSeen:
    """What was read. Null means that the input does not say."""

    gpus: tuple[GpuSupport, ...] = ()
    os: str | None = None
    machine: str | None = None
    driver: str | None = None
    driver_cuda: str | None = None
    """The newest CUDA that the driver implements: nvidia-smi's "CUDA Version"."""
    nvcc: str | None = None
    """The toolkit that builds extensions."""
    torch: str | None = None
    cuda: str | None = None
    """The CUDA that torch was built with."""
    cpu_only: bool = False
    source: str | None = None
    targets: tuple[str, ...] | None = None
    """torch's own."""
    extensions: tuple[BuiltExtension, ...] = ()
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each other package that the rules may judge."""
    arch_list: str | None = None
    """TORCH_CUDA_ARCH_LIST as the build sees it; empty where it is known to be unset."""
    compiler: str | None = None
    python: str | None = None
    glibc: str | None = None
    assumed: dict[str, str] = field(default_factory=dict)
    """For each field above that the input only implies, why it was taken so."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """Why a setup fails, or that nothing in it does."""

    verdict: Verdict
    """`unrelated`: there is an error, but no compatibility fault. `unknown`: too few facts to tell."""
    cause: str | None
    """The code of the fault that best explains the text."""
    culprit: str | None = None
    """The package or the part of the machine at fault, such as `xformers`, `driver` or `toolkit`."""
    confirmed: bool = False
    """Whether the error line, or the rules on what tools printed, prove the cause. If not, it is the likeliest."""
    summary: str
    findings: tuple[Finding, ...] = ()
    """The cause first."""
    evidence: tuple[Quote, ...] = ()
    fix: Remedy | None = None
    stack: StackSeen = field(default_factory=StackSeen)
    missing: tuple[Missing, ...] = ()
    plan: Plan | None = None
    """An environment that works on these GPUs, with the same torch where that is possible."""
    rules: str
    """The version of the facts."""
