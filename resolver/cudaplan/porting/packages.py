"""Which of a project's packages the resolver is asked about, and which compile CUDA code."""

import re
from typing import NamedTuple

from cudaplan.model.project import Entry
from cudaplan.projects.pep508 import is_remote
from cudaplan.projects.reading import Loader, beside
from cudaplan.projects.selection import Selection

_BUILDS_CUDA = re.compile(r"CUDAExtension|\bnvcc\b|\.cu['\"]")


class GpuPackages(NamedTuple):
    followed: list[str]
    """They come from an index, so the facts say what they hold."""
    prebuilt: list[str]
    """conda packages and wheel files that were built for the project's torch. PyPI has to supply them for another."""
    stranded: list[str]
    """They are built for one torch too, but PyPI cannot supply them."""
    built: list[str]
    """Those of the followed that pip compiles."""


def gpu_packages(selection: Selection) -> GpuPackages:
    catalog = selection.catalog
    found = GpuPackages([], [], [], [])
    own = {
        text.split("=")[0].rstrip("<>~")
        for row in catalog.requirements
        if row.package == "torch"
        for text in row.requires
    }
    for name in (*selection.implied, *selection.named):
        entry, address = selection.entry(name), selection.address(name)
        if name == "torch" or name in own or not (entry or name in selection.implied):
            continue
        if address and not is_wheel(address):
            continue
        recipe = catalog.recipe(name)
        on_pypi = bool(recipe and recipe.package) or (
            name in catalog.wheel_packages and not (recipe and recipe.repository)
        )
        if name in catalog.companion_packages:
            found.followed.append(name)
        elif entry and (address or entry.syntax == "conda"):
            if selection.is_tied(name) and (on_pypi or recipe):
                (found.prebuilt if on_pypi else found.stranded).append(name)
        elif on_pypi:
            found.followed.append(name)
            if recipe and all(wheel.kind == "sdist" for wheel in catalog.wheels_of(name)):
                found.built.append(name)
        elif recipe and selection.torch:
            found.stranded.append(name)
    return GpuPackages(*(list(dict.fromkeys(names)) for names in found))


def is_wheel(address: str) -> bool:
    return bool(re.search(r"\.whl(?:[#?].*)?$", address))


def from_source(selection: Selection) -> list[Entry]:
    """The local folders and the repositories that the project installs."""
    addresses = ((entry, entry.url or selection.address(entry.name)) for entry in selection.entries)
    return [
        entry._replace(url=address)
        for entry, address in addresses
        if address
        and entry.syntax != "conda"
        and not is_wheel(address)
        and not address.startswith("file:///")
    ]


def compiles_cuda(entry: Entry, selection: Selection, load: Loader | None) -> bool:
    """Known by its name, or for a local folder by the text of its setup.py, which is never run."""
    words = {selection.name_of(entry), *re.split(r"[/\\@#=]|\.git\b", (entry.url or "").lower())}
    if any(row.arch_variable and not words.isdisjoint(row.spellings) for row in selection.catalog.recipes):
        return True
    if selection.catalog.recipe(selection.name_of(entry)):
        return True
    folder = (entry.url or "").partition("[")[0]
    setup = load(beside(entry.place.file, f"{folder}/setup.py")) if load and not is_remote(folder) else None
    return bool(setup and _BUILDS_CUDA.search(setup))
