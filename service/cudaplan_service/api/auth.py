"""Bearer tokens at the HTTP edge. They are checked before a route reads its body."""

from collections.abc import Callable
from typing import Any, TypeVar

from flask import current_app, g, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from cudaplan_service.api.jobs import database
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
    given = request.authorization
    if not (given and given.type == "bearer" and given.token):
        raise Unauthorized(
            f"This needs a bearer token with the scope `{scope}`. `cudaplan token create` makes one.",
            www_authenticate=WWWAuthenticate("bearer"),
        )
    with database().reading() as tx:
        found = bearer_of(tx, given.token)
    if not found:
        challenge = WWWAuthenticate("bearer", {"error": "invalid_token"})
        raise Unauthorized("The token is unknown, or was revoked.", www_authenticate=challenge)
    if scope not in found.scopes:
        raise Forbidden(f"The token lacks the scope `{scope}`.")
    if found.job and found.job != (request.view_args or {}).get("id", found.job):
        raise Forbidden("The token is for another job.")
    g.bearer = found


def bearer() -> Bearer:
    found: Bearer = g.bearer
    return found
