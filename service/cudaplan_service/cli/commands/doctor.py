from pathlib import Path
from typing import Any

import click

from cudaplan_service.cli.options import json_option, request_from, request_options
from cudaplan_service.settings import load_settings


@click.command("doctor")
@click.option(
    "--env",
    type=click.Path(path_type=Path),
    help="A virtual or conda environment, or its python. Default: the active one, else the python on PATH.",
)
@request_options("gpus", "driver", "nvcc", "sources", "needs")
@click.option(
    "--strict", is_flag=True, help="Exit with 1 also where too little is known to rule out a fault."
)
@json_option
def command(env: Path | None, strict: bool, as_json: bool, **fields: Any) -> None:
    """Check this machine: its GPUs, driver, nvcc and compiler, and an environment's GPU packages.

    Nothing is imported, so a broken package is read too. With no GPU, as on a login node, --gpu names the target.
    """
    from cudaplan_service.cli.diagnosis_output import finish
    from cudaplan_service.host.doctor import examine

    result = examine(env, request_from((), fields), load_settings().resolver)
    finish(result, "json" if as_json else "text", strict)
