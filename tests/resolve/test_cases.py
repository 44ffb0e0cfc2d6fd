"""Every case in plans.jsonl and packages.jsonl (model-labelled), through the library, the command and HTTP."""

import json
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

import cudaplan
from cudaplan_service.request_fields import SINGULAR

CASES = [
    json.loads(line)
    for name in ("plans", "packages")
    for line in (Path(__file__).parents[1] / f"cases/{name}.jsonl").read_text().splitlines()
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def pairs(request):
    for name, value in request.items():
        for item in value if isinstance(value, list) else [value]:
            yield SINGULAR.get(name, name), item


def assert_holds(answer, expect):
    if expect["status"] == "not_ok":
        assert answer["status"] != "ok"
        assert any(finding["severity"] != "note" for finding in answer["findings"])
        return
    assert answer["status"] == expect["status"]
    assert (answer["plan"] is None) == (expect["status"] in ("impossible", "unknown"))
    for key, value in expect.items():
        if key in ("torch", "cuda", "source", "arch_list"):
            assert answer["plan"][key] == value
        elif key == "cuda_major":
            assert Version(answer["plan"]["cuda"]).major == value
        elif key == "package_versions":
            versions = {component["name"]: component["version"] for component in answer["plan"]["components"]}
            assert all(versions[name] in SpecifierSet(allowed) for name, allowed in value.items())
        elif key == "error":
            assert value in [f["code"] for f in answer["findings"] if f["severity"] == "error"]
        elif key == "finding":
            assert value in [f["code"] for f in answer["findings"]]
        elif key == "requirement":
            assert value in answer["plan"]["requirements"]
        elif key == "alternative_torch":
            assert any(other["plan"]["torch"].startswith(value) for other in answer["alternatives"])
        else:
            assert key == "status"


@each_case
def test_library(case):
    if case["expect"].get("bad_input"):
        with pytest.raises(cudaplan.InputError):
            cudaplan.resolve(**case["request"])
    else:
        assert_holds(cudaplan.to_dict(cudaplan.resolve(**case["request"])), case["expect"])


@each_case
def test_command(case, run):
    words = [w for name, v in pairs(case["request"]) for w in ([v] if name == "query" else [f"--{name}", v])]
    result, for_a_person = run(*words, "--json"), run(*words)
    assert result.exit_code == for_a_person.exit_code
    if case["expect"].get("bad_input"):
        assert (result.exit_code, result.stdout) == (2, "")
        assert case["request"]["gpus"][0] in result.stderr
    else:
        assert result.exit_code == (0 if case["expect"]["status"] == "ok" else 1)
        assert_holds(json.loads(result.stdout), case["expect"])


@each_case
def test_http(case, api):
    posted = api.post("/v1/resolve", json=case["request"])
    got = api.get(
        "/v1/resolve", query_string=[("q" if n == "query" else n, v) for n, v in pairs(case["request"])]
    )
    assert got.data == posted.data
    if case["expect"].get("bad_input"):
        assert (posted.status_code, posted.mimetype) == (422, "application/problem+json")
    else:
        assert posted.status_code == 200
        assert_holds(posted.json, case["expect"])


@each_case
def test_each_alternative_gives_its_plan(case):
    if not case["expect"].get("bad_input"):
        answer = cudaplan.resolve(**case["request"])
        for other in answer.alternatives:
            changed = cudaplan.resolve(**vars(answer.request) | other.request)
            assert (changed.status, changed.plan) == ("ok", other.plan)
        assert not (answer.status == "ok" and answer.alternatives)
