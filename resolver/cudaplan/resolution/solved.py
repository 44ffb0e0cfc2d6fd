"""Judge a whole set of pinned packages, as a solver gives it or an environment holds it."""

from collections.abc import Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import is_catalogued, is_source_only, release
from cudaplan.model.artifact import Artifact
from cudaplan.model.stack import Component, Stack


def with_pins(
    stack: Stack,
    pins: Mapping[str, Version],
    catalog: Catalog,
    measured: Mapping[str, Artifact] | None = None,
) -> Stack:
    """The stack with these releases too. A catalogued one is taken to be PyPI's wheel, unless it was `measured`."""
    known = (catalog.package[name] for name in pins if name in catalog.package)
    optional = {name for package in known for name in package.optional}
    pinned = {one.name: one for one in _components(stack, pins, optional, measured or {}, catalog)}
    return stack._replace(components={**stack.components, **pinned})


def _components(
    stack: Stack,
    pins: Mapping[str, Version],
    optional: set[str],
    measured: Mapping[str, Artifact],
    catalog: Catalog,
) -> Iterator[Component]:
    for name, version in pins.items():
        earlier = stack.components.get(name, Component(name, optional=name in optional))
        if name == "torch" or (earlier.artifact and earlier.version == version):
            continue
        component = earlier._replace(allowed=SpecifierSet(f"=={version}"), artifact=None, planned=False)
        if name in measured:
            yield component._replace(artifact=measured[name], planned=True)
        elif earlier.address or not is_catalogued(name, catalog):
            yield component._replace(planned=earlier.planned and name not in catalog.companion_packages)
        elif earlier.recipe or is_source_only(name, catalog):
            yield component._replace(recipe=catalog.recipe(name, version) or earlier.recipe)
        else:
            yield component._replace(
                artifact=release(name, version, stack.os, stack.machine, catalog), planned=True
            )
