"""An edit as a patch."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator


class _InOrder(difflib.SequenceMatcher[str]):
    """Edits never reorder lines, so one pass aligns them. difflib's own search is quadratic on a long export."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new = self._old, self._new
        surplus = Counter(new)
        surplus.subtract(old)
        blocks: list[difflib.Match] = []
        here = there = 0
        while here < len(old) and there < len(new):
            if old[here] == new[there]:
                continues = blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == (
                    here,
                    there,
                )
                size = blocks.pop().size if continues else 0
                blocks.append(difflib.Match(here - size, there - size, size + 1))
                here, there = here + 1, there + 1
            elif surplus[new[there]] > 0:
                surplus[new[there]] -= 1
                there += 1
            else:
                surplus[old[here]] += 1
                here += 1
        return [*blocks, difflib.Match(len(old), len(new), 0)]


def unified_diff(path: str, before: str, after: str) -> str:
    """As `git apply` and `patch -p1` take it. Empty where nothing changed."""
    if before == after:
        return ""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = (f"--- a/{path}\n", f"+++ b/{path}\n", *_hunks(old, new))
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _InOrder(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@\n"
        for kind, old_start, old_end, new_start, new_end in group:
            yield from (f"{' ' if kind == 'equal' else '-'}{line}" for line in old[old_start:old_end])
            yield from (f"+{line}" for line in new[new_start:new_end] if kind != "equal")


def _range(start: int, end: int) -> str:
    return f"{start + 1}" if end - start == 1 else f"{start + (end > start)},{end - start}"
