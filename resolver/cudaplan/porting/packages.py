"""Which of a project's packages the resolver is asked about, and which compile CUDA code."""

import re
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import is_catalogued, is_source_only
from cudaplan.model.artifact import Dependency
from cudaplan.model.project import Entry
from cudaplan.projects.cuda_packages import CUDA_SELECTORS
from cudaplan.projects.pep508 import is_remote
from cudaplan.projects.reading import Loader, beside
from cudaplan.projects.selection import Selection, local_of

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
    unjudged: list[str]
    """They need no torch, and come from where the facts do not look."""


def gpu_packages(selection: Selection) -> GpuPackages:
    catalog = selection.catalog
    found = GpuPackages([], [], [], [], [])
    for name in (*selection.implied, *selection.named):
        entry, address, recipe = selection.entry(name), selection.address(name), catalog.recipe(name)
        is_companion = name in catalog.companion_packages
        is_known = recipe or name in catalog.package or name in catalog.wheel_packages
        # Triton's release is torch's to choose.
        if name in ("torch", "triton") or not (is_companion or (entry and is_known)):
            continue
        if (address and not is_wheel(address)) or not (entry or name in selection.implied):
            continue
        on_pypi = is_catalogued(name, catalog) and not (recipe and recipe.repository and not recipe.package)
        is_foreign = entry and (address or entry.syntax == "conda")
        if is_companion:
            found.followed.append(name)
        elif (
            not selection.is_tied(name)
            and name in catalog.package
            and entry
            and (is_foreign or local_of(entry))
        ):
            found.unjudged.append(name)
        elif on_pypi:
            (found.prebuilt if is_foreign else found.followed).append(name)
        elif selection.torch:
            found.stranded.append(name)
    # Beside torch, or a CUDA from elsewhere, a bare jax or tensorflow is left as its author wrote it.
    has_own_cuda = selection.torch or found.unjudged or not selection.named.keys().isdisjoint(CUDA_SELECTORS)
    bare = {name for name in found.followed if has_own_cuda and _is_bare(name, selection)}
    followed = [name for name in dict.fromkeys(found.followed) if not name.startswith(tuple(bare))]
    unjudged = [*found.unjudged, *(() if selection.torch else sorted(bare))]
    built = [name for name in followed if is_source_only(name, catalog)]
    return found._replace(followed=followed, built=built, unjudged=unjudged)


def _is_bare(name: str, selection: Selection) -> bool:
    known = selection.catalog.package.get(name)
    if not known or not known.variants or known.needs_torch:
        return False
    return not any(extra.startswith(known.gpu_extras) for extra in selection.extras(name))


def family_of(name: str, catalog: Catalog) -> str | None:
    """The name that stands for all of a package's variants: `cupy` for cupy-cuda11x, and `jax` for jax[cuda11]."""
    families = (row for row in catalog.package.values() if row.variants)
    return next(
        (row.name for row in families if name in (Dependency.parse(it).name for it in row.variants)), None
    )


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
