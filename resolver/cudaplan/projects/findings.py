"""What the user has to know of a project's files, whichever command reads them."""

from collections.abc import Iterable, Iterator

from cudaplan.credentials import redact_addresses
from cudaplan.errors import shown
from cudaplan.model.answer import Finding
from cudaplan.model.project import Project
from cudaplan.projects.pep508 import is_remote

_MOST_NAMED = 12


def listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def missing_includes(project: Project) -> Iterator[Finding]:
    for include in project.includes:
        state = "is an address, and nothing is fetched" if is_remote(include.path) else "is missing"
        yield Finding(
            code="missing_include",
            severity="warning",
            message=f"{include.place.file}, line {include.place.line}: the included file "
            f"{shown(redact_addresses(include.path), 200)} {state}, so its pins were not seen.",
            fix="Give that file too, under the name that the line uses.",
        )


def left_out(texts: Iterable[str]) -> Finding:
    return Finding(
        code="left_out",
        severity="warning",
        message=f"A plan cannot hold these parts of the project: {listed(map(redact_addresses, texts))}.",
        fix="Install them afterwards, or use `cudaplan port`, which keeps every line.",
    )
