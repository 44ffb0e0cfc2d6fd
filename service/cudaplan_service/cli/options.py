"""The flags that commands share. A request's flags have the names of its fields, in the singular."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from cudaplan.model.answer import Request
from cudaplan.request.question import make_request
from cudaplan_service.request_fields import DESCRIPTIONS, SINGULAR

Function = TypeVar("Function", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, exactly as the route returns it."
)
query_argument = click.argument("query", nargs=-1)


def request_options(*only: str) -> Callable[[Function], Function]:
    """Add the flags of these request fields, or of all. They arrive as keyword arguments for `request_from`."""

    def add(function: Function) -> Function:
        for name in reversed(only or [name for name in DESCRIPTIONS if name != "query"]):
            flag = "--" + SINGULAR.get(name, name).replace("_", "-")
            kind: dict[str, Any] = (
                {"is_flag": True} if name == "allow_limited" else {"multiple": name in SINGULAR}
            )
            kind |= {"metavar": "FILE"} if name == "project" else {}
            # `--needs` reads better than `--need`, so both are taken.
            spellings = [flag, "--needs"] if name == "needs" else [flag]
            function = click.option(*spellings, name, help=DESCRIPTIONS[name], **kind)(function)
        return function

    return add


def request_from(query: tuple[str, ...], fields: dict[str, Any]) -> Request:
    if fields.get("project"):
        from cudaplan_service.cli.project_files import ProjectFolder

        fields = fields | {"project": ProjectFolder().read(fields["project"])}
    return make_request({"query": " ".join(query) or None, **fields})
