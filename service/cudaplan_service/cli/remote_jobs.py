"""`cudaplan verify --server` and `cudaplan lock --server`: submit a job, or look one up, and wait for it."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

import click

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan.model.answer import Request
from cudaplan.serialize import to_dict
from cudaplan_service.client import Client
from cudaplan_service.jobs.credentials import connect, required_token
from cudaplan_service.jobs.views import LockJob, Verification
from cudaplan_service.settings import Settings
from cudaplan_service.verify.report import Depth

Job = TypeVar("Job", Verification, LockJob)

_PENDING = ("queued", "running")
# Short, because a job that no worker can take changes its summary, but not its revision, when one appears.
_WAIT_SECONDS = 20
_OUTAGE_SECONDS = 600


class _TokenNeededError(InputError):
    """The server shows this job only to a valid token."""


def verification(
    server: str,
    settings: Settings,
    request: Request | None = None,
    *,
    id: str | None = None,
    depth: Depth = "run",
    force: bool = False,
    wait: bool = True,
) -> Verification:
    """Submit `request`, or look `id` up; with `wait`, return once it has ended.

    Each new summary is a line on stderr. Ctrl-C leaves the job running, and says how to get back to it.
    """
    body = None if id else _body(request, force) | {"depth": depth}
    return _follow(Verification, "verifications", server, settings, body, id, wait)


def lock(
    server: str,
    settings: Settings,
    request: Request | None = None,
    *,
    id: str | None = None,
    force: bool = False,
    wait: bool = True,
) -> LockJob:
    """As `verification`. The result's `lock` is what a local `lock` returns, or None where it has none."""
    return _follow(LockJob, "locks", server, settings, None if id else _body(request, force), id, wait)


def exit_status(job: Verification | LockJob, *, submitted: bool = True) -> int:
    """A job that has not ended is success only for the call that submitted it and did not wait."""
    if job.state in _PENDING:
        return 0 if submitted else 1
    if isinstance(job, LockJob):
        return 0 if job.status == "locked" else 3 if job.status == "inconclusive" else 1
    return 0 if job.reached else 3 if job.verdict == "inconclusive" and not job.cause else 1


def verification_lines(job: Verification) -> Iterator[str]:
    """Each capability's report, as a local `verify` shows it."""
    from cudaplan_service.cli.report_output import report_lines

    yield f"Verification {job.id}: {job.verdict or job.state}"
    for part in job.jobs:
        yield ""
        if part.report:
            yield from report_lines(part.report)
        else:
            yield f"{part.capability}: {part.verdict or part.state}. {part.summary}"
            yield from (f"  {stage.name}: {stage.result}. {stage.reason}" for stage in part.stages)
    in_reports = {note for part in job.jobs if part.report for note in part.report.notes}
    yield from (note for note in job.notes if note not in in_reports)


def _body(request: Request | None, force: bool) -> dict[str, Any]:
    return {
        name: value for name, value in (to_dict(request or Request()) | {"force": force}).items() if value
    }


def _follow(
    kind: type[Job],
    resource: str,
    server: str,
    settings: Settings,
    body: dict[str, Any] | None,
    id: str | None,
    wait: bool,
) -> Job:
    with ExitStack() as stack:
        # A job is looked up with no token at first: most need none, and the server may be anyone's.
        token = required_token(server, settings, "submit") if body is not None else None
        client = stack.enter_context(connect(server, token))
        if body is not None:
            # Unless it is forced, a second POST finds the first one's job.
            response = client._call("POST", f"/v1/{resource}", json=body, repeatable="force" not in body)
            job = client._read(kind, response)
        else:
            try:
                job = _fetch(client, kind, resource, id or "")
            except _TokenNeededError:
                client = stack.enter_context(connect(server, required_token(server, settings, "submit")))
                job = _fetch(client, kind, resource, id or "")
        if not wait:
            return job
        try:
            return _wait(client, kind, resource, job)
        except KeyboardInterrupt:
            click.echo(f"\nThe job goes on. To wait for it again, use --id {job.id}", err=True)
            raise SystemExit(130) from None


def _fetch(client: Client, kind: type[Job], resource: str, id: str, **params: int) -> Job:
    if not re.fullmatch(r"[0-9a-f]{1,64}", id):
        raise InputError(f"{shown(id)} is not a job's id.", field="id")
    path = f"/v1/{resource}/{id}"
    response = client._call("GET", path, params=params, timeout=_WAIT_SECONDS + 30, accept=(401, 404))
    if response.status_code == 401:
        raise _TokenNeededError(str(client._error(response)))
    if response.status_code == 404:
        raise InputError(f"{client.url} has no {resource.removesuffix('s')} {id}.", field="id")
    return client._read(kind, response)


def _wait(client: Client, kind: type[Job], resource: str, job: Job) -> Job:
    heard, message = time.monotonic(), None
    while job.state in _PENDING:
        if job.summary != message:
            click.echo(f"{job.id}: {job.summary}", err=True)
        message = job.summary
        # A server with too many waiters answers at once.
        time.sleep(max(0.0, heard + 0.5 - time.monotonic()))
        try:
            job = _fetch(client, kind, resource, job.id, wait=_WAIT_SECONDS, after=job.revision)
            heard = time.monotonic()
        except OutsideError as error:
            if time.monotonic() - heard > _OUTAGE_SECONDS:
                raise OutsideError(f"{error} The job is not lost: use --id {job.id}") from None
            time.sleep(2)
    return job
