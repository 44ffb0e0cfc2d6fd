from flask import Response
from flask_openapi.blueprint import APIBlueprint
from pydantic import BaseModel, Field

from cudaplan.lookup import GpuFacts, GpuList
from cudaplan.resolution.lookup import gpu_facts, list_gpus
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import StrictQuery, result_model
from cudaplan_service.api.problems import described

blueprint = APIBlueprint("gpus", __name__, url_prefix="/v1", abp_tags=[{"name": "facts"}])


class GpuFilter(StrictQuery):
    q: str = Field("", max_length=200, description="Only GPUs whose name holds each of these words.")


class GpuPath(BaseModel):
    name: str = Field(description="A name, a capability, a PCI id or a cloud instance type.")


@blueprint.get("/gpus", responses={200: result_model(GpuList), **described(422)})
def gpus_list(query: GpuFilter) -> Response:
    """List the known GPUs"""
    return json_response(list_gpus(query.q, settings().catalog()))


@blueprint.get("/gpus/<path:name>", responses={200: result_model(GpuFacts), **described(404, 422)})
def gpus_get(path: GpuPath) -> Response:
    """The first and last CUDA, NVRTC, torch and driver for a GPU"""
    return json_response(gpu_facts(path.name, settings().catalog()))
