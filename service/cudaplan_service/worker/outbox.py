"""Results that the server has not acknowledged yet, on disk, so that they outlive this process too."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudaplan.serialize import to_json
from cudaplan_service.jobs.credentials import write_private
from cudaplan_service.jobs.messages import Outcome
from cudaplan_service.worker.daemon import log


class Outbox:
    """Workers may share one: a result that two of them send counts once."""

    def __init__(self, home: str, server: str) -> None:
        self._folder = Path(home, "outbox", hashlib.sha256(server.encode()).hexdigest()[:16])

    def put(self, job: str, outcome: Outcome) -> None:
        try:
            write_private(self._path(job, outcome), to_json(outcome))
        except OSError as error:
            log.warning("Job %s: the result is kept only in memory: %s", job, error)

    def drop(self, job: str, outcome: Outcome) -> None:
        with suppress(OSError):
            self._path(job, outcome).unlink()

    def __iter__(self) -> Iterator[tuple[str, Outcome]]:
        for path in sorted(self._folder.glob("*.json")):
            with suppress(OSError, ValueError):
                yield path.name.partition(".")[0], Outcome.model_validate(json.loads(path.read_bytes()))

    def _path(self, job: str, outcome: Outcome) -> Path:
        return self._folder / f"{job}.{hashlib.sha256(outcome.lease.encode()).hexdigest()[:8]}.json"
