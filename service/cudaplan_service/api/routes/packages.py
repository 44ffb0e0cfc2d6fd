from flask import Response
from flask_openapi.blueprint import APIBlueprint
from pydantic import BaseModel, Field

from cudaplan.lookup import PackageFacts, PackageList
from cudaplan.resolution.package_lookup import PACKAGE_FILTERS, list_packages, package_facts
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import StrictQuery, as_request, request_query, result_model
from cudaplan_service.api.problems import described

blueprint = APIBlueprint("packages", __name__, url_prefix="/v1", abp_tags=[{"name": "facts"}])

PackageQuery = request_query("PackageQuery", PACKAGE_FILTERS)


class PackagePath(BaseModel):
    name: str = Field(max_length=100, description="A GPU package.", examples=["xformers"])


@blueprint.get("/packages", responses={200: result_model(PackageList), **described(422)})
def packages_list(query: StrictQuery) -> Response:
    """List the GPU packages that are judged"""
    return json_response(list_packages(settings().catalog()))


@blueprint.get("/packages/<name>", responses={200: result_model(PackageFacts), **described(404, 422)})
def packages_get(path: PackagePath, query: PackageQuery) -> Response:  # type: ignore[valid-type]
    """A package's releases; given GPUs or a driver, whether each runs"""
    return json_response(package_facts(path.name, as_request(query), settings().catalog()))
