"""The OpenAPI document, and Swagger UI from its installed package: nothing comes from a CDN."""

from importlib.resources import files
from typing import cast

from flask import Response, current_app, send_from_directory
from flask_openapi.blueprint import APIBlueprint
from flask_openapi.openapi import OpenAPI

from cudaplan_service.api.context import json_response
from cudaplan_service.api.samples import with_samples

blueprint = APIBlueprint("docs", __name__, doc_ui=False)

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>cudaplan API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/css/swagger-ui.css">
<style>
  body { margin: 0; }
  .swagger-ui .wrapper { overflow-wrap: anywhere; }
  .swagger-ui :is(.table-container, .responses-inner, .model-box) { max-width: 100%; overflow-x: auto; }
  @media (max-width: 44rem) {
    .swagger-ui .wrapper, .swagger-ui :is(.table-container, .responses-inner) { padding-inline: 8px; }
    .swagger-ui table, .swagger-ui table :is(tbody, tr, td) { display: block; width: auto; max-width: 100%; }
    .swagger-ui table thead { display: none; }
  }
</style>
<div id="swagger"></div>
<script src="docs/js/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</html>
"""
_START = (
    'SwaggerUIBundle({url: "openapi.json", dom_id: "#swagger", validatorUrl: null, tryItOutEnabled: true});\n'
)
_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"


@blueprint.route("/openapi.json")
def document() -> Response:
    return json_response(with_samples(cast(OpenAPI, current_app).api_doc))


@blueprint.route("/docs")
def page() -> Response:
    return Response(_PAGE, mimetype="text/html", headers={"Content-Security-Policy": _POLICY})


@blueprint.route("/docs/<path:name>")
def asset(name: str) -> Response:
    if name == "start.js":
        return Response(_START, mimetype="text/javascript")
    return send_from_directory(str(files("flask_openapi_swagger") / "templates" / "swagger"), name)
