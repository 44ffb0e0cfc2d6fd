"""A folder in which the stages before `run` were done, for a GPU node with no network to finish."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan_service.solve.result import Lock
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.environment import Environment
from cudaplan_service.verify.report import Report
from cudaplan_service.verify.tasks import PackageTask

_RECORD = "verification.json"


@dataclass(frozen=True, kw_only=True)
class Record:
    report: Report
    lock: Lock | None
    environment: Environment
    existing: Path | None
    capability: str | None
    extension: Path | None
    tasks: dict[str, PackageTask] = field(default_factory=dict)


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


def save(context: Context, report: Report) -> None:
    assert context.environment
    record = Record(
        report=report,
        lock=context.lock,
        environment=context.environment,
        existing=context.options.env and context.python,
        capability=context.options.capability,
        extension=context.extension,
        tasks=context.tasks,
    )
    unfinished = context.folder / f"{_RECORD}.new"
    try:
        unfinished.write_bytes(TypeAdapter(Record).dump_json(record))
        unfinished.replace(context.folder / _RECORD)
    except OSError as error:
        raise OutsideError(f"Cannot write in {context.folder}: {error.strerror}.") from None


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


def restore(context: Context, record: Record) -> None:
    report = record.report
    context.lock, context.environment, context.extension = record.lock, record.environment, record.extension
    context.read_only, context.installed = True, report.installed
    context.stages = [stage for stage in report.stages if stage.name != "run"]
    context.surprises, context.workspace.notes = list(report.surprises), list(report.notes)
    context.tasks = record.tasks
    context.covered = {package.name: replace(package, ran=False) for package in report.packages}
    context.findings = [
        one for one in report.findings if one.package in record.tasks and one.severity == "warning"
    ]
