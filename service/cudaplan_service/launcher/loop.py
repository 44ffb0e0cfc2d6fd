"""Round after round: ask the scheduler what it holds, tell the server, and do as it says."""

import os
import re
import threading
from pathlib import Path

from pydantic import ValidationError

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan_service.jobs.messages import Launch, LaunchOrders, Offer, OfferedGpu, SchedulerState
from cudaplan_service.launcher.kubernetes import Kubernetes
from cudaplan_service.launcher.scheduler import Scheduler, WorkerSpec
from cudaplan_service.launcher.shared import SharedFolder
from cudaplan_service.launcher.slurm import Slurm
from cudaplan_service.settings import Settings
from cudaplan_service.worker.connection import ServerConnection, TokenRefusedError
from cudaplan_service.worker.daemon import log
from cudaplan_service.worker.loop import host_name

# Schedulers ask not to be polled hard.
_POLLS_A_ROUND = 5


class Launcher:
    def __init__(self, kind: str, server: str, token: str, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop = settings, stop
        own = settings.jobs.launcher
        name = own.name or (host_name() if kind == "slurm" else settings.jobs.kubernetes.namespace)
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?", name):
            raise InputError(
                f"{shown(name)} cannot name a launcher: set jobs.launcher.name to up to 30 of a-z, 0-9, -."
            )
        self.name = f"{kind}:{name}"
        self._scheduler: Scheduler = (
            Slurm(name, settings, token) if kind == "slurm" else Kubernetes(name, settings)
        )
        self._connection = ServerConnection(server, token, stop)
        self._offer = self._offered()
        self._submitted: list[str] = []
        self._refused: dict[str, str] = {}
        self._shared = None
        if own.shared_folder:
            if not os.path.isabs(own.shared_folder):
                raise InputError("Bad setting jobs.launcher.shared_folder: it must be an absolute path.")
            self._shared = SharedFolder(Path(own.shared_folder, f"{kind}-{name}"), server, settings, token)

    def close(self) -> None:
        """Jobs in the scheduler stay there; the next launcher of this name takes them over."""
        if self._shared:
            self._shared.close()
        self._connection.close()

    def serve(self) -> None:
        gpus = ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in self._offer.gpus) or "no GPU"
        log.info("Launcher %s for %s: %s", self.name, self._connection.server, gpus)
        logged = None
        while not self._stop.is_set():
            try:
                self.round()
                logged = None
            except TokenRefusedError:
                raise
            except (OutsideError, OSError) as error:
                if str(error) != logged:
                    log.warning("%s Trying again.", logged := str(error))
            self._stop.wait(_POLLS_A_ROUND * self._settings.jobs.poll_seconds)

    def round(self) -> None:
        """If the scheduler cannot be listed, nothing is said: a job that is not seen would count as lost."""
        preparing = self._shared.active() if self._shared else {}
        scheduler = SchedulerState(
            launcher=self.name,
            offers=(self._offer,),
            active=self._scheduler.active() | preparing,
            submitted=tuple(self._submitted),
            refused=self._refused,
            max_jobs=min(self._settings.jobs.launcher.max_jobs, 5000),
            prepares=bool(self._shared),
        )
        orders = self._connection.send("launches", scheduler, LaunchOrders)
        before, self._refused, self._submitted = self._refused, {}, []
        for ended in orders.stop:
            try:
                (self._shared if self._shared and ended in preparing else self._scheduler).stop(ended)
                log.info("Launch %s: stopped", ended)
            except OutsideError as error:
                log.warning("Launch %s: not stopped yet. %s", ended, error)
        for launch in orders.start:
            try:
                self._start(launch)
                self._submitted.append(launch.id)
                log.info("Job %s: launch %s, step %s", launch.job, launch.id, launch.step)
            except OutsideError as error:
                message = self._refused[launch.id] = str(error).replace(launch.token, "***")
                if message != before.get(launch.id):
                    log.warning("Job %s: not submitted. %s", launch.job, message)
        if self._shared:
            self._shared.remove_ended(orders.held)

    def _start(self, launch: Launch) -> None:
        if self._shared and launch.step == "prepare":
            self._shared.prepare(launch)
            return
        fitting = [
            key for key, gpu in self._scheduler.gpus.items() if str(gpu.capability) == launch.capability
        ]
        if launch.capability and not fitting:
            raise OutsideError(f"Its settings no longer hold a GPU of capability {launch.capability}.")
        named = [key for key in fitting if self._scheduler.gpus[key].name in launch.gpus]
        spec = WorkerSpec(
            launch=launch.id,
            gpu=next(iter(named or fitting), None),
            server=self._settings.jobs.launcher.worker_server or self._connection.server,
            token=launch.token,
            prepared=self._shared.of(launch.job) if self._shared and launch.step == "run" else None,
        )
        self._scheduler.start(spec)

    def _offered(self) -> Offer:
        own = self._settings.jobs.launcher
        gpus = tuple(
            OfferedGpu(name=g.name, capability=str(g.capability)) for g in self._scheduler.gpus.values()
        )
        try:
            return Offer(
                os="linux",
                machine=own.machine,
                driver=own.driver,
                gpus=gpus,
                sdists=self._settings.jobs.allow_sdists,
                cpu_jobs=own.cpu_jobs,
            )
        except ValidationError as error:
            raise InputError(f"Bad setting in [jobs.launcher]: {error.errors()[0]['msg']}.") from None
