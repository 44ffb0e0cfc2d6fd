"""Cloud instance types, and their families."""

import re
from functools import lru_cache

from cudaplan.catalog.records import Instance
from cudaplan.errors import nearest
from cudaplan.model.hardware import Gpu
from cudaplan.request.names.index import NameIndex


def split_provider(name: str, index: NameIndex) -> tuple[str | None, str]:
    """`aws p4` as `aws` and `p4`."""
    first, _, rest = name.partition(" ")
    if (
        rest
        and first not in index.vocabulary
        and any(row.provider == first for row in index.catalog.instances)
    ):
        return first, rest
    return None, name


@lru_cache(maxsize=1024)
def instances(provider: str | None, name: str, index: NameIndex) -> list[Gpu]:
    """The GPUs of an instance type or a family. One as short as `p4` or `a2` needs its provider: it is a GPU too."""
    if not provider and name.partition(" ")[0] in index.vocabulary:
        return []
    name = _key(name)
    by_name = _by_name(index)
    if name in by_name:
        rows = [by_name[name]]
    elif re.match(r"[a-z]{1,2}\d", name) and (provider or len(name) > 2):
        own = [(key, row) for key, row in by_name.items() if provider in (None, row.provider)]
        # `p4` is no family by itself, but p4d and p4de are its generation.
        rows = [row for key, row in own if key.startswith((f"{name}.", f"{name}-"))] or [
            row for key, row in own if len(name) == 2 and key.startswith(name)
        ]
    else:
        return []
    return [gpu._replace(machine=row.machine) for row in rows for gpu in index.named(row.gpu)]


def instances_like(name: str, index: NameIndex) -> list[str]:
    """For an unknown name that starts as instance types do, the nearest of those."""
    start = re.match(r"[a-z]{1,2}\d+", name := _key(name))
    alike = [row.name for key, row in _by_name(index).items() if start and key.startswith(start[0])]
    return nearest(name, alike)[:5]


def _key(name: str) -> str:
    return name.replace(" ", "_").removeprefix("ml.").removeprefix("standard_").removesuffix("_promo")


@lru_cache(maxsize=8)
def _by_name(index: NameIndex) -> dict[str, Instance]:
    return {_key(row.name.lower()): row for row in index.catalog.instances}
