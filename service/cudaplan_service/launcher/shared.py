"""The shared folder, where the launcher's own host does the stages before `run`."""

import re
import shutil
import threading
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from cudaplan.errors import CudaplanError, InputError
from cudaplan_service.jobs.messages import Launch
from cudaplan_service.settings import Settings
from cudaplan_service.worker.daemon import log
from cudaplan_service.worker.loop import Worker


class SharedFolder:
    def __init__(self, root: Path, server: str, settings: Settings, secret: str) -> None:
        """Everything under `root` is this launcher's to delete. `secret` is its token, which no install may see."""
        self._root, self._server, self._settings, self._secret = root, server, settings, secret
        self._running: dict[str, tuple[str, threading.Thread, threading.Event]] = {}
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Bad setting jobs.launcher.shared_folder: {root}: {error.strerror}.") from None

    def of(self, job: str) -> Path:
        return self._root / job

    def active(self) -> dict[str, str]:
        self._running = {launch: work for launch, work in self._running.items() if work[1].is_alive()}
        return dict.fromkeys(self._running, "the stages before `run` are starting on the launcher's host")

    def prepare(self, launch: Launch) -> None:
        stop = threading.Event()
        thread = threading.Thread(target=self._work, args=(launch, stop), name=f"prepare-{launch.job}")
        earlier = [work for work in self._running.values() if work[0] == launch.job]
        # An attempt that lost its lease may still be writing in the folder.
        for _, other, stop_other in earlier:
            stop_other.set()
            other.join()
        self._running[launch.id] = (launch.job, thread, stop)
        thread.start()

    def stop(self, launch: str) -> None:
        self._running[launch][2].set()

    def close(self) -> None:
        for _, thread, stop in self._running.values():
            stop.set()
            thread.join()

    def remove_ended(self, held: Collection[str]) -> None:
        """Remove the environments of jobs that have ended."""
        needed = {*held, *(job for job, _, _ in self._running.values())}
        for folder in self._root.iterdir():
            if re.fullmatch(r"[0-9a-f]{20}", folder.name) and folder.name not in needed:
                shutil.rmtree(folder, ignore_errors=True)

    def _work(self, launch: Launch, stop: threading.Event) -> None:
        shutil.rmtree(self.of(launch.job), ignore_errors=True)
        try:
            with closing(Worker(self._server, launch.token, self._settings, stop, [self._secret])) as worker:
                worker.take_one(300, "prepare", self.of(launch.job))
        except CudaplanError as error:
            log.warning("Job %s: not prepared. %s", launch.job, error)
