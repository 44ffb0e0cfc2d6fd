"""One parser for each format of dependency file. Each gives a `Project`, and reads only the text it is given."""

from cudaplan.projects.reading import MAX_DEPTH, MAX_FILES, MAX_SIZE, format_of, parse, read_project
from cudaplan.projects.target import Platform, applies, entries_for, indexes_for, variant_of

__all__ = [
    "MAX_DEPTH",
    "MAX_FILES",
    "MAX_SIZE",
    "Platform",
    "applies",
    "entries_for",
    "format_of",
    "indexes_for",
    "parse",
    "read_project",
    "variant_of",
]
