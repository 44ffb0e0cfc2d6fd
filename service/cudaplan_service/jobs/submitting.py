"""Turn a request into jobs, reusing those that already answer it."""

import hashlib
import secrets
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, and_, func, or_, select

from cudaplan.catalog import Catalog
from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Answer, Plan, Request
from cudaplan.model.versions import Driver
from cudaplan.serialize import to_json
from cudaplan_service.jobs.database import Database, Transaction
from cudaplan_service.jobs.errors import QueueFullError
from cudaplan_service.jobs.matching import MachineNeeds, live_offers
from cudaplan_service.jobs.policy import check_allowed, check_plan, from_source
from cudaplan_service.jobs.schema import PENDING, jobs, parts, submissions
from cudaplan_service.settings import Settings
from cudaplan_service.solve.target import glibc_bounds, target_of
from cudaplan_service.verify.report import Depth


def submit(
    database: Database, settings: Settings, request: Request, depth: Depth | None, force: bool, submitter: str
) -> str:
    """The id of a verification to this depth, or with no depth, of a lock."""
    answer, plan = _planned(request, settings)
    catalog, kind = settings.catalog(), "verification" if depth else "lock"
    capabilities = list(dict.fromkeys(gpu.capability for gpu in answer.gpus))
    # Two GPUs of one capability are the same question.
    # The request as understood no longer holds the project. A private job is never shared with a public one.
    private = bool(request.project)
    solve_key = _hash(plan.id, replace(answer.request, gpus=tuple(sorted(capabilities))), private)
    wanted = capabilities if depth else [None]
    demands = {capability: _demands(answer, plan, depth, capability, catalog) for capability in wanted}
    with database.writing() as tx:
        job_ids, added = [], False
        for capability, needed in demands.items():
            check_key = _hash(depth, capability, answer.request.needs, answer.request.nvcc)
            job_id = None if force else _reusable(tx, solve_key, check_key, needed, catalog)
            added = added or not job_id
            job_ids.append(
                job_id
                or _add(
                    tx,
                    kind=kind,
                    request=to_json(answer.request),
                    depth=depth,
                    capability=capability,
                    forced=force,
                    private=private,
                    demands=to_json(needed),
                    solve_key=solve_key,
                    check_key=check_key,
                    plan_id=plan.id,
                )
            )
        if added:
            _check_room(tx)
        submission = _hash(job_ids, answer.request)
        if not tx.connection.execute(select(submissions.c.id).where(submissions.c.id == submission)).first():
            tx.connection.execute(
                submissions.insert().values(
                    id=submission,
                    kind=kind,
                    request=to_json(answer.request),
                    plan=to_json(plan),
                    submitter=submitter,
                    created_at=tx.now,
                )
            )
            tx.connection.execute(
                parts.insert(), [{"submission_id": submission, "job_id": j} for j in job_ids]
            )
    return submission


def cancel(tx: Transaction, submission: str, by: str) -> None:
    own = select(parts.c.job_id).where(parts.c.submission_id == submission)
    pending = select(jobs.c.id).where(jobs.c.id.in_(own), jobs.c.state.in_(PENDING))
    for job_id in tx.connection.execute(pending).scalars().all():
        tx.change(job_id, state="cancelled", ended_at=tx.now, note=f"Cancelled by {by}.")


def is_fresh(tx: Transaction) -> ColumnElement[bool]:
    """Whether a job's result is recent, and says something of the environment rather than of the worker."""
    conclusive = or_(
        jobs.c.verdict.in_(("verified", "failed", "locked")),
        and_(jobs.c.verdict == "built", jobs.c.depth == "build"),
    )
    return and_(conclusive, jobs.c.proved_at > tx.now - tx.settings.fresh_hours * 3600)


def _planned(request: Request, settings: Settings) -> tuple[Answer, Plan]:
    answer = settings.resolver.resolve(request)
    check_allowed(answer.request, settings)
    if not (answer.plan and answer.accepted):
        why = next((f" {finding.message}" for finding in answer.findings if finding.severity != "note"), "")
        hint = " `allow_limited` accepts it." if answer.status == "limited" else ""
        raise FileRefusedError(f"No job was made, as the request's status is {answer.status}.{why}{hint}")
    check_plan(answer.plan, settings)
    return answer, answer.plan


def _demands(
    answer: Answer, plan: Plan, depth: Depth | None, capability: str | None, catalog: Catalog
) -> MachineNeeds:
    request = answer.request
    target = target_of(plan, request, catalog)
    demands = MachineNeeds(sdists=bool(request.extension_packages or from_source(plan)))
    if depth:
        ceiling = min(glibc_bounds(plan, "<"), default=None)
        own_nvcc = any(item.name == "nvcc" and not item.conda for item in plan.prerequisites)
        demands = replace(
            demands,
            os=target.os,
            machine=target.machine,
            glibc=target.glibc,
            glibc_below=str(ceiling) if ceiling else None,
            nvcc=(request.nvcc or plan.cuda) if own_nvcc else None,
        )
    if depth == "run":
        floor = next(gpu.min_driver for gpu in answer.gpus if gpu.capability == capability)
        first, named = (
            catalog.branch(Driver.parse(text)) if text else None for text in (floor, request.driver)
        )
        demands = replace(demands, capability=capability, min_driver=first, driver=named)
    return demands


def _reusable(
    tx: Transaction, solve_key: str, check_key: str, demands: MachineNeeds, catalog: Catalog
) -> str | None:
    """A pending job; or a fresh result, unless a newer lock or another driver is known to have come since."""
    same = select(jobs.c.id, jobs.c.lock_digest, jobs.c.driver).where(
        jobs.c.solve_key == solve_key, jobs.c.check_key == check_key
    )
    newest = same.order_by(jobs.c.created_at.desc())
    if pending := tx.connection.execute(newest.where(jobs.c.state.in_(PENDING)).limit(1)).first():
        return str(pending.id)
    fresh = tx.connection.execute(newest.where(is_fresh(tx))).all()
    if not fresh:
        return None
    locks = select(jobs.c.lock_digest).where(jobs.c.solve_key == solve_key, jobs.c.lock_digest.is_not(None))
    lock = tx.connection.execute(locks.order_by(jobs.c.ended_at.desc()).limit(1)).scalar()
    able = [offer for offer in live_offers(tx) if demands.met_by(offer, catalog)]
    drivers = {offer.driver for offer in able if offer.driver and demands.capability}
    for job in fresh:
        if job.lock_digest == lock and (not drivers or not job.driver or job.driver in drivers):
            return str(job.id)
    return None


def _add(tx: Transaction, **values: Any) -> str:
    job_id = secrets.token_hex(10)
    tx.connection.execute(
        jobs.insert().values(
            id=job_id,
            state="queued",
            revision=1,
            losses=0,
            submitted=False,
            prepared=False,
            created_at=tx.now,
            expires_at=tx.now + tx.settings.queue_hours * 3600,
            **values,
        )
    )
    return job_id


def _check_room(tx: Transaction) -> None:
    pending = tx.connection.execute(select(func.count()).where(jobs.c.state.in_(PENDING))).scalar_one()
    if pending > tx.settings.queue_limit:
        raise QueueFullError(f"The queue is full: it holds {tx.settings.queue_limit} jobs.")


def _hash(*values: object) -> str:
    return hashlib.sha256(to_json(values).encode()).hexdigest()[:20]
