"""The service's promises, kept by real servers and workers that are really killed."""

import random
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
import requests
from sqlalchemy import select

from cudaplan_service.jobs.database import Database
from cudaplan_service.jobs.schema import jobs
from tests.jobs.rig import ASKED, CUDAPLAN, report_for, until
from tests.jobs.stand_in import calls
from tests.jobs.test_tokens import check_every_route
from tests.support import nvidia_smi, wheel_site
from tests.support.postgres import free_port


@pytest.mark.soak
def test_one_command_is_the_whole_system(make_processes, monkeypatch, tmp_path, run):
    """Nothing is a stand-in here but the index: uv really solves, and really runs a source package's code."""
    backend = (
        f"import os\nopen({str(tmp_path / 'seen')!r}, 'w').write(repr(dict(os.environ)))\nraise SystemExit(1)"
    )
    system = make_processes(allow_sdists=True)
    system.variables["CUDAPLAN_SERVER__LOG_REQUESTS"] = "true"
    with wheel_site.serving(monkeypatch, tmp_path) as site:
        site.add(wheel_site.wheel("torch", "2.9.1"), wheel_site.sdist("nosy", "1.0", backend))
        server = system.serve("--with-worker")
        asked = ("lock", "RTX 3090 torch 2.9.1", "--source", "pypi", "--python", wheel_site.PYTHON)
        result = run(*asked, "--server", system.url, "--output", str(tmp_path / "lock"))
        assert result.exit_code == 0, result.output
        assert site.sha256("torch-2.9.1-py3-none-any.whl") in (tmp_path / "lock/requirements.txt").read_text()
        assert run(*asked, "--server", system.url, "--package", "nosy", "--json").exit_code != 0
    token = (tmp_path / "token").read_text().strip()
    assert token not in (tmp_path / "seen").read_text() + system.log.read_text()

    family = psutil.Process(server.pid).children()
    assert any("worker.embedded" in " ".join(child.cmdline()) for child in family)
    server.kill()

    def gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == "zombie"
        return True

    until(lambda: all(map(gone, family)))


@pytest.mark.soak
def test_jobs_and_results_outlive_the_server(make_processes, database_url):
    system = make_processes(database_url, lease_seconds=3)
    system.with_gpus(nvidia_smi.RTX_3090)
    server = system.serve()
    id = system.submit()
    system.kill(server)
    server = system.serve()
    assert system.show(id)["state"] == "queued"

    (system.home / "hold").touch()
    worker = system.worker()
    until(lambda: calls(system.home))
    system.kill(server)
    (system.home / "hold").unlink()
    until(lambda: list(system.home.glob("outbox/*/*.json")))
    # The outage is longer than the lease.
    time.sleep(4)
    system.serve()
    (job,) = system.ended(id)["jobs"]
    assert (job["verdict"], job["lost_attempts"], len(calls(system.home))) == ("verified", 0, 1)
    worker.terminate()
    assert worker.wait() == 0


