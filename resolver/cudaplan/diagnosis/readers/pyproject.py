"""pyproject.toml: the torch that it asks for, and the index that uv or Poetry would really take it from."""

import re
from collections.abc import Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from cudaplan.diagnosis.clues import Clues, Place
from cudaplan.diagnosis.document import CleanDocument


def read_pyproject(document: CleanDocument, clues: Clues, os: str | None) -> None:
    """Its clues outrank those of the patterns, which know nothing of markers or of an unused index."""
    platform = {
        "sys_platform": "win32" if os == "windows" else "linux",
        "platform_system": "Windows" if os == "windows" else "Linux",
    }
    wanted = next(_wanted(document.toml, platform), None)
    if wanted is None:
        return
    named = re.search(r"""["']torch(?![\w-])|^torch\b""", document.lower, re.MULTILINE)
    place = Place(document, *(named.span() if named else (0, 0)))
    facts = {"source": "pypi", "installs": "yes", "index": _index(document.toml, platform)}
    if exact := re.fullmatch(r"={2,3}(\d\.\d\d?(?:\.\d\d?)?)(?:\.\*)?(?:\+(cpu|cu\d+))?", wanted):
        facts["torch"] = exact[1]
        facts |= {"cpu" if exact[2] == "cpu" else "cuda": exact[2]} if exact[2] else {}
    else:
        facts["range"] = wanted or ">=1"
    clues.add(facts, "tool", place)


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _items(value: Any, kind: type) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, kind)]


def _wanted(toml: dict[str, Any], platform: dict[str, str]) -> Iterator[str]:
    groups = [_at(toml, "project", "optional-dependencies"), _at(toml, "dependency-groups")]
    lists = [
        _at(toml, "project", "dependencies"),
        *(v for table in _items(groups, dict) for v in table.values()),
    ]
    for text in (text for listed in lists for text in _items(listed, str)):
        requirement = _for_platform(text, platform)
        if requirement and requirement.name.lower() == "torch" and not requirement.url:
            yield str(requirement.specifier)
    poetry = _at(toml, "tool", "poetry", "dependencies", "torch")
    for text in _items([poetry, *(entry.get("version") for entry in _items(poetry, dict))], str):
        if match := re.fullmatch(r"([\^~]?)((\d)\.(\d\d?)[\w.+*]*)", text):
            below = f"{int(match[3]) + 1}" if match[1] == "^" else f"{match[3]}.{int(match[4]) + 1}"
            yield f">={match[2].partition('+')[0]},<{below}" if match[1] else f"=={match[2]}"
        else:
            yield "" if text == "*" else text


def _for_platform(text: str, platform: dict[str, str]) -> Requirement | None:
    try:
        requirement = Requirement(text[:500])
        marker = requirement.marker
        # Other markers would be answered for the machine that diagnoses, which is not the one asked about.
        applies = (
            not marker
            or "python" in str(marker)
            or marker.evaluate(platform | {"platform_machine": "x86_64"})
        )
    except (InvalidRequirement, ValueError, KeyError, RecursionError):
        return None
    return requirement if applies else None


def _index(toml: dict[str, Any], platform: dict[str, str]) -> str:
    """`cu118`, `cpu`, or `pypi`. Where extras offer both, the CUDA one is the one to judge."""
    uv, poetry = _at(toml, "tool", "uv"), _at(toml, "tool", "poetry")
    indexes = _items(_at(uv, "index"), dict) + _items(_at(poetry, "source"), dict)
    entries = _items(_at(uv, "sources", "torch"), dict) + _items(_at(poetry, "dependencies", "torch"), dict)
    names = [
        entry.get("index") or entry.get("source")
        for entry in entries
        if "marker" not in entry or _for_platform(f"torch; {entry['marker']}", platform)
    ]
    used = [index for index in indexes if index.get("name") in filter(None, names)] or [
        index for index in indexes if not index.get("explicit") and index.get("priority") != "explicit"
    ]
    addresses = [str(index.get("url")) for index in used]
    addresses += (
        [] if any(names) else [str(_at(uv, key)) for key in ("index-url", "extra-index-url", "find-links")]
    )
    variants = re.findall(r"/(cu\d{2,3}|cpu)\b", " ".join(addresses))
    return next((variant for variant in variants if variant != "cpu"), variants[0] if variants else "pypi")
