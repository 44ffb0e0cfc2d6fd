"""The functions of the Python interface, which answer from the shipped facts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cudaplan.catalog import shipped
from cudaplan.model.answer import Answer, Request
from cudaplan.request.question import make_request
from cudaplan.resolution import Resolver

if TYPE_CHECKING:
    from cudaplan.diagnosis import Diagnosis
    from cudaplan.porting import Ported


def resolve(query: str | None = None, **fields: Any) -> Answer:
    """Plan an environment from the shipped facts. `fields` are those of `Request`.

    Raises InputError where the request cannot be understood; a request with no plan is an answer.
    """
    return Resolver(shipped()).resolve(make_request({"query": query, **fields}))


def diagnose(text: str, **fields: Any) -> "Diagnosis":
    """Explain an error, a log or an environment file. `fields` are those of `Request`, and add to the text.

    The result has the fields of `POST /v1/diagnose`, such as `cause`, `findings` and `plan`.
    """
    from cudaplan import diagnosis

    return diagnosis.diagnose(text, make_request(fields))


def port(text: str | None = None, name: str = "", **fields: Any) -> "Ported":
    """Edit a requirements file, an environment.yml or a pyproject.toml, so that it runs on the GPUs in `fields`.

    `name` is the file's. Several files go in the field `project`, each with a `name` and a `text`. The result has
    the fields of `POST /v1/port`, such as `text` and `changes`. Raises InputError for a file that does not parse.
    """
    from cudaplan import porting

    return porting.port(port_request(text, name, fields), Resolver(shipped()))


def port_request(text: str | None, name: str, fields: Mapping[str, Any]) -> Request:
    request = make_request(fields)
    first = make_request({"project": [{"name": name, "text": text}]}).project if text is not None else ()
    return replace(request, project=(*first, *request.project))


def to_file(answer: Answer, format: str) -> str:
    """The text of a file that installs the answer's plan, such as `environment.yml` or `Dockerfile`.

    Raises FileRefusedError where there is no accepted plan, or the file could not be made to work.
    """
    from cudaplan.render import render

    return render(answer, format, Resolver(shipped()))
