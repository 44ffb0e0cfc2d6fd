"""Bearer tokens. Each is 256 random bits, so one round of SHA-256 is as good as a slow hash."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, select

from cudaplan.errors import InputError, nearest, shown
from cudaplan_service.jobs.credentials import local_token_file, write_private
from cudaplan_service.jobs.database import Database, Transaction
from cudaplan_service.jobs.schema import jobs, tokens
from cudaplan_service.jobs.views import timestamp
from cudaplan_service.settings import Settings

SCOPES = ("submit", "work", "launch")


@dataclass(frozen=True, kw_only=True)
class Token:
    id: str
    name: str
    scopes: tuple[str, ...]
    created_at: str
    revoked_at: str | None


@dataclass(frozen=True, kw_only=True)
class Bearer:
    """Who is asking."""

    name: str
    scopes: tuple[str, ...]
    job: str | None = None
    """The only job that a one-shot worker may touch."""


def new_secret() -> str:
    # The prefix lets secret scanners know one.
    return f"cudaplan_{secrets.token_hex(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(tx: Transaction, name: str, scopes: Iterable[str]) -> tuple[Token, str]:
    """A new token, and its secret, which cannot be had again."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise InputError(f"{shown(name)} is not a token's name: use up to 64 letters, digits and . _ - @")
    token_id, secret, wanted = secrets.token_hex(6), new_secret(), set(scopes)
    granted = " ".join(scope for scope in SCOPES if scope in wanted)
    tx.connection.execute(
        tokens.insert().values(
            id=token_id, name=name, digest=digest(secret), scopes=granted, created_at=tx.now
        )
    )
    return _token(tx.connection.execute(select(tokens).where(tokens.c.id == token_id)).one()), secret


def listed(tx: Transaction) -> tuple[Token, ...]:
    return tuple(map(_token, tx.connection.execute(select(tokens).order_by(tokens.c.created_at))))


def revoke(tx: Transaction, id_or_name: str) -> tuple[Token, ...]:
    """Revoke the token with this id, or every token with this name."""
    known = listed(tx)
    ids = [token.id for token in known if id_or_name in (token.id, token.name)]
    if not ids:
        names = nearest(id_or_name, [token.name for token in known])
        raise InputError(f"No token has the id or name {shown(id_or_name)}.", candidates=names)
    unrevoked = tokens.update().where(tokens.c.id.in_(ids), tokens.c.revoked_at.is_(None))
    tx.connection.execute(unrevoked.values(revoked_at=tx.now))
    return tuple(token for token in listed(tx) if token.id in ids)


def bearer_of(tx: Transaction, secret: str) -> Bearer | None:
    hashed = digest(secret)
    if token := tx.connection.execute(select(tokens).where(tokens.c.digest == hashed)).first():
        return None if token.revoked_at else Bearer(name=token.name, scopes=tuple(token.scopes.split()))
    job = tx.connection.execute(select(jobs.c.id).where(jobs.c.launch_token == hashed)).scalar()
    return Bearer(name=f"job-{job}", scopes=("work",), job=job) if job else None


def ensure_local(database: Database, settings: Settings) -> bool:
    """Write this machine's token, unless the file holds one of this database's. True if it was written.

    A revoked one stays revoked until its file is deleted.
    """
    path = local_token_file(settings)
    with database.writing() as tx:
        if path.exists():
            hashed = digest(path.read_text(errors="replace").strip())
            if tx.connection.execute(select(tokens.c.id).where(tokens.c.digest == hashed)).first():
                return False
        write_private(path, create(tx, "local", SCOPES)[1] + "\n")
    return True


def _token(row: Row[Any]) -> Token:
    return Token(
        id=row.id,
        name=row.name,
        scopes=tuple(row.scopes.split()),
        created_at=timestamp(row.created_at),
        revoked_at=timestamp(row.revoked_at) if row.revoked_at else None,
    )
