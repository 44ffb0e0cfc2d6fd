"""What port returns. Every field is plain data, and has the same name in JSON."""

from dataclasses import dataclass

from cudaplan.model.answer import Finding, Plan, Status


@dataclass(frozen=True, kw_only=True)
class Change:
    """One entry that was edited, added or removed."""

    package: str
    """Or `python`, `index`, `channel` or `variables`."""
    before: str | None
    """The entry as it was written; null where it is new."""
    after: str | None
    """Null where it is removed."""
    why: str
    file: str


@dataclass(frozen=True, kw_only=True)
class PortedFile:
    name: str
    text: str
    changed: bool
    diff: str = ""
    """From the text that was given, as `git apply` takes it."""


@dataclass(frozen=True, kw_only=True)
class Ported:
    """A project's files, edited to run on the GPUs."""

    status: Status
    changed: bool
    """Whether any file's text differs from what was given."""
    text: str
    """The first file, edited."""
    files: tuple[PortedFile, ...]
    changes: tuple[Change, ...]
    plan: Plan | None
    """The GPU packages, torch, CUDA and Python that the edited files install."""
    commands: tuple[str, ...] = ()
    """How to install the edited files."""
    powershell_commands: tuple[str, ...] = ()
    """On Windows, where `commands` are for cmd, the same for PowerShell."""
    findings: tuple[Finding, ...]
    solved: bool | None = None
    """Whether a real solver found a set of packages for the edited files; null where none was run."""
