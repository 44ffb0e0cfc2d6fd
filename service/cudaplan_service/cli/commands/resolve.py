from dataclasses import replace
from typing import Any

import click

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.model.answer import Answer, Request
from cudaplan.request.names import match_gpu
from cudaplan.request.query import read_query
from cudaplan_service.cli.options import json_option, query_argument, request_from, request_options
from cudaplan_service.cli.output import answer_lines, echo_json, echo_lines
from cudaplan_service.cli.remote import connect, received, server_option
from cudaplan_service.cli.resolver import load_resolver


@click.command("resolve")
@query_argument
@request_options()
@click.option(
    "--local",
    is_flag=True,
    help="Take the GPUs, driver, OS, processor and glibc that are not given from this machine.",
)
@click.option(
    "--format",
    help="Print a file: environment.yml, requirements.txt, pyproject.toml, Dockerfile, sh, powershell or cmd.",
)
@server_option
@json_option
def command(
    query: tuple[str, ...], local: bool, format: str | None, server: str | None, as_json: bool, **fields: Any
) -> None:
    """Plan an environment for these GPUs (the default command).

    For example: cudaplan "T4, A100, torch 2.4, driver 535" --format environment.yml
    """
    request, resolver = request_from(query, fields), load_resolver()
    if local:
        request = _on_this_machine(request, resolver.catalog)
    if format and server:
        click.echo(connect(server).file(format, **vars(request)), nl=False)
        return
    if format:
        from cudaplan.render import render, resolve_for

        click.echo(render(resolve_for(request, format, resolver), format, resolver), nl=False)
        return
    if server:
        client = connect(server)
        answer = received(client, Answer, client._resolve(request), as_json)
    else:
        answer = resolver.resolve(request)
        if as_json:
            echo_json(answer)
    if not as_json:
        echo_lines(answer_lines(answer))
    raise SystemExit(0 if answer.accepted else 1)


def _on_this_machine(request: Request, catalog: Catalog) -> Request:
    from cudaplan_service.host import this_host

    host = this_host()
    given = read_query(request.query or "", catalog) | {name: v for name, v in vars(request).items() if v}
    if not host.gpus and "gpus" not in given:
        cause = host.problem or "Neither NVML nor nvidia-smi was found: is NVIDIA's driver installed?"
        raise InputError(f"This machine shows no GPU. {cause} You can name one with --gpu.", field="gpus")
    names = tuple(dict.fromkeys(_surest_name(gpu.name, gpu.capability, catalog) for gpu in host.gpus))
    found: dict[str, Any] = {"gpus": names, "driver": host.driver, "os": host.os, "machine": host.machine}
    if given.get("os", host.os).lower() == host.os:
        found["glibc"] = host.glibc
    return replace(request, **{name: value for name, value in found.items() if name not in given})


def _surest_name(name: str, capability: str | None, catalog: Catalog) -> str:
    """The driver's word on the capability stands, even for a product that the facts lack or mistake."""
    try:
        known = match_gpu(name, catalog)
    except InputError:
        known = None
    return name if not capability or (known and str(known.capability) == capability) else capability
