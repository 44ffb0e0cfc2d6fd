import threading
from contextlib import closing
from pathlib import Path

import click

from cudaplan.errors import InputError
from cudaplan_service.settings import Settings, load_settings


@click.command("launcher")
@click.argument("scheduler", type=click.Choice(["slurm", "kubernetes"]), required=False)
@click.option("--server", metavar="URL", help="Default: the setting jobs.server, or this machine's server.")
@click.option("--token-file", metavar="PATH", help="Holds a token with the scope `launch`; - is stdin.")
def command(scheduler: str | None, server: str | None, token_file: str | None) -> None:
    """For each waiting job, have Slurm or Kubernetes start a worker on the right GPU.

    The settings [jobs.slurm] or [jobs.kubernetes] describe the cluster. With only one, it need not be named.
    """
    import filelock

    from cudaplan_service.jobs.credentials import required_token, server_of
    from cudaplan_service.launcher.loop import Launcher
    from cudaplan_service.worker.daemon import run_until_stopped

    settings = load_settings()
    kind, address = scheduler or _described(settings), server_of(settings, server)
    token = required_token(address, settings, "launch", token_file)

    def work(stop: threading.Event) -> None:
        with closing(Launcher(kind, address, token, settings, stop)) as launcher:
            Path(settings.home).mkdir(parents=True, exist_ok=True)
            try:
                with filelock.FileLock(
                    Path(settings.home, f"{launcher.name.replace(':', '-')}.lock"), timeout=0
                ):
                    launcher.serve()
            except filelock.Timeout:
                raise InputError(f"Launcher {launcher.name} is already running.") from None

    run_until_stopped(work)


def _described(settings: Settings) -> str:
    slurm, kubernetes = settings.jobs.slurm.gpus, settings.jobs.kubernetes.image
    if bool(slurm) == bool(kubernetes):
        raise InputError(
            "Name the scheduler, and describe it in the settings.", candidates=("slurm", "kubernetes")
        )
    return "slurm" if slurm else "kubernetes"
