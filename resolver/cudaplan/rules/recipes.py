"""A package that is built from source has limits that no arch list can lift."""

from collections.abc import Iterator

from cudaplan.model import details
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack


def recipes_cover(stack: Stack, device: Capability) -> Iterator[Issue]:
    for name, component in stack.components.items():
        if (recipe := component.recipe) and recipe.floor and device < recipe.floor:
            below = details.GpuBelowFloor(name, recipe.floor)
            yield Issue("package_unsupported_gpu", "no", ("eager",), below, name, device, recipe.reference)
