"""A folder in which the stages before `run` were done, for a GPU node with no network to finish."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan.model.hardware import Target
from cudaplan.model.stack import Extension
from cudaplan_service.solve.result import Lock
from cudaplan_service.verify.environment import Environment
from cudaplan_service.verify.report import Report
from cudaplan_service.verify.trial import Trial

_RECORD = "verification.json"


@dataclass(frozen=True, kw_only=True)
class Record:
    report: Report
    lock: Lock | None
    environment: Environment
    existing: Path | None
    capability: str | None
    extension: Path | None


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Work in `folder`. Unless a record is saved in it, it is left as it was found."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{shown(str(folder), 300)} is not an empty folder.", field="keep")
    existed = folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Only one of two runs that were given the same folder gets past this.
        (folder / ".claim").touch(exist_ok=False)
    except OSError as error:
        raise OutsideError(f"Cannot work in {folder}: {error.strerror}.") from None
    try:
        yield folder
    finally:
        if not (folder / _RECORD).exists():
            for item in list(folder.iterdir()):
                if item.is_dir():
                    shutil.rmtree(item, ignore_errors=True)
                else:
                    item.unlink()
            if not existed:
                shutil.rmtree(folder, ignore_errors=True)


def save(trial: Trial, report: Report) -> None:
    assert trial.environment
    record = Record(
        report=report,
        lock=trial.lock,
        environment=trial.environment,
        existing=trial.options.env and trial.python,
        capability=trial.options.capability,
        extension=trial.extension,
    )
    unfinished = trial.folder / f"{_RECORD}.new"
    try:
        unfinished.write_bytes(TypeAdapter(Record).dump_json(record))
        unfinished.replace(trial.folder / _RECORD)
    except OSError as error:
        raise OutsideError(f"Cannot write in {trial.folder}: {error.strerror}.") from None


def load(folder: Path) -> Record:
    try:
        record = TypeAdapter(Record).validate_json((folder / _RECORD).read_bytes())
    except (OSError, ValidationError):
        raise OutsideError(f"{folder} holds no finished build. Is it shared with this machine?") from None
    if not record.environment.python.exists():
        raise OutsideError(
            f"{record.environment.python} is not here: the folder must have one path on every machine."
        )
    return record


def restore(trial: Trial, record: Record) -> None:
    report = record.report
    trial.lock, trial.environment, trial.extension = record.lock, record.environment, record.extension
    trial.read_only, trial.installed = True, report.installed
    trial.stages = [stage for stage in report.stages if stage.name != "run"]
    trial.surprises, trial.workspace.notes = list(report.surprises), list(report.notes)
    if report.installed and report.installed.extension_targets:
        targets = tuple(map(Target.parse, report.installed.extension_targets))
        trial.binaries.append(Extension("The reference extension", targets))
