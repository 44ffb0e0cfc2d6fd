"""Do one job: the only place where the worker calls `lock` and `verify`."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cudaplan.errors import InputError, OutsideError
from cudaplan_service.jobs.messages import Assignment, Outcome, Prepared, Receipt, Solved, Step
from cudaplan_service.jobs.policy import check_allowed
from cudaplan_service.processes import Log
from cudaplan_service.settings import Settings
from cudaplan_service.solve import locking
from cudaplan_service.solve.result import Lock
from cudaplan_service.verify import pipeline
from cudaplan_service.verify.options import Options
from cudaplan_service.verify.report import Progress, Report
from cudaplan_service.worker.connection import ServerConnection
from cudaplan_service.worker.hardware import Hardware
from cudaplan_service.worker.heartbeat import HeartbeatSender


@dataclass(frozen=True, kw_only=True)
class Task:
    job: Assignment
    lease: str
    settings: Settings
    hardware: Hardware
    connection: ServerConnection
    heartbeat: HeartbeatSender
    secrets: tuple[str, ...]
    step: Step
    folder: Path | None
    """Where `prepare` leaves the environment, and `run` finds it."""

    def do(self) -> Outcome | Prepared | None:
        """What to tell the server; None where it has already finished the job with an earlier result."""
        if self.step == "run" and self.folder:
            report = pipeline.run_kept(
                self.folder,
                self.settings,
                device=self.hardware.device_for(self.job),
                secrets=self.secrets,
                progress=self.heartbeat.report,
                cancel=self.heartbeat.cancel,
            )
            return Outcome(lease=self.lease, report=report)
        check_allowed(self.settings.resolver.understand(self.job.request).understood, self.settings)
        # Solving comes first, and apart, because only the lock can tell whether the rest was done before.
        started, log = time.monotonic(), Log(self.settings.verify.log_characters)
        lock = self._lock(log)
        if self.job.kind == "lock":
            return Outcome(lease=self.lease, lock=lock)
        seconds = round(time.monotonic() - started, 1)
        if self._was_tried(lock):
            return None
        report = self._verify(lock)
        solve, *rest = report.stages
        report = replace(report, stages=(replace(solve, seconds=seconds, log=log.text), *rest))
        if self.step != "prepare":
            return Outcome(lease=self.lease, report=report)
        if report.verdict == "built":
            return Prepared(lease=self.lease, stages=report.stages[:-1])
        return Outcome(lease=self.lease, report=replace(report, depth="run"))

    @property
    def _allow_sdists(self) -> bool:
        return self.job.allow_sdists and self.settings.jobs.allow_sdists

    def _lock(self, log: Log) -> Lock:
        def on_line(line: str) -> None:
            log.write(line)
            self.heartbeat.report(Progress(stage="solve", line=line))

        self.heartbeat.report(Progress(stage="solve"))
        return locking.lock(
            self.job.request,
            self.settings,
            allow_sdists=self._allow_sdists,
            refresh=self.job.forced,
            secrets=self.secrets,
            progress=on_line,
            cancel=self.heartbeat.cancel,
        )

    def _was_tried(self, lock: Lock) -> bool:
        if self.job.forced or self.step == "prepare" or not (lock.digest and lock.plan):
            return False
        solved = Solved(lease=self.lease, lock=lock.digest, plan=lock.plan, driver=self.hardware.offer.driver)
        with suppress(OutsideError, InputError):
            return self.connection.send(f"{self.job.id}/solved", solved, Receipt).status == "reused"
        return False

    def _verify(self, lock: Lock) -> Report:
        runs = self.job.depth == "run" and self.step != "prepare"
        options = Options(
            depth="run" if runs else "build",
            capability=self.job.capability,
            device=self.hardware.device_for(self.job) if runs else None,
            lock=lock,
            keep=self.folder,
            allow_sdists=self._allow_sdists,
            secrets=self.secrets,
        )
        return pipeline.verify(
            self.job.request,
            self.settings,
            options,
            progress=self.heartbeat.report,
            cancel=self.heartbeat.cancel,
        )
