"""Every error is an RFC 9457 problem+json."""

from collections.abc import Iterable
from functools import partial
from http import HTTPStatus
from typing import Any

from flask import Flask, Response, request
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import HTTPException

from cudaplan.errors import FileRefusedError, InputError, OutsideError, shown
from cudaplan_service.jobs.errors import JobStateError, NoSuchJobError, QueueFullError, ResultTooLargeError

MEDIA_TYPE = "application/problem+json"
_STATUSES = {
    NoSuchJobError: 404,
    FileRefusedError: 409,
    JobStateError: 409,
    ResultTooLargeError: 413,
    QueueFullError: 429,
    OutsideError: 503,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(None, description="The field of the request that is at fault.")
    candidates: list[str] = Field([], description="The nearest valid values.")


def problem(status: int, detail: str, field: str | None = None, candidates: Iterable[str] = ()) -> Response:
    # A lone surrogate in a user's text cannot be written as UTF-8.
    detail, field = (text and text.encode(errors="replace").decode() for text in (detail, field))  # type: ignore[assignment]
    body = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=detail,
        field=field,
        candidates=list(candidates),
    )
    return Response(body.model_dump_json() + "\n", status, content_type=MEDIA_TYPE)


def described(*statuses: int) -> dict[int | str, Any]:
    """These problems, for a route's `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def invalid(error: ValidationError) -> Response:
    first = error.errors(include_url=False)[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return _bad_input(cause)
    if not first["loc"]:
        if not request.is_json:
            return problem(415, "Send a JSON object, with Content-Type: application/json.")
        return problem(422, f"The body must be a JSON object: {first['msg']}.")
    field = ".".join(map(str, first["loc"]))
    if first["type"] == "string_type" and isinstance(first["input"], float | int):
        return problem(422, f'`{field}` must be a string such as "1.10": as a number, 1.10 is 1.1.', field)
    return problem(422, f"{shown(field)}: {first['msg']}.", field)


def _bad_input(error: InputError) -> Response:
    return problem(422, str(error), error.field, error.candidates)


def _refusal(status: int, error: Exception) -> Response:
    response = problem(status, str(error))
    if status == 429:
        response.headers["Retry-After"] = "60"
    return response


def _http_error(error: HTTPException) -> Response:
    if isinstance(error.response, Response):
        return error.response
    response = problem(error.code or 500, error.description or "")
    for name, value in error.get_headers():
        if name != "Content-Type":
            response.headers[name] = value
    return response


def register(app: Flask) -> None:
    app.register_error_handler(InputError, _bad_input)
    for kind, status in _STATUSES.items():
        app.register_error_handler(kind, partial(_refusal, status))
    app.register_error_handler(HTTPException, _http_error)
