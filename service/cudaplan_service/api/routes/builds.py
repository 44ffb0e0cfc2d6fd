from flask import Response
from flask_openapi.blueprint import APIBlueprint

from cudaplan.lookup import BuildList
from cudaplan.resolution.lookup import BUILD_FILTERS, list_builds
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import as_request, request_query, result_model
from cudaplan_service.api.problems import described

blueprint = APIBlueprint("builds", __name__, url_prefix="/v1", abp_tags=[{"name": "facts"}])

BuildsQuery = request_query("BuildsQuery", ("query", *BUILD_FILTERS))


@blueprint.get("/builds", responses={200: result_model(BuildList), **described(422)})
def builds_list(query: BuildsQuery) -> Response:  # type: ignore[valid-type]
    """List the CUDA builds of torch; what is left out does not filter"""
    return json_response(list_builds(as_request(query), settings().catalog()))
