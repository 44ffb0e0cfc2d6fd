"""The versions of GPU packages, wherever a list, an installer or a person gives them."""

import re
from functools import lru_cache

from packaging.utils import canonicalize_name

from cudaplan.catalog import Catalog
from cudaplan.diagnosis import blocks
from cudaplan.diagnosis.clues import Clues, Place
from cudaplan.diagnosis.document import CleanDocument
from cudaplan.diagnosis.tables import Rank

_VERSION = (
    r"v?(?P<version>\d{1,3}\.\d{1,3}(?:\.\d{1,3}){0,2}+(?:\.post\d)?+)(?P<unreleased>\.?(?:dev|rc|[ab])\d)?"
)
_LOCAL = r"(?:\d{0,8}(?:\+|%2b)(?P<local>[\w.]{1,50}))?"
_LISTED = r"(?P<listed>={2,3}|  |-|\s{1,2}version: ?|(?:[<>=]{2}\S{1,20})? in \S{1,200} (?:\(from [^()]{0,150}\) )?\()"
_SAID = r"(?:(?:[\s:=(]|version|is\b){1,4})"
_CONDA_BUILD = re.compile(r"(?:=|  )(?:py\d|pyh|cuda\d|cpu_|gpu_|h[0-9a-f]{7})")
# What a package wants, or once was, is not what is installed.
_NOT_INSTALLED = re.compile(
    r"(?:requires?|requirement|needs|depends on|uninstall(?:ing|ed)|existing installation:|\(from|found for"
    r"|(?:up|down)graded? (?:to|from)|please install) \Z"
)


@lru_cache(maxsize=4)
def judged_packages(catalog: Catalog) -> frozenset[str]:
    """Those, other than torch, that a rule can say something about."""
    built = (canonicalize_name(recipe.package or recipe.name) for recipe in catalog.recipes)
    return frozenset((*catalog.companion_packages, *built, *catalog.wheel_packages, *catalog.package))


@lru_cache(maxsize=4)
def _pattern(catalog: Catalog) -> re.Pattern[str]:
    names = sorted(judged_packages(catalog), key=len, reverse=True)
    spelled = "|".join(re.escape(name).replace(r"\-", "[-_]") for name in names)
    return re.compile(
        rf"(?<![\w.-])(?P<name>{spelled})(?:\[[\w-]+\])?(?:{_LISTED}|{_SAID}){_VERSION}{_LOCAL}"
    )


def read_packages(document: CleanDocument, clues: Clues, catalog: Catalog) -> None:
    anchors = sorted({max(name.split("-"), key=len) for name in judged_packages(catalog)})
    windows = document.near(anchors)
    for found in document.search(_pattern(catalog), windows) if windows else ():
        place = Place(document, *found.span())
        is_wanted = _NOT_INSTALLED.search(document.lower, max(place.start - 30, 0), place.start)
        if is_wanted or blocks.is_source(place):
            continue
        facts: dict[str, str] = {"package": canonicalize_name(found["name"])}
        facts |= {} if found["unreleased"] else {"package_version": found["version"]}
        facts |= {"package_local": found["local"]} if found["local"] else {}
        facts |= {"package_conda": "yes"} if _CONDA_BUILD.match(document.lower, found.end()) else {}
        rank: Rank = "listing" if found["listed"] else "prose"
        clues.add(facts, rank, place)
    for name in catalog.companion_packages:
        # With no version, it is still one to keep in the plan.
        for found in document.search(re.compile(rf"{name}(?![/\\.\w])"), document.near([name]), 1000):
            clues.add({"package": name}, "prose", Place(document, *found.span()))
