"""`--local`: take what a request leaves open from this machine."""

from dataclasses import replace
from typing import Any

import click

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.model.answer import Request
from cudaplan.request.names import match_gpu
from cudaplan.request.query import read_query

local_option = click.option(
    "--local",
    is_flag=True,
    help="Take the GPUs, driver, OS, processor and glibc that are not given from this machine.",
)


def on_this_machine(request: Request, catalog: Catalog) -> Request:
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
