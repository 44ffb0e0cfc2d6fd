"""Why a queued job has not started."""

from sqlalchemy import func, select

from cudaplan.catalog import Catalog
from cudaplan_service.jobs.database import JobRow, Transaction
from cudaplan_service.jobs.matching import live_offers, needs_of
from cudaplan_service.jobs.schema import jobs
from cudaplan_service.jobs.views import Waiting, WaitReason, timestamp

_MOST_WORKERS_NAMED = 5


def waiting_of(tx: Transaction, job: JobRow, catalog: Catalog) -> Waiting | None:
    if job.state != "queued":
        return None
    needs, offers = needs_of(job.demands), live_offers(tx)
    reason: WaitReason = "no_fitting_worker" if offers else "no_worker"
    if job.launcher:
        reason = "scheduler"
    elif any(needs.met_by(offer, catalog) for offer in offers):
        reason = "busy"
    earlier = select(func.count()).where(
        jobs.c.state == "queued", jobs.c.demands == job.demands, jobs.c.created_at < job.created_at
    )
    return Waiting(
        reason=reason,
        needs=str(needs),
        workers=tuple(sorted({str(offer) for offer in offers}))[:_MOST_WORKERS_NAMED],
        ahead=tx.connection.execute(earlier).scalar_one(),
        expires_at=timestamp(job.expires_at) if reason in ("no_worker", "no_fitting_worker") else None,
    )


def waiting_summary(job: JobRow, waiting: Waiting) -> str:
    if waiting.reason == "scheduler":
        return str(job.note or f"Launcher {job.launcher} is submitting it.")
    if waiting.reason == "busy":
        text = "Waiting for a worker to be free." + f" Jobs ahead of it: {waiting.ahead}." * bool(
            waiting.ahead
        )
    else:
        present = (
            f"Those connected have: {'; '.join(waiting.workers)}."
            if waiting.workers
            else "None is connected: `cudaplan worker --server URL` starts one."
        )
        text = f"No worker can take this job now: it needs {waiting.needs}. {present} It expires at {waiting.expires_at}."
    return f"{job.note} {text}" if job.note else text
