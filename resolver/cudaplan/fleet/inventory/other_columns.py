"""Columns whose heading is not known may still hold a GPU, a driver or a system."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, shown
from cudaplan.fleet.inventory.columns import clean_cell
from cudaplan.request.names import match_gpu

_MOST_COLUMNS = 50
_MOST_VALUES = 100
_SYSTEM = r"(microsoft |ms )?win(dows\b|\b| ?1[01]).*|.*(linux|ubuntu|debian|centos|rhel|rocky|alma|suse|sles|fedora|wsl).*"
_DRIVER = r"[vr]?[2-9][0-9]{2}([.,][0-9]{1,3}){0,2}"
_NOT_NOW = (
    r"plan|next|futur|previous|old|former|upgrade|replace|target|wish|want|last|min|max|requir|recommend"
)


def is_gpu(cell: str, catalog: Catalog) -> bool:
    with suppress(InputError):
        return match_gpu(cell, catalog) is not None
    return True


def read_other_columns(
    roles: list[str | None], header: Sequence[str], rows: Sequence[Sequence[str]], catalog: Catalog
) -> Iterator[str]:
    """Give a role to each column that surely has one, and a note for each that was or might have been read."""
    unknown = (place for place, role in enumerate(roles) if not role)
    for place in list(islice(unknown, _MOST_COLUMNS)):
        heading = clean_cell(header[place])
        distinct = dict.fromkeys(row[place] for row in rows if place < len(row))
        cells = [cell for cell in (clean_cell(cell[:80]) for cell in islice(distinct, _MOST_VALUES)) if cell]
        if found := _content(heading.lower(), cells, roles, catalog):
            role, sure = found
            if sure and not re.search(_NOT_NOW, heading, re.IGNORECASE):
                roles[place] = role
                yield f"The column {shown(heading)} was read as `{role}`."
            else:
                yield f"The column {shown(heading)} was not read. If it holds the nodes' {role}, name it `{role}`."


def _content(
    heading: str, cells: list[str], roles: list[str | None], catalog: Catalog
) -> tuple[str, bool] | None:
    """The role that the cells suggest, and whether the heading agrees."""

    def mostly(pattern: str) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, cell, re.IGNORECASE)) for cell in cells) > len(cells)

    # A bare number is as likely to be a count, a size or a rack.
    if any(re.search(r"[a-z]", cell, re.IGNORECASE) and is_gpu(cell, catalog) for cell in cells):
        return "gpu", bool(re.search(r"gpu|graphi|grafik|video|card|accel|slot", heading))
    if "os" not in roles and mostly(_SYSTEM):
        return "os", not re.search(r"note|remark|comment|descr", heading)
    if "driver" not in roles and mostly(_DRIVER):
        named = bool(re.search(r"driver|drv|treiber|nvidia", heading))
        return ("driver", named) if named or mostly(r".*[.,].*") else None
    return None
