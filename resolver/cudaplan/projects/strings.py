"""A string of a file together with its place, which is what the parsers of single entries take."""

import re
from bisect import bisect_right
from itertools import takewhile
from typing import NamedTuple

from cudaplan.errors import InputError
from cudaplan.model.project import Layout, Place, ProjectFile, Span

LINE_END = re.compile(r"\r\n|\r|\n")


class Located(NamedTuple):
    value: str
    start: int
    literal: int
    """How many of the value's first characters stand in the file one for one."""
    place: Place

    def span(self, start: int = 0, end: int | None = None) -> Span | None:
        end = len(self.value) if end is None else end
        return Span(self.start + start, self.start + end) if end <= self.literal else None

    def part(self, start: int, end: int) -> "Located":
        return Located(self.value[start:end], self.start + start, self.literal - start, self.place)

    def error(self, cause: str) -> InputError:
        return error_at(self.place.file, self.place.line, cause)


class Locator:
    """Makes the places of one file."""

    def __init__(self, file: ProjectFile) -> None:
        self.file = file
        self._line_starts = [0, *(found.end() for found in LINE_END.finditer(file.text))]

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def place(self, item: Span, layout: Layout) -> Place:
        return Place(self.file.name, self.line(item.start), item, layout)

    def string(self, value: str, start: int, place: Place) -> Located:
        """A value that is written from `start` on, perhaps with escapes or folded lines."""
        written = self.file.text[start : start + len(value)]
        same = len(value) if written == value else len(list(takewhile(bool, map(str.__eq__, value, written))))
        return Located(value, start, same, place)

    def error(self, offset: int, cause: str) -> InputError:
        return error_at(self.file.name, self.line(offset), cause)


def error_at(file: str, line: int, cause: str) -> InputError:
    return InputError(f"{file}, line {line}: {cause}", field="project")
