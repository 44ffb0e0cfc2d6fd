"""`--solve` with the real uv, against an index on loopback."""

import json

import pytest

from tests.support.wheel_site import serving, wheel

LINUX = "manylinux_2_17_x86_64"


@pytest.fixture
def site(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path / "home") as site:
        site.add(wheel("torch", "2.8.0", ["filelock>=3"]), wheel("filelock", "3.0"))
        yield site


@pytest.fixture
def solve(run, site, tmp_path):
    def solve(text, *flags):
        (tmp_path / "requirements.txt").write_text(text)
        done = run(
            "port", str(tmp_path), "--gpu", "RTX 5090", "--source", "pypi", "--solve", "--json", *flags
        )
        return json.loads(done.stdout)

    return solve


def test_a_pin_with_no_wheel_moves_to_the_nearest_that_has_one(site, solve):
    for version, python in (("1.0", "cp38"), ("1.1", "cp38"), ("1.2", "cp311"), ("2.0", "cp311")):
        site.add(wheel("fast", version, tags=f"{python}-{python}-{LINUX}"))
    result = solve("torch==1.7.1\nfast==1.0\n-e .\n", "--python", "3.11")
    assert (result["text"], result["solved"], result["status"]) == (
        "torch==2.8.0\nfast==1.2\n-e .\n",
        True,
        "ok",
    )
    assert any("not given ." in finding["message"] for finding in result["findings"])


def test_a_pin_that_holds_torch_back_moves_no_further_than_it_must(site, solve):
    site.add(
        *(wheel("trainer", f"1.{minor}", ["torch<2" if minor < 2 else "torch", "tool"]) for minor in range(4))
    )
    site.add(wheel("tool", "1.0"), wheel("tool", "2.0"))
    result = solve("torch==1.7.1\ntrainer==1.0\ntool==1.0\n", "--python", "3.11")
    assert (result["text"], result["solved"]) == ("torch==2.8.0\ntrainer==1.2\ntool==1.0\n", True)


def test_what_cannot_be_mended_is_not_ok(site, solve):
    site.add(wheel("trainer", "1.0", ["torch<2"]))
    result = solve("torch==1.7.1\ntrainer\n", "--python", "3.11")
    assert (result["status"], result["solved"], result["findings"][0]["code"]) == (
        "impossible",
        False,
        "unsolved",
    )
    assert "trainer" in result["findings"][0]["message"]


def test_as_of_bounds_what_is_unpinned_but_not_what_torch_needs(site, solve):
    site.add(
        *(wheel("trainer", version, ["hub"]) for version in ("1.0", "2.0")),
        wheel("hub", "0.1"),
        wheel("hub", "0.9"),
    )
    site.uploaded = {"trainer-1.0": "2021-01-01", "hub-0.1": "2021-01-01"}
    result = solve("torch>=1.7\ntrainer\n", "--python", "3.11", "--as-of", "2021-06-01")
    assert (result["text"], result["solved"]) == ("torch>=1.7,<2.9\nhub<=0.1\ntrainer<=1.0\n", True)
