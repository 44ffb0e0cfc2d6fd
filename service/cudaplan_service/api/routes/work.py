from flask import Response
from flask_openapi.blueprint import APIBlueprint
from pydantic import BaseModel
from werkzeug.exceptions import Conflict

from cudaplan_service.api.auth import SECURITY, bearer, needs_scope
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.jobs import database
from cudaplan_service.api.problems import described
from cudaplan_service.jobs import launches, leases
from cudaplan_service.jobs.messages import (
    Claim,
    Claimed,
    Heartbeat,
    Id,
    LaunchOrders,
    Leased,
    Outcome,
    Prepared,
    Receipt,
    SchedulerState,
    Solved,
)

blueprint = APIBlueprint(
    "work",
    __name__,
    url_prefix="/v1/work",
    abp_tags=[{"name": "work", "description": "For `cudaplan worker` and `cudaplan launcher`."}],
    abp_security=SECURITY,
    abp_responses=described(400, 401, 403, 404, 409, 413, 415, 422, 503),
)


class JobPath(BaseModel):
    id: Id


@blueprint.post("/claims", responses={200: Claimed})
@needs_scope("work")
def work_claim(body: Claim) -> Response:
    """Take a job, under a lease"""
    own, catalog = bearer().job, settings().catalog()
    with database().writing() as tx:
        job = leases.claim_launched(tx, own, body, catalog) if own else leases.claim(tx, body, catalog)
    if own and not job:
        raise Conflict("This machine cannot run the job that it was started for. The job's summary says why.")
    return json_response(Claimed(job=job))


@blueprint.post("/<id>/heartbeat", responses={200: Receipt})
@needs_scope("work")
def work_heartbeat(path: JobPath, body: Heartbeat) -> Response:
    """Renew the lease, and report progress"""
    with database().writing() as tx:
        leases.renew(tx, path.id, body)
    return json_response(Receipt(status="ok"))


@blueprint.post("/<id>/solved", responses={200: Receipt})
@needs_scope("work")
def work_solved(path: JobPath, body: Solved) -> Response:
    """Name the lock; `reused` means that the job is finished"""
    with database().writing() as tx:
        return json_response(Receipt(status="reused" if leases.reuse(tx, path.id, body) else "ok"))


@blueprint.post("/<id>/prepared", responses={200: Receipt})
@needs_scope("work")
def work_prepared(path: JobPath, body: Prepared) -> Response:
    """Leave only `run` to be done"""
    with database().writing() as tx:
        leases.prepare(tx, path.id, body)
    return json_response(Receipt(status="ok"))


@blueprint.post("/<id>/result", responses={200: Receipt})
@needs_scope("work")
def work_result(path: JobPath, body: Outcome) -> Response:
    """Finish the job. A late result gets 409; the same one again is harmless"""
    with database().writing() as tx:
        return json_response(Receipt(status="accepted" if leases.finish(tx, path.id, body) else "repeated"))


@blueprint.post("/<id>/release", responses={200: Receipt})
@needs_scope("work")
def work_release(path: JobPath, body: Leased) -> Response:
    """Give the job back"""
    with database().writing() as tx:
        leases.release(tx, path.id, body.lease)
    return json_response(Receipt(status="ok"))


@blueprint.post("/launches", responses={200: LaunchOrders})
@needs_scope("launch")
def work_launches(body: SchedulerState) -> Response:
    """Report a scheduler's jobs, and learn what to start and stop"""
    with database().writing() as tx:
        return json_response(launches.reconcile(tx, body, settings().catalog()))
