"""What happens around every request: an id, the rate limit, a log line and the metrics."""

import random
import re
import time
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cudaplan_service.api.logs import REQUEST_ID, write_event
from cudaplan_service.api.metrics import Metrics
from cudaplan_service.api.problems import problem
from cudaplan_service.api.rate import RateLimit
from cudaplan_service.settings.server import ServerSettings

_GIVEN_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"))


class Observed:
    """WSGI middleware. It logs the route and never the query or body, which hold users' text."""

    def __init__(self, app: WSGIApplication, settings: ServerSettings, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics
        self.log_requests = settings.log_requests
        self.rate = RateLimit(settings.rate_limit)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        started = time.perf_counter()
        given = environ.get("HTTP_X_REQUEST_ID")
        request_id = environ[REQUEST_ID] = (
            given if given and _GIVEN_ID.fullmatch(given) else random.randbytes(8).hex()
        )
        client = environ.get("REMOTE_ADDR", "")

        def respond(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            headers += (("X-Request-ID", request_id), ("X-Content-Type-Options", "nosniff"))
            rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
            # Labels come from closed sets, so that no client can make the metrics grow.
            route = rule.rule if rule else "none"
            method = environ["REQUEST_METHOD"] if environ["REQUEST_METHOD"] in _METHODS else "other"
            seconds = time.perf_counter() - started
            self.metrics.record(method, route, status[:3], seconds)
            if self.log_requests:
                write_event(
                    "info",
                    "request",
                    request_id=request_id,
                    client=client,
                    method=method,
                    route=route,
                    status=int(status[:3]),
                    ms=round(seconds * 1000, 1),
                )
            return start_response(status, headers, exc_info)

        if environ.get("PATH_INFO", "").startswith("/v1/") and not self.rate.allows(client):
            refusal = problem(429, f"Over {self.rate.per_second:g} requests a second from one address.")
            refusal.headers["Retry-After"] = "1"
            return refusal(environ, respond)
        return self.app(environ, respond)
