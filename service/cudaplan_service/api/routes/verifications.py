from typing import Any

from flask import Response, url_for
from flask_openapi.blueprint import APIBlueprint
from pydantic import Field, StrictBool

from cudaplan_service.api.auth import SECURITY, bearer, check_reader, check_reader_of, needs_scope
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.jobs import SubmissionPath, WaitQuery, attach, database, wait_for_change
from cudaplan_service.api.models import StrictQuery, as_request, request_body, result_model
from cudaplan_service.api.problems import described
from cudaplan_service.jobs import proofs, reading, submitting
from cudaplan_service.jobs.messages import Id
from cudaplan_service.jobs.views import ProofList, Verification
from cudaplan_service.verify.report import Depth, State

blueprint = APIBlueprint("verifications", __name__, url_prefix="/v1", abp_tags=[{"name": "verify"}])
blueprint.record_once(attach)

VerificationBody = request_body(
    "VerificationBody",
    depth=(Depth, Field("run", description="`build` stops before the GPU.")),
    force=(StrictBool, Field(False, description="Reuse no pending job and no earlier result.")),
)


class ProofFilter(StrictQuery):
    plan: Id | None = Field(None, description="Only those of this plan: an answer's `plan.id`.")
    state: State | None = None
    limit: int = Field(50, ge=1, le=500)
    before: Id | None = Field(None, description="The `next` of the page before.")


@blueprint.post(
    "/verifications",
    security=SECURITY,
    responses={202: result_model(Verification), **described(400, 401, 403, 409, 413, 415, 422, 429, 503)},
)
@needs_scope("submit")
def verifications_post(body: VerificationBody) -> Response:  # type: ignore[valid-type]
    """Have workers prove a plan"""
    asked: Any = body
    submission = submitting.submit(
        database(), settings(), as_request(body), asked.depth, asked.force, bearer().name
    )
    response = _respond(submission, 202)
    response.headers["Location"] = url_for(".verifications_get", id=submission)
    return response


@blueprint.get("/verifications", responses={200: result_model(ProofList), **described(401, 403, 422, 503)})
def verifications_list(query: ProofFilter) -> Response:
    """List verifications, with a row for each capability"""
    with_private = check_reader()
    with database().reading() as tx:
        return json_response(proofs.listed(tx, with_private=with_private, **query.model_dump()))


@blueprint.get(
    "/verifications/<id>", responses={200: result_model(Verification), **described(401, 403, 404, 422, 503)}
)
def verifications_get(path: SubmissionPath, query: WaitQuery) -> Response:
    """A verification's progress, logs and verdict"""
    check_reader_of("verification", path.id)
    wait_for_change("verification", path.id, query)
    return _respond(path.id)


@blueprint.delete(
    "/verifications/<id>",
    security=SECURITY,
    responses={200: result_model(Verification), **described(401, 403, 404, 503)},
)
@needs_scope("submit")
def verifications_delete(path: SubmissionPath) -> Response:
    """Cancel what has not ended yet"""
    with database().writing() as tx:
        reading.submission_of(tx, "verification", path.id)
        submitting.cancel(tx, path.id, bearer().name)
    return _respond(path.id)


def _respond(submission: str, status: int = 200) -> Response:
    with database().reading() as tx:
        return json_response(reading.verification(tx, submission, settings().catalog()), status)
