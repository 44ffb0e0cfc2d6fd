"""The record, as users see it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Row, func, select

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Plan, Request
from cudaplan_service.jobs.database import JobRow, Transaction
from cudaplan_service.jobs.errors import NoSuchJobError
from cudaplan_service.jobs.messages import JobProgress, Kind
from cudaplan_service.jobs.schema import jobs, parts, submissions
from cudaplan_service.jobs.views import CapabilityJob, LockJob, Verification, Waiting, timestamp
from cudaplan_service.jobs.waiting import waiting_of, waiting_summary
from cudaplan_service.solve.result import Lock
from cudaplan_service.verify.report import Report

REQUEST, PLAN, REPORT, LOCK = TypeAdapter(Request), TypeAdapter(Plan), TypeAdapter(Report), TypeAdapter(Lock)

# The first of these that any job has is the whole verification's.
_OUTCOMES = ("running", "queued", "cancelled", "expired", "failed", "inconclusive", "built", "verified")
_DETAILS = ("plan", "lock", "installed", "stages", "cause", "findings", "surprises")


def submission_of(tx: Transaction, kind: Kind, submission: str) -> Row[Any]:
    found = select(submissions).where(submissions.c.id == submission, submissions.c.kind == kind)
    if re.fullmatch("[0-9a-f]+", submission) and (row := tx.connection.execute(found).first()):
        return row
    raise NoSuchJobError(
        f"There is no such {kind}. Records are kept for up to {tx.settings.keep_days:g} days."
    )


def is_private(tx: Transaction, kind: Kind, submission: str) -> bool:
    submission_of(tx, kind, submission)
    own = select(jobs.c.private).join(parts).where(parts.c.submission_id == submission)
    return any(tx.connection.execute(own).scalars())


def revision_of(tx: Transaction, submission: str) -> tuple[int, bool]:
    """The submission's revision, and whether it has ended."""
    own = select(func.sum(jobs.c.revision), func.count() - func.count(jobs.c.ended_at)).select_from(
        parts.join(jobs)
    )
    revision, pending = tx.connection.execute(own.where(parts.c.submission_id == submission)).one()
    return revision or 0, not pending


def verification(tx: Transaction, submission: str, catalog: Catalog) -> Verification:
    head = submission_of(tx, "verification", submission)
    rows = sorted(_jobs_of(tx, submission), key=lambda row: float(row.capability))
    shown = [_capability_job(tx, row, catalog) for row in rows]
    worst = min(shown, key=lambda job: _OUTCOMES.index(job.verdict or job.state))
    reports = [job.report for job in shown if job.report]
    asked = PLAN.validate_json(head.plan)
    details: dict[str, Any] = {"plan": asked, "stages": worst.stages}
    if worst.report:
        details = {name: getattr(worst.report, name) for name in _DETAILS}
    drivers = {report.driver for report in reports if report.driver}
    notes = [note for report in reports for note in report.notes]
    notes += [
        f"The worker tried plan {report.plan.id} ({_described(report.plan)}), "
        f"not the server's plan {asked.id}."
        for report in reports
        if report.plan and report.plan.id != asked.id
    ]
    ways = [job.report.ways if job.report else () for job in shown]
    ran = [{one.name for one in job.report.packages if one.ran} if job.report else set() for job in shown]
    return Verification(
        id=submission,
        state=worst.state,
        verdict=worst.verdict,
        summary=" ".join(f"{job.capability}: {job.summary}" for job in shown) if shown[1:] else worst.summary,
        depth=rows[0].depth,
        request=REQUEST.validate_json(head.request),
        capabilities=tuple(job.capability for job in shown),
        gpus=tuple(gpu for report in reports for gpu in report.gpus),
        driver=drivers.pop() if len(drivers) == 1 else None,
        ways=tuple(way for way in ways[0] if all(way in others for others in ways)),
        packages=tuple(
            replace(package, ran=all(package.name in names for names in ran))
            for package in (worst.report.packages if worst.report else ())
        ),
        checks=tuple(check for report in reports for check in report.checks),
        notes=tuple(dict.fromkeys(notes)),
        jobs=tuple(shown),
        **_times(head, rows),
        **details,
    )


def lock_job(tx: Transaction, submission: str, catalog: Catalog) -> LockJob:
    head = submission_of(tx, "lock", submission)
    (job,) = _jobs_of(tx, submission)
    progress, waiting = _progress_of(job), waiting_of(tx, job, catalog)
    fields: dict[str, Any] = {
        "status": job.verdict,
        "plan": PLAN.validate_json(head.plan),
        "log": progress.log,
        "waiting": waiting,
    }
    if job.result:
        lock = LOCK.validate_json(job.result)
        summary = f"Locked {len(lock.packages)} packages." if lock.locked else f"Not locked: {lock.status}."
        fields = dict(vars(lock))
    else:
        summary = _summary(job, progress, waiting)
    fields["request"] = REQUEST.validate_json(head.request)
    return LockJob(id=submission, state=job.state, summary=summary, **_times(head, [job]), **fields)


def _described(plan: Plan) -> str:
    return f"torch {plan.torch}, CUDA {plan.cuda}" if plan.torch else f"no torch, CUDA {plan.cuda}"


def _jobs_of(tx: Transaction, submission: str) -> Sequence[JobRow]:
    return tx.connection.execute(select(jobs).join(parts).where(parts.c.submission_id == submission)).all()


def _times(head: Row[Any], rows: Sequence[JobRow]) -> dict[str, Any]:
    ended = all(row.ended_at for row in rows)
    return {
        "created_at": timestamp(head.created_at),
        "finished_at": timestamp(max(row.ended_at for row in rows)) if ended else None,
        "revision": sum(row.revision for row in rows),
    }


def _progress_of(job: JobRow) -> JobProgress:
    return JobProgress.model_validate_json(job.progress) if job.progress else JobProgress()


def _capability_job(tx: Transaction, job: JobRow, catalog: Catalog) -> CapabilityJob:
    report = REPORT.validate_json(job.result) if job.result else None
    progress, waiting = _progress_of(job), waiting_of(tx, job, catalog)
    return CapabilityJob(
        id=job.id,
        capability=job.capability,
        state=job.state,
        verdict=job.verdict,
        summary=report.summary if report else _summary(job, progress, waiting),
        waiting=waiting,
        lost_attempts=job.losses,
        worker=job.worker,
        stage=progress.stage if job.state == "running" else None,
        log=progress.log,
        stages=progress.stages,
        report=report,
    )


def _summary(job: JobRow, progress: JobProgress, waiting: Waiting | None) -> str:
    if waiting:
        return waiting_summary(job, waiting)
    if job.state != "running":
        return str(job.note)
    return (
        f"Worker {job.worker} is at `{progress.stage}`."
        if progress.stage
        else f"Worker {job.worker} took it."
    )
