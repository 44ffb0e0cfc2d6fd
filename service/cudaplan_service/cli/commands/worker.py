import threading
from contextlib import closing
from pathlib import Path

import click

from cudaplan_service.settings import load_settings

_TIMEOUT_SECONDS = 10
# It may have waited days for its node, so it gives a server that is restarting more time.
_LAUNCHED_TIMEOUT_SECONDS = 300


@click.command("worker")
@click.option("--server", metavar="URL", help="Default: the setting jobs.server, or this machine's server.")
@click.option("--token-file", metavar="PATH", help="Holds a token with the scope `work`; - is stdin.")
@click.option("--once", is_flag=True, help="Do one job, if there is one, and exit.")
@click.option("--launched", is_flag=True, hidden=True)
@click.option("--prepared", type=click.Path(path_type=Path), hidden=True)
def command(
    server: str | None, token_file: str | None, once: bool, launched: bool, prepared: Path | None
) -> None:
    """Take the locks and verifications that this machine can run from a server, and do them.

    It offers the GPUs that CUDA_VISIBLE_DEVICES leaves it. With none, it takes locks and `depth: build`.
    """
    from cudaplan_service.jobs.credentials import required_token, server_of
    from cudaplan_service.worker.daemon import log, run_until_stopped
    from cudaplan_service.worker.loop import Worker

    settings = load_settings()
    address = server_of(settings, server)
    token = required_token(address, settings, "work", token_file)

    def work(stop: threading.Event) -> None:
        with closing(Worker(address, token, settings, stop)) as worker:
            if launched:
                worker.take_one(_LAUNCHED_TIMEOUT_SECONDS, "run" if prepared else "whole", prepared)
            elif once:
                worker.send_outbox(_TIMEOUT_SECONDS)
                if not worker.take_one(_TIMEOUT_SECONDS):
                    log.info("No job is waiting that this machine can run.")
            else:
                worker.serve()

    run_until_stopped(work)
