"""Jobs that a launcher holds.

The server is the only record. Each launch gets its id here, before the scheduler hears of it, and carries
that id there. So a launcher that was killed at any point finds what it had submitted, and never repeats it.
"""

import secrets

from sqlalchemy import select

from cudaplan.catalog import Catalog
from cudaplan_service.jobs.database import JobRow, Transaction
from cudaplan_service.jobs.leases import fail_attempt
from cudaplan_service.jobs.matching import needs_of, oldest_for, record_offers
from cudaplan_service.jobs.messages import Launch, LaunchOrders, SchedulerState, Step
from cudaplan_service.jobs.reading import REQUEST
from cudaplan_service.jobs.schema import PENDING, jobs
from cudaplan_service.jobs.tokens import digest, new_secret

# A worker that has sent its result is about to exit. Cancelling it would only leave a cancelled job in the scheduler's records.
_EXIT_SECONDS = 120


def reconcile(tx: Transaction, scheduler: SchedulerState, catalog: Catalog) -> LaunchOrders:
    """Compare the scheduler's jobs with the record, and say what to start and stop."""
    record_offers(tx, f"launcher/{scheduler.launcher}", scheduler.offers)
    for job in _held(tx, scheduler):
        if job.state == "queued" and job.launch:
            _follow(tx, job, scheduler)
    held = _held(tx, scheduler)
    preparing = any(job.launch_step == "prepare" for job in held)
    start = [
        _launch(tx, job, scheduler)
        for job in held
        if job.state == "queued" and job.launch not in scheduler.active
    ]
    # Preparing is done on the launcher's own host, so one at a time.
    while (
        len(held) < scheduler.max_jobs
        and not preparing
        and (new := oldest_for(tx, scheduler.offers, catalog))
    ):
        held.append(new)
        start.append(_launch(tx, new, scheduler))
        preparing = start[-1].step == "prepare"
    exiting = select(jobs.c.launch).where(
        jobs.c.launcher == scheduler.launcher,
        jobs.c.state == "finished",
        jobs.c.ended_at > tx.now - _EXIT_SECONDS,
    )
    wanted = {job.launch for job in held} | set(tx.connection.execute(exiting).scalars())
    stop = tuple(launch for launch in scheduler.active if launch not in wanted)
    return LaunchOrders(start=tuple(start), stop=stop, held=tuple(job.id for job in held))


def _held(tx: Transaction, scheduler: SchedulerState) -> list[JobRow]:
    own = select(jobs).where(jobs.c.launcher == scheduler.launcher, jobs.c.state.in_(PENDING))
    return list(tx.connection.execute(own.order_by(jobs.c.created_at)))


def _follow(tx: Transaction, job: JobRow, scheduler: SchedulerState) -> None:
    if job.launch in scheduler.active:
        note = f"Launcher {scheduler.launcher} submitted it: {scheduler.active[job.launch]}."
        # The wait is the scheduler's business. Only a launcher that never comes back lets the job expire.
        expires_at = tx.now + max(tx.settings.keep_days * 86400, tx.settings.queue_hours * 3600)
        if note != job.note or not job.submitted or job.expires_at < expires_at - 3600:
            tx.change(job.id, note=note, submitted=True, expires_at=expires_at)
    elif job.submitted or job.launch in scheduler.submitted:
        fail_attempt(
            tx, job, f"The worker that launcher {scheduler.launcher} submitted ended before it took the job."
        )
    elif job.launch in scheduler.refused:
        note = f"Launcher {scheduler.launcher} could not submit it: {scheduler.refused[job.launch]}"
        if note != job.note:
            tx.change(job.id, note=note)


def _launch(tx: Transaction, job: JobRow, scheduler: SchedulerState) -> Launch:
    capability = needs_of(job.demands).capability
    step: Step = "whole" if not (scheduler.prepares and capability) else "run" if job.prepared else "prepare"
    launch = Launch(
        id=job.launch or secrets.token_hex(8),
        job=job.id,
        step=step,
        capability=capability,
        gpus=REQUEST.validate_json(job.request).gpus,
        token=new_secret(),
    )
    tx.change(
        job.id,
        launcher=scheduler.launcher,
        launch=launch.id,
        launch_step=step,
        launch_token=digest(launch.token),
    )
    return launch
