"""Save a database as this release writes it, and what it answers: python -m tests.jobs.releases.write 1.1.0

Run it once for each release that adds a migration. The files of earlier releases are never written again.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from cudaplan.request.question import make_request
from cudaplan.serialize import to_dict
from cudaplan_service.jobs import schema, tokens
from tests.jobs import stand_in
from tests.jobs.rig import Inside, offer

WORDS = {"token": "not-a-secret", "revoked": "not-a-secret-either"}


def fill(service):
    with service.database.writing() as tx:
        for name, word in WORDS.items():
            made, _ = tokens.create(tx, name, tokens.SCOPES)
            tx.connection.execute(
                schema.tokens.update().filter_by(id=made.id).values(digest=tokens.digest(word))
            )
        tokens.revoke(tx, "revoked")
    expired = service.submit(gpus=["H100"])
    service.pass_time(2 * 86400)
    mixed = service.submit(gpus=["T4", "RTX 3090"])
    service.finish(
        service.claim(),
        plan=service.settings.resolver.resolve(make_request(service.show(mixed)["request"])).plan,
    )
    service.tell(service.claim(offer("7.5")), "result", error="The disk is full.")
    cancelled = service.submit(depth="build")
    service.cancel(cancelled)
    lock, job = service.submit("locks"), service.claim()
    service.tell(
        job,
        "result",
        lock=to_dict(stand_in.lock(make_request(job["request"]), service.settings, progress=str)),
    )
    private = service.submit(
        gpus=["A100"], torch=None, project=[{"name": "requirements.txt", "text": "jax[cuda12]\n"}]
    )
    job = service.claim(offer("8.0"))
    service.finish(job, plan=service.settings.resolver.resolve(make_request(job["request"])).plan)
    service.submit(gpus=["A100"])
    service.call(
        "POST",
        "/v1/work/launches",
        {"launcher": "slurm:x", "offers": [offer("8.0")], "max_jobs": 1},
        WORDS["token"],
    )
    started, running = service.submit(), service.claim(lease="0" * 32)
    service.tell(running, "heartbeat", progress={"stage": "solve", "log": "solving"})
    service.submit(force=True)
    paths = [f"/v1/verifications/{id}" for id in (expired, mixed, cancelled, started)]
    paths += [f"/v1/locks/{lock}", "/v1/verifications"]
    hidden = f"/v1/verifications/{private}"
    return WORDS | {
        "running": running,
        "private": {hidden: service.call("GET", hidden, token=WORDS["token"])[1]},
        "responses": {path: service.call("GET", path)[1] for path in paths},
    }


if __name__ == "__main__":
    stem = Path(__file__).parent / sys.argv[1]
    with tempfile.TemporaryDirectory() as home, closing(Inside(home, None)) as service:
        then = fill(service)
        with closing(sqlite3.connect(Path(home, "jobs.sqlite"))) as source:
            source.execute("VACUUM INTO ?", (f"{stem}.sqlite",))
    Path(f"{stem}.json").write_text(json.dumps(then, sort_keys=True) + "\n")
