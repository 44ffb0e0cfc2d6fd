"""The real worker and the remote commands, over HTTP, with a stand-in for the work itself."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from cudaplan.errors import InputError, OutsideError
from cudaplan.request.question import make_request
from cudaplan.serialize import to_json
from cudaplan_service.cli import remote_jobs
from cudaplan_service.host import HostGpu
from cudaplan_service.settings import load_settings
from cudaplan_service.worker.connection import ServerConnection
from cudaplan_service.worker.hardware import visible_gpus
from cudaplan_service.worker.loop import Worker
from tests.jobs.rig import ASKED, until
from tests.jobs.stand_in import calls
from tests.support.nvidia_smi import uuid_of


@contextmanager
def working(lab):
    stop = threading.Event()
    with (
        closing(Worker(lab.url, lab.tokens["work"], lab.settings, stop)) as worker,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(worker.serve)
        try:
            yield
        finally:
            stop.set()
        running.result()


def test_the_run_is_pinned_to_the_matching_gpu_and_the_report_names_it(lab, run):
    id = lab.submit(gpus=["A10"])
    result = run("worker", "--once")
    assert result.exit_code == 0, result.output
    assert [call["device"] for call in calls(lab.home)] == [uuid_of(1)]
    shown = lab.show(id)
    assert (shown["verdict"], shown["gpus"][0]["name"]) == ("verified", "NVIDIA GeForce RTX 3090")
    assert shown["stages"][0]["log"] == "solving"
    assert "No job is waiting" in run("worker", "--once").stderr


def test_a_worker_offers_the_nvcc_that_torch_would_find(lab, run, monkeypatch, tmp_path):
    id = lab.submit(depth="build", torch="2.0.1", needs=["extensions"])
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert "No job is waiting" in run("worker", "--once").stderr
    (tmp_path / "cuda/bin").mkdir(parents=True)
    (tmp_path / "cuda/bin/nvcc").write_text("#!/bin/sh\necho 'release 11.7, V11.7.99'\n")
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    run("worker", "--once")
    assert lab.show(id)["verdict"] == "built"


def test_with_no_gpu_in_sight_only_locks_and_builds_are_taken(lab, run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    needs_gpu, build, lock = lab.submit(), lab.submit(depth="build"), lab.submit("locks")
    for _ in range(3):
        run("worker", "--once")
    assert (lab.show(needs_gpu)["state"], lab.show(build)["verdict"]) == ("queued", "built")
    assert "=2.5.1" in lab.show(lock, "locks")["files"]["requirements.txt"]


@pytest.mark.parametrize(
    ("visible", "indexes"),
    [
        (None, [0, 1]),
        ("1", [1]),
        ("GPU-b, 0", [1, 0]),
        ("0,7,1", [0]),
        ("-1", []),
        ("GPU-", []),
        ("MIG-x", []),
    ],
)
def test_only_allotted_gpus_are_offered(visible, indexes):
    gpus = [HostGpu(index=n, name=name, capability="8.0", uuid=f"GPU-{name}") for n, name in enumerate("ab")]
    assert [gpu.index for gpu in visible_gpus(gpus, visible)] == indexes


def test_the_same_lock_is_not_installed_twice(lab, run):
    ids = [lab.submit(), lab.submit(torch="2.5"), lab.submit(force=True)]
    for _ in ids:
        run("worker", "--once")
    assert [lab.show(id)["verdict"] for id in ids] == ["verified"] * 3
    assert len(calls(lab.home)) == 2
    assert "The same lock was tried at" in lab.show(ids[1])["notes"][0]


def test_a_fault_outside_is_inconclusive_and_shows_no_token(lab, run):
    id = lab.submit("locks", packages=["offline"])
    output = run("worker", "--once").output
    shown = lab.show(id, "locks")
    assert (shown["status"], shown["summary"]) == (
        "inconclusive",
        "Inconclusive: No route to the index, with ***",
    )
    assert lab.tokens["work"] not in output


def test_the_worker_applies_its_own_policy(lab, run, monkeypatch):
    id = lab.submit()
    monkeypatch.setenv("CUDAPLAN_SOURCES", "conda-forge")
    run("worker", "--once")
    assert "does not let jobs use pypi" in lab.show(id)["summary"]
    assert calls(lab.home) == []


def test_progress_shows_cancelling_stops_and_stopping_gives_back(lab):
    (lab.home / "hold").touch()
    with working(lab):
        id = lab.submit()
        until(lambda: lab.show(id)["jobs"][0]["log"] == "installing")
        assert [stage["name"] for stage in lab.show(id)["stages"]] == ["solve"]
        lab.cancel(id)
        until(lambda: calls(lab.home)[-1]["call"] == "cancelled")
        id = lab.submit()
        until(lambda: lab.show(id)["state"] == "running")
    (job,) = lab.show(id)["jobs"]
    assert (job["state"], job["lost_attempts"]) == ("queued", 0)


def test_an_undelivered_result_outlives_its_worker(lab, run, monkeypatch):
    id, stop, send = lab.submit(), threading.Event(), ServerConnection.send

    def all_but_results(line, path, *rest):
        if path.endswith("/result"):
            stop.set()
            raise OutsideError("The server is down.")
        return send(line, path, *rest)

    with (
        monkeypatch.context() as patch,
        closing(Worker(lab.url, lab.tokens["work"], lab.settings, stop)) as worker,
    ):
        patch.setattr(ServerConnection, "send", all_but_results)
        worker.serve()
    assert lab.show(id)["state"] == "running"
    run("worker", "--once")
    assert (lab.show(id)["verdict"], len(calls(lab.home))) == ("verified", 1)
    assert not list(lab.home.glob("outbox/*/*"))


def test_a_worker_with_no_good_token_says_so_and_exits(lab, run, monkeypatch):
    monkeypatch.setenv("CUDAPLAN_JOBS__TOKEN", lab.tokens["submit"])
    refused = run("worker")
    assert (refused.exit_code, "lacks the scope `work`" in refused.stderr) == (3, True)
    monkeypatch.delenv("CUDAPLAN_JOBS__TOKEN")
    missing = run("worker")
    assert (missing.exit_code, "cudaplan token create" in missing.stderr) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
def test_a_workers_children_cannot_read_its_environment():
    program = """
