"""What planning a fleet returns. Every field is plain data, and has the same name in JSON."""

from dataclasses import dataclass, field
from typing import Literal

from cudaplan.model.answer import Finding, GpuSupport, Plan, Request, Status


@dataclass(frozen=True, kw_only=True)
class MatchExpression:
    """One entry of a Kubernetes node affinity's `matchExpressions`."""

    key: str
    operator: str = "In"
    values: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Selector:
    """How a job reaches a group's nodes. Null for the other scheduler's inventory, or for names that no host has."""

    slurm: str | None
    """Options for sbatch and srun."""
    kubernetes: tuple[MatchExpression, ...] | None


@dataclass(frozen=True, kw_only=True)
class Group:
    """Nodes that share one environment."""

    name: str
    status: Status
    nodes: tuple[str, ...]
    gpus: tuple[GpuSupport, ...]
    drivers: tuple[str, ...]
    unknown_driver: tuple[str, ...]
    """The nodes that are planned on trust: each needs a driver within the bounds in `gpus`."""
    held_back_by: tuple[str, ...]
    """The nodes without which the others would have a newer torch, or newer packages."""
    plan: Plan
    arch_list: str | None
    request: Request
    """Gives this plan again, to resolve, lock or verify."""
    selector: Selector
    findings: tuple[Finding, ...]
    files: dict[str, str] = field(default_factory=dict)
    """By name, where they were asked for: every file that can install the plan."""


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    """A node or a row that is in no group."""

    node: str | None
    line: int
    reason: str
    fix: str | None = None


@dataclass(frozen=True, kw_only=True)
class DriverChange:
    driver: str
    """The lowest branch that will do."""
    nodes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Gain:
    """A change to the fleet, and the environments that would then serve the nodes that are served now."""

    change: Literal["split", "upgrade"]
    message: str
    nodes: tuple[str, ...]
    """Those to split off or to upgrade."""
    drivers: tuple[DriverChange, ...] = ()
    torch: tuple[str, ...]
    """One version for each environment that has torch."""


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """The fewest environments that serve an inventory's nodes."""

    status: Literal["ok", "partial", "impossible"]
    """`ok`: every node with a GPU is in a group. `impossible`: none is."""
    format: str
    """What the inventory was read as."""
    groups: tuple[Group, ...]
    unserved: tuple[LeftOut, ...]
    without_gpu: tuple[LeftOut, ...]
    gains: tuple[Gain, ...]
    notes: tuple[str, ...]
    rules: str
