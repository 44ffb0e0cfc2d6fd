import json
import re
from io import BytesIO

import pytest

from cudaplan_service.api import create_app
from cudaplan_service.api.limits import MAX_BODY_BYTES
from cudaplan_service.jobs import tokens
from cudaplan_service.settings import Settings
from cudaplan_service.settings.server import ServerSettings


def test_a_plus_in_a_url_arrives_as_a_space(api):
    for query in (
        "q=RTX%203090+%2B+torch+1.7.1%2Bcu110",
        "q=RTX 3090 + torch 1.7.1+cu110",
        "gpu=3090&torch=1.7.1+cu110",
    ):
        assert api.get(f"/v1/resolve?{query}").json["plan"]["requirements"][0] == "torch==1.7.1+cu110"


@pytest.mark.parametrize(
    ("words", "url"),
    [
        (("T4 + torch 2.4", "--json"), "/v1/resolve?q=T4 + torch 2.4"),
        (("T4", "--format", "Dockerfile"), "/v1/resolve?gpu=T4&format=Dockerfile"),
        (("gpu", "Tesla", "K80", "--json"), "/v1/gpus/Tesla K80"),
        (("gpu", "--json"), "/v1/gpus"),
        (("builds", "--gpu", "K80", "--torch", "2.7", "--json"), "/v1/builds?gpu=K80&torch=2.7"),
    ],
)
def test_a_command_prints_what_its_route_returns(words, url, api, run):
    assert run(*words).stdout == api.get(url).text


def test_builds_are_filtered_only_by_what_is_given(api):
    builds = api.get("/v1/builds?gpu=3090&torch=1.7.1").json["builds"]
    assert {build["cuda"] for build in builds} == {"11.0"}
    assert {build["os"] for build in builds} == {"linux", "windows"}
    assert {build["source"] for build in builds} == {"pytorch-index", "pytorch-channel"}


def test_a_file_is_refused_unless_the_plan_is_accepted(api, run):
    url = "/v1/resolve?q=4090 torch 1.12&format=environment.yml"
    assert (api.get(url).status_code, api.get(f"{url}&allow_limited=true").status_code) == (409, 200)
    refused = run("4090 torch 1.12", "--format", "environment.yml")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert run("4090 torch 1.12", "--allow-limited").exit_code == 0


@pytest.mark.parametrize(
    ("request_", "status", "says"),
    [
        ({"json": {"gpus": ["T4"], "torch": 1.10}}, 422, "1.10 is 1.1"),
        ({"json": {"gpu": "T4"}}, 422, '"gpus"'),
        ({"json": {"gpus": "T4"}}, 422, "gpus"),
        ({"json": {"gpus": ["Titan X"]}}, 422, "TITAN X (Pascal)"),
        ({"json": {"gpus": ["T4"], "format": "dockerfil"}}, 422, "Dockerfile"),
        ({"json": {"gpus": ["T4"], "packages": ["a\nb"]}}, 422, "not a package"),
        ({"json": {"\ud800": 1}}, 422, "not a known field"),
        ({"json": [1]}, 422, "JSON object"),
        ({"json": "{}"}, 422, "GPU"),
        ({"data": "{", "content_type": "application/json"}, 400, "not JSON"),
        ({"data": b"\xff\xfe\xfd", "content_type": "application/json"}, 400, "not JSON"),
        ({"data": "[" * 100 + "]" * 100, "content_type": "application/json"}, 400, "nested"),
        ({"data": "[" * 100_000, "content_type": "application/json"}, 400, "nested"),
        ({"data": "gpu=T4"}, 415, "Content-Type"),
        ({"data": b" " * (MAX_BODY_BYTES + 1), "content_type": "application/json"}, 413, "16 MiB"),
    ],
    ids=range(15),
)
def test_a_bad_body_is_a_problem_that_names_the_cause(request_, status, says, api):
    response = api.post("/v1/resolve", **request_)
    assert (response.status_code, response.mimetype, response.json["status"]) == (
        status,
        "application/problem+json",
        status,
    )
    assert says in response.text


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("/v1/resolve", 422),
        ("/v1/resolve?gpu=T4&torch=1&torch=2", 422),
        ("/v1/resolve?gpus=T4", 422),
        ("/v1/gpus/Foo", 422),
        ("/v2", 404),
    ],
)
def test_a_bad_url_is_a_problem(url, status, api):
    response = api.get(url)
    assert (response.status_code, response.mimetype) == (status, "application/problem+json")


