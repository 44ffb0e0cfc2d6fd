import json
from typing import Any

from flask import Response, request
from flask_openapi.blueprint import APIBlueprint
from pydantic import Field, StrictBool, ValidationError

from cudaplan.errors import InputError
from cudaplan.fleet import FLEET_FIELDS, plan_fleet
from cudaplan.fleet.limits import Limits
from cudaplan.fleet.result import Fleet
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import as_request, request_body, request_query, result_model
from cudaplan_service.api.problems import described, invalid

blueprint = APIBlueprint("fleet", __name__, url_prefix="/v1", abp_tags=[{"name": "resolve"}])

LIMITS = Limits(
    nodes=100_000,
    name_characters=4_000_000,
    rows=150_000,
    cells=1_000_000,
    json_values=400_000,
    workbook_bytes=8 * 2**20,
    xml_tags=200_000,
    package_checks=300,
    hint=" Send fewer, or run `cudaplan fleet` without a server.",
)

_FILES: Any = Field(False, description="Add each group's files.")
_INVENTORY: Any = Field(description="The inventory's text, or the JSON that it holds.")
FleetQuery = request_query("FleetQuery", FLEET_FIELDS, files=(bool, _FILES))
FleetBody = request_body(
    "FleetBody",
    FLEET_FIELDS,
    inventory=(str | list[Any] | dict[str, Any], _INVENTORY),
    files=(StrictBool, _FILES),
)
_body_schema = FleetBody.model_json_schema(ref_template="#/components/schemas/{model}")
blueprint.components_schemas.update(_body_schema.pop("$defs"))
_BODY = {
    "description": "An object with `inventory` and the request's fields; or the file itself, with the fields in the URL.",
    "required": True,
    "content": {
        "application/json": {"schema": _body_schema},
        "text/plain": {"schema": {"type": "string"}},
    },
}


@blueprint.post(
    "/fleet",
    responses={200: result_model(Fleet), **described(400, 413, 422)},
    request_body=_BODY,
)
def fleet_post(query: FleetQuery) -> Response:  # type: ignore[valid-type]
    """Find the fewest environments that serve a cluster"""
    sent = request.get_json() if request.is_json else None
    fields: Any = query
    if isinstance(sent, dict) and "inventory" in sent:
        if request.args:
            raise InputError(
                "Give the fields beside `inventory` in the body, not in the URL.", field="inventory"
            )
        try:
            fields = FleetBody.model_validate(sent)
        except ValidationError as error:
            return invalid(error)
        content: str | bytes = (
            fields.inventory if isinstance(fields.inventory, str) else json.dumps(fields.inventory, indent=0)
        )
    elif request.mimetype == "multipart/form-data":
        raise InputError("Send the file itself as the body (curl --data-binary @FILE).", field="inventory")
    else:
        content = request.get_data()
    # A few bytes of host ranges must not give an answer out of all proportion.
    limits = LIMITS._replace(name_characters=min(len(content) + 250_000, LIMITS.name_characters))
    return json_response(plan_fleet(content, as_request(fields), settings().resolver, fields.files, limits))
