"""TOML whose strings know their places. tomllib does the parsing, but reports no positions.

So the text is parsed twice: as it is, and with each string value replaced by its number.
"""

import re
import tomllib
from typing import Any

from cudaplan.model.project import Span
from cudaplan.projects.strings import Located, Locator, error_at

_TOKEN = re.compile(
    r"""(?P<string>"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*')"""
    r"|#[^\r\n]*|[\[\]{}=\n]|[^\s\[\]{}=#\"']+",
    re.DOTALL,
)
_KEY_END = re.compile(r"[ \t]*[=.]")


def load(locator: Locator) -> dict[str, Any]:
    """The document, with a `Located` for each string value.

    The item of a string in an array is that string; of any other, the `key = value` that holds it.
    """
    text = locator.file.text
    text = f" {text[1:]}" if text.startswith("\ufeff") else text
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error), re.DOTALL)
        line = int(found[2]) if found and found[2] else locator.line(len(text.rstrip()))
        cause = found[1] if found else "a value is too long, or nested too deeply"
        raise error_at(locator.file.name, line, f"this is not valid TOML: {cause}.") from None
    strings = _strings(text)
    parts, done = [], 0
    for number, (token, _) in enumerate(strings):
        parts += [text[done : token.start], str(number)]
        done = token.end

    def located(value: Any, number: Any, in_array: bool) -> Any:
        if isinstance(value, dict):
            return {key: located(value[key], number[key], False) for key in value}
        if isinstance(value, list):
            return [located(*pair, True) for pair in zip(value, number, strict=True)]
        if not isinstance(value, str):
            return value
        token, statement = strings[number]
        place = locator.place(token, "flow") if in_array else locator.place(statement, "table")
        quotes = 3 if text.startswith(('"""', "'''"), token.start) else 1
        return locator.string(value, token.start + quotes, place._replace(line=locator.line(token.start)))

    result: dict[str, Any] = located(document, tomllib.loads("".join([*parts, text[done:]])), False)
    return result


def _strings(text: str) -> list[tuple[Span, Span]]:
    """Each string value of a valid document, and the statement that holds it."""
    found: list[tuple[Span, Span]] = []
    pending: list[Span] = []
    start, end, depth, in_value = None, 0, 0, False
    for token in _TOKEN.finditer(f"{text}\n"):
        word = token[0]
        if word == "\n" and not depth:
            found += [(string, Span(start or 0, end)) for string in pending]
            pending, start, in_value = [], None, False
        elif word[0] not in "#\n":
            start, end = token.start() if start is None else start, token.end()
            depth += (word in "[{") - (word in "]}")
            in_value |= word == "="
            if token["string"] and in_value and not _KEY_END.match(text, end):
                pending.append(Span(*token.span()))
    return found


def at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def strings(value: Any) -> list[Located]:
    """Those of an array, or the value alone."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Located)]


def string(table: Any, *keys: str) -> Located | None:
    value = at(table, *keys)
    return value if isinstance(value, Located) else None


def tables(value: Any) -> list[dict[str, Any]]:
    """Those of an array, or the value alone."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def pairs(table: Any, *keys: str) -> list[tuple[str, Any]]:
    value = at(table, *keys)
    return list(value.items()) if isinstance(value, dict) else []
