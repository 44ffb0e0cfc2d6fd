"""The `run` stage for real. TEST_TORCH_ENV names an environment with a CUDA torch; no network is used."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

from cudaplan.model.answer import Request
from cudaplan_service.host import this_host
from cudaplan_service.settings import load_settings
from cudaplan_service.verify import environment
from cudaplan_service.verify.options import Options
from cudaplan_service.verify.pipeline import verify
from cudaplan_service.worker.hardware import allotted

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def gpu():
    gpus = [
        gpu for gpu in allotted(this_host().gpus, os.environ.get("CUDA_VISIBLE_DEVICES")) if gpu.capability
    ]
    if not gpus:
        pytest.skip("needs an NVIDIA GPU")
    return gpus[0]


@pytest.fixture(scope="module")
def prove(gpu):
    env = os.environ.get("TEST_TORCH_ENV") or (importlib.util.find_spec("torch") and sys.executable)
    if not env:
        pytest.skip("needs a CUDA build of torch: name its environment in TEST_TORCH_ENV")
    options = Options(env=Path(env), device=gpu.uuid)
    return lambda *needs: verify(Request(gpus=(gpu.capability,), needs=needs), load_settings(), options)


def test_eager_and_jit_agree_with_the_cpu(prove, gpu):
    report = prove()
    assert (report.verdict, report.ways) == ("verified", ("eager", "jit")), report.stages
    (used,) = report.gpus
    # Of a MIG instance, the driver may give the UUID of the whole GPU.
    assert used.capability == gpu.capability and (used.uuid == gpu.uuid or "MIG" in used.name)
    assert report.driver == this_host().driver
    assert all(words in report.stages[-1].log for words in ("(cuBLAS)", "(cuDNN)", "kernel from NVRTC"))


def test_the_extension_agrees_with_the_cpu(prove):
    report = prove("extensions")
    if "There is no" in report.stages[4].reason:
        pytest.skip(report.stages[4].reason)
    assert (report.verdict, report.ways) == ("verified", ("eager", "jit", "extensions")), report.stages


def test_torch_compile_agrees_with_the_cpu(prove):
    report = prove("compile")
    if "There is no" in report.stages[-1].reason:
        pytest.skip(report.stages[-1].reason)
    if report.stages[-1].predicted == "failed":
        pytest.skip("torch.compile is not expected to work with this torch on this GPU")
    assert (report.verdict, report.ways) == ("verified", ("eager", "jit", "compile")), report.stages


def test_a_kernel_that_does_nothing_fails(prove, monkeypatch, tmp_path):
    shutil.copytree(Path(environment.__file__).with_name("probe"), tmp_path / "probe")
    idle = 'extern "C" __global__ void reference_kernel(const float *x, const float *y, float *out) {}'
    (tmp_path / "probe/reference.cuh").write_text(idle)
    monkeypatch.setattr(environment, "PROBE_SOURCE", tmp_path / "probe")
    report = prove()
    assert (report.verdict, report.ways) == ("failed", ()) and "differs from the CPU" in report.summary
