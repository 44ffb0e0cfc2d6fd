"""The generated files, read by their own parsers and by real pip and uv."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

import cudaplan
from cudaplan.catalog import shipped
from cudaplan.render import PLAN_FORMATS, render, resolve_for
from cudaplan.resolution import Resolver
from cudaplan.resolution.mirrors import Mirrors
from tests.support.wheels import add_link, add_wheel, isolated_environment, serving

PYTHON = "{}.{}".format(*sys.version_info)


def file(format, query, mirrors=None, **fields):
    resolver = Resolver(shipped(), mirrors)
    return render(resolve_for(cudaplan.Request(query=query, **fields), format, resolver), format, resolver)


def test_environment_yml_for_a_wheel():
    assert yaml.safe_load(file("environment.yml", "V100 + torch 1.7")) == {
        "name": "cudaplan",
        "channels": ["conda-forge"],
        "dependencies": [
            "conda-forge::python=3.9",
            "conda-forge::pip",
            {"pip": ["torch===1.7.1", "numpy<2"]},
        ],
        "variables": {"TORCH_CUDA_ARCH_LIST": "7.0+PTX"},
    }


def test_environment_yml_for_a_conda_build_pins_channel_and_build():
    document = yaml.safe_load(file("environment.yml", "RTX 3090 torch 1.7 conda"))
    assert document["dependencies"][:2] == ["pytorch::pytorch=1.7.1=*cuda11.0*", "cudatoolkit=11.0"]


def test_extension_packages_are_not_built_by_conda_env_create():
    text = file("environment.yml", "A100 torch 2.5", extension_packages=("flash-attn",))
    assert "flash-attn" not in json.dumps(yaml.safe_load(text))
    assert "# pip install --no-build-isolation --no-cache-dir --no-binary flash-attn 'flash-attn==" in text
    assert "conda-forge::cuda-nvcc=12.4" in yaml.safe_load(text)["dependencies"]


def test_the_dockerfile_sets_the_list_with_env_before_it_builds():
    lines = file("Dockerfile", "T4 A100 torch 2.5", extension_packages=("apex",)).splitlines()
    assert "FROM nvidia/cuda:12.4.1-cudnn-devel-ubuntu22.04" in lines
    build = next(place for place, line in enumerate(lines) if "--no-build-isolation" in line)
    assert lines.index('ENV TORCH_CUDA_ARCH_LIST="7.5;8.0+PTX"') < build
    assert not any("export" in line for line in lines)


def test_the_dockerfile_keeps_gcc_within_torchs_own_limit():
    assert "FROM nvidia/cuda:11.3.1-cudnn8-devel-ubuntu20.04" in file(
        "Dockerfile", "A100 torch 1.12 cu113 extensions"
    )


def test_a_cuda_base_image_starts_on_every_driver_that_the_plan_allows():
    lines = file("Dockerfile", "RTX 3090 torch 2.7.1+cu126 extensions").splitlines()
    assert "# Needs driver >=525. Install NVIDIA's driver for the host." in lines
    assert {'ENV NVIDIA_REQUIRE_CUDA="cuda>=12.0"', "RUN rm -rf /usr/local/cuda/compat"} <= set(lines)


@pytest.mark.parametrize("query", ["T4", "T4 conda", "T4 torch 2.7 extensions"])
def test_every_image_finds_the_driver_that_gke_mounts(query):
    assert 'PATH="$PATH:/usr/local/nvidia/bin" LD_LIBRARY_PATH="/usr/local/nvidia/lib64"' in file(
        "Dockerfile", query
    )


def test_an_image_has_git_for_a_package_that_needs_it():
    text = file("Dockerfile", "T4", packages=("x @ git+https://m.example/x",))
    assert " git \\\n" in text


def test_an_image_registry_loses_its_scheme():
    assert "FROM images.example/t/team/python:" in file(
        "Dockerfile", "T4", Mirrors(image_registry="https://images.example/t/team/")
    )


@pytest.mark.parametrize("format", PLAN_FORMATS)
def test_every_format_has_the_name_and_the_conda_packages_or_says_that_it_cannot(format):
    assert (
        "my-lab" in file(format, "A100 torch 2.14", name="my-lab").partition("Environment: my-lab.")[2]
        or format == "requirements.txt"
    )
    fields = {"conda_packages": ("ffmpeg=6.1",), "channels": ("bioconda",)}
    if format in ("requirements.txt", "pyproject.toml"):
        with pytest.raises(cudaplan.FileRefusedError, match="cannot install ffmpeg"):
            file(format, "A100 torch 2.14", **fields)
    else:
        text = file(format, "A100 torch 2.14", **fields).partition("  - pip:")[0]
        assert "ffmpeg=6.1" in text
        assert "bioconda" in text


@pytest.mark.parametrize("format", PLAN_FORMATS)
def test_every_format_has_the_gpu_packages_of_a_plan_with_no_torch_and_names_the_rest(format):
    text = file(format, "RTX 4090 driver 580: ctranslate2", packages=("rich",), torch="none")
    comments = "\n".join(line for line in text.splitlines() if line.startswith(("#", "rem")))
    assert "rich was not judged" in comments
    assert re.search(r"ctranslate2==[0-9]", text)
    assert "/nvidia/*/" in text
    assert not re.search(r"CUDA None|torch None|import torch|torch=", text)


def test_a_project_is_not_named_like_one_of_its_packages():
    for name, project in (("lab", "lab"), ("Timm", "Timm-environment")):
        assert (
            tomllib.loads(file("pyproject.toml", "T4", name=name, packages=("timm",)))["project"]["name"]
            == project
        )


def test_a_batch_file_doubles_the_percent_signs_that_the_prompt_does_not():
    package = "x @ https://m.example/x-1%2Bcu121-py3-none-any.whl"
    assert package.replace("%", "%%") in file("cmd", "T4", packages=(package,))
    assert package in cudaplan.resolve("T4 windows", packages=[package]).plan.commands[0]


def test_cmd_has_no_quotes_in_the_value_and_implies_windows():
    text = file("cmd", "GTX 1050 torch 2.4")
    assert 'set "TORCH_CUDA_ARCH_LIST=6.1+PTX"\r\n' in text
    assert "torch==2.4.1+cu121" in text


@pytest.mark.parametrize(
    ("format", "query", "says"),
    [
        ("environment.yml", "RTX 5090 torch 2.5", "impossible"),
        ("environment.yml", "4090 torch 1.12", "allow_limited"),
        ("Dockerfile", "V100 torch 1.4 extensions", "no nvidia/cuda image"),
        ("Dockerfile", "V100 windows", "Windows containers"),
        ("requirements.txt", "RTX 3090 torch 1.7 conda", "cannot install torch from pytorch-channel"),
        ("pyproject.toml", "RTX 3090 torch 1.7 conda", "cannot install torch from pytorch-channel"),
        ("sh", "V100 windows", "for Windows"),
        ("cmd", "V100 linux", "for Linux"),
    ],
)
def test_a_file_that_could_not_work_is_refused(format, query, says):
    with pytest.raises(cudaplan.FileRefusedError, match=says):
        file(format, query)


def test_a_limited_plan_says_so_in_its_file():
    answer = cudaplan.resolve("4090 torch 1.12", allow_limited=True)
    assert "# Limited: torch 1.12.1 asks NVRTC" in cudaplan.to_file(answer, "requirements.txt")


@pytest.mark.parametrize("format", PLAN_FORMATS)
def test_mirrors_are_used_without_their_credentials(format):
    mirrors = Mirrors(
        pypi="https://me:secret@mirror.example/simple",
        pytorch_index="https://secret@mirror.example/torch/?token=secret",
        conda_channels={"conda-forge": "https://mirror.example/t/secret/conda-forge"},
        image_registry="me:secret@images.example",
    )
    text = file(format, "RTX 3090 torch 1.7", mirrors)
    assert "secret" not in text
    assert "pytorch.org" not in text
    assert "https://mirror.example/torch/cu110" in text
    assert "https://mirror.example/simple" in text
    assert ("FROM images.example/python:3.9" in text) == (format == "Dockerfile")
    assert ("https://mirror.example/conda-forge" in text) == (format == "environment.yml")


def add_sdist(index, folder):
    """`kernels`, whose build imports torch and insists on the arch list before it hands over a wheel."""
    wheel = add_wheel(folder / "built", "kernels", "1.0")
    source = folder / "kernels-1.0"
    source.mkdir()
    shutil.copy(wheel, source)
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
    )
    (source / "own.py").write_text(
        "import os, shutil, torch\n"
        "def build_wheel(into, *more, **named):\n"
        "    assert os.environ['TORCH_CUDA_ARCH_LIST'] == '3.7+PTX'\n"
        f"    return os.path.basename(shutil.copy({wheel.name!r}, into))\n"
    )
    (index / "kernels").mkdir()
    add_link(
        index / "kernels",
        Path(shutil.make_archive(index / "kernels" / source.name, "gztar", folder, source.name)),
    )


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """PyPI and PyTorch's index, each with decoys beside the right wheels."""
    root = tmp_path_factory.mktemp("indexes")
    pypi, variant = root / "simple", root / "whl/cu118"
    needs = ["typing-extensions"]
    for version in ("2.7.1", "2.7.1+cpu", "2.16.0"):
        add_wheel(pypi, "torch", version, requires=needs, mark="pypi")
    add_wheel(pypi, "torchvision", "0.22.1", requires=["torch==2.7.1"], mark="pypi")
    add_wheel(pypi, "typing-extensions", "4.12", mark="pypi")
    add_wheel(pypi, "timm", "1.0", requires=["torch"], mark="pypi")
    for version in ("2.7.1+cu118", "2.7.1+cpu"):
        add_wheel(variant, "torch", version, requires=needs, mark="index", flat=True)
    add_wheel(variant, "torchvision", "0.22.1+cu118", requires=["torch==2.7.1"], mark="index", flat=True)
    add_wheel(variant, "typing-extensions", "4.0", mark="stale", flat=True)
    add_wheel(variant, "timm", "0.1", mark="stale", flat=True)
    for tool in ("setuptools", "wheel", "ninja"):
        add_wheel(pypi, tool, "1.0")
    add_sdist(pypi, root)
    with serving(root) as address:
        yield Mirrors(pypi=f"{address}/simple", pytorch_index=f"{address}/whl")


