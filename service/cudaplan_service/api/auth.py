"""Bearer tokens at the HTTP edge. They are checked before a route reads its body."""

from collections.abc import Callable
from typing import Any, TypeVar

from flask import current_app, g, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from cudaplan_service.api.context import settings
from cudaplan_service.api.jobs import database
from cudaplan_service.jobs.messages import Kind
from cudaplan_service.jobs.reading import is_private
from cudaplan_service.jobs.tokens import Bearer, bearer_of

SECURITY: list[dict[str, list[Any]]] = [{"token": []}]

View = TypeVar("View", bound=Callable[..., Any])


def needs_scope(scope: str) -> Callable[[View], View]:
    """Mark a view for `check_token`."""

    def mark(view: View) -> View:
        vars(view)["scope"] = scope
        return view

    return mark


def check_token() -> None:
    scope = getattr(current_app.view_functions.get(request.endpoint or ""), "scope", None)
    if scope is None or request.method == "OPTIONS":
        return
    found = _required(f"This needs a bearer token with the scope `{scope}`.")
    if scope not in found.scopes:
        raise Forbidden(f"The token lacks the scope `{scope}`.")
    if found.job and found.job != (request.view_args or {}).get("id", found.job):
        raise Forbidden("The token is for another job.")
    g.bearer = found


def bearer() -> Bearer:
    found: Bearer = g.bearer
    return found


def check_reader() -> bool:
    """Refuse a reader with no token where the settings say so. True if private jobs may be shown."""
    if settings().jobs.require_token:
        _required_reader("On this server, reading jobs needs a bearer token.")
        return True
    found = _presented()
    return bool(found and not found.job)


def check_reader_of(kind: Kind, submission: str) -> None:
    if check_reader():
        return
    with database().reading() as tx:
        private = is_private(tx, kind, submission)
    if private:
        _required_reader("This job came from a project's files, so reading it needs a bearer token.")


def _required_reader(why: str) -> None:
    """Any scope will do, but not the token that a launcher gave to one worker."""
    if _required(why).job:
        raise Forbidden("The token is for one worker's own job.")


def _required(why: str) -> Bearer:
    if found := _presented():
        return found
    if _secret():
        challenge = WWWAuthenticate("bearer", {"error": "invalid_token"})
        raise Unauthorized("The token is unknown, or was revoked.", www_authenticate=challenge)
    raise Unauthorized(
        f"{why} `cudaplan token create` makes one.", www_authenticate=WWWAuthenticate("bearer")
    )


def _presented() -> Bearer | None:
    if not (secret := _secret()):
        return None
    with database().reading() as tx:
        return bearer_of(tx, secret)


def _secret() -> str | None:
    given = request.authorization
    return given.token if given and given.type == "bearer" else None
