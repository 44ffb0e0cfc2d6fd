"""Read the facts and the error lines that the tables describe."""

import re
from collections.abc import Iterator

from cudaplan.diagnosis.clues import Clues, Place, Symptom
from cudaplan.diagnosis.document import CleanDocument
from cudaplan.diagnosis.tables import CluePattern, ErrorPattern, GpuRole, anchors_of, compiled, rows

_MOST_OF_AN_ERROR = 8
_MOST_ROLES = 2000
_SENTENCE = 100
# People write before and after a long log, not inside it.
_PROSE_REACH = 50_000


def read_patterns(document: CleanDocument, clues: Clues) -> None:
    """Errors come first: the versions in them are what the failing program itself saw."""
    taken = bytearray(len(document.lower))
    for error in rows(ErrorPattern):
        # A file has not run yet: the words for failure in it are its own messages.
        if not document.kind or error.weight in ("fault", "context", "unrelated"):
            _read_error(error, document, clues, taken)
    taken_roles = 0
    for row in rows(CluePattern):
        if row.rank == ("prose" if document.kind else "file"):
            continue
        constant = dict(pair.split("=", 1) for pair in row.sets)
        for match in _matches(row.anchors, row.pattern, document, is_prose=row.rank == "prose"):
            facts = _take(match, document, taken)
            if facts is None or row.rank == "ignore":
                continue
            if "gpu" in facts and row.rank == "prose" and (taken_roles := taken_roles + 1) < _MOST_ROLES:
                facts["role"] = _role(document, match.start("gpu" if match["gpu"] else "gpu_2"))
            if "torch" in facts and row.rank == "prose" and (taken_roles := taken_roles + 1) < _MOST_ROLES:
                facts["role"] = _role(document, match.start())
            clues.add(constant | facts, row.rank, Place(document, *match.span()))


def _matches(
    anchors: str, pattern: str, document: CleanDocument, is_prose: bool = False
) -> Iterator[re.Match[str]]:
    # Compiling every pattern would take longer than reading a usual paste.
    if windows := document.near(anchors_of(anchors)):
        yield from document.search(compiled(pattern), windows, _PROSE_REACH if is_prose else None)


def _take(match: re.Match[str], document: CleanDocument, taken: bytearray) -> dict[str, str] | None:
    """The match's facts, or none where an earlier pattern has read all that text."""
    spans = {name: match.span(name) for name, value in match.groupdict().items() if value is not None}
    if spans and all(taken[start] for start, end in spans.values() if end > start):
        return None
    for start, end in spans.values():
        taken[start:end] = b"\1" * (end - start)
    return {
        name.rstrip("_23"): (document.plain if name.startswith("gpu") else document.lower)[start:end]
        for name, (start, end) in spans.items()
    }


def _read_error(error: ErrorPattern, document: CleanDocument, clues: Clues, taken: bytearray) -> None:
    latest: dict[str | None, Symptom] = {}
    is_said = error.weight == "complaint"
    for match in _matches(error.anchors, error.pattern, document, is_prose=is_said):
        if is_said and _is_doubted(match):
            continue
        place = Place(document, *match.span())
        entry = None
        if "entry" in match.re.groupindex and match["entry"] is not None:
            # As it was written: a full-width semicolon in an arch list is the fault itself.
            entry = document.text[slice(*match.span("entry"))]
        if entry in latest or len(latest) < _MOST_OF_AN_ERROR:
            latest[entry] = Symptom(error, entry, place)
        if match.lastindex and (facts := _take(match, document, taken)):
            clues.add(facts, "error", place)
    # A line that a more specific pattern has read is not a second symptom.
    earlier = [
        other.place
        for other in clues.symptoms
        if other.place.document is document and other.error.weight == "fault"
    ]
    clues.symptoms += [
        symptom._replace(solved=_is_solved(symptom.place))
        for symptom in latest.values()
        if not any(other.start <= symptom.place.start < other.end for other in earlier)
    ]


def _is_doubted(match: re.Match[str]) -> bool:
    """Whether the sentence asks, supposes or denies it."""
    start, end = match.span()
    return bool(
        compiled("{asked_after}").match(match.string, end, end + 2 * _SENTENCE)
        or compiled("{doubted_before}").search(match.string, max(start - _SENTENCE, 0), start)
    )


def _is_solved(place: Place) -> bool:
    text = place.document.lower
    return bool(
        compiled("{solved_after}").match(text, place.end, place.end + 2 * _SENTENCE)
        or compiled("{solved_before}").search(text, max(place.start - _SENTENCE, 0), place.start)
    )


def _role(document: CleanDocument, start: int) -> str:
    for row in rows(GpuRole):
        if compiled(row.pattern + r"\Z").search(document.lower, max(start - _SENTENCE, 0), start):
            return row.role
    return ""
