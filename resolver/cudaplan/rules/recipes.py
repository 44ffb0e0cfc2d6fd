"""A package that is built from source has limits that no arch list can lift."""

from collections.abc import Iterator
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.issue import Issue
from cudaplan.model.recipe import Recipe
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import Python, matches
from cudaplan.rules.binary import reach


def recipe_suits(component: Component, stack: Stack) -> Iterator[Issue]:
    recipe = component.recipe
    if not recipe:
        return
    nvcc = stack.nvcc or stack.cuda
    yield from _within(component, "torch", recipe.torch, stack.torch)
    yield from _within(component, "nvcc", recipe.cuda, nvcc)
    yield from _within(component, "Python", recipe.python, stack.python and Version(stack.python.number))
    if recipe.exact_cuda and stack.cuda:
        yield from _within(component, "nvcc", SpecifierSet(f"=={stack.cuda}"), nvcc)


def builds_on(recipe: Recipe, python: Python) -> bool:
    return matches(recipe.python, Version(python.number))


def recipe_covers(
    component: Component, stack: Stack, device: Capability, catalog: Catalog
) -> Iterator[Issue]:
    recipe, name, nvcc = component.recipe, component.name, stack.nvcc or stack.cuda
    if not recipe:
        return
    found: details.Details | None = None
    if recipe.floor and device < recipe.floor:
        found = details.GpuBelowFloor(name, recipe.floor)
    elif recipe.targets and reach(targets := buildable(recipe, nvcc, catalog), device, nvcc, catalog) == "no":
        found = details.RecipeLacksTarget(name, component.version, nvcc, targets)
    if found:
        yield Issue("package_unsupported_gpu", "no", ("eager",), found, name, device, recipe.reference)
    for capability, oldest in recipe.gpu_cuda:
        if capability == device:
            issues = _within(component, "nvcc", SpecifierSet(f">={oldest}"), nvcc)
            yield from (issue._replace(device=device) for issue in issues)


def buildable(recipe: Recipe, nvcc: Version | None, catalog: Catalog) -> tuple[Target, ...]:
    """Those of its targets that this nvcc knows."""
    toolkit = catalog.toolkit.get(nvcc) if nvcc else None
    return tuple(one for one in recipe.targets if not toolkit or one._replace(ptx=False) in toolkit.targets)


def _within(
    component: Component,
    what: Literal["torch", "Python", "nvcc"],
    allowed: SpecifierSet | None,
    found: Version | None,
) -> Iterator[Issue]:
    if allowed and found and component.recipe and not matches(allowed, found):
        limit = details.RecipeLimit(component.name, component.version, what, allowed, str(found))
        code = {"torch": "torch_mismatch", "Python": "no_such_build", "nvcc": "cuda_mismatch"}[what]
        yield Issue(code, "no", ("eager",), limit, component.name, source=component.recipe.reference)
