"""What the launcher needs of a scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.model.hardware import Gpu
from cudaplan.request.names import find_gpu


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    """One worker to start."""

    launch: str
    gpu: str | None
    """A key of the scheduler's `gpus`; None where no GPU is needed."""
    server: str
    token: str = field(repr=False)
    prepared: Path | None

    @property
    def arguments(self) -> list[str]:
        """The worker's command line, after `cudaplan`. The token is never on it."""
        folder = ["--prepared", str(self.prepared)] if self.prepared else []
        return ["worker", "--once", "--launched", "--server", self.server, *folder]


class Scheduler(Protocol):
    """Methods raise OutsideError where the scheduler fails or refuses."""

    gpus: dict[str, Gpu]

    def active(self) -> dict[str, str]:
        """This launcher's launches that have not ended, each with its state in the scheduler's words."""

    def start(self, spec: WorkerSpec) -> None: ...

    def stop(self, launch: str) -> None: ...


def named_gpus(names: Mapping[str, str], setting: str, catalog: Catalog) -> dict[str, Gpu]:
    try:
        return {key: find_gpu(name, catalog) for key, name in names.items()}
    except InputError as error:
        raise InputError(f"Bad setting {setting}: {error}", candidates=error.candidates) from None
