"""What the rules judge: a host, a toolchain and the packages on them. `None` always means "not known"."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.answer import Way
from cudaplan.model.artifact import Artifact
from cudaplan.model.details import Details
from cudaplan.model.hardware import Capability, Gpu, Machine, Os
from cudaplan.model.recipe import Recipe
from cudaplan.model.versions import ANY_VERSION, Driver, Python, exact_version

WAYS: tuple[Way, ...] = ("eager", "jit", "extensions", "compile")
ALWAYS_NEEDED: frozenset[Way] = frozenset(("eager", "jit"))

_UNKNOWN_TORCH = Artifact("torch")


class Compiler(NamedTuple):
    kind: Literal["gcc", "msvc"]
    version: Version
    """For MSVC, the version of cl.exe, such as 19.40."""


class Component(NamedTuple):
    """A package that is or will be installed, and what is known of it."""

    name: str
    """Normalised."""
    allowed: SpecifierSet = ANY_VERSION
    """The versions that were asked for, or the one that is installed."""
    artifact: Artifact | None = None
    recipe: Recipe | None = None
    """Set where it is to be built from source."""
    planned: bool = False
    """Whether a plan has to supply it, so that it fails where no file is known."""
    address: str | None = None
    """The URL or path that it comes from, where that is not an index."""
    extras: tuple[str, ...] = ()
    optional: bool = False
    """It must install, but the package that requires it runs without it."""
    required_by: str | None = None
    """Set where it is there only as a dependency."""

    @property
    def version(self) -> Version | None:
        """Where only one is possible."""
        if self.artifact and self.artifact.version:
            return self.artifact.wheel_version
        return exact_version(self.allowed)

    def __hash__(self) -> int:
        # Hashing a range of versions is slow, and searches look components up all the time.
        return hash((self.name, self.artifact or self.allowed, self.extras))

    @staticmethod
    def of(artifact: Artifact) -> "Component":
        return Component(artifact.name, artifact=artifact)


class Stack(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    os: Os | None = None
    machine: Machine | None = None
    driver: Driver | None = None
    glibc: Version | None = None
    python: Python | None = None
    one_host: bool = False
    """Whether the GPUs sit in one machine, and so share a driver."""

    nvcc: Version | None = None
    compiler: Compiler | None = None
    arch_list: str | None = None
    """TORCH_CUDA_ARCH_LIST as a build sees it; empty where it is known to be unset."""
    gpu_at_build: bool | None = None
    built_on: tuple[Capability, ...] = ()
    """The GPUs that were in sight of the build, where those are not the ones that it has to run on."""

    components: Mapping[str, Component] = MappingProxyType({})
    needs: frozenset[Way] = ALWAYS_NEEDED
    uses_torch: bool = True
    """False where it is known to have none."""
    cuda_range: SpecifierSet | None = None
    """With no torch, the CUDA that the packages were asked to have."""
    as_of: str | None = None
    """Nothing in it may be released later."""
    observed: tuple[Details, ...] = ()
    """What reading an installed environment showed would not load or link: the kinds of `model.linking`."""

    @property
    def torch_build(self) -> Artifact:
        torch = self.components.get("torch")
        return (torch and torch.artifact) or _UNKNOWN_TORCH

    @property
    def torch(self) -> Version | None:
        return self.torch_build.version

    @property
    def cuda(self) -> Version | None:
        """The CUDA that torch was built with."""
        return self.torch_build.cuda

    @property
    def extensions(self) -> tuple[Artifact, ...]:
        """The binaries that were built from source, as far as their GPU code is known."""
        artifacts = (component.artifact for component in self.components.values())
        return tuple(one for one in artifacts if one and one.kind == "built" and one.targets is not None)

    def with_torch(self, **facts: Any) -> "Stack":
        """The stack with these fields of torch's artifact replaced."""
        return self.adding(Component.of(self.torch_build._replace(**facts)))

    def adding(self, *components: Component) -> "Stack":
        """What a component says is added to what was known under its name."""
        merged = dict(self.components)
        for new in components:
            old = merged.get(new.name)
            merged[new.name] = (
                Component(
                    new.name,
                    old.allowed & new.allowed,
                    new.artifact or old.artifact,
                    new.recipe or old.recipe,
                    new.planned or old.planned,
                    new.address or old.address,
                    tuple(sorted({*old.extras, *new.extras})),
                    new.optional and old.optional,
                    new.required_by and old.required_by,
                )
                if old
                else new
            )
        return self._replace(components=merged)

    def without(self, *names: str) -> "Stack":
        return self._replace(components={k: v for k, v in self.components.items() if k not in names})
