"""Renew a job's lease while it runs, and pass its progress on."""

import threading
import time
from collections import deque
from typing import Self

from cudaplan.errors import InputError, OutsideError
from cudaplan_service.jobs.messages import Assignment, Heartbeat, JobProgress, Receipt
from cudaplan_service.verify.report import Progress, Stage, StageName
from cudaplan_service.worker.connection import JobLostError, ServerConnection, TokenRefusedError

_LIVE_LINES = 40
_PROGRESS_SECONDS = 2.0
_QUIET_SECONDS = 10.0


class HeartbeatSender:
    """A server that cannot be reached does not stop the work: it may be back before the result is."""

    def __init__(
        self, connection: ServerConnection, job: Assignment, lease: str, stop: threading.Event
    ) -> None:
        self.cancel = threading.Event()
        self.refusal: str | None = None
        """Why the server took the job away, if it did."""
        self._connection, self._job, self._lease, self._stop = connection, job, lease, stop
        self._stage: StageName | None = None
        self._lines: deque[str] = deque(maxlen=_LIVE_LINES)
        self._stages: dict[StageName, Stage] = {}
        self._changes = self._sent = 0
        self._lock = threading.Lock()
        self._done = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._send_until_done, name="heartbeat", daemon=True).start()
        threading.Thread(target=self._cancel_on_stop, name="stop", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()

    def report(self, progress: Progress) -> None:
        with self._lock:
            if progress.stage != self._stage:
                self._lines.clear()
            self._stage = progress.stage
            if progress.line:
                self._lines.append(progress.line)
            if progress.finished:
                self._stages[progress.stage] = progress.finished
            self._changes += 1

    def _cancel_on_stop(self) -> None:
        while not self._done.wait(0.1):
            if self._stop.is_set():
                self.cancel.set()

    def _send_until_done(self) -> None:
        quiet = min(self._job.lease_seconds / 4, _QUIET_SECONDS)
        last = time.monotonic()
        while not self._done.wait(min(quiet, _PROGRESS_SECONDS)):
            if self._changes == self._sent and time.monotonic() - last < quiet:
                continue
            try:
                self._send()
                last = time.monotonic()
            except (JobLostError, TokenRefusedError) as error:
                self.refusal = str(error)
                self.cancel.set()
                return
            except InputError:
                # The progress was refused; the next beat goes without it.
                self._sent = self._changes
            except OutsideError:
                pass

    def _send(self) -> None:
        with self._lock:
            changes = self._changes
            progress = JobProgress(
                stage=self._stage, log="\n".join(self._lines), stages=tuple(self._stages.values())
            )
        beat = Heartbeat(lease=self._lease, progress=progress if changes != self._sent else None)
        self._connection.send(f"{self._job.id}/heartbeat", beat, Receipt)
        self._sent = changes
