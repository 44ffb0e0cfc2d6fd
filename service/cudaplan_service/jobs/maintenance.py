"""What happens with time: leases end, jobs expire, and old records go."""

import threading
import time
import weakref
from contextlib import suppress

from sqlalchemy import func, select

from cudaplan.catalog import Catalog
from cudaplan.errors import OutsideError
from cudaplan_service.jobs.database import Database, Transaction, log
from cudaplan_service.jobs.leases import fail_attempt
from cudaplan_service.jobs.matching import live_offers, needs_of
from cudaplan_service.jobs.schema import PENDING, chores, jobs, parts, submissions, workers
from cudaplan_service.settings.jobs import JobSettings

_PRUNE_EVERY = 60
"""Sweeps."""


def start_maintenance(database: Database, catalog: Catalog) -> None:
    """Sweep in the background for as long as `database` is in use. Every API process does."""
    reference, seconds = weakref.ref(database), _interval(database.settings)

    def once() -> bool:
        if not (current := reference()):
            return False
        try:
            with suppress(OutsideError), current.writing() as tx:
                sweep(tx, catalog)
        except Exception:
            log.exception("The sweep of the jobs failed")
        return True

    def loop() -> None:
        while once():
            time.sleep(seconds)

    threading.Thread(target=loop, name="maintenance", daemon=True).start()


def sweep(tx: Transaction, catalog: Catalog) -> None:
    interval = _interval(tx.settings)
    gap = _due(tx, "sweep", interval / 2)
    if gap is None:
        return
    if gap > 2 * interval:
        # The service was down, so no worker could renew or claim. Its clocks stand still for that long.
        later = {"lease_until": jobs.c.lease_until + gap, "expires_at": jobs.c.expires_at + gap}
        tx.connection.execute(jobs.update().where(jobs.c.state.in_(PENDING)).values(later))
    lapsed = select(jobs).where(jobs.c.state == "running", jobs.c.lease_until < tx.now)
    for job in tx.connection.execute(lapsed).all():
        fail_attempt(tx, job, f"Worker {job.worker} was lost.")
    _expire(tx, catalog)
    if _due(tx, "prune", _PRUNE_EVERY * interval) is not None:
        prune(tx)


def prune(tx: Transaction) -> None:
    """Forget what ended over `keep_days` ago, or before the newest `keep_jobs`."""
    ended = select(jobs.c.ended_at).where(jobs.c.ended_at.is_not(None)).order_by(jobs.c.ended_at.desc())
    last_kept = tx.connection.execute(ended.offset(tx.settings.keep_jobs - 1).limit(1)).scalar()
    cutoff = max(tx.now - tx.settings.keep_days * 86400, last_kept or 0)
    old = (
        select(parts.c.submission_id)
        .join(jobs)
        .group_by(parts.c.submission_id)
        .having(func.max(func.coalesce(jobs.c.ended_at, tx.now + 1)) < cutoff)
    )
    tx.connection.execute(submissions.delete().where(submissions.c.id.in_(old)))
    tx.connection.execute(jobs.delete().where(~select(parts).where(parts.c.job_id == jobs.c.id).exists()))
    tx.connection.execute(workers.delete().where(workers.c.seen_at < tx.now - 10 * tx.settings.lease_seconds))


def _expire(tx: Transaction, catalog: Catalog) -> None:
    overdue = select(jobs).where(jobs.c.state == "queued", jobs.c.expires_at < tx.now)
    found = tx.connection.execute(overdue).all()
    offers = live_offers(tx) if found else []
    for job in found:
        demands = needs_of(job.demands)
        if job.launcher:
            note = f"Expired while launcher {job.launcher} held it. {job.note or ''}".strip()
        elif any(demands.met_by(offer, catalog) for offer in offers):
            # It only waits its turn.
            tx.change(job.id, expires_at=tx.now + tx.settings.queue_hours * 3600)
            continue
        else:
            note = f"Expired: no worker could take it. It needs {demands}."
        tx.change(job.id, state="expired", ended_at=tx.now, note=note)


def _interval(settings: JobSettings) -> float:
    return min(settings.lease_seconds / 6, 5)


def _due(tx: Transaction, chore: str, seconds: float) -> float | None:
    """How long ago the chore was done, if it is due again; it then counts as done now."""
    last: float | None = tx.connection.execute(
        select(chores.c.done_at).where(chores.c.name == chore)
    ).scalar()
    if last is None:
        tx.connection.execute(chores.insert().values(name=chore, done_at=tx.now))
        return 0
    # A clock that was set back must not put the chore off.
    if 0 <= tx.now - last < seconds:
        return None
    tx.connection.execute(chores.update().where(chores.c.name == chore).values(done_at=tx.now))
    return tx.now - last