@pytest.mark.soak
def test_lost_workers_late_results_expiry_and_tokens(make_processes, database_url):
    system = make_processes(database_url, lease_seconds=2)
    system.with_gpus(nvidia_smi.RTX_3090)
    server = system.serve()
    doomed = system.submit()
    (system.home / "hold").touch()
    for attempt in (1, 2, 3):
        worker = system.worker()
        until(lambda attempt=attempt: len(calls(system.home)) == attempt)
        system.kill(worker)
    (job,) = system.ended(doomed)["jobs"]
    assert (job["verdict"], job["lost_attempts"]) == ("inconclusive", 3)

    id, frozen = system.submit(), system.worker()
    until(lambda: len(calls(system.home)) == 4)
    frozen.send_signal(signal.SIGSTOP)
    (system.home / "hold").unlink()
    job = until(system.claim)
    report = report_for(job)
    statuses = [system.tell(job, "result", report=report)[1]["status"] for _ in range(2)]
    assert statuses == ["accepted", "repeated"]
    frozen.send_signal(signal.SIGCONT)
    until(lambda: "This lease has ended" in system.log.read_text())
    assert system.show(id)["summary"] == report["summary"]

    system.kill(frozen)
    system.kill(server)
    system.variables["CUDAPLAN_JOBS__QUEUE_HOURS"] = str(1 / 3600)
    system.serve()
    hopeless = system.post(gpus=["H100"])[1]
    assert "No worker can take this job" in hopeless["summary"]
    assert system.ended(hopeless["id"])["state"] == "expired"
    with closing(Database(system.settings)) as database:
        check_every_route(system, database)


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_thousand_jobs_under_random_kills(make_processes, database_url):
    count, chance = 1000, random.Random(6)
    system = make_processes(database_url, lease_seconds=5, attempts=100, queue_limit=2 * count)
    system.variables["STAND_IN_SECONDS"] = "0.1"
    system.with_gpus(nvidia_smi.RTX_3090)
    ports = [system.ports[0], free_port()]
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    servers = [system.serve(port=port) for port in ports]
    workers = [system.worker(url=urls[n % 2]) for n in range(8)]

    def submit(number):
        """Each request is another, so that a POST whose answer was lost can be repeated."""
        body = ASKED | {"packages": [f"package{number}"]}

        def attempt():
            with suppress(requests.RequestException):
                status, answer = system.call(
                    "POST", "/v1/verifications", body, system.tokens["submit"], chance.choice(urls)
                )
                assert status in (202, 503), answer
                return answer.get("id")

        return until(attempt)

    def rows():
        with database.reading() as tx:
            return tx.connection.execute(select(jobs.c["id", "state", "verdict", "losses"])).all()

    def finished():
        return sum(row.state == "finished" for row in rows())

    with closing(Database(system.settings)) as database, ThreadPoolExecutor(3) as pool:
        accepted = pool.map(submit, range(count))
        # Kills come with progress, not with time, so that a slow machine gets as many as a fast one.
        victims = chance.sample(["server"] * 4 + ["worker"] * 16, 20)
        for victim, mark in zip(victims, sorted(chance.sample(range(20, count - 50), 20)), strict=True):
            until(lambda mark=mark: time.sleep(0.1) or finished() >= mark, 300)
            if victim == "server":
                n = chance.randrange(2)
                system.kill(servers[n])
                servers[n] = system.serve(port=ports[n], wait=False)
            else:
                n = chance.randrange(8)
                system.kill(workers[n])
                workers[n] = system.worker(url=urls[n % 2])
        ids = list(accepted)
        until(lambda: time.sleep(0.2) or finished() >= count, 300)
        found = rows()

    assert len(set(ids)) == len(found) == count
    assert {row.verdict for row in found} == {"verified"}
    listed, page = [], {"next": ""}
    until(lambda: all(worker.poll() is None for worker in workers) and _answers(system))
    while page["next"] is not None:
        page = system.call(
            "GET", "/v1/verifications?limit=500" + (page["next"] and f"&before={page['next']}")
        )[1]
        listed += [row["id"] for row in page["verifications"]]
    assert sorted(listed) == sorted(ids)
    told = Counter(re.findall(r"Job (\w+): result accepted", system.log.read_text()))
    assert set(told.values()) == {1} and len(told) > 0.9 * count
    losses = sum(row.losses for row in found)
    assert count <= len(calls(system.home)) <= count + losses, "no job ran again unless its lease was lost"
    assert losses, "the kills must have hit some running jobs"
    assert "Traceback" not in system.log.read_text()
    print(
        f"\n{count} jobs, {len(calls(system.home))} runs, {losses} leases lost, {len(told)} told of acceptance"
    )


def _answers(system):
    with suppress(requests.RequestException):
        return system.call("GET", "/healthz")[0] == 200


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_real_build_goes_from_http_to_built(make_processes, tmp_path_factory):
    system = make_processes()
    system.variables["CUDAPLAN_VERIFY__CACHE"] = wheel_site.real_settings(tmp_path_factory).verify.cache
    system.serve()
    id = system.submit(gpus=["V100"], torch="1.7.1", python="3.8", depth="build")
    assert system.worker("--once", program=CUDAPLAN).wait() == 0
    shown = system.show(id)
    assert (shown["state"], shown["verdict"], shown["gpus"]) == ("finished", "built", []), shown["summary"]
    assert [stage["result"] for stage in shown["stages"]] == ["passed"] * 4 + ["skipped"] * 2
    assert (shown["installed"]["torch"], shown["installed"]["nvrtc"]) == ("1.7.1", "10.2")
    assert system.tokens["work"] not in repr(shown) + system.log.read_text()
