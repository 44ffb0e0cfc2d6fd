"""Ported files, solved and installed for real. PyPI and conda-forge are the only sources."""

import re
import shutil

import pytest

from cudaplan.model.answer import ProjectText, Request
from cudaplan.porting import Hints
from cudaplan_service.solve.porting import port_and_solve
from cudaplan_service.verify.options import Options
from cudaplan_service.verify.pipeline import verify
from tests.support.wheel_site import real_settings

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

SOURCES = ("pypi", "conda-forge")
FROM_2022 = """\
torch==1.12.1
torchvision==0.13.1
numpy==1.21.6
pillow==9.2.0
timm==0.6.7
einops==0.4.1
pyyaml==5.3.1
typing-extensions==4.3.0
"""
OWN = {
    "from-2022": ("RTX 5090", FROM_2022),
    "conda-forge-torch": (
        "H100",
        "channels: [conda-forge]\ndependencies:\n  - python=3.10\n  - pytorch=1.12.1\n  - cudatoolkit=11.2\n  - tqdm\n",
    ),
    "cupy": ("RTX 5090", "cupy-cuda12x\nnumpy\n"),
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return real_settings(tmp_path_factory)


def solved(text, settings, gpu, driver="580", **fields):
    request = Request(
        gpus=(gpu,), driver=driver, sources=SOURCES, project=(ProjectText(text=text),), **fields
    )
    result = port_and_solve(request, settings, Hints())
    assert (result.status, result.solved) == ("ok", True), [finding.message for finding in result.findings]
    return result


@pytest.mark.parametrize(
    "name",
    [
        "req-torch-only-implied",
        "req-local-tag-no-index",
        "req-find-links-local-tags",
        "req-wrong-cuda-tag",
        "env-editables",
        "env-export-frozen-nvidia",
        "toml-uv-index-triton",
        "poetry-carets",
    ],
)
def test_a_case_solves(cases, settings, name):
    case = cases[name]
    result = solved(case["text"], settings, case["gpu"], case["driver"])
    assert not {change.package for change in result.changes if change.before} & {*case["expect"]["keeps"]}


@pytest.mark.parametrize("name", OWN)
def test_another_file_solves(settings, name):
    gpu, text = OWN[name]
    solved(text, settings, gpu)


def test_as_of_holds_a_dependency_that_the_file_does_not_name(settings):
    result = solved("torch\ndiffusers==0.21.4\n", settings, "RTX 5090", as_of="2023-10-15")
    assert result.plan.torch == "2.8.0" and re.search(r"^huggingface-hub<=0\.1\d", result.text, re.MULTILINE)


def test_a_project_from_2022_is_built_for_an_rtx_5090(settings, tmp_path):
    ported = solved(FROM_2022, settings, "RTX 5090")
    project = (ProjectText(text=ported.text),)
    request = Request(gpus=("RTX 5090",), sources=("pypi",), python=ported.plan.python, project=project)
    try:
        report = verify(request, settings, Options(depth="build", keep=tmp_path / "kept"))
    finally:
        shutil.rmtree(tmp_path)
    assert (report.verdict, report.plan.torch) == ("built", "2.8.0"), [
        (stage.name, stage.log) for stage in report.stages if stage.result == "failed"
    ]
    assert "sm_120" in report.installed.targets and all(package.imported for package in report.packages)
