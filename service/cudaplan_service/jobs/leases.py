"""A job's life with a worker: claimed, renewed, and then finished, given back or lost."""

import json
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan_service.jobs.database import JobRow, Transaction
from cudaplan_service.jobs.errors import JobStateError, NoSuchJobError, ResultTooLargeError
from cudaplan_service.jobs.matching import needs_of, oldest_for, record_offers
from cudaplan_service.jobs.messages import (
    Assignment,
    Claim,
    Heartbeat,
    JobProgress,
    Outcome,
    Prepared,
    Solved,
    one_line,
)
from cudaplan_service.jobs.reading import REPORT, REQUEST
from cudaplan_service.jobs.schema import jobs, workers
from cudaplan_service.jobs.submitting import is_fresh
from cudaplan_service.jobs.tokens import digest
from cudaplan_service.jobs.views import timestamp
from cudaplan_service.verify.report import Report, Stage

_BESIDE_LOGS = 2_000_000
_NO_LAUNCH = {"launch": None, "launch_step": None, "launch_token": None, "submitted": False}


def claim(tx: Transaction, asked: Claim, catalog: Catalog) -> Assignment | None:
    """The oldest job that the worker can run. Asking again with the same lease gives the same job."""
    record_offers(tx, asked.worker, (asked.offer,))
    held = select(jobs).where(jobs.c.lease == digest(asked.lease), jobs.c.state == "running")
    job = tx.connection.execute(held).first() or oldest_for(tx, (asked.offer,), catalog)
    return _assign(tx, job, asked) if job else None


def claim_launched(tx: Transaction, job_id: str, asked: Claim, catalog: Catalog) -> Assignment | None:
    """A one-shot worker's own job; None if the scheduler put the worker on a machine that cannot run it."""
    job = _job(tx, job_id)
    if job.state == "running" and job.lease == digest(asked.lease):
        return _assign(tx, job, asked)
    if job.state != "queued" or not job.launch:
        raise JobStateError(f"The job is {job.state}, and not waiting for this worker.")
    demands = needs_of(job.demands)
    if job.launch_step == "prepare":
        demands = replace(demands, capability=None, min_driver=None, driver=None)
    if job.launch_step == "run":
        demands = replace(demands, sdists=False, nvcc=None)
    if demands.met_by(asked.offer, catalog):
        return _assign(tx, job, asked)
    fail_attempt(
        tx,
        job,
        f"The job needs {demands}, but was started on {asked.worker}, with {asked.offer}.",
    )
    return None


def renew(tx: Transaction, job_id: str, beat: Heartbeat) -> None:
    job = _held(tx, job_id, beat.lease)
    until = tx.now + tx.settings.lease_seconds
    tx.connection.execute(workers.update().where(workers.c.name == job.worker).values(seen_at=tx.now))
    if beat.progress:
        tx.change(job.id, lease_until=until, progress=_progress(tx, beat.progress))
    else:
        tx.connection.execute(jobs.update().where(jobs.c.id == job.id).values(lease_until=until))


def finish(tx: Transaction, job_id: str, outcome: Outcome) -> bool:
    """Accept the job's one result. False if this very result had been accepted already."""
    job = _job(tx, job_id)
    values = _result(tx, job, outcome)
    if job.state == "finished" and job.lease == digest(outcome.lease) and job.result == values["result"]:
        return False
    _held(tx, job_id, outcome.lease)
    if outcome.error is None:
        values["progress"] = None
    tx.change(job.id, state="finished", ended_at=tx.now, proved_at=tx.now, **values)
    return True


def reuse(tx: Transaction, job_id: str, solved: Solved) -> bool:
    """Finish the job with a fresh result for the same lock, capability, driver and depth, if there is one."""
    job = _held(tx, job_id, solved.lease)
    same = select(jobs).where(
        jobs.c.lock_digest == solved.lock, jobs.c.check_key == job.check_key, is_fresh(tx)
    )
    if not job.private:
        same = same.where(~jobs.c.private)
    if job.depth == "run":
        same = same.where(jobs.c.driver.is_not(None), jobs.c.driver == solved.driver)
    earlier = tx.connection.execute(same.order_by(jobs.c.proved_at.desc()).limit(1)).first()
    if job.forced or job.kind != "verification" or not earlier:
        return False
    report = REPORT.validate_json(earlier.result)
    note = f"The same lock was tried at {timestamp(earlier.proved_at)}; this is that result."
    notes = tuple(dict.fromkeys((*report.notes, note)))
    report = replace(report, request=REQUEST.validate_json(job.request), plan=solved.plan, notes=notes)
    values = _report_columns(tx, job, report)
    tx.change(job.id, state="finished", ended_at=tx.now, proved_at=earlier.proved_at, progress=None, **values)
    return True


def prepare(tx: Transaction, job_id: str, prepared: Prepared) -> None:
    """Queue the job again, for its launcher to schedule `run`."""
    job = _held(tx, job_id, prepared.lease)
    if job.launch_step != "prepare":
        raise JobStateError("No launcher asked for this job to be prepared.")
    progress = _progress(tx, JobProgress(stages=prepared.stages))
    _requeue(tx, job, prepared=True, progress=progress, note="The stages before `run` passed.")


