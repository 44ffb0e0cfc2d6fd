"""What workers found of a plan."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from sqlalchemy import and_, func, or_, select

from cudaplan.model.answer import Answer, Request, Way
from cudaplan.model.stack import ALWAYS_NEEDED, WAYS
from cudaplan_service.jobs.database import Transaction
from cudaplan_service.jobs.reading import REPORT, REQUEST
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
    columns = (*brief, "request", "result", "created_at", "proved_at")
    query = select(*(jobs.c[name] for name in columns), submission.label("submission"))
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
    proofs = tuple(map(_proof, rows[:limit]))
    return ProofList(verifications=proofs, next=rows[limit - 1].id if rows[limit:] else None)


def _proof(row: Any) -> Proof:
    report = REPORT.validate_json(row.result) if row.result else None
    return Proof(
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
        needs=_needs(REQUEST.validate_json(row.request)),
        ways=report.ways if report else (),
        packages=report.packages if report else (),
    )


def _needs(request: Request) -> tuple[Way, ...]:
    needed = {"eager"} if request.torch == "none" else {*ALWAYS_NEEDED, *request.needs}
    return tuple(way for way in WAYS if way in needed)


def bearing_on(answer: Answer, proofs: Iterable[Proof]) -> Iterator[Proof]:
    """Those that say something of this request. One plan serves requests with other GPUs and other needs."""
    needs, capabilities = _needs(answer.request), {gpu.capability for gpu in answer.gpus}
    packages = [one.name for one in answer.plan.components if one.name != "torch"] if answer.plan else []
    for proof in proofs:
        passed = proof.verdict in ("verified", "built")
        # A pass must have tried all that is needed, and a failure nothing else.
        applies = set(needs) <= set(proof.needs) if passed else set(proof.needs) <= set(needs)
        if applies and proof.capability in capabilities:
            ran = {*proof.ways, *(package.name for package in proof.packages if package.ran)}
            yield replace(proof, not_run=tuple(name for name in (*needs, *packages) if name not in ran))
