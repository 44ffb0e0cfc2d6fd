"""`cudaplan harvest` as a user runs it, and the plans that come of it."""

import json
import os
import subprocess
import sys
import threading

import pytest
from uv import find_uv_bin

from cudaplan.catalog.site import load_site
from cudaplan_service.harvest.addresses import conda_channel, pip_index
from tests.support import fake_binaries as fake

JETSON = "2.5.0a0+872d972e41.nv24.8"


def installed(plan, target):
    """What a real installer puts in place for the plan, with no other index in reach."""
    links = [f"--find-links={link}" for link in plan["find_links"]]
    platform = ["--python-version", plan["python"], "--python-platform", f"{plan['machine']}-manylinux_2_35"]
    command = [
        find_uv_bin(),
        "pip",
        "install",
        "--no-index",
        "--no-cache",
        "--no-config",
        "--python",
        sys.executable,
    ]
    done = subprocess.run(
        [*command, "--target", target, *platform, *links, *plan["requirements"]],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return sorted(path.name.removesuffix(".dist-info") for path in target.glob("*.dist-info"))


def test_a_folder_of_jetson_wheels_gives_a_plan_that_installs_them(cudaplan, tmp_path):
    tags = "cp310-cp310-linux_aarch64"
    (tmp_path / "wheels").mkdir()
    for name, content in (
        fake.torch_wheel(JETSON, tags, cuda="12.6", targets="sm_87"),
        fake.companion_wheel(
            "torchvision", "0.20.0a0+afc54f7", [f"torch=={JETSON}"], tags, cuda="cu126", targets="sm_87"
        ),
    ):
        (tmp_path / "wheels" / name).write_bytes(content)
    question = ["--gpu", "Jetson AGX Orin", "--torch", "2.5", "--package", "torchvision", "--json"]
    before = json.loads(cudaplan(*question).stdout)
    assert cudaplan("harvest", "jetpack", "--index", tmp_path / "wheels").exit_code == 0
    answer = json.loads(cudaplan(*question).stdout)
    assert (before["status"], answer["status"], answer["plan"]["source"]) == ("impossible", "ok", "jetpack")
    assert answer["rules"].startswith(f"{before['rules']}+site.")
    assert installed(answer["plan"], tmp_path / "target") == [
        f"torch-{JETSON}",
        "torchvision-0.20.0a0+afc54f7",
    ]


@pytest.mark.parametrize("version", ["2.9.0+lab", "2.9.0"])
@pytest.mark.parametrize("python", ["311", "312"])
def test_an_in_house_index_gives_a_plan_that_installs_from_it(cudaplan, site, tmp_path, version, python):
    for tag in ("cp311", "cp312"):
        site.add_wheel(*fake.torch_wheel(version, f"{tag}-{tag}-manylinux_2_28_x86_64"))
    report = json.loads(cudaplan("harvest", "lab", "--index", f"{site.url}/simple/", "--json").stdout)
    assert report["rows"]["builds.lab.csv"] == 1
    plan = json.loads(cudaplan("A100", "--source", "lab", "--python", f"3.{python[1:]}", "--json").stdout)[
        "plan"
    ]
    assert installed(plan, tmp_path / "target") == [f"torch-{version}"]


def test_a_torch_newer_than_the_facts_is_unknown_until_it_is_harvested(cudaplan, site, monkeypatch):
    before = cudaplan("A100 torch 2.40")
    assert before.exit_code == 1 and "Unknown" in before.stdout and "harvest" in before.stdout
    site.add_wheel(*fake.torch_wheel("2.40.0"))
    monkeypatch.setenv("PIP_INDEX_URL", f"{site.url}/simple")
    assert "packages read: 1" in cudaplan("harvest", "--torch", "2.40").stdout
    assert "torch===2.40.0" in cudaplan("A100 torch 2.40").stdout


def test_a_harvest_that_is_killed_leaves_the_tables_whole_and_resumes(cudaplan, site, tmp_path, tables):
    arguments = ["harvest", "lab", "--index", f"{site.url}/simple", "--jobs", "1"]
    site.add_wheel(*fake.torch_wheel())
    cudaplan(*arguments)
    before, reached = tables(), threading.Event()
    site.add_wheel(*fake.torch_wheel("2.10.0+lab"))
    site.add_wheel(*fake.torch_wheel("2.11.0+lab"))
    site.fault = lambda path, headers: (reached.set() or "stall") if "2.11.0" in path else None
    program = "from cudaplan_service.__main__ import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, *arguments], stderr=subprocess.DEVNULL) as process:
        assert reached.wait(120)
        process.kill()
    assert tables() == before and load_site(tmp_path / "site")
    site.fault = lambda path, headers: None
    assert "packages read: 1" in cudaplan(*arguments).stdout


def test_exit_statuses(cudaplan, site, monkeypatch):
    site.fault = lambda path, headers: 500
    assert cudaplan("harvest", "lab", "--index", site.url, "--tries", "1").exit_code == 3
    assert cudaplan("harvest", "lab", "--index", site.url, "--torch", "new").exit_code == 2
    monkeypatch.delenv("CUDAPLAN_SITE_DATA")
    assert "--out" in cudaplan("harvest", "lab", "--index", site.url).stderr


def test_addresses_come_from_pips_and_condas_settings(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = http://127.0.0.1/a%20b\n", encoding="utf-16")
    (tmp_path / "condarc").write_text(
        "channel_alias: http://127.0.0.1/m/\ncustom_channels: {lab: 'http://127.0.0.2'}"
    )
    settings = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "CONDARC": str(tmp_path / "condarc")}
    monkeypatch.setattr(os, "environ", settings | {"HOME": str(tmp_path)})
    assert pip_index() == "http://127.0.0.1/a%20b"
    assert (conda_channel("conda-forge"), conda_channel("lab")) == (
        "http://127.0.0.1/m/conda-forge",
        "http://127.0.0.2/lab",
    )
