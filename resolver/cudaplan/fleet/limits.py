"""How large an inventory may be. Each row and cell becomes an object many times its size."""

import re
import sys
from itertools import islice
from typing import NamedTuple

from cudaplan.errors import InputError
from cudaplan.fleet.hostlist import MAX_NODES

_CELL = re.compile(r"[^\s,;|]+[,;|\t]?|[,;|\t]")


class Limits(NamedTuple):
    nodes: int = MAX_NODES
    name_characters: int = sys.maxsize
    """Of all hosts' names, once ranges are written out: the answer lists each."""
    rows: int = sys.maxsize
    cells: int = sys.maxsize
    json_values: int = sys.maxsize
    workbook_bytes: int = 64 * 2**20
    """Unpacked."""
    xml_tags: int = sys.maxsize
    package_checks: int = sys.maxsize
    """Types of node times GPU packages: every release is judged for each type."""
    hint: str = ""

    def check(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise InputError(f"The inventory has over {most:,} {what}.{self.hint}", field="inventory")

    def check_table(self, text: str) -> None:
        self.check(text.count("\n"), self.rows, "lines")
        if len(text) > self.cells:
            self.check(sum(1 for _ in islice(_CELL.finditer(text), self.cells + 1)), self.cells, "cells")


DEFAULT_LIMITS = Limits()