@pytest.mark.parametrize("form", ["json", "multipart"])
def test_the_refusal_of_too_many_files_names_the_limit(api, form):
    as_json = {"json": {"files": [{"text": "x"}] * 65}}
    uploaded = {"data": {"file": [(BytesIO(b"x"), f"{number}.log") for number in range(65)]}}
    response = api.post("/v1/diagnose", **(as_json if form == "json" else uploaded))
    assert response.status_code in (413, 422) and "64" in response.json["detail"]


def test_a_long_list_and_long_host_ranges_are_refused_before_the_work(api):
    assert (
        api.post("/v1/resolve", json={"gpus": [1] * 100_000}).json["detail"] == "`gpus` has over 256 entries."
    )
    wide = {"gpus": ["T4"], "project": [dict.fromkeys(map(str, range(1000)))]}
    assert "over 16 fields" in api.post("/v1/resolve", json=wide).json["detail"]
    long = {"gpus": ["T4"], "project": [{"name": "requirements.txt", "text": "a\n" * 40_000}]}
    assert "30,000 lines" in api.post("/v1/port", json=long).json["detail"]
    assert "500,000 values" in api.post("/v1/resolve", json={"gpus": [1] * 600_000}).json["detail"]
    assert api.post("/v1/diagnose", json={"text": '", [{' * 200_000, "x": 1}).json["field"] == "x"
    ranges = api.post("/v1/fleet", data=f"host,gpu\n{'n' * 100}[1-90000],T4\n")
    assert (ranges.status_code, "ranges written out" in ranges.json["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("setting", "header", "path", "expected"),
    [
        (None, None, "/v1/locks", "/v1/locks/"),
        (None, "/tools/plan/", "/v1/locks", "/tools/plan/v1/locks/"),
        (None, "//elsewhere.example", "/v1/locks", "/v1/locks/"),
        ("/plan", "/other", "/v1/locks", "/plan/v1/locks/"),
        ("/plan", None, "/plan/v1/locks", "/plan/v1/locks/"),
    ],
)
def test_location_follows_a_proxys_prefix(tmp_path, setting, header, path, expected):
    settings = Settings(home=str(tmp_path), server=ServerSettings(path_prefix=setting))
    app = create_app(settings)
    with app.extensions["jobs"].database.writing() as tx:
        headers = {"Authorization": f"Bearer {tokens.create(tx, 'me', ['submit'])[1]}"}
    headers |= {"X-Forwarded-Prefix": header} if header else {}
    response = app.test_client().post(path, json={"gpus": ["T4"]}, headers=headers)
    assert response.headers["Location"] == expected + response.json["id"]


def test_swagger_ui_needs_nothing_from_elsewhere(api):
    assets = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', api.get("/docs").text)
    assert [api.get(f"/{asset}").status_code for asset in assets] == [200, 200, 200]
    assert api.get("/openapi.json").json["openapi"] == "3.1.0"


def test_the_rate_limit_is_for_each_address(tmp_path):
    client = create_app(Settings(home=str(tmp_path), server=ServerSettings(rate_limit=0.001))).test_client()

    def ask(address, url="/v1/gpus/T4"):
        return client.get(url, environ_base={"REMOTE_ADDR": address})

    assert [ask("192.0.2.1").status_code, ask("192.0.2.2").status_code] == [200, 200]
    refused = ask("192.0.2.1")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert [
        ask("192.0.2.1", "/healthz").status_code,
        ask("127.0.0.1").status_code,
        ask("127.0.0.1").status_code,
    ] == [200] * 3


def test_a_crash_is_a_problem_and_its_text_is_not_logged(tmp_path, capsys):
    app, secret = create_app(Settings(home=str(tmp_path))), "hunter" + "2"

    @app.route("/crash")
    def crash():
        raise RuntimeError(secret)

    response = app.test_client().get("/crash")
    log = capsys.readouterr().err
    assert (response.status_code, response.mimetype) == (500, "application/problem+json")
    assert secret not in log + response.text
    event = next(json.loads(line) for line in log.splitlines() if "RuntimeError" in line)
    assert event["request_id"] == response.headers["X-Request-ID"]
