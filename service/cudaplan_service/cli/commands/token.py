from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from cudaplan.errors import OutsideError
from cudaplan_service.cli.options import json_option
from cudaplan_service.cli.output import echo_json, echo_lines, table_lines
from cudaplan_service.settings import load_settings

if TYPE_CHECKING:
    from cudaplan_service.jobs.database import Transaction
    from cudaplan_service.jobs.tokens import Token


@click.group("token")
def command() -> None:
    """Make, list and revoke the server's tokens. Run it where the jobs database can be reached."""


@command.command("create")
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["submit", "work", "launch"]),
    multiple=True,
    required=True,
    help="submit: post and cancel jobs. work: be a worker. launch: be a launcher.",
)
@json_option
def create(name: str, scopes: tuple[str, ...], as_json: bool) -> None:
    """Make a token and print it. Only its hash is kept, so it cannot be shown again."""
    from cudaplan_service.jobs import tokens

    with _transaction() as tx:
        token, secret = tokens.create(tx, name, scopes)
    if as_json:
        echo_json(vars(token) | {"token": secret})
    else:
        click.echo(f"Made token {token.id} for {name}. It cannot be shown again.", err=True)
        click.echo(secret)


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the tokens."""
    from cudaplan_service.jobs import tokens

    with _transaction() as tx:
        found = tokens.listed(tx)
    _show(found, as_json)


@command.command("revoke")
@click.argument("id_or_name")
@json_option
def revoke(id_or_name: str, as_json: bool) -> None:
    """Revoke a token by its id, or all of one name. It takes effect at once."""
    from cudaplan_service.jobs import tokens

    with _transaction() as tx:
        revoked = tokens.revoke(tx, id_or_name)
    _show(revoked, as_json)


@contextmanager
def _transaction() -> Iterator["Transaction"]:
    import logging

    from cudaplan_service.jobs.database import Database, UnavailableError, log

    # The cause is said once, as this command's error.
    log.addHandler(handler := logging.StreamHandler())
    handler.addFilter(lambda record: "not available" not in record.msg)
    database = Database(load_settings())
    try:
        with database.writing() as tx:
            yield tx
    except UnavailableError as error:
        raise OutsideError(f"The jobs database is not available: {error.cause}") from None
    finally:
        database.close()
        log.removeHandler(handler)


def _show(found: Sequence["Token"], as_json: bool) -> None:
    if as_json:
        echo_json({"tokens": found})
        return
    rows = [(t.id, t.name, ",".join(t.scopes), t.created_at, t.revoked_at or "") for t in found]
    echo_lines(table_lines(("id", "name", "scopes", "created", "revoked"), rows))
