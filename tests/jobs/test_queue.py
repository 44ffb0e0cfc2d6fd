"""Submitting, claiming and finishing, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cudaplan.serialize import to_dict
from cudaplan_service.api.jobs import proofs_of
from cudaplan_service.jobs.schema import submissions
from cudaplan_service.verify.report import Stage
from tests.jobs.rig import ASKED, bearing, offer, report_for

DAY = 86400


def test_a_verification_goes_from_202_to_a_proof(service):
    response = service.client.post("/v1/verifications", json=ASKED, headers=bearing(service.tokens["submit"]))
    assert response.status_code == 202
    queued = service.client.get(response.headers["Location"]).json
    assert (queued["state"], queued["verdict"]) == ("queued", None)

    job = service.claim()
    done = {"name": "solve", "result": "passed", "reason": "31 packages"}
    service.tell(job, "heartbeat", progress={"stage": "install", "log": "a\x00b", "stages": [done]})
    running = service.show(queued["id"])
    assert (running["state"], running["jobs"][0]["stage"], running["jobs"][0]["log"]) == (
        "running",
        "install",
        "a\x00b",
    )
    assert running["stages"][0]["reason"] == "31 packages"
    assert running["revision"] > queued["revision"]

    assert service.finish(job, gpu="NVIDIA A10") == (200, {"status": "accepted"})
    finished = service.show(queued["id"])
    assert (finished["state"], finished["verdict"], len(finished["stages"])) == ("finished", "verified", 6)
    plan = queued["plan"]["id"]
    (proof,) = service.call("GET", f"/v1/verifications?plan={plan}")[1]["verifications"]
    assert (proof["id"], proof["verdict"], proof["gpu"]) == (queued["id"], "verified", "NVIDIA A10")
    assert (proof["driver"], proof["date"]) == ("535.104.05", finished["finished_at"])
    with service.app.test_request_context():
        assert [to_dict(found) for found in proofs_of(plan, False)] == [proof]
        assert proofs_of("0" * 16, False) == ()


def test_each_distinct_capability_has_one_job_and_the_worst_decides(service):
    id = service.submit(gpus=["RTX 3090", "A10", "T4"])
    assert [job["capability"] for job in service.show(id)["jobs"]] == ["7.5", "8.6"]
    service.finish(service.claim(offer("8.6")))
    assert (service.show(id)["state"], service.show(id)["verdict"]) == ("queued", None)
    service.tell(service.claim(offer("7.5")), "result", error="The disk is full.")
    shown = service.show(id)
    assert (shown["verdict"], shown["ways"]) == ("inconclusive", [])
    assert "7.5: The disk is full." in shown["summary"]

    again = service.show(service.submit(gpus=["RTX 3090", "A10", "T4"]))
    assert [job["state"] for job in again["jobs"]] == ["queued", "finished"]


def test_pending_jobs_and_fresh_results_are_reused_unless_forced(service):
    id = service.submit()
    assert service.submit() == id
    assert service.show(service.submit(gpus=["A10"]))["jobs"][0]["id"] == service.show(id)["jobs"][0]["id"]
    service.finish(service.claim())
    assert service.submit() == id
    assert (
        len({id, service.submit(depth="build"), service.submit(driver="550"), service.submit(force=True)})
        == 4
    )


@pytest.mark.parametrize("change", ["time", "driver", "lock"])
def test_a_result_is_not_reused_once_it_may_be_out_of_date(make_service, change):
    service = make_service()
    id = service.submit()
    service.finish(service.claim())
    if change == "time":
        service.pass_time(DAY + 1)
    elif change == "driver":
        service.claim(offer("8.6", driver="580.65.06"))
    else:
        service.submit(depth="build")
        service.finish(service.claim(), lock="b" * 32)
    assert service.submit() != id


def test_a_result_for_the_same_lock_serves_another_request(service):
    first = service.submit()
    service.finish(service.claim())
    service.pass_time(DAY / 2)
    second = service.submit(python="3.12", torch="2.5")
    job, plan = service.claim(), service.show(second)["plan"]
    for lock, driver in (("b" * 32, "535.104.05"), ("a" * 32, "550.54.14")):
        assert service.tell(job, "solved", lock=lock, plan=plan, driver=driver)[1] == {"status": "ok"}
    assert service.tell(job, "solved", lock="a" * 32, plan=plan, driver="535.104.05")[1] == {
        "status": "reused"
    }
    assert service.show(second)["summary"] == service.show(first)["summary"]
    # Being reused does not make a result any younger.
    service.pass_time(DAY / 2 + 1)
    assert service.submit(python="3.12", torch="2.5") != second


def test_a_proof_is_filed_under_the_plan_that_was_really_tried(make_service):
    service = make_service()
    id, other = service.submit(), service.call("GET", "/v1/resolve?q=RTX+3090+torch+2.4")[1]["plan"]
    asked, job = service.show(id)["plan"]["id"], service.claim()
    service.tell(job, "result", report=report_for(job) | {"plan": other})
    assert service.call("GET", f"/v1/verifications?plan={asked}")[1]["verifications"] == []
    assert len(service.call("GET", f"/v1/verifications?plan={other['id']}")[1]["verifications"]) == 1
    assert f"not the server's plan {asked}" in service.show(id)["notes"][0]


def test_workers_get_only_what_they_can_run(make_service):
    service = make_service()
    service.submit()
    unfit = [
        offer(),
        offer("7.5"),
        offer("8.6", driver="470.82"),
        offer("8.6", machine="aarch64"),
        offer("8.6", os="windows"),
        offer("8.6", glibc="2.17"),
    ]
    assert not any(service.claim(machine) for machine in unfit)
    service.submit(depth="build")
    service.submit("locks", os="windows", sources=["pytorch-index"])
    assert [service.claim(offer())["depth"] for _ in range(2)] == ["build", None]
    assert service.claim(offer("7.5", "8.6"))["depth"] == "run"

    service.submit(driver="550")
    assert not service.claim(offer("8.6", driver="580.65.06"))
    assert service.claim(offer("8.6", driver="550.54.14"))

    service.submit(gpus=["V100"], torch="1.12.1", depth="build")
    assert not service.claim(offer(glibc="2.41")) and service.claim(offer(glibc="2.40"))


@pytest.mark.parametrize(
    ("asked", "toolkits", "taken"),
    [
        ({"torch": "2.5.1"}, [], True),
        ({"torch": "2.0.1"}, [], False),
        ({"torch": "2.0.1"}, ["13.0"], False),
        ({"torch": "2.0.1"}, ["11.7"], True),
        ({"torch": "2.0.1"}, None, True),
        ({"torch": "2.5.1", "nvcc": "12.1"}, ["12.4"], False),
        ({"torch": "2.5.1", "nvcc": "12.1.1"}, ["12.1"], True),
    ],
)
def test_a_toolkit_that_the_plan_does_not_bring_must_be_the_workers(make_service, asked, toolkits, taken):
    service = make_service()
    id = service.submit(depth="build", needs=["extensions"], **asked)
    assert bool(service.claim(offer(toolkits=toolkits))) == taken
    assert ("its own nvcc" in service.show(id)["summary"]) != taken


def test_no_job_is_handed_out_twice_across_api_hosts(make_service, database_url):
    hosts = [make_service(database_url) for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda n: hosts[n % 3].submit(), range(6)))) == 1
        for _ in range(29):
            hosts[0].submit(force=True)
        claimed = [job["id"] for job in pool.map(lambda n: hosts[n % 3].claim(), range(36)) if job]
    assert len(claimed) == len(set(claimed)) == 30


def test_one_result_is_accepted_and_a_late_one_is_not(service):
    id = service.submit()
    slow = service.claim()
    assert service.claim(lease=slow["lease"]) == slow, "a claim whose answer was lost can be repeated"
    service.pass_time(61)
    assert "Worker w was lost" in service.show(id)["summary"]
    assert service.finish(slow)[0] == 409
    quick = service.claim()
    assert service.tell(slow, "heartbeat")[0] == 409
    report = report_for(quick)
    assert service.tell(quick, "result", report=report) == (200, {"status": "accepted"})
    before = service.show(id)
    assert service.tell(quick, "result", report=report) == (200, {"status": "repeated"})
    assert service.finish(quick)[0] == service.tell(slow, "result", report=report)[0] == 409
    assert service.show(id) == before


def test_three_lost_attempts_are_inconclusive(service):
    id = service.submit()
    service.tell(service.claim(), "release")
    for _ in range(3):
        job = service.claim()
        service.pass_time(61)
    shown = service.show(id)
    assert (shown["state"], shown["verdict"], shown["jobs"][0]["lost_attempts"]) == (
        "finished",
        "inconclusive",
        3,
    )
    assert service.finish(job)[0] == 409
    assert not service.claim()


def test_heartbeats_and_outages_keep_a_lease(service):
    service.submit()
    job = service.claim()
    for _ in range(2):
        service.pass_time(40)
        assert service.tell(job, "heartbeat")[0] == 200
    service.pass_time(3600, outage=True)
    assert service.finish(job)[0] == 200


def test_a_job_that_nobody_can_take_says_so_and_expires(service):
    id = service.submit(gpus=["H100"])
    service.claim(offer("8.6"))
    assert "No worker can take this job now: it needs a GPU of capability 9.0" in service.show(id)["summary"]
    service.pass_time(DAY + 1)
    shown = service.show(id)
    assert (shown["state"], shown["verdict"]) == ("expired", None)
    assert "capability 9.0" in shown["summary"]


def test_a_job_behind_a_busy_worker_does_not_expire(make_service):
    service = make_service(queue_hours=0.01)
    service.submit()
    waiting = service.submit(force=True)
    service.claim()
    service.pass_time(40)
    assert service.show(waiting)["summary"] == "Waiting for a worker to be free."


def test_cancelling_stops_what_has_not_ended(service):
    id = service.submit(gpus=["T4", "RTX 3090"])
    service.finish(service.claim(offer("7.5")))
    job = service.claim()
    status, shown = service.cancel(id)
    assert (status, shown["state"], [part["state"] for part in shown["jobs"]]) == (
        200,
        "cancelled",
        ["finished", "cancelled"],
    )
    assert service.tell(job, "heartbeat")[0] == service.finish(job)[0] == 409
    assert service.cancel(id) == (200, shown)
    assert service.cancel(id, "locks")[0] == service.cancel("%00")[0] == 404


def test_a_long_poll_ends_with_the_news(service):
    id = service.submit()
    revision = service.show(id)["revision"]
    assert service.show(f"{id}?wait=0.1")["state"] == "queued"
    with ThreadPoolExecutor(2) as pool:
        change = pool.submit(service.show, f"{id}?wait=60&after={revision}")
        end = pool.submit(service.show, f"{id}?wait=60")
        job = service.claim()
        assert change.result()["state"] == "running"
        service.finish(job)
        assert end.result()["state"] == "finished"
    assert service.call("GET", f"/v1/verifications/{id}?wait=nan")[0] == 422


def test_the_list_pages_through_everything(service):
    ids = [service.submit(gpus=["T4", "A100"], force=True) for _ in range(3)]
    service.submit("locks")
    page, seen = {"next": ""}, []
    while page["next"] is not None:
        page = service.call(
            "GET", "/v1/verifications?limit=3" + (page["next"] and f"&before={page['next']}")
        )[1]
        seen += [row["id"] for row in page["verifications"]]
    assert seen == [id for id in reversed(ids) for _ in range(2)]


def test_queue_logs_and_records_are_bounded(make_service, database_url):
    service = make_service(database_url, queue_limit=2, log_limit=100, keep_jobs=1)
    first = service.submit()
    assert service.post(gpus=["T4", "A100"])[0] == 429
    assert len(service.rows()) == 1, "a refused request leaves nothing behind"
    second = service.submit(force=True)
    assert service.post(force=True)[0] == 429
    assert service.submit() == second, "a full queue still finds a pending job"

    stages = (Stage(name="run", result="passed", reason="", log="x" * 5000 + "the end"),)
    service.finish(service.claim(), stages=stages)
    log = service.show(first)["stages"][0]["log"]
    assert log.endswith("the end") and len(log) < 150
    job = service.claim()
    assert service.finish(job, notes=("x" * 3_000_000,))[0] == 413
    service.finish(job)

    service.pass_time(1)
    assert [row.id for row in service.rows(submissions)] == [second]
    service.pass_time(91 * DAY)
    assert service.rows() == service.rows(submissions) == []
    assert service.call("GET", f"/v1/verifications/{second}")[0] == 404


def test_requests_that_would_choose_the_code_are_refused(make_service):
    service = make_service()
    refused = [
        {"packages": ["x @ https://example.invalid/x.whl"]},
        {"packages": ["x@git+https://example.invalid/x"]},
        {"packages": ["./x"]},
        {"packages": ["--index-url=https://example.invalid"]},
        {"packages": ["other-channel::x"], "installer": "conda"},
        {"packages": ["x; touch y"]},
        {"extension_packages": ["flash-attn"]},
        {"sources": ["https://example.invalid/simple"]},
        {"env": "/opt/env"},
        {"arch_list": "8.6"},
    ]
    for resource in ("verifications", "locks"):
        assert [service.post(resource, **fields)[0] for fields in refused] == [422] * len(refused)
    status, problem = service.post(torch="1.4")
    assert (status, "status is limited" in problem["detail"]) == (409, True)
    assert service.rows() == []


def test_source_builds_need_the_leave_of_server_and_worker(make_service):
    service = make_service(allow_sdists=True)
    service.submit(extension_packages=["flash-attn"])
    assert not service.claim()
    assert service.claim(offer("8.6", sdists=True))["allow_sdists"]


def test_a_report_must_be_about_its_job(make_service):
    service = make_service()
    service.submit()
    job = service.claim()
    wrong = [
        {"capabilities": ["7.5"]},
        {"depth": "build"},
        {"gpus": []},
        {"gpus": [{"name": "Tesla T4", "capability": "7.5"}]},
        {"stages": []},
    ]
    assert [service.tell(job, "result", report=report_for(job) | change)[0] for change in wrong] == [422] * 5
    assert service.tell(job, "result")[0] == 422
    assert service.finish(job, summary="caf\udce9 \x00 é", gpu="\x1b[2J\x00T4")[0] == 200
    (row,) = service.call("GET", "/v1/verifications")[1]["verifications"]
    assert (service.show(row["id"])["summary"], row["gpu"]) == ("caf? \x00 é", "[2J T4")


def test_a_queued_job_says_why_it_waits(service):
    def waiting(id):
        (job,) = service.show(id)["jobs"]
        return job["waiting"], job["summary"]

    first, second = service.submit(), service.submit(force=True)
    why, summary = waiting(first)
    assert (why["reason"], "cudaplan worker" in summary, bool(why["expires_at"])) == ("no_worker", True, True)
    assert service.claim(offer("7.5")) is None
    why, summary = waiting(first)
    assert why["reason"] == "no_fitting_worker" and "capability 8.6" in why["needs"] and "(7.5)" in summary
    third = service.submit(force=True)
    service.claim()
    assert waiting(first)[0] is None
    assert [(why["reason"], why["ahead"], why["expires_at"]) for why, _ in map(waiting, (second, third))] == [
        ("busy", 0, None),
        ("busy", 1, None),
    ]
    assert service.show(service.submit("locks"), "locks")["waiting"]["reason"] == "busy"
