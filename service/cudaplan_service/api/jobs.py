"""The jobs database inside the Flask application, and the long poll that its resources share."""

import os
import threading
import time

from flask import current_app
from flask.blueprints import BlueprintSetupState
from pydantic import BaseModel, Field

from cudaplan_service.api.context import settings, stopping
from cudaplan_service.api.logs import log_as_events
from cudaplan_service.api.models import StrictQuery
from cudaplan_service.jobs import proofs
from cudaplan_service.jobs.database import Database, log
from cudaplan_service.jobs.maintenance import start_maintenance
from cudaplan_service.jobs.messages import Kind
from cudaplan_service.jobs.reading import revision_of, submission_of
from cudaplan_service.jobs.views import Proof
from cudaplan_service.settings import Settings

_POLL_SECONDS = 0.25


class SubmissionPath(BaseModel):
    id: str


class WaitQuery(StrictQuery):
    wait: float = Field(0, ge=0, le=60, description="Wait up to this many seconds for it to end.")
    after: int | None = Field(None, description="Stop waiting as soon as `revision` is above this.")


class _Jobs:
    def __init__(self, app_settings: Settings) -> None:
        self.database = Database(app_settings)
        # The other half of the threads is always free to resolve, and to hear workers.
        self.waiters = threading.BoundedSemaphore(app_settings.server.threads // 2)
        self.swept_in: int | None = None
        self.starting = threading.Lock()


def attach(state: BlueprintSetupState) -> None:
    """For a blueprint's `record_once`. A bad URL stops the server here; nothing is opened until it is used."""
    log_as_events(log)
    state.app.extensions["jobs"] = _Jobs(state.app.extensions["settings"])


def database() -> Database:
    jobs: _Jobs = current_app.extensions["jobs"]
    # Threads do not survive the server's fork, so each process starts its own.
    with jobs.starting:
        if jobs.swept_in != os.getpid():
            jobs.swept_in = os.getpid()
            start_maintenance(jobs.database, settings().catalog())
    return jobs.database


def proofs_of(plan_id: str, with_private: bool) -> tuple[Proof, ...]:
    """The newest 50 results for a plan. Raises OutsideError if the database is down."""
    with database().reading() as tx:
        return proofs.listed(tx, plan=plan_id, state="finished", with_private=with_private).verifications


def wait_for_change(kind: Kind, submission: str, query: WaitQuery) -> None:
    """Return when the submission has ended or changed, or the time is up; at once if too many are waiting."""
    jobs: _Jobs = current_app.extensions["jobs"]
    if not query.wait or not jobs.waiters.acquire(blocking=False):
        return
    try:
        deadline = time.monotonic() + query.wait
        while time.monotonic() < deadline:
            with database().reading() as tx:
                submission_of(tx, kind, submission)
                revision, ended = revision_of(tx, submission)
            if ended or (query.after is not None and revision > query.after):
                return
            if stopping.wait(_POLL_SECONDS):
                return
    finally:
        jobs.waiters.release()
