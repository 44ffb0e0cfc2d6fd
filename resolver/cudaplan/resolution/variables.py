"""The variables that make source builds target a plan's GPUs."""

from cudaplan.catalog import Catalog
from cudaplan.model.hardware import Target
from cudaplan.model.recipe import TORCH_ARCH_VARIABLE, Recipe
from cudaplan.model.stack import Stack
from cudaplan.rules.archlist import read_arch_list
from cudaplan.rules.binary import runs_on
from cudaplan.rules.recipes import buildable


def variables(stack: Stack, catalog: Catalog) -> dict[str, str]:
    env = {TORCH_ARCH_VARIABLE: stack.arch_list} if stack.arch_list else {}
    if "extensions" not in stack.needs:
        return env
    # With no GPU in sight, many packages build without CUDA in silence unless they are forced.
    env["FORCE_CUDA"] = "1"
    targets = read_arch_list(stack.arch_list, stack.torch, catalog).targets if stack.arch_list else ()
    if targets:
        env["CUDAARCHS"] = _cmake_list(targets)
    for recipe in filter(None, (component.recipe for component in stack.components.values())):
        env.update(variable.partition("=")[::2] for variable in recipe.variables)
        if recipe.arch_variable and stack.arch_list and not recipe.reads_arch_list:
            numbers = recipe.arch_syntax == "numbers"
            env[recipe.arch_variable] = (
                _numbers(recipe, targets, stack, catalog) if numbers else stack.arch_list
            )
    return env


def _numbers(recipe: Recipe, planned: tuple[Target, ...], stack: Stack, catalog: Catalog) -> str:
    """A package with a closed list of targets takes only those: flash-attn's 80 serves an 8.6."""
    nvcc = stack.nvcc or stack.cuda
    if own := buildable(recipe, nvcc, catalog):
        serving = ([one for one in own if runs_on(one, gpu.capability, nvcc, catalog)] for gpu in stack.gpus)
        planned = tuple(max(some) for some in serving if some)
    return ";".join(f"{major}{minor}" for major, minor in sorted({target.capability for target in planned}))


def _cmake_list(targets: tuple[Target, ...]) -> str:
    """In CMake a bare number means machine code and PTX, and `-real` machine code alone."""
    numbers = {target.entry.replace(".", ""): target.ptx for target in targets}
    return ";".join(number if ptx else f"{number}-real" for number, ptx in numbers.items())
