"""How a GPU package builds from source."""

from typing import Literal

from packaging.specifiers import SpecifierSet

from cudaplan.model.answer import Evidence
from cudaplan.model.hardware import Capability
from cudaplan.model.record import Row

TORCH_ARCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"


class Recipe(Row):
    """A row of recipes.csv. An empty limit holds nothing back."""

    name: str
    versions: SpecifierSet | None = None
    """The releases that the row is for. The row with none is for every other release."""
    spellings: tuple[str, ...] = ()
    """The names of its modules and folders, in lower case, as logs show them."""
    package: str = ""
    """Its name on PyPI, where pip can build it from there."""
    floor: Capability | None = None
    """The oldest GPU that it has kernels for."""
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
