"""An edit as a patch."""

import difflib
import re


def unified_diff(path: str, before: str, after: str) -> str:
    """As `git apply` and `patch -p1` take it. Empty where nothing changed."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = difflib.unified_diff(old, new, f"a/{path}", f"b/{path}") if before != after else ()
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
