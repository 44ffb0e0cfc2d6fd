"""What every route needs: the application's settings, and the JSON response."""

import threading

from flask import Response, current_app

from cudaplan.serialize import to_json
from cudaplan_service.settings import Settings

stopping = threading.Event()
"""Set once this process is told to stop: long polls then answer at once."""


def settings() -> Settings:
    found: Settings = current_app.extensions["settings"]
    return found


def json_response(result: object, status: int = 200) -> Response:
    """The same bytes as a command's `--json`."""
    return Response(to_json(result), status, content_type="application/json")
