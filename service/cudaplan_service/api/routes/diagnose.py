from dataclasses import replace
from io import BytesIO
from typing import Any

from flask import Response, request
from flask_openapi.blueprint import APIBlueprint
from flask_openapi.models.request_body import RequestBody
from pydantic import Field, ValidationError
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge
from werkzeug.formparser import FormDataParser

from cudaplan.diagnosis import Diagnosis, Document, diagnose
from cudaplan.diagnosis.result import MAX_DOCUMENTS, MAX_TEXT
from cudaplan.errors import InputError
from cudaplan.model.answer import Request
from cudaplan.text import decode
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import Strict, as_request, request_body, request_query, result_model
from cudaplan_service.api.problems import described, invalid

blueprint = APIBlueprint("diagnose", __name__, url_prefix="/v1", abp_tags=[{"name": "diagnose"}])


class DiagnoseFile(Strict):
    text: str
    name: str = Field("", description="Labels the quoted lines. The format is told from the text.")


DiagnoseQuery = request_query("DiagnoseQuery")
DiagnoseBody = request_body(
    "DiagnoseBody",
    text=(str | None, Field(None, description="An error, a log or a file's text.")),
    files=(
        list[DiagnoseFile],
        Field([], max_length=MAX_DOCUMENTS, description="Several, read as one setup."),
    ),
)

_REFERENCE = "#/components/schemas/{model}"
_body_schema: dict[str, Any] = DiagnoseBody.model_json_schema(ref_template=_REFERENCE)
blueprint.components_schemas.update(_body_schema.pop("$defs"), DiagnoseBody=_body_schema)
blueprint.components_schemas.update(
    result_model(Diagnosis).model_json_schema(ref_template=_REFERENCE)["$defs"]
)
_BODY = {
    "required": True,
    "description": f"JSON, the raw text, or uploaded files; at most {MAX_TEXT // 2**20} MiB of text.",
    "content": {
        "application/json": {"schema": {"$ref": _REFERENCE.format(model="DiagnoseBody")}},
        "text/plain": {"schema": {"type": "string"}},
    },
}
_DIAGNOSIS = {
    "description": "The diagnosis, whatever its verdict.",
    "content": {"application/json": {"schema": {"$ref": _REFERENCE.format(model="Diagnosis")}}},
}


@blueprint.post(
    "/diagnose",
    responses={200: _DIAGNOSIS, **described(400, 413, 422)},
)
def diagnose_post(query: DiagnoseQuery) -> Response:  # type: ignore[valid-type]
    """Explain an error, a log or an environment file

    The text is not stored, logged or run. A request's fields add to it, and win over it.
    """
    given = as_request(query)
    if request.is_json:
        try:
            body = DiagnoseBody.model_validate(request.get_json())
        except ValidationError as error:
            return invalid(error)
        given = _with(given, as_request(body))
        documents = [Document(text=body.text)] if body.text else []
        documents += [Document(text=file.text, name=file.name) for file in body.files]
    else:
        documents = _raw_documents()
    if sum(len(document.text) for document in documents) > MAX_TEXT:
        raise _too_large()
    response = json_response(diagnose(documents, given, settings().resolver))
    response.headers["Cache-Control"] = "no-store"
    return response


# With a `body` argument, flask-openapi would describe and accept JSON alone.
blueprint.paths["/v1/diagnose"].post.requestBody = RequestBody.model_validate(_BODY)


def _with(url: Request, body: Request) -> Request:
    return replace(url, **{name: value for name, value in vars(body).items() if value})


def _too_large() -> RequestEntityTooLarge:
    return RequestEntityTooLarge(f"The text is over {MAX_TEXT // 2**20} MiB. Send the part around the error.")


def _raw_documents() -> list[Document]:
    if (request.content_length or 0) > MAX_TEXT:
        raise _too_large()
    # curl labels `--data-binary` as a form, so every other type is taken as the text itself.
    if request.mimetype != "multipart/form-data":
        return [Document(text=decode(request.get_data()))]
    return _uploads(request.get_data())


def _uploads(data: bytes) -> list[Document]:
    """Parsed in memory: Flask's own parser would put a large upload in a temporary file."""
    parser = FormDataParser(lambda *_, **__: BytesIO(), silent=False, max_form_parts=MAX_DOCUMENTS)
    try:
        _, form, files = parser.parse(BytesIO(data), request.mimetype, len(data), request.mimetype_params)
    except RequestEntityTooLarge:
        raise RequestEntityTooLarge(f"A form may hold at most {MAX_DOCUMENTS} files.") from None
    except ValueError:
        raise BadRequest("The body is not multipart/form-data.") from None
    if unknown := set(form) - {"text"}:
        raise InputError(
            "Beside files, a form takes only `text`. Give other fields in the URL.", field=min(unknown)[:80]
        )
    uploaded = [
        Document(text=decode(file.read()), name=file.filename or "") for _, file in files.items(multi=True)
    ]
    return [*(Document(text=text) for text in form.getlist("text")), *uploaded]
