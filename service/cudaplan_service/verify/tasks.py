"""What the probe is to do with one installed package. A saved build keeps these for `run`."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class PackageTask:
    modules: tuple[str, ...]
    after_torch: bool
    """It links to torch's libraries."""
    optional: bool
    """Its failure is noted, and fails nothing."""
    uses_gpu: bool
    skip: str | None = None
    """Why its check is not to be run."""
