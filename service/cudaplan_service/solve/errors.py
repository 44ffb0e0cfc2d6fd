"""Tell a fault of the plan from a fault of the network, the disk or the machine."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from cudaplan.errors import OutsideError
from cudaplan.model.answer import Finding

_MACHINE = re.compile(
    r"No space left on device|Disk quota exceeded|Read-only file system|Input/output error|Stale file handle"
    r"|NoSpaceLeftError|not enough space on the disk|Cannot allocate memory|\bMemoryError|out of memory"
    r"|Killed signal terminated|died due to signal 9|Too many open files|_STATUS_ALLOC_FAILED"
    r"|busy or unavailable|uncorrectable ECC",
    re.IGNORECASE,
)
_NETWORK = re.compile(
    r"CondaHTTPError|CondaSSLError|ProxyError|UnavailableInvalidChannel|ChecksumMismatchError|Hash mismatch"
    r"|Failed to fetch|Failed to download(?! and build)|Failed to read `--find-links`|error sending request"
    r"|Connection (refused|reset|broken)|Could not resolve host|Temporary failure in name resolution"
    r"|invalid peer certificate|HTTP status (client|server) error|could not be queried due to"
    r"|returned a 403 Forbidden|network was disabled|urlopen error",
    re.IGNORECASE,
)


class FetchError(OutsideError):
    """A tool could not be fetched from conda-forge."""


class UnsolvableError(Exception):
    """The solver found no solution, or not the planned one. The message says why in a few lines."""

    def __init__(
        self,
        summary: str,
        details: str | None = None,
        *,
        pythons: Sequence[str] = (),
        could_compile: bool = False,
        findings: Sequence[Finding] = (),
    ) -> None:
        super().__init__(summary)
        self.details = details
        """The solver's own text."""
        self.pythons = tuple(pythons)
        """Other Pythons that may do, where the target's is to blame."""
        self.findings = tuple(findings)
        """What the rules said, where it solved and they rejected it."""
        self.could_compile = could_compile
        """Whether it might solve with source that has to be compiled."""


def outside_fault(output: str, *, network: bool = True) -> str | None:
    """The line of a failed tool's output which shows that the fault lies outside the environment."""
    for line in output.splitlines():
        if _MACHINE.search(line) or (network and _NETWORK.search(line)):
            return line.strip()[:400]
    return None


def last_lines(output: str, lines: int = 4) -> str:
    return " ".join(line.strip() for line in output.splitlines()[-lines:])[-600:] or "it printed nothing"


def require_space(folder: Path, gigabytes: float) -> None:
    free = shutil.disk_usage(folder).free / 1e9
    if free < gigabytes:
        raise OutsideError(
            f"About {gigabytes:.1f} GB of disk is needed, and {folder} has {free:.1f} GB free."
        )
