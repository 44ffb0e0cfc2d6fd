"""The real server, beside clients that stall and requests that are as large as it allows."""

import json
import re
import signal
import socket
import sys
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from cudaplan.diagnosis.result import MAX_TEXT
from cudaplan.projects.reading import MAX_ITEMS
from cudaplan_service.api.http_server import MAX_CONNECTIONS
from cudaplan_service.api.limits import MAX_BODY_BYTES, MAX_JSON_VALUES
from cudaplan_service.api.routes import fleet
from tests.support.served import served

ONE_PROCESS = {"CUDAPLAN_SERVER__PROCESSES": "1", "CUDAPLAN_SERVER__THREADS": "4"}
JSON = {"Content-Type": "application/json"}
UNFINISHED = (
    b"",
    b"GET /healthz HTTP/1.1\r\nHost: x\r\n",
    b"POST /v1/resolve HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{",
    b"POST /v1/fleet HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nab",
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(
        tmp_path_factory.mktemp("pressure"), **ONE_PROCESS, CUDAPLAN_SERVER__IDLE_SECONDS="600"
    ) as running:
        yield running


def connect(server, sent):
    address = urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=60)
    connection.sendall(sent)
    return connection


def assert_answers(server):
    assert requests.get(f"{server.url}/healthz", timeout=60).ok
    assert (
        requests.post(f"{server.url}/v1/resolve", json={"gpus": ["T4"]}, timeout=60).json()["status"] == "ok"
    )


@pytest.mark.parametrize("count", [200, MAX_CONNECTIONS + 100])
def test_it_answers_beside_stalled_clients(server, count):
    with ExitStack() as stack:
        for number in range(count):
            stack.enter_context(connect(server, UNFINISHED[number % len(UNFINISHED)]))
        assert_answers(server)


@pytest.mark.soak
def test_clients_that_stall_or_trickle_are_timed_out(tmp_path):
    with served(tmp_path, **ONE_PROCESS, CUDAPLAN_SERVER__IDLE_SECONDS="0.2") as server, ExitStack() as stack:
        stalled = [stack.enter_context(connect(server, sent)) for sent in UNFINISHED]
        trickling = stack.enter_context(connect(server, b"GET /healthz HTTP/1.1\r\nX: "))
        trickling.settimeout(0.05)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                trickling.sendall(b"x")
                with suppress(TimeoutError):
                    trickling.recv(1)
        assert [connection.recv(1) for connection in stalled] == [b""] * len(stalled)


def test_a_chunked_body_over_the_limit_is_refused_on_every_route(server):
    paths = requests.get(f"{server.url}/openapi.json", timeout=60).json()["paths"]
    routes = [re.sub(r"\{\w+\}", "0" * 20, path) for path, methods in paths.items() if "post" in methods]
    assert {"/v1/fleet", "/v1/diagnose", "/v1/resolve", "/v1/locks"} <= set(routes)
    for route in routes:
        response = requests.post(server.url + route, data=iter([b"x" * MAX_BODY_BYTES, b"x"]), timeout=60)
        assert (route, response.status_code, "16 MiB" in response.json()["detail"]) == (route, 413, True)


def test_a_body_of_unknown_length_is_not_cut_under_another_wsgi_server(api):
    environ = {"CONTENT_LENGTH": "", "wsgi.input_terminated": True}
    response = api.post(
        "/v1/fleet", data=b"host,gpu\na,T4\n" + b"\n" * MAX_BODY_BYTES, environ_overrides=environ
    )
    assert response.status_code == 413


@pytest.mark.parametrize(
    ("sent", "status", "says"),
    [
        (b"GET /v1/resolve?q=" + b"x" * 9000 + b" HTTP/1.1\r\n", 414, "8,190 bytes"),
        (b"GET /v1/resolve?q=" + b"x" * 66_000 + b" HTTP/1.1\r\n", 414, "8,190 bytes"),
        (b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 66_000 + b"\r\n", 431, "64 KiB"),
        (b"POST /v1/resolve HTTP/1.1\r\nContent-Length: 999999999\r\n", 413, "16 MiB"),
        (b"POST /v1/resolve HTTP/1.1\r\nContent-Length: many\r\n", 400, "Content-Length"),
    ],
    ids=range(5),
)
def test_what_the_http_server_refuses_is_a_problem_too(server, sent, status, says):
    with connect(server, sent + b"Host: x\r\n\r\n") as connection:
        response = HTTPResponse(connection)
        response.begin()
        problem = json.load(response)
    assert (response.status, response.getheader("Content-Type")) == (status, "application/problem+json")
    assert says in problem["detail"]


@pytest.mark.soak
def test_a_long_poll_is_answered_when_the_server_stops(tmp_path):
    with served(tmp_path, **ONE_PROCESS) as server:
        token = {"Authorization": f"Bearer {(tmp_path / 'token').read_text().strip()}"}
        job = requests.post(f"{server.url}/v1/locks", json={"gpus": ["T4"]}, headers=token, timeout=60)
        with connect(
            server, f"GET {job.headers['Location']}?wait=60 HTTP/1.1\r\nHost: x\r\n\r\n".encode()
        ) as poll:
            # Connections are accepted in order, so the poll has been read once these are answered.
            assert_answers(server)
            server.process.send_signal(signal.SIGTERM)
            response = HTTPResponse(poll)
            response.begin()
            assert (response.status, json.load(response)["state"]) == (200, "queued")
        assert server.process.wait() == 0


