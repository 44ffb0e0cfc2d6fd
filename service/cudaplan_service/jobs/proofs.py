"""What workers found of a plan."""

from sqlalchemy import and_, func, or_, select

from cudaplan_service.jobs.database import Transaction
from cudaplan_service.jobs.schema import jobs, parts
from cudaplan_service.jobs.views import Proof, ProofList, timestamp


def listed(
    tx: Transaction,
    *,
    with_private: bool,
    plan: str | None = None,
    state: str | None = None,
    before: str | None = None,
    limit: int = 50,
) -> ProofList:
    submission = select(func.min(parts.c.submission_id)).where(parts.c.job_id == jobs.c.id).scalar_subquery()
    brief = ("id", "plan_id", "capability", "depth", "state", "verdict", "gpu", "driver", "lock_digest")
    query = select(
        *(jobs.c[name] for name in brief), jobs.c.created_at, jobs.c.proved_at, submission.label("submission")
    )
    query = query.where(jobs.c.kind == "verification")
    if not with_private:
        query = query.where(~jobs.c.private)
    if plan:
        query = query.where(jobs.c.plan_id == plan)
    if state:
        query = query.where(jobs.c.state == state)
    if before:
        last = jobs.alias()
        moment = select(last.c.created_at).where(last.c.id == before).scalar_subquery()
        query = query.where(
            or_(jobs.c.created_at < moment, and_(jobs.c.created_at == moment, jobs.c.id < before))
        )
    rows = tx.connection.execute(
        query.order_by(jobs.c.created_at.desc(), jobs.c.id.desc()).limit(limit + 1)
    ).all()
    proofs = tuple(
        Proof(
            id=row.submission,
            plan=row.plan_id,
            capability=row.capability,
            depth=row.depth,
            state=row.state,
            verdict=row.verdict,
            gpu=row.gpu,
            driver=row.driver,
            lock=row.lock_digest,
            date=timestamp(row.proved_at or row.created_at),
        )
        for row in rows[:limit]
    )
    return ProofList(verifications=proofs, next=rows[limit - 1].id if rows[limit:] else None)
