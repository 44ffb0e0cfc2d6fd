"""conda's and Poetry's version constraints, as PEP 440 specifiers."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.versions import version_of

_TERM = re.compile(r"(\^|~=|~|[<>!=]=|[<>=])?\s*([^\s,<>=!~^][^\s,<>=~^]*)")


@lru_cache(maxsize=8192)
def conda_range(text: str) -> SpecifierSet | None:
    """`=1.2` and `1.2*` are 1.2 and its patches, and `1.2` is just that. None for a version such as `1.1.1w`."""
    try:
        return _newest(re.sub(r"[()]", "", text).split("|"), _conda_term)
    except ValueError:
        return None


def poetry_range(text: str) -> SpecifierSet:
    """Raises ValueError for what Poetry would not take."""
    return _newest(re.split(r"\|\|?", text), _poetry_term)


def _newest(alternatives: Iterable[str], translate: Callable[[str, str], str]) -> SpecifierSet:
    """A specifier has no `or`. Of alternatives, a solver tries the newest first."""
    ranges = []
    for alternative in alternatives:
        if _TERM.sub("", alternative).strip(", \t"):
            raise ValueError(alternative)
        terms = (translate(*term) for term in _TERM.findall(alternative) if term[1] != "*")
        ranges.append(SpecifierSet(",".join(terms)))
    if len(ranges) == 1:
        return ranges[0]
    return max(ranges, key=lambda allowed: max(map(version_of, allowed), default=Version("9999")))


def _conda_term(operator: str, version: str) -> str:
    stem = version.rstrip(".*")
    if operator in ("", "=", "==", "!=") and (operator == "=" or stem != version):
        wildcard = ".*" if re.fullmatch(r"[\d.!]+", stem) else ""
        return f"{'!=' if operator == '!=' else '=='}{stem}{wildcard}"
    return f"{operator or '=='}{stem}"


def _poetry_term(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        version = re.sub(r"\.[xX]$", ".*", version)
        if operator in ("", "=", "==", "!="):
            return f"{'!=' if operator == '!=' else '=='}{version}"
        return f"{operator}{Version(version.removesuffix('.*')).public}"
    lowest = Version(version.removesuffix(".*"))
    numbers = lowest.release
    if operator == "~":
        kept = min(len(numbers), 2)
    else:
        kept = next((count for count, number in enumerate(numbers, 1) if number), len(numbers))
    above = ".".join(map(str, (*numbers[: kept - 1], numbers[kept - 1] + 1)))
    return f">={lowest.public},<{above}"
