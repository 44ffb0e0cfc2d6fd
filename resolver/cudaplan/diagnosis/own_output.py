"""The layout of what `cudaplan doctor` and `cudaplan diagnose` print, which people paste like any tool's output."""

import re

STACK_HEADING = "What was read"

_MARK = re.compile(rf"^ *{STACK_HEADING}:? *$", re.MULTILINE)
_ADVICE = re.compile(r" *(?:Fix(?: \([\w.]+\))?|Also|Findings|Missing|A setup that works: .*?|Shown by):? *")
_LONGEST = 1_000_000


def advice_lines(text: str) -> set[int]:
    """The numbers of the lines that advise: the versions in them are not the installed ones."""
    if len(text) > _LONGEST or STACK_HEADING not in text or not _MARK.search(text):
        return set()
    numbers, advises = set(), False
    for number, line in enumerate(text.split("\n"), 1):
        if _ADVICE.fullmatch(line):
            advises = True
        elif line[:1].strip() or _MARK.fullmatch(line):
            advises = False
        if advises:
            numbers.add(number)
    return numbers
