from typing import Any

import click

from cudaplan.lookup import BuildList
from cudaplan.resolution.lookup import BUILD_FILTERS, list_builds
from cudaplan_service.cli.options import json_option, query_argument, request_from, request_options
from cudaplan_service.cli.output import echo_json, echo_lines, table_lines
from cudaplan_service.cli.remote import connect, received, server_option
from cudaplan_service.cli.resolver import load_resolver


@click.command("builds")
@query_argument
@request_options(*BUILD_FILTERS)
@server_option
@json_option
def command(query: tuple[str, ...], server: str | None, as_json: bool, **fields: Any) -> None:
    """List the CUDA builds of torch, and the GPU code in each.

    What is left out does not filter. With GPUs, only builds that hold machine code for them all are listed.
    """
    request = request_from(query, fields)
    if server:
        client = connect(server)
        result = received(client, BuildList, client._builds(request), as_json)
    else:
        result = list_builds(request, load_resolver().catalog)
        if as_json:
            echo_json(result)
    if as_json:
        return
    if result.builds:
        rows = [
            (b.torch, b.cuda, b.source, b.os, b.machine, b.evidence, " ".join(b.targets))
            for b in result.builds
        ]
        echo_lines(table_lines(("torch", "cuda", "source", "os", "machine", "evidence", "targets"), rows))
    else:
        click.echo("No build matches.", err=True)
