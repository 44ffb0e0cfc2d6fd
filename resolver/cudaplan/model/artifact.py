"""A package's binary: published, or built on the machine."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.answer import Evidence
from cudaplan.model.hardware import Machine, Os, Target
from cudaplan.model.versions import Python, normalised


class Dependency(NamedTuple):
    """A requirement that a package declares."""

    name: str
    specifier: SpecifierSet
    extras: tuple[str, ...] = ()
    for_extra: str = ""
    """The extra of its package that brings it; empty where it is always installed."""
    marker: str = ""

    @staticmethod
    @lru_cache(maxsize=8192)
    def parse(text: str) -> "Dependency":
        """As tables write it, with no spaces: `cuda12:plugin[with-cuda]>=0.4;python_version<"3.12"`."""
        match = re.fullmatch(r"(?:([\w.-]+):)?([\w.-]+)(?:\[([\w.,-]*)\])?([^;]*)(?:;(.+))?", text)
        if not match:
            raise ValueError(f"{text!r} is not a requirement such as torch==2.6.0")
        for_extra, name, extras, versions, marker = match.groups("")
        named = tuple(map(normalised, filter(None, extras.split(","))))
        return Dependency(normalised(name), SpecifierSet(versions), named, normalised(for_extra), marker)


class Artifact(NamedTuple):
    """A wheel, a conda package or a compiled extension. `None` always means "not known"."""

    name: str
    version: Version | None = None
    kind: Literal["wheel", "conda", "built", "source"] = "wheel"
    """`source`: a release that is yet to be built. `built`: an extension, which a rebuild can mend."""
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

    released: str | None = None
    url: str | None = None
    """Where it is not on an index that installers search."""
    requires_python: SpecifierSet | None = None
    requires: tuple[Dependency, ...] = ()
    """Those on GPU packages, NVIDIA's wheels and NumPy."""
    cudnn: int | None = None
    ptx_cuda: Version | None = None
    """The oldest CUDA that writes its PTX, which may be older than its own."""
    links: tuple[str, ...] = ()
    """NVIDIA's libraries that it loads and does not bundle."""
    torch_abi: Literal["none", "stable", "unstable"] | None = None
    cxx11: bool | None = None
    built_against: SpecifierSet | None = None
    """The torch that it is known to be compiled against."""
    embedded_targets: tuple[Target, ...] = ()
    """Those of a second set of kernels that it needs as much, where they differ."""
    unmeasured: bool = False
    """It should have GPU code, and nobody has read it."""
    optional_code: bool = False
    """It works without its compiled libraries."""
    variants: tuple["Artifact", ...] = ()
    """Where it holds a main library for each CUDA, and loads the one for torch's: each of those."""

    def __hash__(self) -> int:
        return hash((self.name, self.version, self.cuda))

    @property
    def wheel_version(self) -> Version:
        """With its local version. The version must be known."""
        return Version(self.full_version) if self.local or not self.version else self.version

    @property
    def full_version(self) -> str:
        return f"{self.version}+{self.local}" if self.local else str(self.version)
