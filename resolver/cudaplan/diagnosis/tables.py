"""The patterns and names that diagnose reads with. They are data, in `cudaplan_data/diagnosis`.

A pattern is a regular expression over lower-case text. In it a space is any run of white space (` ?` makes
that optional, and `\\x20` is one real space), and `{name}` is a row of terms.csv. It is tried only near its
`anchors`: plain words with `|` between them, one of which every match holds.
"""

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeVar

from packaging.version import Version

from cudaplan.catalog import SHIPPED
from cudaplan.catalog.tables import read_table
from cudaplan.model.answer import Evidence, Way

Record = TypeVar("Record")
Rank = Literal["ignore", "prose", "file", "command", "listing", "tool", "error", "given"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Term:
    name: str
    pattern: str
    note: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class CluePattern:
    """Each named group is a fact (`cuda_2` is `cuda` again). Text that an earlier row read is not read twice."""

    rank: Rank
    """Who says so. A `file` row reads only files, and a `prose` row only what is no file."""
    anchors: str
    pattern: str
    sets: tuple[str, ...] = ()
    """Further facts, each `name=value`."""
    note: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorPattern:
    """An error line. Its groups are facts; `entry` is the arch-list entry that it refuses."""

    id: str
    weight: Literal["fault", "hint", "complaint", "context", "unrelated", "exception", "other"]
    """A `fault` is surely one of compatibility, and a `hint` may be. A `complaint` is a person's own words: it
    counts only where nothing else explains the text, and not in a question or beside an `exception` of the
    program's own. `context` only shows that a way is in use, and `other` that something went wrong."""
    way: Way
    anchors: str
    pattern: str
    codes: tuple[str, ...] = ()
    """The findings that would explain it, the likeliest first."""
    otherwise: str = ""
    """The code that the line itself proves (a hint only suggests it), where the rules know too little."""
    unsure: bool = False
    """Whether a `fault` line has rarer causes than `otherwise` too."""
    in_extension: str = ""
    """The code where it was not torch that raised it."""
    beside_torch: bool = False
    """Whether `otherwise` lies outside torch, so that `fix` is the remedy and another torch is not."""
    readings: tuple[Literal["default", "bare"], ...] = ()
    """The guesses that a line which is no `fault` is telling enough for: that torch is the installer's default, and that a
    bare CUDA version is torch's (the toolkit's, where `way` is extensions)."""
    fault: str = ""
    """The id of the row of faults.csv that has this line as its symptom."""
    meaning: str
    fix: str = ""

    @property
    def proves(self) -> bool:
        return self.weight == "fault" and not self.unsure


@dataclass(frozen=True, kw_only=True, eq=False)
class GpuRole:
    """Words before a GPU's name, or torch's, which say that it is not the one that fails."""

    role: Literal["built", "works"]
    pattern: str


@dataclass(frozen=True, kw_only=True, eq=False)
class PlainImage:
    """A base image that leaves TORCH_CUDA_ARCH_LIST unset. NGC's PyTorch images set it, and a user's own may."""

    name: str


@dataclass(frozen=True, kw_only=True, eq=False)
class VisualStudio:
    release: str
    msvc: Version
    reference: str
    evidence: Evidence


@dataclass(frozen=True, kw_only=True, eq=False)
class Question:
    fact: str
    why: str
    command: str


_FILES = {
    Term: "terms",
    CluePattern: "clues",
    ErrorPattern: "errors",
    GpuRole: "gpu_roles",
    PlainImage: "plain_images",
    VisualStudio: "visual_studio",
    Question: "questions",
}
_read: dict[type, tuple[object, ...]] = {}


def rows(record: type[Record]) -> tuple[Record, ...]:
    if record not in _read:
        path = os.path.join(SHIPPED, "diagnosis", f"{_FILES[record]}.csv")
        with open(path, encoding="utf-8") as file:
            _read[record] = tuple(row for _, row in read_table(record, file.read(), path))
    return _read[record]  # type: ignore[return-value]


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    for term in reversed(rows(Term)):
        pattern = pattern.replace(f"{{{term.name}}}", term.pattern)
    return re.compile(pattern.replace(" ?", r"\s*+").replace(" ", r"\s++"), re.ASCII)


def anchors_of(text: str) -> list[str]:
    return text.split("|") if text != "|" else [text]
