"""A package's binary: published, or built on the machine."""

from typing import Literal, NamedTuple

from packaging.version import Version

from cudaplan.model.answer import Evidence
from cudaplan.model.hardware import Machine, Os, Target
from cudaplan.model.versions import Python


class Artifact(NamedTuple):
    """A wheel, a conda package or a compiled extension. `None` always means "not known"."""

    name: str
    version: Version | None = None
    kind: Literal["wheel", "conda", "built"] = "wheel"
    """`built`: an extension that was compiled from source, so a rebuild can mend it."""
    local: str = ""
    """The local version, such as `cu118`."""
    source: str | None = None
    os: Os | None = None
    machine: Machine | None = None
    pythons: tuple[Python, ...] = ()
    """Those that it has a file for; empty where any will do, or they are not known."""
    glibc: Version | None = None
    """The oldest that loads it."""
    cuda: Version | None = None
    """The CUDA that it was built with: neither the driver's nor the toolkit's."""
    nvrtc: Version | None = None
    cpu_only: bool = False
    targets: tuple[Target, ...] | None = None
    """Those of its main library; empty where it has no GPU code."""
    evidence: Evidence | None = None
    reference: str | None = None

    @property
    def wheel_version(self) -> Version:
        """With its local version. The version must be known."""
        return Version(self.full_version)

    @property
    def full_version(self) -> str:
        return f"{self.version}+{self.local}" if self.local else str(self.version)
