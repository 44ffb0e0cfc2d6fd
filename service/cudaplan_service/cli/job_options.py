"""The flags that `lock` and `verify` share."""

import click

from cudaplan.model.answer import Request
from cudaplan_service.cli.options import Function


def job_options(function: Function) -> Function:
    options = (
        click.option("--force", is_flag=True, help="Do the work again, even where a recent result is kept."),
        click.option(
            "--verbose", "-v", is_flag=True, help="Show every line of the tools' output as it comes."
        ),
        click.option("--server", metavar="URL", help="Have a worker of this cudaplan server do it."),
        click.option(
            "--no-wait", is_flag=True, help="With --server: print the job as it stands, and return."
        ),
        click.option("--id", help="With --server: follow this earlier job in place of a new one."),
    )
    for option in reversed(options):
        function = option(function)
    return function


def check_job_flags(
    request: Request, server: str | None, id: str | None, no_wait: bool, *, only_new: bool
) -> None:
    """`only_new`: some flag was given that only a new job can honour."""
    if "" in (server, id):
        raise click.UsageError("--server and --id cannot be empty.")
    if not server and (id or no_wait):
        raise click.UsageError("--id and --no-wait need --server.")
    if id and (only_new or request != Request()):
        raise click.UsageError("--id follows a job that exists, so it takes no request, --depth or --force.")