import ctypes, os, subprocess
from concurrent.futures import ThreadPoolExecutor
from cudaplan_service.worker.daemon import run_until_stopped

if os.geteuid() == 0:  # Root reads everything. Changing user hides a process, so that is undone.
    os.setgid(65534), os.setuid(65534), ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)
def peek(_=None):
    print(b"canary" in subprocess.run(["cat", f"/proc/{os.getpid()}/environ"], capture_output=True).stdout)
peek()
run_until_stopped(peek)
"""
    variables = {"PATH": "/usr/bin:/bin", "CUDAPLAN_JOBS__TOKEN": "canary"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr


def test_remote_submits_waits_and_returns_the_routes_json(lab):
    settings = load_settings(lab.variables | {"CUDAPLAN_JOBS__TOKEN": lab.tokens["submit"]})
    request = make_request(ASKED | {"gpus": ["T4", "RTX 3090"]})
    queued = remote_jobs.verification(lab.url, settings, request, wait=False)
    assert (remote_jobs.exit_status(queued), remote_jobs.exit_status(queued, submitted=False)) == (0, 1)
    with working(lab):
        job = remote_jobs.verification(lab.url, settings, id=queued.id)
        broken = remote_jobs.verification(lab.url, settings, make_request(ASKED | {"packages": ["broken"]}))
        locked = remote_jobs.lock(lab.url, settings, request)
    assert to_json(job) == lab.client.get(f"/v1/verifications/{job.id}").text
    assert json.loads(to_json(locked)) == lab.show(locked.id, "locks")
    assert [remote_jobs.exit_status(each) for each in (job, broken, locked)] == [0, 1, 0]
    assert next(remote_jobs.verification_lines(job)) == f"Verification {job.id}: verified"
    assert locked.lock.locked
    for id in ("0" * 20, "../tokens"):
        with pytest.raises(InputError):
            remote_jobs.verification(lab.url, settings, id=id)
