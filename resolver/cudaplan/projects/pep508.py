"""One requirement as pip takes it: PEP 508, or a bare path or address."""

import re
from functools import lru_cache
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from cudaplan.errors import shown
from cudaplan.model.project import Entry
from cudaplan.projects.strings import Located

MAX_LENGTH = 2000

_PARTS = re.compile(r"\s*(?P<name>[\w.-]+(?:\s*\[[^\]]*\])?)\s*(?P<version>[^;@]*)")
_NAMED_URL = re.compile(r"\s*[\w.-]+\s*(?:\[[^\]]*\])?\s*@")
_LOCATION = re.compile(
    r"\s*(?:[a-z][a-z0-9+]*://|file:|git\+|[.~]|\$\{|[a-z]:[/\\]|[^\s;=<>@]*[/\\]"
    r"|\S+\.(?:whl|zip|tar\.gz|tgz|tar\.bz2)\s*(?:;|$))",
    re.IGNORECASE,
)
_REMOTE = re.compile(r"(?!file:)(?:[a-z][a-z0-9+]+://|git\+)", re.IGNORECASE)


# Porting reads a file again after each round of edits.
_parsed = lru_cache(maxsize=8192)(Requirement)


def read_requirement(item: Located, editable: bool = False) -> Entry:
    if len(item.value) > MAX_LENGTH:
        raise item.error(f"a requirement is over {MAX_LENGTH} characters long.")
    if not _NAMED_URL.match(item.value) and (editable or _LOCATION.match(item.value)):
        return _location(item, editable)
    try:
        requirement = _parsed(item.value.strip())
    except (InvalidRequirement, RecursionError) as error:
        raise item.error(f"{shown(item.value)} is not a requirement: {_cause(item.value, error)}.") from None
    parts = _PARTS.match(item.value)
    assert parts
    version = parts["version"].rstrip()
    start = parts.start("version") if version else parts.end("name")
    entry = Entry(
        canonicalize_name(requirement.name),
        "pip",
        item.value.strip(),
        item.place,
        requirement.specifier,
        name_at=item.span(*parts.span("name")),
        version_at=None if requirement.url else item.span(start, start + len(version)),
        extras=tuple(sorted(requirement.extras)),
        marker=requirement.marker,
        editable=editable,
    )
    if not requirement.url:
        return entry
    start = item.value.index(requirement.url, parts.end())
    return entry._replace(
        url=requirement.url,
        url_at=item.span(start, start + len(requirement.url)),
        allowed=of_address(requirement.url)[1],
    )


def read_marker(item: Located) -> Marker:
    try:
        return Marker(item.value[:MAX_LENGTH])
    except (ValueError, RecursionError):
        raise item.error(f"{shown(item.value)} is not an environment marker.") from None


def is_remote(url: str) -> bool:
    return bool(_REMOTE.match(url))


def of_address(url: str) -> tuple[str, SpecifierSet]:
    """The package and the version that an address or a path shows, if it does."""
    file_name = unquote(re.split(r"[/\\]", re.split(r"[#?]", url)[0])[-1])
    try:
        name, version, _, _ = parse_wheel_filename(file_name)
    except InvalidWheelFilename:
        egg = re.search(r"[#&]egg=([\w.-]+)", url)
        return canonicalize_name(egg[1]) if egg else "", SpecifierSet()
    return name, SpecifierSet(f"=={version}")


def _location(item: Located, editable: bool) -> Entry:
    # An address may hold a semicolon itself, so there the marker's needs a space after it.
    written, _, marker = item.value.partition("; " if is_remote(item.value.strip()) else ";")
    url = written.strip()
    name, allowed = of_address(url)
    start = written.index(url)
    return Entry(
        name,
        "pip",
        item.value.strip(),
        item.place,
        allowed,
        marker=read_marker(item._replace(value=marker)) if marker.strip() else None,
        url=url,
        url_at=item.span(start, start + len(url)),
        editable=editable,
    )


def _cause(text: str, error: Exception) -> str:
    if re.fullmatch(r"\s*[\w.-]+=[^=\s]+=[^=\s]+\s*", text):
        return "it is a line of `conda list --export`; list such lines under `dependencies:` in an environment.yml"
    if re.match(r"\s*[\w.-]+\s*=\s*\d", text):
        return "pip pins a version with `==`, not `=`"
    if re.match(r"\s*(?:pip3?|conda) install ", text):
        return "it is a command; list each package on a line of its own"
    return str(error).partition("\n")[0]
