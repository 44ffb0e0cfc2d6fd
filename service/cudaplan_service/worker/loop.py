"""Claim a job, do it, deliver the result, and again."""

import math
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cudaplan.errors import CudaplanError, InputError, OutsideError
from cudaplan_service.jobs.messages import (
    Assignment,
    Claim,
    Claimed,
    Leased,
    Outcome,
    Prepared,
    Receipt,
    Step,
)
from cudaplan_service.processes import CancelledError, Log
from cudaplan_service.settings import Settings
from cudaplan_service.worker.connection import JobLostError, ServerConnection, TokenRefusedError
from cudaplan_service.worker.daemon import log
from cudaplan_service.worker.hardware import Hardware, detect_hardware
from cudaplan_service.worker.heartbeat import HeartbeatSender
from cudaplan_service.worker.outbox import Outbox
from cudaplan_service.worker.task import Task

# A driver may be upgraded, or a GPU fall off the bus, while a worker runs for months.
_DETECT_SECONDS = 60
# A worker that must exit, to free its GPU, cannot wait for the server for ever.
_ONE_SHOT_DELIVERY_SECONDS = 1800


def host_name() -> str:
    return (
        re.sub(r"[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower()).strip("-")[:30] or "host"
    )


class Worker:
    def __init__(
        self, server: str, token: str, settings: Settings, stop: threading.Event, hidden: Sequence[str] = ()
    ) -> None:
        """`hidden` are further secrets that no tool may see."""
        self._settings, self._stop = settings, stop
        self._connection = ServerConnection(server, token, stop, settings.jobs.poll_seconds)
        self._secrets = (token, *hidden)
        self._outbox = Outbox(settings.home, self._connection.server)
        # In containers every worker is process 1, and two may have one host name.
        self._name = f"{host_name()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._detected: tuple[float, Hardware] | None = None

    def close(self) -> None:
        self._connection.close()

    def serve(self) -> None:
        """Work until told to stop. Only a refused token ends it sooner."""
        try:
            self.send_outbox(math.inf)
            while not self._stop.is_set():
                if not self.take_one(math.inf):
                    self._stop.wait(self._settings.jobs.poll_seconds)
        except OutsideError:
            if not self._stop.is_set():
                raise

    def send_outbox(self, timeout: float) -> None:
        for job, outcome in self._outbox:
            self._deliver(job, outcome, timeout)

    def take_one(self, timeout: float, step: Step = "whole", folder: Path | None = None) -> bool:
        """Do the next job, if there is one. The server is given `timeout` seconds to answer the claim."""
        hardware, lease = self._hardware(), secrets.token_hex(16)
        claim = Claim(worker=self._name, lease=lease, offer=hardware.offer)
        try:
            job = self._connection.send_with_retries("claims", claim, Claimed, timeout).job
        except JobLostError as error:
            raise OutsideError(str(error)) from None
        if not job:
            return False
        log.info("Job %s: %s", job.id, _described(job))
        with HeartbeatSender(self._connection, job, lease, self._stop) as heartbeat:
            task = Task(
                job=job,
                lease=lease,
                settings=self._settings,
                hardware=hardware,
                connection=self._connection,
                heartbeat=heartbeat,
                secrets=(*self._secrets, lease),
                step=step,
                folder=folder,
            )
            if result := self._attempt(task):
                if isinstance(result, Outcome):
                    self._outbox.put(job.id, result)
                self._deliver(job.id, result, max(timeout, _ONE_SHOT_DELIVERY_SECONDS))
        return True

    def _hardware(self) -> Hardware:
        before = self._detected
        if before and time.monotonic() - before[0] < _DETECT_SECONDS:
            return before[1]
        hardware = detect_hardware(self._settings)
        self._detected = (time.monotonic(), hardware)
        if not before or before[1].offer != hardware.offer:
            log.info("Worker %s for %s: %s", self._name, self._connection.server, hardware)
        return hardware

    def _attempt(self, task: Task) -> Outcome | Prepared | None:
        job = task.job.id
        try:
            result = task.do()
            if not result:
                log.info("Job %s: the server has a fresh result for the same lock", job)
            return result
        except (CancelledError, JobLostError) as error:
            log.info("Job %s: stopped. %s", job, task.heartbeat.refusal or error)
            if self._stop.is_set():
                with suppress(CudaplanError):
                    self._connection.send(f"{job}/release", Leased(lease=task.lease), Receipt)
            return None
        except (CudaplanError, OSError) as error:
            message = str(error)
        except Exception as error:
            # One job's surprise must not take the worker away from all the others.
            log.exception("Job %s: a fault in cudaplan", job)
            message = f"A fault in cudaplan: {type(error).__name__}: {error}"
        message = Log(secrets=task.secrets).clean(message)
        log.warning("Job %s: %s", job, message)
        return Outcome(lease=task.lease, error=f"Inconclusive: {message}")

    def _deliver(self, job: str, result: Outcome | Prepared, timeout: float) -> None:
        if isinstance(result, Prepared):
            # The token ends with this step, so a refusal means that an earlier try had got through.
            with suppress(JobLostError, TokenRefusedError):
                self._connection.send_with_retries(f"{job}/prepared", result, Receipt, timeout)
                log.info("Job %s: prepared", job)
            return
        try:
            try:
                receipt = self._connection.send_with_retries(f"{job}/result", result, Receipt, timeout)
            except InputError as error:
                instead = Outcome(lease=result.lease, error=f"Inconclusive: the result was refused: {error}")
                receipt = self._connection.send_with_retries(f"{job}/result", instead, Receipt, timeout)
            log.info("Job %s: result %s", job, receipt.status)
        except JobLostError as error:
            log.warning("Job %s: result not taken. %s", job, error)
        self._outbox.drop(job, result)


def _described(job: Assignment) -> str:
    what = "lock" if job.kind == "lock" else f"verify {job.capability} to depth {job.depth}"
    return f"{what}, for {', '.join(job.request.gpus)}, torch {job.request.torch or 'newest'}"