def install(tool, format, text, folder):
    """The distributions that the tool installs from the file."""
    uv, target = find_uv_bin(), folder / "target"
    if format == "environment.yml":
        # conda writes the `pip:` list to a requirements file, and has pip install that.
        format, text = "requirements.txt", "\n".join(yaml.safe_load(text)["dependencies"][-1]["pip"])
    (folder / format).write_text(text)
    command = {
        "pip": [sys.executable, "-m", "pip", "install", "--target", target, "-r", format],
        "uv pip": [uv, "pip", "install", "--python", sys.executable, "--target", target, "-r", format],
        "uv sync": [uv, "sync", "--python", sys.executable],
    }[tool]
    done = subprocess.run(
        command, cwd=folder, env=isolated_environment(folder), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = [*target.glob("*.dist-info"), *folder.glob(".venv/lib/*/site-packages/*.dist-info")]
    return sorted(path.name.removesuffix(".dist-info") for path in found)


TOOLS = [
    ("pip", "requirements.txt"),
    ("pip", "environment.yml"),
    ("uv pip", "requirements.txt"),
    ("uv sync", "pyproject.toml"),
]


@pytest.mark.skipif(
    sys.version_info >= (3, 14), reason="the stand-in torch 2.7.1 is planned up to Python 3.13"
)
@pytest.mark.parametrize(("tool", "format"), TOOLS)
@pytest.mark.parametrize(("gpu", "local"), [("K80", "+cu118"), ("A100", "")])
def test_real_installers_choose_the_planned_wheel(tool, format, gpu, local, indexes, tmp_path):
    text = file(format, f"{gpu} torch 2.7.1", indexes, python=PYTHON, packages=("torchvision", "timm"))
    assert install(tool, format, text, tmp_path) == [
        "timm-1.0",
        f"torch-2.7.1{local}",
        f"torchvision-0.22.1{local}",
        "typing_extensions-4.12",
    ]


@pytest.mark.skipif(
    sys.version_info >= (3, 14), reason="the stand-in torch 2.7.1 is planned up to Python 3.13"
)
def test_the_commands_in_pyproject_toml_build_an_extension_that_imports_torch(indexes, tmp_path):
    text = file("pyproject.toml", "K80 torch 2.7.1", indexes, python=PYTHON, extension_packages=("kernels",))
    (tmp_path / "pyproject.toml").write_text(text)
    environment = isolated_environment(tmp_path) | {
        "UV_PYTHON": sys.executable,
        "VIRTUAL_ENV": str(tmp_path / ".venv"),
    }
    for command in re.findall(r"(?m)^# uv (.*)", text):
        done = subprocess.run(
            [find_uv_bin(), *command.split()], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        environment.pop("UV_PYTHON", None)
    installed = {path.name for path in tmp_path.glob(".venv/lib/*/site-packages/*.dist-info")}
    assert {"kernels-1.0.dist-info", "torch-2.7.1+cu118.dist-info"} <= installed


def test_a_wheel_that_shares_its_version_with_pypis_is_pinned_by_address():
    plan = cudaplan.resolve("GH200 torch 2.5").plan
    assert plan.requirements[0].startswith("torch @ ")
    assert plan.requirements[0].endswith("/cu124/torch-2.5.1-cp312-cp312-linux_aarch64.whl")


def test_pyproject_builds_extensions_against_the_plans_torch():
    uv = tomllib.loads(file("pyproject.toml", "A100 torch 2.5", extension_packages=("apex",)))["tool"]["uv"]
    assert uv["no-build-isolation-package"] == ["apex"]
    assert uv["extra-build-variables"]["apex"]["TORCH_CUDA_ARCH_LIST"] == "8.0+PTX"
