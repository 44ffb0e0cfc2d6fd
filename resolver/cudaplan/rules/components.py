"""The rules that judge one package beside torch, and one pair of packages."""

from collections.abc import Iterable, Iterator

from cudaplan.catalog import Catalog
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component, Stack
from cudaplan.rules import code, driver, limits, recipes, releases, runtime, ties


def general_issues(component: Component, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    yield from releases.release_is_known(component, stack, catalog)
    yield from ties.has_torch(component, stack, catalog)
    yield from ties.companions_exist(component, stack, catalog)
    yield from ties.of_one_age(component, stack, catalog)
    yield from recipes.recipe_suits(component, stack)
    yield from _at_run_time(
        component, limits.limits_hold(component, stack, None, catalog), component.optional
    )
    if artifact := component.artifact:
        yield from _at_run_time(component, ties.abi_suits(artifact, stack))
        yield from _at_run_time(component, runtime.library_exists(artifact, stack, catalog))
        yield from _at_run_time(component, limits.runtime_serves(component, stack, catalog))


def device_issues(
    component: Component, stack: Stack, device: Capability, catalog: Catalog
) -> Iterator[Issue]:
    yield from recipes.recipe_covers(component, stack, device, catalog)
    yield from _at_run_time(
        component, limits.limits_hold(component, stack, device, catalog), component.optional
    )
    if component.artifact and (library := runtime.loaded(component.artifact, stack, catalog)):
        yield from _at_run_time(component, code.package_covers(library, stack, device, catalog))


def driver_issues(component: Component, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    if component.artifact:
        yield from _at_run_time(component, driver.runs_package(component.artifact, stack, catalog))


def pair_issues(first: Component, second: Component, stack: Stack, catalog: Catalog) -> Iterator[Issue]:
    yield from ties.requirements_hold(first, second, stack, catalog)
    yield from ties.requirements_hold(second, first, stack, catalog)
    yield from ties.requirements_agree(first, second, stack, catalog)
    yield from runtime.runtimes_agree(first, second, stack, catalog)


def _at_run_time(
    component: Component, issues: Iterable[Issue], optional: bool | None = None
) -> Iterator[Issue]:
    """What fails only when it is used is a warning where the stack runs without it."""
    optional = runtime.is_optional(component) if optional is None else optional
    return (issue.in_optional_part() if optional else issue for issue in issues)
