"""Files are judged before anything is installed."""

from pathlib import Path

import pytest

from cudaplan.catalog import shipped
from cudaplan.diagnosis import Document, diagnose
from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Request
from cudaplan.render import PLAN_FORMATS, render, resolve_for
from cudaplan.resolution import Resolver

INPUTS = Path(__file__).parents[1] / "cases" / "inputs"
INDEX = "https://download.pytorch.org/whl"
BASE = "FROM pytorch/pytorch:2.1.0-cuda11.8-cudnn8-devel\n"
BUILD = "RUN pip install git+https://example.org/facebookresearch/detectron2.git\n"


def check(text, *gpus, **fields):
    return diagnose(text, Request(gpus=gpus, **fields))


@pytest.mark.parametrize(
    "query",
    [
        "RTX 3090, torch 1.7",
        "K40, torch 1.2",
        "T4, A100, driver 535",
        "RTX 5090",
        "GH200",
    ],
)
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"os": "windows"},
        {"installer": "conda", "packages": ("torchvision",)},
        {"installer": "conda", "extension_packages": ("torch-scatter",)},
        {"extension_packages": ("inplace_abn",), "prefer": "oldest"},
    ],
    ids=str,
)
def test_every_generated_file_is_clean(query, fields):
    resolver = Resolver(shipped())
    request = Request(query=query, **(fields if query != "GH200" else fields | {"os": "linux"}))
    for format in PLAN_FORMATS:
        try:
            answer = resolve_for(request, format, resolver)
            text = render(answer, format, resolver)
        except (FileRefusedError, ValueError):
            continue
        # The header names the GPUs too, so no flag is needed.
        result = diagnose(text) if format == "requirements.txt" else check(text, *answer.request.gpus)
        assert (result.verdict, result.stack.torch, result.stack.cuda) == (
            "clean",
            answer.plan.torch,
            answer.plan.cuda,
        ), text
        assert not [finding for finding in result.findings if finding.severity == "error"]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ('ENV TORCH_CUDA_ARCH_LIST="8.0;8.6"\n' + BUILD, None),
        ("ENV TORCH_CUDA_ARCH_LIST 7.5 8.0\n" + BUILD, None),
        ('ARG LIST="8.0"\nENV FORCE_CUDA=1 \\\n    TORCH_CUDA_ARCH_LIST="${LIST}"\n' + BUILD, None),
        ('ARG TORCH_CUDA_ARCH_LIST="Ampere"\n' + BUILD, None),
        ('RUN export TORCH_CUDA_ARCH_LIST="8.0" && \\\n    python setup.py install\n', None),
        ('RUN TORCH_CUDA_ARCH_LIST="8.0" pip install -e .\n', None),
        ("RUN pip install -e .\n", None),
        ("ARG TORCH_CUDA_ARCH_LIST\n" + BUILD, None),
        (BUILD, "arch_list_not_set"),
        (BUILD + 'ENV TORCH_CUDA_ARCH_LIST="8.0"\n', "arch_list_not_set"),
        ('RUN export TORCH_CUDA_ARCH_LIST="8.0"\nRUN python setup.py develop\n', "arch_list_not_set"),
        ("RUN echo 'export TORCH_CUDA_ARCH_LIST=8.0' >> ~/.bashrc\n" + BUILD, "arch_list_not_set"),
        ('ENV TORCH_CUDA_ARCH_LIST="8.0"\n' + BASE + BUILD, "arch_list_not_set"),
        ('ENV TORCH_CUDA_ARCH_LIST="7.0;7.5"\n' + BUILD, "extension_missing_arch"),
        ('ENV TORCH_CUDA_ARCH_LIST="7.5,8.0"\n' + BUILD, "arch_list_syntax"),
        ('ENV TORCH_CUDA_ARCH_LIST="8.0"\nRUN pip install torch==2.2.0\n' + BUILD, "cuda_mismatch"),
    ],
)
def test_dockerfile(steps, cause):
    result = check(BASE + steps, "A100")
    assert result.cause == cause
    assert result.fix.syntax == "Dockerfile" if cause else result.verdict == "clean"


def test_an_image_that_sets_the_list_itself_is_not_blamed():
    assert check("FROM nvcr.io/nvidia/pytorch:23.10-py3\n" + BUILD, "A100").cause is None


def test_build_arguments_are_put_in():
    text = 'ARG TORCH="1.6.0"\nARG CUDA="10.2"\nfrom pytorch/pytorch:${TORCH}-cuda${CUDA}-cudnn7-devel\n'
    stack = check(text.replace("from", "FROM"), "T4").stack
    assert (stack.torch, stack.cuda, stack.nvcc) == ("1.6.0", "10.2", "10.2")


PROJECT = '[project]\nname = "x"\ndependencies = ["torch==2.8.0"]\n'
UV_INDEX = f'[[tool.uv.index]]\nname = "old"\nurl = "{INDEX}/cu126"\nexplicit = true\n'


