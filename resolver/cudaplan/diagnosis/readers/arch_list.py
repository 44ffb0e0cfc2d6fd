"""Find the arch list that the builds in a document see."""

import re
from bisect import bisect_right

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.clues import Clues, Place
from cudaplan.diagnosis.dockerfile import steps
from cudaplan.diagnosis.document import CleanDocument
from cudaplan.diagnosis.readers.dockerfile import build_steps
from cudaplan.diagnosis.readers.settings import VARIABLE, setting_at

_NAME = re.compile(VARIABLE.lower())
_UNSET = re.compile(
    r"torch_cuda_arch_list(?:\s+is\s+not\s+set|:?\s+(?:<not set>|none\b))|unset torch_cuda_arch_list"
)
_GENCODE = re.compile(r"-gencode[= ]arch=compute_\d+[af]?,code=\[?((?:sm|compute)_\d{2,3}[af]?)")


def read_arch_lists(document: CleanDocument, clues: Clues, catalog: Catalog) -> None:
    found = steps(document.plain)
    if not any(step.instruction == "RUN" for step in found) and document.kind != "Dockerfile":
        found = []
    for build in build_steps(document.plain, document.text, found, catalog):
        facts = {"syntax": "Dockerfile"} | ({"builds": "blind"} if build.builds else {})
        facts |= {} if build.arch_list is None else {"arch_list": build.arch_list}
        facts |= {} if build.lost is None else {"lost": build.lost}
        # One step that builds without the list spoils the image, whatever later steps and logs say.
        clues.add(facts, "error" if build.arch_list == "" else "tool", Place(document, *build.shown))
    mentions = document.near([VARIABLE.lower()])
    starts = [step.start for step in found]
    for match in document.search(_NAME, mentions):
        inside = bisect_right(starts, match.start())
        if inside and match.start() < found[inside - 1].end:
            continue
        if setting := setting_at(document.plain, document.text, match.start()):
            facts = {"arch_list": setting.value} | ({"syntax": setting.syntax} if setting.syntax else {})
            clues.add(facts, "command", Place(document, match.start(), setting.end))
    for match in document.search(_UNSET, mentions):
        clues.add({"arch_list": ""}, "command", Place(document, *match.span()))
    _read_flags(document, clues)


def _read_flags(document: CleanDocument, clues: Clues) -> None:
    """The targets on the last nvcc command line. torch's own list, in a dump, has `;` after `-gencode`."""
    last: list[re.Match[str]] = []
    for match in document.search(_GENCODE, document.near(["-gencode"])):
        if last and (match.start() - last[-1].end() > 3 or len(last) > 40):
            last = []
        last.append(match)
    if last:
        targets = " ".join(match[1] for match in last)
        clues.add({"compiled_targets": targets}, "command", Place(document, last[0].start(), last[-1].end()))
