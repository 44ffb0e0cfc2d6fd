"""Several server processes on one socket. gunicorn starts them, and replaces one that dies or hangs."""

import gc
import logging
import os
import shutil
import socket
import tempfile

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.workers.base import Worker

from cudaplan_service.api.http_server import GRACE_SECONDS, HttpServer
from cudaplan_service.api.logs import log_as_events
from cudaplan_service.api.metrics import SHARED_FOLDER
from cudaplan_service.settings.server import ServerSettings


def supervise(app: Flask, listener: socket.socket, settings: ServerSettings) -> None:
    class Process(Worker):  # type: ignore[misc]
        def run(self) -> None:
            HttpServer(app, self.sockets[0].sock, settings).serve_while(self._wanted)

        def _wanted(self) -> bool:
            self.notify()
            return bool(self.alive and self.ppid == os.getppid())

    shared = os.environ[SHARED_FOLDER] = tempfile.mkdtemp(prefix="cudaplan-metrics-")
    options = {
        "on_starting": lambda _: log_as_events(logging.getLogger("gunicorn.error")),
        "on_exit": lambda _: shutil.rmtree(shared, ignore_errors=True),
        "bind": f"fd://{listener.detach()}",
        "workers": settings.processes,
        "worker_class": Process,
        "graceful_timeout": GRACE_SECONDS + 1,
        "loglevel": "warning",
        "control_socket_disable": True,
    }

    class Supervisor(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in options.items():
                if name in self.cfg.settings:
                    self.cfg.set(name, value)

        def load(self) -> Flask:
            return app

    # What is loaded so far lives as long as the server: the collector need not visit it, or copy its pages.
    gc.freeze()
    Supervisor().run()