@pytest.mark.parametrize(
    ("text", "cause", "syntax"),
    [
        ("numpy\ntorch==2.8.0\n", "torch_missing_arch", "requirements.txt"),
        ("tqdm>=4\ntorch>=2.0\n", "torch_missing_arch", "requirements.txt"),
        ("tqdm\ntorch\n", "torch_missing_arch", "requirements.txt"),
        ("# torch==2.8.0\ntorch>=2.0,<2.7  # 2.8 dropped the card\n", None, None),
        (f"--extra-index-url {INDEX}/cu126\ntorch==2.8.0\n", None, None),
        (f"--index-url {INDEX}/cpu\ntorch==2.8.0\n", "cpu_only_build", "requirements.txt"),
        ("torch==2.1.0\nnumpy==2.0.1\n", "known_fault", "requirements.txt"),
        ("torch==2.5.1+cu111\n", "no_such_build", "requirements.txt"),
        (PROJECT, "torch_missing_arch", "pyproject.toml"),
        (PROJECT + UV_INDEX, "torch_missing_arch", "pyproject.toml"),
        (PROJECT + UV_INDEX + '[tool.uv.sources]\ntorch = { index = "old" }\n', None, None),
        ('[tool.poetry.dependencies]\npython = "^3.11"\ntorch = "~2.4"\n', None, None),
        (
            "name: x\nchannels:\n  - pytorch\ndependencies:\n  - pytorch=1.12.1\n  - cudatoolkit=11.3\n",
            None,
            None,
        ),
        ("name: x\ndependencies:\n  - pytorch=1.12.1\n  - cpuonly\n", "cpu_only_build", "environment.yml"),
        (
            "dependencies:\n  - python=3.12\n  - pip:\n    - torch==2.8.0\n",
            "torch_missing_arch",
            "environment.yml",
        ),
    ],
)
def test_manifests_for_a_pascal_card(text, cause, syntax):
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), f"```\n{text}```\n"):
        result = check(saved, "GTX 1080")
        assert (result.cause, result.fix and result.fix.syntax) == (cause, syntax)
        assert result.verdict == ("fault" if cause else "clean")


def test_the_fix_for_a_file_diagnoses_as_clean():
    fix = check("torch==2.8.0\n", "GTX 1080").fix
    assert "torch==2.8.0+cu126" in fix.lines
    assert check("\n".join(fix.lines), "GTX 1080").verdict == "clean"


def test_pypi_has_no_cuda_for_windows():
    assert check("torch==2.4.1\n", "RTX 3070", os="windows").cause == "cpu_only_build"


def test_several_files_are_one_setup():
    files = [
        Document(name="requirements.txt", text="torch==2.1.0\n"),
        Document(name="smi", text="Tesla T4, 470.57.02"),
    ]
    result = diagnose(files)
    assert result.cause == "driver_too_old"
    assert {quote.file for quote in result.evidence} == {"requirements.txt", "smi"}
    assert (result.plan.torch, result.plan.cuda) == ("2.1.0", "11.8")


@pytest.mark.parametrize("name", ["markers-requirements.txt", "markers-pyproject.toml", "stages.Dockerfile"])
def test_only_what_reaches_this_machine_is_judged(name):
    result = check((INPUTS / name).read_text(), "GTX 1080 Ti")
    assert (result.verdict, result.cause, result.stack.torch) == ("fault", "torch_missing_arch", "2.8.0")
    assert any("2.8.0" in quote.text for quote in result.evidence)


@pytest.mark.parametrize(
    ("fields", "torch"),
    [
        ({}, "2.4.1"),
        ({"python": "3.8"}, "1.13.1"),
        ({"os": "windows"}, "2.2.2"),
        ({"machine": "aarch64"}, "2.6.0"),
    ],
)
def test_markers_are_evaluated_for_the_target(fields, torch):
    text = """
    torch==1.13.1; python_version < "3.9" and os_name == "posix"
    torch==2.4.1; python_version >= "3.9" and platform_machine == "x86_64"
    torch==2.6.0; platform_machine == "aarch64"
    torch==2.2.2; platform_system == "Windows"
    """
    assert check(text, "T4", **fields).stack.torch == torch


def test_pip_ignores_an_index_on_a_requirements_own_line():
    assert check(f"torch==2.8.0 --index-url {INDEX}/cu126\n", "GTX 1080").cause == "torch_missing_arch"


@pytest.mark.parametrize(
    ("last", "torch"),
    [
        ("FROM python:3.11-slim\nCOPY --from=old /venv /venv\n", "2.2.2"),
        ("FROM python:3.11-slim\nCOPY --from=0 /venv /venv\n", "2.8.0"),
        ("FROM new AS app\nCOPY --from=old /html /html\nFROM app\n", "2.8.0"),
        ("FROM old\n", "2.2.2"),
    ],
)
def test_the_image_is_the_last_stage(last, torch):
    stages = "FROM python:3.11 AS new\nRUN pip install torch==2.8.0\nFROM python:3.11 AS old\nRUN pip install torch==2.2.2\n"
    assert check(stages + last, "T4").stack.torch == torch
