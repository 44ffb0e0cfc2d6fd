"""Run the application in a production WSGI server: gunicorn, or waitress on Windows."""

import gc
import logging
import os
import shutil
import socket
import sys
import tempfile

from flask import Flask

from cudaplan.errors import OutsideError
from cudaplan_service.api.logs import log_as_events
from cudaplan_service.api.metrics import SHARED_FOLDER
from cudaplan_service.settings.server import ServerSettings


def listen(host: str, port: int) -> socket.socket:
    """Bind here rather than in the server, so that a port in use is one clear error."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise OutsideError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def serve(app: Flask, host: str, port: int, settings: ServerSettings) -> None:
    listener = listen(host, port)
    shown = f"[{host}]" if ":" in host else host
    print(f"cudaplan is serving at http://{shown}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    if sys.platform == "win32":
        import waitress

        waitress.serve(app, sockets=[listener], threads=settings.threads)
    else:
        _gunicorn(app, listener, settings)


def _gunicorn(app: Flask, listener: socket.socket, settings: ServerSettings) -> None:
    from gunicorn.app.base import BaseApplication

    shared = os.environ[SHARED_FOLDER] = tempfile.mkdtemp(prefix="cudaplan-metrics-")
    options = {
        "on_starting": lambda _: log_as_events(logging.getLogger("gunicorn.error")),
        "on_exit": lambda _: shutil.rmtree(shared, ignore_errors=True),
        "bind": f"fd://{listener.detach()}",
        "workers": settings.processes,
        "threads": settings.threads,
        "worker_class": "gthread",
        "graceful_timeout": 10,
        "limit_request_line": 8190,
        "loglevel": "warning",
        "control_socket_disable": True,
    }

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in options.items():
                if name in self.cfg.settings:
                    self.cfg.set(name, value)

        def load(self) -> Flask:
            return app

    # What is loaded so far lives as long as the server: the collector need not visit it, or copy its pages.
    gc.freeze()
    Server().run()
