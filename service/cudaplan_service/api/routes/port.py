from dataclasses import replace

from flask import Response
from flask_openapi.blueprint import APIBlueprint
from pydantic import Field

from cudaplan.model.answer import ProjectText
from cudaplan.porting import Ported, port
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import as_request, request_body, result_model
from cudaplan_service.api.problems import described
from cudaplan_service.request_fields import PORT_FIELDS

blueprint = APIBlueprint("port", __name__, url_prefix="/v1", abp_tags=[{"name": "port"}])

PortBody = request_body(
    "PortBody",
    PORT_FIELDS,
    text=(
        str | None,
        Field(None, description="One file's text, in place of `project`. It tells its own format."),
    ),
)


@blueprint.post("/port", responses={200: result_model(Ported), **described(400, 413, 422)})
def port_post(body: PortBody) -> Response:  # type: ignore[valid-type]
    """Make the smallest change to a project's files with which they run on these GPUs

    The files are not stored, logged or run, and no path or address in them is followed.
    """
    request, text = as_request(body), vars(body)["text"]
    if text:
        request = replace(request, project=(ProjectText(text=text), *request.project))
    response = json_response(port(request, settings().resolver))
    response.headers["Cache-Control"] = "no-store"
    return response