def repeated(unit, size=MAX_BODY_BYTES - 200):
    return unit * (size // len(unit))


def large_requests():
    """Each as a route, whether it is JSON, the body, and the statuses that are right for it."""
    for item in (b"1,", b'"T4",', b"[],", b"{},", b'{"a":{}},'):
        yield "resolve", True, b'{"gpus":[' + repeated(item) + b"1]}", {422}
        yield "resolve", True, b'{"gpus":[' + item * (MAX_JSON_VALUES // 3 - 5) + b"1]}", {422}
    numbers = b"1," * (MAX_JSON_VALUES - 9) + b"1"
    keys = b",".join(b'"k%d":1' % number for number in range(MAX_JSON_VALUES - 9))
    yield "resolve", True, b"{" + keys + b"}", {422}
    yield "resolve", True, b'{"project":[{' + keys + b"}]}", {422}
    yield "resolve", True, b'{"query":"' + "🙂".encode() + repeated(b"x") + b'"}', {422}
    yield "work/claims", True, b'{"offer":{"gpus":[' + numbers + b"]}}", {401}
    yield "diagnose", True, b'{"files":[' + numbers + b"]}", {422}
    for unit in (
        b"\n",
        b"a\n",
        b"a ",
        b"torch 2.5.1+cu121 on an RTX 3090: CUDA error: no kernel image is available\n",
    ):
        yield "diagnose", False, repeated(unit, MAX_TEXT), {200, 422}
        yield "fleet", False, repeated(unit), {200, 422}
    text = "🙂━" + repeated("Collecting numpy==1.26.4\r\n", MAX_TEXT - 9)
    yield "diagnose", False, text.encode(), {200}
    yield "diagnose", True, json.dumps({"text": text}, ensure_ascii=False).encode(), {200}
    for row in (b"%d,T4,535\n", b"%d,,\n", b"%d,K20,\n", b"node-%034d,T4,\n", b"%d,Foo,\n", b",T4,%d\n"):
        rows = b"".join(row % number for number in range(fleet.LIMITS.nodes))
        yield "fleet", False, b"host,gpu,driver\n" + rows, {200, 422}
    for count in (fleet.LIMITS.rows - 9, 3_000_000):
        yield "fleet", False, b"host,gpu\n" + b"a,T4\n" * count, {200, 422}
    yield (
        "fleet",
        False,
        b"host,gpu\n" + b"".join(b"%d,%d\n" % (n, n) for n in range(fleet.LIMITS.rows - 9)),
        {422},
    )
    yield "fleet", True, b'{"inventory":[' + repeated(b'{"gpu":"T4"},', 13 * 99_000) + b"{}]}", {200, 422}
    for start, unit in ((b'["a"', b",1"), (b"[{}", b",{}"), (b"NodeName=a", b"\nNodeName=a Gres=gpu:t4:1")):
        for count in (fleet.LIMITS.rows - 9, fleet.LIMITS.json_values - 9):
            yield "fleet", False, start + unit * count + b"]", {200, 422}
    yield "fleet", False, b"host,gpu\n" + b"ab," * (fleet.LIMITS.cells - 9), {200, 422}
    yield "fleet", True, b'{"inventory":' + b"[" * 60 + numbers[200:] + b"]" * 60 + b"}", {422}
    for gpu in (b"T4", b"K20", b""):
        yield "fleet", False, b"host,gpu\n" + b"n" * 240 + b"[1-200000]," + gpu, {422}
        yield "fleet", False, b"host,gpu\nn[1-40000]," + gpu, {200}
    for unit in (b"a\n", b"numpy>=1\n"):
        files = [{"name": f"r{n}.txt", "text": repeated(unit, 900_000).decode()} for n in range(11)]
        yield "resolve", True, json.dumps({"gpus": ["T4"], "project": files}).encode(), {200, 422}
    for start, unit in (("torch\n", "a\n"), ("dependencies:\n", "- a\n")):
        project = [{"name": "", "text": start + unit * (MAX_ITEMS - 9)}]
        yield "port", True, json.dumps({"project": project, "gpus": ["T4"]}).encode(), {200, 422}


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000


@pytest.mark.soak
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_request_takes_a_process_past_300_mb(tmp_path):
    with served(tmp_path, **ONE_PROCESS) as server:
        assert_answers(server)
        (process,) = psutil.Process(server.process.pid).children()
        # The cap counts address space, which is well above the memory in use. It keeps a fault from the machine.
        process.rlimit(psutil.RLIMIT_DATA, (2**30, 2**30))
        for route, is_json, body, statuses in large_requests():
            response = requests.post(
                f"{server.url}/v1/{route}", body, headers=JSON if is_json else {}, timeout=300
            )
            assert response.status_code in statuses, (route, body[:60], response.text[:200])
            assert len(response.content) < 20 * len(body) + 3_000_000, (route, body[:60])
            assert peak_megabytes(process) < 300, (route, body[:60])

        log = repeated(b"Collecting numpy==1.26.4\n", 10**7)
        with ThreadPoolExecutor(6) as pool:
            sent = [
                pool.submit(requests.post, f"{server.url}/v1/diagnose", log, timeout=300) for _ in range(6)
            ]
            wait(sent, return_when=FIRST_COMPLETED)
            assert_answers(server)
            assert not all(each.done() for each in sent)
        assert [each.result().status_code for each in sent] == [200] * 6
        assert peak_megabytes(process) < 300
