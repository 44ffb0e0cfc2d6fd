"""What the rules judge: GPUs and the software on top of them. `None` always means "not known"."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.answer import Way
from cudaplan.model.hardware import Capability, Gpu, Machine, Os, Target
from cudaplan.model.versions import Driver, Python

WAYS: tuple[Way, ...] = ("eager", "jit", "extensions", "compile")
ALWAYS_NEEDED: frozenset[Way] = frozenset(("eager", "jit"))


class Compiler(NamedTuple):
    kind: Literal["gcc", "msvc"]
    version: Version
    """For MSVC, the version of cl.exe, such as 19.40."""


class Extension(NamedTuple):
    """A binary that is already built."""

    name: str
    targets: tuple[Target, ...]
    cuda: Version | None = None


class Stack(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    os: Os | None = None
    machine: Machine | None = None
    driver: Driver | None = None
    glibc: Version | None = None
    python: Python | None = None

    torch: Version | None = None
    cuda: Version | None = None
    """The CUDA that torch was built with: neither the driver's nor the toolkit's."""
    cpu_only: bool = False
    source: str | None = None
    targets: tuple[Target, ...] | None = None
    nvrtc: Version | None = None
    min_glibc: Version | None = None
    reference: str | None = None
    """Where `targets` come from."""
    companions: tuple[Extension, ...] = ()
    """torchvision and its like, where their own kernels were measured."""

    nvcc: Version | None = None
    compiler: Compiler | None = None
    arch_list: str | None = None
    """TORCH_CUDA_ARCH_LIST as a build sees it; empty where it is known to be unset."""
    gpu_at_build: bool | None = None
    built_on: tuple[Capability, ...] = ()
    """The GPUs that were in sight of the build, where those are not the ones that it has to run on."""
    extensions: tuple[Extension, ...] = ()
    extension_cuda: Version | None = None
    """The CUDA that an installed extension was built with, where its targets may be unknown."""

    packages: Mapping[str, SpecifierSet] = MappingProxyType({})
    """Other packages that are or will be installed, by normalised name."""
    needs: frozenset[Way] = ALWAYS_NEEDED
