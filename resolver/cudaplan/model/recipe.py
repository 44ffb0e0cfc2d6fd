"""How a GPU package builds from source."""

from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.answer import Evidence
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.record import Row

TORCH_ARCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"


class GpuCuda(NamedTuple):
    """The oldest nvcc with which a package builds for one capability, written as `8.9:12.4`."""

    capability: Capability
    cuda: Version

    @staticmethod
    def parse(text: str) -> "GpuCuda":
        capability, _, cuda = text.partition(":")
        return GpuCuda(Capability.parse(capability), Version(cuda))

    def __str__(self) -> str:
        return f"{self.capability}:{self.cuda}"


class Recipe(Row):
    """A row of recipes.csv. An empty limit holds nothing back."""

    name: str
    versions: SpecifierSet | None = None
    """The releases that the row is for. The row with none is for every other release."""
    spellings: tuple[str, ...] = ()
    """The names of its modules and folders, in lower case, as logs show them."""
    other_names: tuple[str, ...] = ()
    """What free text may call it."""
    package: str = ""
    """Its name on PyPI, where pip can build it from there."""
    repository: str = ""
    """Its address for pip, where PyPI has no source that builds. With neither, there is nothing to build."""
    distribution: str = ""
    """The name in its metadata, where that is another: pip refuses a repository under the wrong one."""
    floor: Capability | None = None
    """The oldest GPU that it has kernels for."""
    targets: tuple[Target, ...] = ()
    """All the code that it can build, less what the nvcc at hand lacks. Empty: whatever it is asked for."""
    torch: SpecifierSet | None = None
    python: SpecifierSet | None = None
    cuda: SpecifierSet | None = None
    """The versions of nvcc that build it."""
    gpu_cuda: tuple[GpuCuda, ...] = ()
    exact_cuda: bool = False
    """Whether nvcc must be torch's CUDA, minor version too."""
    build_requires: tuple[str, ...] = ()
    """What its setup.py imports beyond torch, setuptools, wheel and ninja, or a bound on one of those."""
    variables: tuple[str, ...] = ()
    """`NAME=value`, for each variable without which it builds no GPU code."""
    arch_variable: str = ""
    """Where its build reads its targets from; empty where it picks them itself."""
    arch_syntax: Literal["torch", "numbers"] = "torch"
    """`8.0;8.6+PTX`, or `80;86`."""
    advice: str = ""
    """What else a rebuild has to know."""
    reference: str
    evidence: Evidence

    @property
    def reads_arch_list(self) -> bool:
        return self.arch_variable == TORCH_ARCH_VARIABLE


def unknown_recipe(name: str) -> Recipe:
    """For a package that the facts lack: most builds go through torch, which reads its own variable."""
    return Recipe(name=name, arch_variable=TORCH_ARCH_VARIABLE, reference="", evidence="inferred")
