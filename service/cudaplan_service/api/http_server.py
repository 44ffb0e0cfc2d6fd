"""One process's HTTP server: waitress, which reads a whole request before it gives it a thread."""

import ctypes
import gc
import logging
import platform
import socket
import time
from collections.abc import Callable
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.adjustments import Adjustments
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import TcpWSGIServer
from waitress.task import ErrorTask, ThreadedTaskDispatcher

from cudaplan_service.api import limits
from cudaplan_service.api.context import stopping
from cudaplan_service.api.logs import log_as_events
from cudaplan_service.api.problems import problem
from cudaplan_service.settings.server import ServerSettings

GRACE_SECONDS = 10
# Windows' select() takes 512 sockets; elsewhere each connection may also hold a file, of 1,024 in all.
MAX_CONNECTIONS = 480
# A request may take this many idle timeouts to arrive, so that one sent byte by byte ends too.
_TIMEOUTS_A_REQUEST = 4


class _Request(HTTPRequestParser):  # type: ignore[misc]
    def __init__(self, adjustments: Adjustments) -> None:
        super().__init__(adjustments)
        self.started = time.time()


class _Refusal(ErrorTask):  # type: ignore[misc]
    """What waitress itself refuses is problem+json too."""

    def execute(self) -> None:
        status = self.request.error.code
        if status == 431 and b"\n" not in self.request.header_plus[: limits.MAX_URL_BYTES]:
            status = 414
        response = problem(status, limits.REFUSALS.get(status, f"{self.request.error.body}."))
        self.status, self.content_length = response.status, response.content_length
        self.response_headers.append(("Content-Type", response.content_type))
        self.set_close_on_finish()
        self.write(response.get_data())


class _Connection(HTTPChannel):  # type: ignore[misc]
    parser_class = _Request
    error_task_class = _Refusal
    weight: limits.Weight | None = None

    def writable(self) -> bool:
        """A request's thread sends for itself. waitress would spin meanwhile, and keep the interpreter from it."""
        if self.requests:
            return bool(self.total_outbufs_len > self.adj.outbuf_high_watermark)
        return bool(super().writable())

    def service(self) -> None:
        is_large = self.weight == "large"
        super().service()
        if is_large:
            _release_memory()


def _release_memory() -> None:
    """Otherwise what a large request leaves behind, in cycles and in glibc's heaps, adds to the next one's."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class HttpServer(TcpWSGIServer):  # type: ignore[misc]
    channel_class = _Connection

    def __init__(self, app: Flask, listener: socket.socket, settings: ServerSettings) -> None:
        log_as_events(logging.getLogger("waitress"))
        logging.getLogger("waitress.queue").disabled = True
        adjustments = Adjustments(
            threads=settings.threads,
            backlog=2048,
            connection_limit=MAX_CONNECTIONS + 10,
            asyncore_use_poll=True,
            recv_bytes=limits.MAX_HEADER_BYTES // 2,
            max_request_header_size=limits.MAX_HEADER_BYTES,
            # waitress counts the framing of chunks too. The application holds the exact limit.
            max_request_body_size=2 * limits.MAX_BODY_BYTES,
            # Beyond this, what is on its way in or out waits in a nameless temporary file, and holds no thread.
            inbuf_overflow=64 * 1024,
            outbuf_overflow=64 * 1024,
            outbuf_high_watermark=2**30,
            log_socket_errors=False,
            clear_untrusted_proxy_headers=False,
            ident="cudaplan",
        )
        address = (listener.family, listener.type, listener.proto, listener.getsockname())
        super().__init__(app, _sock=listener, adj=adjustments, sockinfo=address, bind_socket=False)
        self._idle_seconds = settings.idle_seconds
        self._pools = {name: ThreadedTaskDispatcher() for name in limits.HEAVY_THREADS}
        for name, pool in self._pools.items():
            pool.set_thread_count(limits.HEAVY_THREADS[name])

    def add_task(self, connection: Any) -> None:
        """Heavy requests queue for threads of their own, so that the others never wait behind them."""
        request = connection.requests[0]
        weight = (
            None if request.error else limits.weight(request.path, request.query, len(request.body_rcv or ()))
        )
        connection.weight = weight
        (self._pools[weight] if weight else self.task_dispatcher).add_task(connection)

    def serve_while(self, alive: Callable[[], bool]) -> None:
        """Then take no more connections, end the long polls, and let the requests under way finish."""
        checked = 0.0
        while True:
            self._poll()
            if (now := time.time()) - checked > 0.2 or len(self.active_channels) > MAX_CONNECTIONS:
                checked = now
                self._close_stalled(now)
                if not alive():
                    break
        self.accepting = False
        stopping.set()
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline and any(
            each.requests or each.request or each.total_outbufs_len for each in self.active_channels.values()
        ):
            self._poll()

    def _poll(self) -> None:
        wasyncore.loop(timeout=0.2, use_poll=True, map=self._map, count=1)

    def _close_stalled(self, now: float) -> None:
        """Close those that wait too long for their client and, if there are too many, the longest silent."""
        waiting = [each for each in self.active_channels.values() if not each.requests]
        waiting.sort(key=lambda each: each.last_activity)
        surplus = len(self.active_channels) - MAX_CONNECTIONS
        for place, each in enumerate(waiting):
            slow = each.request and now - each.request.started > _TIMEOUTS_A_REQUEST * self._idle_seconds
            if place < surplus or slow or now - each.last_activity > self._idle_seconds:
                each.handle_close()
