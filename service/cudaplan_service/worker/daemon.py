"""What the worker and the launcher share as processes: a log, an orderly stop, and privacy from children."""

import ctypes
import logging
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

_PR_SET_DUMPABLE = 4

log = logging.getLogger("cudaplan.worker")


def run_until_stopped(work: Callable[[threading.Event], None]) -> None:
    """Run `work`; Ctrl-C or SIGTERM sets the event that it is given."""
    _hide_from_children()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    stop, signals = threading.Event(), []
    before = {
        number: signal.signal(number, lambda number, _: signals.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        # The handler only takes a note: setting an event there could deadlock on the event's own lock.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(work, stop)
            while not wait([running], 0.1).done:
                if signals:
                    stop.set()
            running.result()
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
        log.removeHandler(handler)


def _hide_from_children() -> None:
    """Installs run as this same user, and could otherwise read the token in /proc/PID/environ and /proc/PID/mem."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
