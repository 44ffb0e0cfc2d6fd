from flask import Response
from flask_openapi.blueprint import APIBlueprint

from cudaplan.resolution.grid import GRID_FIELDS, Grid, make_grid
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import as_request, request_query, result_model
from cudaplan_service.api.problems import described

blueprint = APIBlueprint("grid", __name__, url_prefix="/v1", abp_tags=[{"name": "resolve"}])

GridQuery = request_query("GridQuery", GRID_FIELDS)


@blueprint.get("/grid", responses={200: result_model(Grid), **described(422)})
def grid_get(query: GridQuery) -> Response:  # type: ignore[valid-type]
    """Judge every torch release against every CUDA, for these GPUs"""
    return json_response(make_grid(as_request(query), settings().resolver))
