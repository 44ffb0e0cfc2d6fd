from contextlib import closing, nullcontext

import click

from cudaplan.errors import OutsideError
from cudaplan_service.settings import Settings, load_settings


@click.command("serve")
@click.option("--host", help="The address to listen on. Default: loopback only.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8000.")
@click.option("--with-worker", is_flag=True, help="Also run a worker, so that this machine does the jobs.")
def command(host: str | None, port: int | None, with_worker: bool) -> None:
    """Serve the REST API and the web page."""
    from cudaplan_service.api import create_app
    from cudaplan_service.api.server import listen, serve
    from cudaplan_service.jobs.credentials import local_address
    from cudaplan_service.worker.embedded import embedded_worker

    settings = load_settings()
    host, port = host or settings.server.host, settings.server.port if port is None else port
    app = create_app(settings)
    _write_first_token(settings)
    if with_worker:
        # The worker needs the port's number, and must not start if that port is another server's.
        with listen(host, port) as trial:
            port = trial.getsockname()[1]
    with embedded_worker(local_address(host, port)) if with_worker else nullcontext():
        serve(app, host, port, settings.server)


def _write_first_token(settings: Settings) -> None:
    """Only with SQLite: hosts that share a database come and go, and each would leave a token behind."""
    from cudaplan_service.jobs.credentials import local_token_file
    from cudaplan_service.jobs.database import Database
    from cudaplan_service.jobs.tokens import ensure_local

    with closing(Database(settings)) as database:
        try:
            if database.is_sqlite and ensure_local(database, settings):
                click.echo(f"Wrote this machine's token to {local_token_file(settings)}", err=True)
        except OutsideError as error:
            click.echo(f"warning: no token was written. {error}", err=True)
