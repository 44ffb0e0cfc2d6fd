"""Limits on a request, checked before a route reads it, and which requests count as heavy work."""

import json
import re
from itertools import islice
from typing import Any, Literal, NoReturn

from flask import Request, request
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, RequestURITooLarge

from cudaplan.errors import InputError

MAX_URL_BYTES = 8190
MAX_HEADER_BYTES = 64 * 1024
MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_NESTING = 64
# Parsed, a value takes up to a hundred times its bytes.
MAX_JSON_VALUES = 500_000
REFUSALS = {
    413: f"The body is over {MAX_BODY_BYTES // 2**20} MiB.",
    414: f"The URL is over {MAX_URL_BYTES:,} bytes. Use POST for more.",
    431: f"The headers are over {MAX_HEADER_BYTES // 1024} KiB.",
}

Weight = Literal["large", "slow"]
HEAVY_THREADS: dict[Weight, int] = {"large": 1, "slow": 2}

_STRING_OR_SEPARATOR = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([,\[{])', re.DOTALL)


def weight(path: str, query: str, body_bytes: int) -> Weight | None:
    """`large` work may take much of a process's memory, and `slow` work a second of its time."""
    # Workers must be heard in time, or they lose their leases. Their bodies are read only with a token.
    if "/v1/work/" in path or body_bytes > MAX_BODY_BYTES:
        return None
    # A few bytes of host ranges may stand for many nodes.
    if body_bytes > 128 * 1024 or path.endswith("/fleet"):
        return "large"
    reads_text = body_bytes > 4096 or path.endswith(("/diagnose", "/port"))
    judges_every_release = "/v1/packages/" in path or "constraints" in query
    return "slow" if reads_text or judges_every_release else None


class LimitedRequest(Request):
    # A body of unknown length is cut here in silence, so one byte more is read to tell that it is too long.
    max_content_length = MAX_BODY_BYTES + 1

    def on_json_loading_failed(self, e: ValueError | None) -> NoReturn:
        """Malformed JSON would otherwise reach validation as "no body", with a misleading message."""
        raise BadRequest(f"The body is not JSON: {e}.")


def check_size() -> None:
    if len(request.path) + len(request.query_string) > MAX_URL_BYTES:
        raise RequestURITooLarge(REFUSALS[414])
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise RequestEntityTooLarge(REFUSALS[413])


def check_body() -> None:
    if request.method != "POST" or not request.url_rule:
        return
    data = request.get_data()
    if len(data) > MAX_BODY_BYTES:
        raise RequestEntityTooLarge(REFUSALS[413])
    if not request.is_json:
        return
    if len(data) > MAX_JSON_VALUES and _has_too_many_values(data):
        raise InputError(f"The JSON holds over {MAX_JSON_VALUES:,} values. Send a long inventory as text.")
    try:
        too_deep = _is_too_deep(request.get_json())
    except RecursionError:
        too_deep = True
    if too_deep:
        raise BadRequest(f"The JSON is nested more than {MAX_NESTING} deep.")


def _has_too_many_values(data: bytes) -> bool:
    tokens = _STRING_OR_SEPARATOR.finditer(data.decode(json.detect_encoding(data), "replace"))
    # Each value follows a separator, and comes with at most two strings: its key and itself.
    return sum(1 for token in islice(tokens, 3 * MAX_JSON_VALUES + 3) if token.lastindex) > MAX_JSON_VALUES


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return False
    return True
