"""Two ways to stand a service up: in this process, where time can be moved on, and as real processes."""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import requests
from sqlalchemy import select
from werkzeug.serving import WSGIRequestHandler, make_server

from cudaplan.request.question import make_request
from cudaplan.serialize import to_dict
from cudaplan_service.api import create_app
from cudaplan_service.jobs import maintenance, tokens
from cudaplan_service.jobs.database import Database
from cudaplan_service.jobs.schema import chores, jobs, workers
from cudaplan_service.settings import load_settings
from tests.jobs import stand_in
from tests.support import nvidia_smi
from tests.support.postgres import free_port

ASKED = {"gpus": ["RTX 3090"], "torch": "2.5.1", "sources": ["pypi"]}
CUDAPLAN = (sys.executable, "-m", "cudaplan_service")
STAND_IN = (sys.executable, stand_in.__file__)


def until(condition, seconds=90):
    """What `condition` returns, once that is true. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def offer(*capabilities, driver="535.104.05", **fields):
    gpus = [{"name": "Stand-in GPU", "capability": capability} for capability in capabilities]
    usual = {
        "os": "linux",
        "machine": "x86_64",
        "glibc": "2.36",
        "driver": driver if gpus else None,
        "gpus": gpus,
    }
    return usual | fields


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Service:
    """What both kinds share. Subclasses give `call`."""

    def __init__(self, home, url, **job_settings):
        self.home = home
        self.variables = {"CUDAPLAN_HOME": str(home), "CUDAPLAN_JOBS__DATABASE": url or ""}
        self.variables |= {
            f"CUDAPLAN_JOBS__{name.upper()}": str(value) for name, value in job_settings.items()
        }
        self.variables["CUDAPLAN_SERVER__LOG_REQUESTS"] = "false"
        self.settings = load_settings(self.variables)

    def make_tokens(self, database):
        with database.writing() as tx:
            self.tokens = {scope: tokens.create(tx, scope, [scope])[1] for scope in tokens.SCOPES}

    def post(self, resource="verifications", **fields):
        return self.call("POST", f"/v1/{resource}", ASKED | fields, self.tokens["submit"])

    def submit(self, resource="verifications", **fields):
        status, body = self.post(resource, **fields)
        assert status == 202, body
        return body["id"]

    def show(self, id, resource="verifications"):
        status, body = self.call("GET", f"/v1/{resource}/{id}")
        assert status == 200, body
        return body

    def ended(self, id, resource="verifications", seconds=90):
        until(lambda: self.show(id, resource)["finished_at"], seconds)
        return self.show(id, resource)

    def cancel(self, id, resource="verifications"):
        return self.call("DELETE", f"/v1/{resource}/{id}", None, self.tokens["submit"])

    def claim(self, machine=None, *, token=None, lease=None):
        """The job, with its `lease`; or None."""
        lease = lease or secrets.token_hex(16)
        body = {"worker": "w", "lease": lease, "offer": machine or offer("8.6")}
        status, answer = self.call("POST", "/v1/work/claims", body, token or self.tokens["work"])
        assert status == 200, answer
        return answer["job"] and answer["job"] | {"lease": lease}

    def tell(self, job, what, token=None, **body):
        path = f"/v1/work/{job['id']}/{what}"
        return self.call("POST", path, {"lease": job["lease"], **body}, token or self.tokens["work"])

    def finish(self, job, token=None, **fields):
        return self.tell(job, "result", token, report=report_for(job, **fields))


def report_for(job, **fields):
    return to_dict(stand_in.report(make_request(job["request"]), job["capability"], job["depth"], **fields))


class Inside(Service):
    def __init__(self, home, url, **job_settings):
        super().__init__(home, url, **job_settings)
        self.app = create_app(self.settings)
        self.client = self.app.test_client()
        self.database = self.app.extensions["jobs"].database
        # Time moves only by `pass_time`, so no sweep is started.
        self.app.extensions["jobs"].swept_in = os.getpid()
        self.make_tokens(self.database)

    def call(self, method, path, body=None, token=None):
        response = self.app.test_client().open(
            path, method=method, json=body, headers=token and bearing(token)
        )
        return response.status_code, response.json

    def pass_time(self, seconds, outage=False):
        with self.database.writing() as tx:
            times = ("created_at", "expires_at", "ended_at", "lease_until", "proved_at")
            tx.connection.execute(jobs.update().values({name: jobs.c[name] - seconds for name in times}))
            tx.connection.execute(workers.update().values(seen_at=workers.c.seen_at - seconds))
            tx.connection.execute(chores.delete())
            if outage:
                tx.connection.execute(chores.insert().values(name="sweep", done_at=tx.now - seconds))
            maintenance.sweep(tx, self.settings.catalog())

    def rows(self, table=jobs):
        with self.database.reading() as tx:
            return tx.connection.execute(select(table)).all()

    @contextmanager
    def listening(self):
        server = make_server("127.0.0.1", 0, self.app, threaded=True, request_handler=_Quiet)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{server.port}"
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()

    def close(self):
        self.database.close()


class Outside(Service):
    """Servers, workers and launchers as processes, each in a process group of its own."""

    def __init__(self, home, url, **job_settings):
        super().__init__(home, url, **{"poll_seconds": 0.1} | job_settings)
        self.ports = [free_port()]
        self.url = f"http://127.0.0.1:{self.ports[0]}"
        self.variables |= {"CUDAPLAN_SERVER__PROCESSES": "1", "STAND_IN_FOLDER": str(home)}
        # Dozens of processes start, and where no bytecode is kept each would compile every library again.
        self.variables |= {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(home.parent / "bytecode"),
        }
        self.processes = []
        self.log = Path(home, "processes.log")
        with closing(Database(self.settings)) as database:
            self.make_tokens(database)

    def call(self, method, path, body=None, token=None, url=None):
        headers = token and bearing(token)
        response = requests.request(method, (url or self.url) + path, json=body, headers=headers, timeout=90)
        return response.status_code, response.json()

    def spawn(self, *command, **variables):
        with self.log.open("ab") as log:
            environ = os.environ | self.variables | variables
            process = subprocess.Popen(command, env=environ, stdout=log, stderr=log, start_new_session=True)
        self.processes.append(process)
        return process

    def serve(self, *options, port=None, wait=True):
        port = port or self.ports[0]
        server = self.spawn(*CUDAPLAN, "serve", "--port", str(port), *options)

        def answers():
            assert server.poll() is None, self.log.read_text()
            with suppress(requests.RequestException):
                return requests.get(f"http://127.0.0.1:{port}/healthz", timeout=5).ok

        if wait:
            until(answers)
        return server

    def with_gpus(self, *cards):
        folder = nvidia_smi.write(Path(self.home, "bin"), cards).parent
        self.variables["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"

    def worker(self, *options, url=None, program=STAND_IN):
        command = (*program, "worker", "--server", url or self.url, *options)
        return self.spawn(*command, CUDAPLAN_JOBS__TOKEN=self.tokens["work"])

    def kill(self, process):
        """kill -9, of gunicorn's master and its children alike."""
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self.processes.remove(process)

    def close(self):
        for process in list(self.processes):
            self.kill(process)
        print(self.log.read_text()[-6000:] if self.log.exists() else "")
