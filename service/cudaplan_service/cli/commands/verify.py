from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cudaplan_service.cli.job_options import check_job_flags, job_options
from cudaplan_service.cli.options import json_option, query_argument, request_from, request_options
from cudaplan_service.cli.output import echo_json, echo_lines
from cudaplan_service.settings import load_settings

if TYPE_CHECKING:
    from cudaplan_service.verify.report import Depth


@click.command("verify")
@query_argument
@request_options()
@click.option(
    "--depth", type=click.Choice(["build", "run"]), help="`build` stops before the GPU.  [default: run]"
)
@click.option(
    "--env",
    type=click.Path(path_type=Path),
    help="Verify this prefix or interpreter, with no network, not a plan.",
)
@click.option(
    "--arch-list", help="Build with this TORCH_CUDA_ARCH_LIST, not the plan's. Implies --needs extensions."
)
@click.option(
    "--keep", type=click.Path(path_type=Path), help="Work in this new folder, and keep it if all goes well."
)
@job_options
@json_option
def command(
    query: tuple[str, ...],
    depth: "Depth | None",
    env: Path | None,
    arch_list: str | None,
    keep: Path | None,
    force: bool,
    verbose: bool,
    server: str | None,
    no_wait: bool,
    id: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Prove a plan: solve it, install it, build the reference kernel and run it.

    With no GPU named, it is for this machine's. For example: cudaplan verify "A100, torch 2.10" --depth build
    """
    request, settings = request_from(query, fields), load_settings()
    check_job_flags(request, server, id, no_wait, only_new=force or bool(depth))
    if server:
        from cudaplan_service.cli import remote_jobs

        if env or keep or arch_list is not None:
            raise click.UsageError(
                "--env, --keep and --arch-list work only on this machine, not with --server."
            )
        job = remote_jobs.verification(
            server, settings, request, id=id, depth=depth or "run", force=force, wait=not no_wait
        )
        echo_json(job) if as_json else echo_lines(remote_jobs.verification_lines(job))
        raise SystemExit(remote_jobs.exit_status(job, submitted=id is None))

    from cudaplan_service.cli.progress import interruptible, live_progress
    from cudaplan_service.cli.report_output import report_lines
    from cudaplan_service.verify.options import Options
    from cudaplan_service.verify.pipeline import verify

    options = Options(
        depth=depth or "run", env=env, arch_list=arch_list, keep=keep, refresh=force, allow_sdists=True
    )
    with interruptible() as cancel, live_progress(verbose) as progress:
        report = verify(request, settings, options, progress=progress, cancel=cancel)
    echo_json(report) if as_json else echo_lines(report_lines(report))
    raise SystemExit(report.exit_status)
