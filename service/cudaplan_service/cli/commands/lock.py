import sys
from pathlib import Path
from typing import Any

import click

from cudaplan_service.cli.job_options import check_job_flags, job_options
from cudaplan_service.cli.options import json_option, query_argument, request_from, request_options
from cudaplan_service.cli.output import echo_json, echo_lines
from cudaplan_service.settings import load_settings


def _echo_step(text: str) -> None:
    click.echo(f"  solve: {text}", err=True)


@click.command("lock")
@query_argument
@request_options()
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the files.  [default: cudaplan-lock; with --json, none]",
)
@job_options
@json_option
def command(
    query: tuple[str, ...],
    output: Path | None,
    force: bool,
    verbose: bool,
    server: str | None,
    no_wait: bool,
    id: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Pin every package of a plan, solved for the target machine and not for this one.

    For example: cudaplan lock "A100, torch 2.10, driver 570" --package timm
    """
    from cudaplan_service.cli.lock_output import lock_lines
    from cudaplan_service.solve.folder import check_folder, write_folder

    request, settings = request_from(query, fields), load_settings()
    check_job_flags(request, server, id, no_wait, only_new=force)
    folder = output or (None if as_json else Path("cudaplan-lock"))
    if folder:
        check_folder(folder)
    job = None
    if server:
        from cudaplan_service.cli import remote_jobs

        job = remote_jobs.lock(server, settings, request, id=id, force=force, wait=not no_wait)
        result, status = job.lock, remote_jobs.exit_status(job, submitted=id is None)
    else:
        from cudaplan_service.cli.progress import interruptible, live_line
        from cudaplan_service.solve.locking import lock

        with interruptible() as cancel, live_line(verbose) as show:
            result = lock(
                request,
                settings,
                allow_sdists=True,
                refresh=force,
                progress=lambda line: show("solve", line),
                on_step=None if verbose or sys.stderr.isatty() else _echo_step,
                cancel=cancel,
            )
        status = 0 if result.locked else 1
    if folder and result and result.locked:
        write_folder(result, folder)
    if as_json:
        echo_json(job or result)
    elif result:
        echo_lines(lock_lines(result, folder, verbose=verbose))
    elif job:
        click.echo(f"Lock {job.id}: {job.status or job.state}. {job.summary}")
    raise SystemExit(status)
