from collections.abc import Iterator

import click

from cudaplan.lookup import GpuFacts, GpuList
from cudaplan.resolution.lookup import gpu_facts, list_gpus
from cudaplan_service.cli.options import json_option
from cudaplan_service.cli.output import echo_json, echo_lines, table_lines
from cudaplan_service.cli.remote import connect, received, server_option
from cudaplan_service.cli.resolver import load_resolver


@click.command("gpu")
@click.argument("name", nargs=-1)
@server_option
@json_option
def command(name: tuple[str, ...], server: str | None, as_json: bool) -> None:
    """Show the first and last CUDA, NVRTC, torch and driver for a GPU.

    With no NAME, list every known GPU.
    """
    result: GpuFacts | GpuList
    if server:
        client = connect(server)
        kind: type[GpuFacts | GpuList] = GpuFacts if name else GpuList
        result = received(client, kind, client._gpus(" ".join(name) if name else None), as_json)
    else:
        catalog = load_resolver().catalog
        result = gpu_facts(" ".join(name), catalog) if name else list_gpus("", catalog)
        if as_json:
            echo_json(result)
    if as_json:
        return
    if isinstance(result, GpuFacts):
        echo_lines(_lines(result))
    else:
        rows = [(gpu.name, gpu.capability, gpu.architecture) for gpu in result.gpus]
        echo_lines(table_lines(("name", "capability", "architecture"), rows))


def _lines(gpu: GpuFacts) -> Iterator[str]:
    yield f"{gpu.name}: compute capability {gpu.capability}, {gpu.architecture}\n"
    rows = [
        (name, first or "none known", getattr(gpu.maximum, name) or ("still supported" if first else ""))
        for name, first in vars(gpu.minimum).items()
    ]
    yield from table_lines(("", "first", "last"), rows)
