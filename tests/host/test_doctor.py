"""doctor, on made-up environments, with stand-ins for nvidia-smi, nvcc and the compiler."""

import json
import os

import pytest

from tests.support import fake_binaries, nvidia_smi
from tests.support.nvidia_smi import A100, RTX_3090, T4, Card


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def program(path, output):
    put(path, f"#!/bin/sh\n{output}\n").chmod(0o755)


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = tmp_path / "env/lib/python3.11/site-packages"
    put(site / "torch/version.py", "__version__ = '2.4.1+cu121'\ncuda: Optional[str] = '12.1'\nhip = None\n")
    put(site / "torch/__init__.py", "raise SystemExit('torch must not be imported')")
    put(site / "torch/lib/libtorch_cuda.so", fake_binaries.torch_library("sm_70 sm_75 sm_80 sm_86"))
    program(tmp_path / "cuda/bin/nvcc", "echo 'Cuda compilation tools, release 12.1, V12.1.105'")
    put(tmp_path / "cuda/include/cuda_runtime.h", "")
    put(tmp_path / "cuda/lib64/libcudart.so", "")
    program(tmp_path / "g++", '[ "$1" = --version ] && echo Free Software Foundation || echo 11.4.0')
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setenv("CXX", f"ccache {tmp_path / 'g++'}")
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    return site


@pytest.fixture
def doctor(run, site, tmp_path, monkeypatch):
    def ask(cards, *flags, **options):
        nvidia_smi.install(monkeypatch, tmp_path / "tools", cards, **options)
        done = run("doctor", "--env", str(site.parents[2]), "--json", *flags)
        return done.exit_code, json.loads(done.stdout)

    return ask


def test_a_sound_machine_is_clean(doctor, site):
    put(site / "ops/_C.so", fake_binaries.extension("sm_75 sm_80"))
    put(site / "ops/_hopper_only.so", fake_binaries.extension("sm_90a"))
    status, result = doctor([T4, A100, A100])
    stack = result["stack"]
    assert (status, result["verdict"], result["missing"]) == (0, "clean", [])
    assert [gpu["capability"] for gpu in stack["gpus"]] == ["7.5", "8.0"]
    assert (stack["torch"], stack["cuda"], stack["python"]) == ("2.4.1", "12.1", "3.11")
    assert (stack["driver"], stack["nvcc"], stack["compiler"]) == ("535.104.05", "12.1", "gcc 11.4.0")
    assert stack["extensions"] == [{"name": "ops/_C.so", "targets": ["sm_75", "sm_80"]}]


def test_the_installed_binary_counts_and_not_the_catalog(doctor):
    status, result = doctor([Card("NVIDIA H100 PCIe", "9.0")])
    assert (status, result["cause"], result["confirmed"]) == (1, "torch_missing_arch", True)
    assert result["plan"]["torch"] == "2.4.1"


def test_an_editable_extension_is_found_in_its_source_folder(doctor, site, tmp_path):
    put(tmp_path / "src/detectron2/_C.so", fake_binaries.extension("sm_75"))
    origin = {"url": (tmp_path / "src").as_uri(), "dir_info": {"editable": True}}
    put(site / "detectron2-0.6.dist-info/direct_url.json", json.dumps(origin))
    status, result = doctor([T4, RTX_3090])
    assert (status, result["cause"]) == (1, "extension_missing_arch")
    assert "detectron2/_C.so" in result["summary"]
    assert result["fix"]["lines"][0] == 'export TORCH_CUDA_ARCH_LIST="7.5;8.6+PTX"'


def test_a_wrong_toolkit_is_a_fault_only_for_those_who_build(doctor, tmp_path):
    program(tmp_path / "cuda/bin/nvcc", "echo 'release 11.8, V11.8.89'")
    status, result = doctor([T4])
    assert (status, [(f["code"], f["severity"]) for f in result["findings"]]) == (
        0,
        [("cuda_mismatch", "warning")],
    )
    assert doctor([T4], "--need", "extensions")[1]["cause"] == "cuda_mismatch"


def test_a_wrapper_for_nvcc_leads_torch_to_a_folder_with_no_toolkit(doctor, tmp_path, monkeypatch):
    program(tmp_path / "local/bin/nvcc", f"echo 'release 12.1,'; echo '#$ TOP={tmp_path}/cuda/bin/..'")
    monkeypatch.setenv("PATH", f"{tmp_path}/local/bin{os.pathsep}{os.environ['PATH']}")
    assert doctor([T4])[1]["findings"] == []
    monkeypatch.delenv("CUDA_HOME")
    monkeypatch.delenv("CUDA_PATH", raising=False)
    assert [(f["code"], f["severity"]) for f in doctor([T4])[1]["findings"]] == [
        ("wrong_cuda_home", "warning")
    ]
    status, result = doctor([T4], "--need", "extensions")
    assert (status, result["cause"], result["culprit"]) == (1, "wrong_cuda_home", "toolkit")
    assert result["fix"]["lines"] == [f"export CUDA_HOME={tmp_path}/cuda"]


def test_an_extension_that_was_built_with_no_gpu_code_is_noted(doctor, site):
    put(site / "detectron2/_C.so", fake_binaries.extension())
    assert [finding["code"] for finding in doctor([T4])[1]["findings"]] == ["no_gpu_code"]


def test_a_login_node_names_its_target(doctor):
    status, result = doctor([])
    assert (status, result["verdict"]) == (0, "unknown")
    assert result["missing"][0]["command"] == "cudaplan doctor --gpu NAME"
    assert doctor([], "--gpu", "H100")[1]["cause"] == "torch_missing_arch"
    # The login node's own display card and old driver say nothing of the target.
    assert doctor([nvidia_smi.K80], "--gpu", "A100", driver="470.57.02")[1]["verdict"] == "clean"


def test_a_cpu_build_and_an_old_driver(doctor, site):
    assert doctor([T4], driver="470.57.02", old=True)[1]["cause"] == "driver_too_old"
    put(site / "torch/version.py", "__version__ = '2.4.1+cpu'\ncuda = None\n")
    assert doctor([T4])[1]["cause"] == "cpu_only_build"


def test_what_could_not_be_judged_is_never_clean(doctor, site):
    assert doctor([T4, Card("NVIDIA Future", "17.0")])[1]["verdict"] == "unknown"
    put(site / "ops/_C.so", fake_binaries.extension("sm_75")[:100])
    result = doctor([T4])[1]
    assert result["verdict"] == "unknown"
    assert "_C.so" in result["findings"][-1]["message"]


def test_the_environment_may_be_active_or_named_by_its_python(run, site, monkeypatch):
    python = put(site.parents[2] / "bin/python", "")
    assert "2.4.1" in run("doctor", "--gpu", "T4", "--env", str(python)).stdout
    monkeypatch.setenv("VIRTUAL_ENV", str(site.parents[2]))
    assert "2.4.1" in run("doctor", "--gpu", "T4").stdout


def test_a_folder_that_is_no_environment_is_refused(run, tmp_path):
    for path, words in ((tmp_path, "not a Python environment"), (tmp_path / "absent", "does not exist")):
        refused = run("doctor", "--env", str(path))
        assert (refused.exit_code, words in refused.stderr) == (2, True)
