"""The manual's pages, and in them each finding's explanation."""

import re
from pathlib import Path

_IN_WHEEL = Path(__file__).parent / "docs"
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "docs"


def page_text(name: str) -> str | None:
    """The Markdown of a page such as `findings`."""
    path = FOLDER / f"{name}.md"
    return (
        path.read_text(encoding="utf-8") if re.fullmatch(r"[a-z_-]{1,40}", name) and path.exists() else None
    )


def explanations() -> dict[str, str]:
    """By finding code, in the manual's order."""
    sections = re.findall(r"^### (\w+)\n(.*?)(?=^##+ |\Z)", page_text("findings") or "", re.M | re.S)
    return {code: text.strip() for code, text in sections}
