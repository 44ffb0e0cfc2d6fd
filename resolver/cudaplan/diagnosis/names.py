"""The packages and programs that diagnose knows by name, and how logs spell them."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.tables import KnownOwner, rows

Kind = Literal["torch", "companion", "extension", "framework", "program", "other"]


class Owner(NamedTuple):
    """The package or program that an error belongs to."""

    name: str
    """Empty for an extension that the text does not name."""
    kind: Kind
    certain: bool = True
    """Whether the error itself shows it. If not, the text around it suggests it."""
    row: KnownOwner | None = None
    in_checkout: bool = False
    """Whether its files lie in a source folder, and not among the installed packages."""

    @property
    def is_standalone(self) -> bool:
        """Whether it runs without torch."""
        return self.kind in ("framework", "program")

    @property
    def is_extension(self) -> bool:
        return self.kind in ("companion", "extension")


TORCH = Owner("torch", "torch")


class Names:
    def __init__(self, catalog: Catalog) -> None:
        known = {row.name: row for row in rows(KnownOwner)}
        self.spelled = {
            spelling: Owner(recipe.name, "extension", row=known.get(recipe.name))
            for recipe in catalog.recipes
            for spelling in recipe.spellings
        }
        for row in rows(KnownOwner):
            self.spelled |= dict.fromkeys(row.spellings, Owner(row.name, row.kind, row=row))
        longest_first = "|".join(map(re.escape, sorted(self.spelled, key=len, reverse=True)))
        self.pattern = re.compile(rf"(?<![a-z0-9])(?:{longest_first})(?![a-z0-9])")

    def find(self, text: str) -> Owner | None:
        """The owner that a module, a file or a distribution is named after."""
        text = text.lower()
        if text in ("torch", "pytorch"):
            return TORCH
        found = self.pattern.search(text) or self.pattern.search(text.replace("-", "_"))
        return self.spelled[found[0]] if found else None

    def same(self, package: str, owner: Owner) -> bool:
        found = self.find(package)
        return canonicalize_name(found.name if found else package) == canonicalize_name(owner.name)


@lru_cache(maxsize=4)
def names(catalog: Catalog) -> Names:
    return Names(catalog)
