"""The connection to SQLite or PostgreSQL, opened at first use.

Transactions that write take turns, on both. A job takes minutes and a write a millisecond, so that costs
nothing, and every step of the queue can be reasoned about as if it ran alone.
"""

import logging
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import psutil
from sqlalchemy import URL, Connection, Engine, Row, create_engine, exc, inspect, make_url

from cudaplan.errors import InputError, OutsideError
from cudaplan_service.jobs.schema import REVISION, jobs
from cudaplan_service.settings import Settings
from cudaplan_service.settings.jobs import JobSettings

_WAIT_SECONDS = 15
_RETRY_SECONDS = 1.0
_STALL_SECONDS = 10.0
# The time-outs keep an API host that hangs in mid-transaction from holding up the others.
_POSTGRES_LIMITS = f"""
    SELECT set_config('idle_in_transaction_session_timeout', '{_WAIT_SECONDS - 5}s', true),
           set_config('lock_timeout', '{_WAIT_SECONDS}s', true)"""
_POSTGRES_NOW = "SELECT CAST(extract(epoch FROM clock_timestamp()) AS float8)"
_POSTGRES_LOCK = f"{_POSTGRES_NOW} FROM pg_advisory_xact_lock({int.from_bytes(b'cudaplan')})"
_POSTGRES_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
_NETWORK_FILESYSTEMS = re.compile("nfs|cifs|smb|lustre|beegfs|gpfs|ceph|gluster|panfs|weka|sshfs|^afs")

JobRow = Row[Any]
log = logging.getLogger("cudaplan.jobs")


class UnavailableError(OutsideError):
    """The database failed. The message is fit for anyone; `cause` is for the operator, and may name hosts."""

    def __init__(self, cause: str) -> None:
        super().__init__("The jobs database is not available. Resolving still works.")
        self.cause = cause


@dataclass(frozen=True)
class Transaction:
    connection: Connection
    now: float
    settings: JobSettings

    def change(self, job_id: str, **values: Any) -> None:
        """Update a job, and so end the long polls on it."""
        self.connection.execute(
            jobs.update().where(jobs.c.id == job_id).values(revision=jobs.c.revision + 1, **values)
        )


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings.jobs
        self._url = _url(settings)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self._engine = _engine(self._url)
        self._migrated = False
        self._failure: tuple[float, str] | None = None
        # SQLite's own waiting is by sleeps, which starves some of many threads.
        self._write_lock = threading.Lock()
        self._slots = threading.BoundedSemaphore(max(1, settings.server.threads // 4))
        self._progressed_at = time.monotonic()

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._slot(), self._connected() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            now = time.time() if self.is_sqlite else connection.exec_driver_sql(_POSTGRES_NOW).scalar_one()
            yield Transaction(connection, now, self.settings)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self._slot(), self._write_lock, self._connected() as connection:
            yield Transaction(connection, self._begin_write(connection), self.settings)
            connection.commit()

    def close(self) -> None:
        """Drop the open connections, as a process must before it forks. The next use opens new ones."""
        self._engine.dispose()

    def _begin_write(self, connection: Connection) -> float:
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return time.time()
        connection.exec_driver_sql(_POSTGRES_LIMITS)
        return float(connection.exec_driver_sql(_POSTGRES_LOCK).scalar_one())

    @contextmanager
    def _slot(self) -> Iterator[None]:
        """A database that hangs may keep only a few of the server's threads: the others are needed to resolve."""
        while not self._slots.acquire(timeout=0.1):
            if time.monotonic() - self._progressed_at > _STALL_SECONDS:
                raise UnavailableError(f"It has not answered for {_STALL_SECONDS} s.")
        self._progressed_at = time.monotonic()
        try:
            yield
        finally:
            self._progressed_at = time.monotonic()
            self._slots.release()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        # While the database is down, requests fail at once: threads that wait for it cannot resolve.
        if (failure := self._failure) and time.monotonic() < failure[0]:
            raise UnavailableError(failure[1])
        try:
            if not self._migrated:
                self._prepare()
            with self._engine.connect() as connection:
                yield connection
        except (exc.IntegrityError, exc.DataError):
            raise
        except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error, OSError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            if not failure or failure[1] != cause:
                log.warning("The jobs database is not available: %s", cause)
            self._failure = (time.monotonic() + _RETRY_SECONDS, cause)
            raise UnavailableError(cause) from None
        self._failure = None

    def _prepare(self) -> None:
        if self.is_sqlite:
            _create_file(Path(self._url.database or ""))
        with self._engine.connect() as connection:
            self._begin_write(connection)
            current = None
            if inspect(connection).has_table("alembic_version"):
                current = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
            if current != REVISION:
                if not self.is_sqlite:
                    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
                from cudaplan_service.jobs.migrations.runner import upgrade

                upgrade(connection, current)
            connection.commit()
        self._migrated = True


def _url(settings: Settings) -> URL:
    if not settings.jobs.database:
        return URL.create("sqlite", database=os.path.abspath(os.path.join(settings.home, "jobs.sqlite")))
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(settings.jobs.database)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
        if url.drivername == "sqlite" and not url.host and url.database not in (None, "", ":memory:"):
            return url
    raise InputError(
        "Bad setting jobs.database: write postgresql://user:password@host/name or sqlite:////path/to/file."
    )


def _engine(url: URL) -> Engine:
    options: dict[str, Any] = {"hide_parameters": True, "pool_timeout": _WAIT_SECONDS, "max_overflow": 5}
    if url.get_backend_name() == "sqlite":
        return create_engine(url, creator=lambda: _open_sqlite(url.database or ""), **options)
    try:
        return create_engine(url, pool_pre_ping=True, **options)
    except ImportError:
        raise InputError("PostgreSQL needs its driver: pip install 'cudaplan[postgres]'.") from None


def _open_sqlite(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA foreign_keys = ON")
    # An accepted job must outlast a power cut, too.
    connection.execute("PRAGMA synchronous = FULL")
    return connection


def _network_filesystem(folder: Path) -> str | None:
    """SQLite's write-ahead log needs memory that all of its users share, and so one host."""
    real = folder.resolve()
    above = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    # Of two mounts in one place, such as autofs and then NFS, the later one is in use.
    mount = max(reversed(above), key=lambda mount: len(mount.mountpoint), default=None)
    return mount.fstype if mount and _NETWORK_FILESYSTEMS.search(mount.fstype) else None


def _create_file(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind := _network_filesystem(path.parent):
        log.warning(
            "The SQLite database %s is on %s, where a second host that opens it can corrupt it. "
            "Set jobs.database to a file on a local disk, or to PostgreSQL.",
            path,
            kind,
        )
    # SQLite does not wait its turn for a change of journal mode.
    with filelock.FileLock(f"{path}.lock", timeout=_WAIT_SECONDS):
        # Only a new file is opened here: closing a descriptor drops this process's SQLite locks on it.
        if not path.exists():
            path.touch(0o600)
        connection = _open_sqlite(str(path))
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        finally:
            connection.close()
