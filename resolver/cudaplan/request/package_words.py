"""Find GPU packages, with their extras and versions, in free text."""

import re
from collections.abc import Container
from functools import lru_cache

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import is_source_only

_BOUND = r"(?:[<>]=?|[=!~]=)\s*\d[\w.*+]*"
# A number with no dot is a version only at the end of a phrase: in `vllm 2 x A100` it counts GPUs.
_AFTER_NAME = (
    r"(?P<extras>\[[\w ,-]+\])?"
    rf"(?:\s*(?P<range>(?:{_BOUND}(?:\s*,\s*(?=[<>=!~]))?)+)"
    r"|(?:\s*version)?[\s=:@-]*v?(?P<version>\d{1,4}(?:\.(?:\d+|x|\*))+(?:\.?post\d+)?(?![\w-])|\d(?=\s*(?:$|[,;]|(?:and|with|on)\b)))"
    r"(?:(?P<newer>\+(?![\w(])| (?:or|and) (?:newer|later|higher|above|up)\b)"
    r"|(?P<older> (?:or|and) (?:older|earlier|lower|below)\b))?"
    r"|(?![\w-]|\.\w))"
)


@lru_cache(maxsize=8)
def package_names(catalog: Catalog) -> dict[str, str]:
    """The package that each spelling means."""
    names = {name: name for name in catalog.companion_packages}
    for recipe in catalog.recipes:
        if is_source_only(recipe.name, catalog):
            name = _folded(recipe.package or recipe.name)
            spellings = (recipe.name, recipe.package, recipe.distribution, *recipe.other_names)
            names |= dict.fromkeys(map(_folded, filter(None, spellings)), name)
    names |= {name: name for name in catalog.wheel_packages if not catalog.recipe(name)}
    for row in catalog.packages:
        names |= dict.fromkeys(map(_folded, (row.name, *row.spellings)), row.name)
    return names


def take_packages(text: str, phrases: Container[str], catalog: Catalog) -> tuple[str, list[str]]:
    """The text without its packages, and each as a requirement. A bare word that is one of `phrases` stays."""
    packages: list[str] = []

    def take(match: re.Match[str]) -> str:
        versions = _versions(match)
        if match["name"] in phrases and not versions and not match["extras"]:
            return match[0]
        name = package_names(catalog)[_folded(match["name"])]
        packages.append(f"{name}{(match['extras'] or '').replace(' ', '')}{versions}")
        return ","

    spellings = sorted(package_names(catalog).keys() - catalog.companion_packages, key=len, reverse=True)
    dashed = _folded(text)
    names = "|".join("[-_ ]".join(map(re.escape, name.split("-"))) for name in spellings if name in dashed)
    return (re.sub(rf"(?<![\w.-])(?P<name>{names}){_AFTER_NAME}", take, text) if names else text), packages


def _versions(match: re.Match[str]) -> str:
    if match["range"]:
        return match["range"].replace(" ", "").rstrip(".")
    version = re.sub(r"(\.[x*])+$", "", match["version"] or "")
    if not version:
        return ""
    if match["newer"]:
        return f">={version}"
    start, dot, last = version.rpartition(".")
    if match["older"]:
        return f"<{start}{dot}{int(last) + 1}" if last.isdecimal() else f"<={version}"
    return f"=={version}.*" if last.isdecimal() else f"=={version}"


def _folded(name: str) -> str:
    return re.sub(r"[-_ ]", "-", name.lower())
