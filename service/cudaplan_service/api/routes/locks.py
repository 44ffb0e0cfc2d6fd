from typing import Any

from flask import Response, url_for
from flask_openapi.blueprint import APIBlueprint
from pydantic import Field, StrictBool

from cudaplan_service.api.auth import SECURITY, bearer, check_reader_of, needs_scope
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.jobs import SubmissionPath, WaitQuery, database, wait_for_change
from cudaplan_service.api.models import as_request, request_body, result_model
from cudaplan_service.api.problems import described
from cudaplan_service.jobs import reading, submitting
from cudaplan_service.jobs.views import LockJob

blueprint = APIBlueprint("locks", __name__, url_prefix="/v1", abp_tags=[{"name": "lock"}])

LockBody = request_body("LockBody", force=(StrictBool, Field(False, description="Solve afresh.")))


@blueprint.post(
    "/locks",
    security=SECURITY,
    responses={202: result_model(LockJob), **described(400, 401, 403, 409, 413, 415, 422, 429, 503)},
)
@needs_scope("submit")
def locks_post(body: LockBody) -> Response:  # type: ignore[valid-type]
    """Have a worker pin every package of a plan"""
    asked: Any = body
    submission = submitting.submit(database(), settings(), as_request(body), None, asked.force, bearer().name)
    response = _respond(submission, 202)
    response.headers["Location"] = url_for(".locks_get", id=submission)
    return response


@blueprint.get("/locks/<id>", responses={200: result_model(LockJob), **described(401, 403, 404, 422, 503)})
def locks_get(path: SubmissionPath, query: WaitQuery) -> Response:
    """A lock's progress and files"""
    check_reader_of("lock", path.id)
    wait_for_change("lock", path.id, query)
    return _respond(path.id)


@blueprint.delete(
    "/locks/<id>", security=SECURITY, responses={200: result_model(LockJob), **described(401, 403, 404, 503)}
)
@needs_scope("submit")
def locks_delete(path: SubmissionPath) -> Response:
    """Cancel a lock that is not made yet"""
    with database().writing() as tx:
        reading.submission_of(tx, "lock", path.id)
        submitting.cancel(tx, path.id, bearer().name)
    return _respond(path.id)


def _respond(submission: str, status: int = 200) -> Response:
    with database().reading() as tx:
        return json_response(reading.lock_job(tx, submission, settings().catalog()), status)
