"""What a project's files ask for, and the place of each part in their text."""

import re
from typing import TYPE_CHECKING, Literal, NamedTuple

from packaging.specifiers import SpecifierSet

if TYPE_CHECKING:
    from packaging.markers import Marker

Format = Literal["requirements.txt", "environment.yml", "pyproject.toml"]
Syntax = Literal["pip", "conda", "poetry"]
Layout = Literal["line", "block", "flow", "table"]
Role = Literal["default", "first", "extra", "links", "explicit", "ignored", "channel"]


class Span(NamedTuple):
    """Offsets into a file's text, exactly as it was given."""

    start: int
    end: int


class Place(NamedTuple):
    file: str
    line: int
    item: Span
    """The whole item, with its quotes and its own options, but not its dash, comma or comment."""
    layout: Layout
    """A `line` of its own, an item of a YAML `block`, one of a `flow` in brackets, or a key of a TOML `table`."""


class Entry(NamedTuple):
    """One dependency. A span is None where that part cannot be edited in place, as behind an escape."""

    name: str
    """Normalised for PyPI, or in lower case for conda. Empty for a path or an address that names no package."""
    syntax: Syntax
    text: str
    place: Place
    allowed: SpecifierSet | None
    """None where PEP 440 cannot express the version. Of alternatives (`1.2|1.3`), the newest."""
    name_at: Span | None = None
    """With a conda spec's channel, and a requirement's extras."""
    version_at: Span | None = None
    """With its operators and a conda spec's build string; empty where no version is written."""
    extras: tuple[str, ...] = ()
    marker: "Marker | None" = None
    url: str | None = None
    """An address or a local path."""
    url_at: Span | None = None
    editable: bool = False
    hashes_at: tuple[Span, ...] = ()
    channel: str | None = None
    build: str | None = None
    group: str = ""
    """Empty for what is always installed; else `extra:NAME`, `group:NAME` or `build`."""
    constraint: bool = False
    """It limits the version, and installs nothing."""


class Index(NamedTuple):
    """Where packages come from.

    A `default` index replaces PyPI. A `first` one hides PyPI's files of every package that it has (uv), while
    `extra` and `links` compete with them (pip). An `explicit` one serves only the packages that name it. pip
    has `ignored` one that stands on a requirement's own line. A `channel` is conda's.
    """

    url: str
    role: Role
    place: Place
    url_at: Span | None = None
    name: str = ""
    tool: Literal["pip", "conda", "uv", "poetry", "pdm"] = "pip"


class Source(NamedTuple):
    """A package's own origin in pyproject.toml: a named index, or an address or path."""

    package: str
    place: Place
    index_name: str | None = None
    index_at: Span | None = None
    url: str | None = None
    marker: "Marker | None" = None
    group: str = ""


class Include(NamedTuple):
    path: str
    """As it is written."""
    place: Place
    constraint: bool = False
    group: str = ""


class ProjectFile(NamedTuple):
    name: str
    text: str
    format: Format

    @property
    def tool(self) -> Literal["pip", "conda", "uv", "poetry"]:
        """What installs it. For a pyproject.toml, the tool that has tables there."""
        if self.format != "pyproject.toml":
            return "conda" if self.format == "environment.yml" else "pip"
        found = re.findall(r"^[\ufeff \t\[]*\[tool\.(uv|poetry)\b", self.text, re.MULTILINE)
        return "uv" if "uv" in found else "poetry" if found else "pip"


class Project(NamedTuple):
    files: tuple[ProjectFile, ...]
    entries: tuple[Entry, ...] = ()
    python: tuple[Entry, ...] = ()
    """What the files ask of Python itself."""
    indexes: tuple[Index, ...] = ()
    sources: tuple[Source, ...] = ()
    includes: tuple[Include, ...] = ()
    """Those that were not read: the file is missing, or is an address."""
    name: str | None = None

    def file(self, name: str) -> ProjectFile:
        return next(file for file in self.files if file.name == name)
