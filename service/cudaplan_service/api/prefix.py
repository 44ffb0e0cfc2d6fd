"""The path under which a proxy offers this server, for the addresses that the server writes."""

import re
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cudaplan_service.settings.server import PATH_PREFIX


def under_prefix(app: WSGIApplication, configured: str | None) -> WSGIApplication:
    """The setting, or else X-Forwarded-Prefix. The proxy may pass the prefix on in the path, or cut it off."""

    def prefixed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        prefix = configured or environ.get("HTTP_X_FORWARDED_PREFIX")
        if prefix and re.fullmatch(PATH_PREFIX, prefix):
            prefix = environ["SCRIPT_NAME"] = prefix.rstrip("/")
            if environ.get("PATH_INFO", "").startswith(f"{prefix}/"):
                environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix)
        return app(environ, start_response)

    return prefixed