def release(tx: Transaction, job_id: str, lease: str) -> None:
    job = _held(tx, job_id, lease)
    why = f"Worker {job.worker} was stopped."
    # A scheduler that stops every attempt, as at a time limit, must not be asked for ever.
    if job.launch:
        fail_attempt(tx, job, why)
    else:
        _requeue(tx, job, progress=None, note=why)


def fail_attempt(tx: Transaction, job: JobRow, why: str) -> None:
    """An attempt came to nothing. Try again, or give up."""
    losses = job.losses + 1
    if losses >= tx.settings.attempts:
        note = f"{why} That was attempt {losses} of {tx.settings.attempts}."
        ended = {"state": "finished", "verdict": "inconclusive", "ended_at": tx.now, "lease": None}
        tx.change(job.id, losses=losses, note=note, **ended, **_NO_LAUNCH)
    elif job.prepared:
        _requeue(tx, job, losses=losses, note=why)
    else:
        _requeue(tx, job, losses=losses, note=why, progress=None, launcher=None)


def _requeue(tx: Transaction, job: JobRow, **values: Any) -> None:
    expires_at = tx.now + tx.settings.queue_hours * 3600
    tx.change(job.id, state="queued", expires_at=expires_at, lease=None, worker=None, **_NO_LAUNCH, **values)


def _job(tx: Transaction, job_id: str) -> JobRow:
    job = tx.connection.execute(select(jobs).where(jobs.c.id == job_id)).first()
    if not job:
        raise NoSuchJobError("There is no such job.")
    return job


def _held(tx: Transaction, job_id: str, lease: str) -> JobRow:
    job = _job(tx, job_id)
    if job.lease != digest(lease):
        raise JobStateError("This lease has ended, and the job was taken back.")
    if job.state != "running":
        raise JobStateError(f"The job is already {job.state}.")
    return job


def _assign(tx: Transaction, job: JobRow, asked: Claim) -> Assignment:
    seconds = tx.settings.lease_seconds
    lease = {"lease": digest(asked.lease), "lease_until": tx.now + seconds}
    tx.change(job.id, state="running", worker=asked.worker, **lease)
    return Assignment(
        id=job.id,
        kind=job.kind,
        request=REQUEST.validate_json(job.request),
        depth=job.depth,
        capability=job.capability,
        forced=job.forced,
        allow_sdists=tx.settings.allow_sdists,
        lease_seconds=seconds,
    )


def _result(tx: Transaction, job: JobRow, outcome: Outcome) -> dict[str, Any]:
    if outcome.error is not None:
        return {"verdict": "inconclusive", "note": outcome.error, "result": None}
    if job.kind == "verification" and outcome.report:
        return _report_columns(tx, job, outcome.report)
    if job.kind == "lock" and (lock := outcome.lock):
        return {"verdict": lock.status, "lock_digest": _short(lock.digest), "result": _bounded(tx, lock)}
    raise InputError(f"That is not the result of a {job.kind}.")


def _report_columns(tx: Transaction, job: JobRow, report: Report) -> dict[str, Any]:
    if report.depth != job.depth or report.capabilities != (job.capability,):
        raise InputError(
            f"The report is not for capability {job.capability} at depth {job.depth}.", field="report"
        )
    if report.verdict == "verified":
        ran = any(stage.name == "run" and stage.result == "passed" for stage in report.stages)
        if not ran or {gpu.capability for gpu in report.gpus} != {job.capability}:
            raise InputError(
                f"`verified` needs a run on a GPU of capability {job.capability}.", field="report"
            )
    report = replace(report, id=job.id, state="finished", stages=_trimmed(tx, report.stages))
    return {
        "result": _bounded(tx, report),
        "verdict": report.verdict,
        "plan_id": _short(report.plan.id) if report.plan else job.plan_id,
        "lock_digest": _short(report.lock),
        "gpu": _short(report.gpus[0].name) if report.gpus else None,
        "driver": _short(report.driver),
    }


def _progress(tx: Transaction, progress: JobProgress) -> str:
    log = progress.log[-tx.settings.log_limit :]
    return _bounded(tx, {"stage": progress.stage, "log": log, "stages": _trimmed(tx, progress.stages)})


def _trimmed(tx: Transaction, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    limit = tx.settings.log_limit
    return tuple(
        replace(stage, log=f"[start left out]\n{stage.log[-limit:]}") if len(stage.log) > limit else stage
        for stage in stages
    )


def _bounded(tx: Transaction, value: object) -> str:
    try:
        text = json.dumps(value, default=vars, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise InputError("A result's numbers must be finite.") from None
    # A file name that is not UTF-8 leaves lone surrogates in a log, which could not be read back.
    text = text.encode(errors="replace").decode()
    if len(text) > (limit := _BESIDE_LOGS + 12 * tx.settings.log_limit):
        raise ResultTooLargeError(f"A result may hold {limit} characters.")
    return text


def _short(text: str | None) -> str | None:
    return text and one_line(text, 100)
