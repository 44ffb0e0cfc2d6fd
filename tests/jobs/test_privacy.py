"""Who may read a job, and what a job may name."""

import pytest

from cudaplan.errors import InputError
from cudaplan.request.question import make_request
from cudaplan_service.cli import remote_jobs
from cudaplan_service.settings import load_settings
from tests.jobs.rig import ASKED, bearing, offer

PROJECT = [{"name": "requirements.txt", "text": "torch==2.5.1\nsecret-sauce==1.0\n"}]


def reads(service, verification, lock):
    plan = "/v1/resolve?gpu=RTX 3090&torch=2.5.1&source=pypi&python=3.12&package=secret-sauce==1.0&include=verifications"
    return [f"/v1/verifications/{verification}", f"/v1/locks/{lock}?wait=0.01", "/v1/verifications", plan]


def test_a_job_that_carries_a_project_is_read_only_with_a_token(service):
    private = service.submit(project=PROJECT, python="3.12")
    job = service.claim()
    assert "secret-sauce==1.0" in job["request"]["packages"]
    service.finish(job)
    one, lock, listing, resolved = reads(service, private, service.submit("locks", project=PROJECT))
    for token in (None, "cudaplan_wrong"):
        for path in (one, lock):
            status, problem = service.call("GET", path, token=token)
            assert (status, "secret-sauce" in str(problem)) == (401, False)
        assert [
            service.call("GET", path, token=token)[1]["verifications"] for path in (listing, resolved)
        ] == [[], []]
    token = service.tokens["submit"]
    assert [service.call("GET", path, token=token)[0] for path in (one, lock)] == [200, 200]
    for path in (listing, resolved):
        assert [row["id"] for row in service.call("GET", path, token=token)[1]["verifications"]] == [private]


def test_a_public_job_shares_neither_a_private_job_nor_its_result(make_service):
    service = make_service()
    service.submit(project=PROJECT)
    first = service.claim()
    public = service.submit(**{name: value for name, value in first["request"].items() if value})
    service.finish(first)
    second, plan = service.claim(), service.show(public)["plan"]
    assert second["request"] == first["request"]
    assert service.tell(second, "solved", lock="a" * 32, plan=plan, driver="535.104.05")[1] == {
        "status": "ok"
    }


def test_the_setting_makes_every_job_route_need_a_token(make_service):
    service = make_service(require_token=True)
    paths = reads(service, service.submit(), service.submit("locks"))
    rules = [
        rule
        for rule in service.app.url_map.iter_rules()
        if rule.endpoint.startswith(("locks", "verifications", "work"))
    ]
    assert len(rules) > 10
    for rule in rules:
        (method,) = rule.methods - {"HEAD", "OPTIONS"}
        assert service.call(method, rule.rule.replace("<id>", "0" * 20))[0] == 401, rule
    assert {service.call("GET", path)[0] for path in paths} == {401}
    assert {
        service.call("GET", path, token=token)[0] for path in paths for token in service.tokens.values()
    } == {200}
    assert service.call("GET", "/v1/resolve?gpu=T4")[0] == 200

    state = {"launcher": "slurm:x", "offers": [offer("8.6")], "max_jobs": 1}
    (launch,) = service.call("POST", "/v1/work/launches", state, service.tokens["launch"])[1]["start"]
    assert {service.client.get(path, headers=bearing(launch["token"])).status_code for path in paths} == {403}


def test_the_command_sends_its_token_for_a_private_job(make_service, tmp_path):
    with make_service().listening() as service:
        stranger = {"CUDAPLAN_HOME": str(tmp_path / "other")}
        settings = load_settings(stranger | {"CUDAPLAN_JOBS__TOKEN": service.tokens["submit"]})
        job = remote_jobs.lock(service.url, settings, make_request(ASKED | {"project": PROJECT}), wait=False)
        assert remote_jobs.lock(service.url, settings, id=job.id, wait=False).state == "queued"
        with pytest.raises(InputError, match="CUDAPLAN_JOBS__TOKEN"):
            remote_jobs.lock(service.url, load_settings(stranger), id=job.id, wait=False)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"channels": ["https://example.org/mine"]}, "mirrors.conda_channels"),
        ({"conda_packages": ["someone::ffmpeg"]}, "mirrors.conda_channels"),
        (
            {
                "project": [
                    {"name": "environment.yml", "text": "channels: [someone]\ndependencies: [pytorch]\n"}
                ]
            },
            "someone",
        ),
        (
            {"project": [{"name": "requirements.txt", "text": "torch\nx @ https://example.org/x.whl\n"}]},
            "URL",
        ),
    ],
)
def test_a_job_cannot_name_a_place_to_install_from(make_service, fields, says):
    status, problem = make_service().post(**fields)
    assert (status, says in problem["detail"]) == (422, True), problem


def test_a_job_may_use_a_source_as_a_channel(make_service):
    assert make_service().post(conda_packages=["conda-forge::ffmpeg"], name="video")[0] == 202
