"""The `run` stage for real. TEST_TORCH_ENV names an environment with a CUDA torch; no network is used."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

from cudaplan.catalog import shipped
from cudaplan.model.answer import Request
from cudaplan_service.host import this_host
from cudaplan_service.settings import load_settings
from cudaplan_service.verify import environment
from cudaplan_service.verify.options import Options
from cudaplan_service.verify.pipeline import verify
from cudaplan_service.verify.probe.packages import CHECKS
from cudaplan_service.worker.hardware import visible_gpus

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def gpu():
    gpus = [
        gpu
        for gpu in visible_gpus(this_host().gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
        if gpu.capability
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
    passed = " ".join(check.name for check in report.checks if check.result == "passed")
    assert all(
        words in passed for words in ("(cuBLAS)", "(cuDNN)", "(cuFFT)", "in float16", "kernel from NVRTC")
    )


@pytest.fixture(scope="module")
def package_reports(gpu):
    """TEST_PACKAGE_ENVS names further environments, with or without torch, as PATH names folders."""
    listed = [
        os.environ.get("TEST_TORCH_ENV", ""),
        *os.environ.get("TEST_PACKAGE_ENVS", "").split(os.pathsep),
    ]
    request = Request(gpus=(gpu.capability,))
    return [
        verify(request, load_settings(), Options(env=Path(env), device=gpu.uuid)) for env in listed if env
    ]


@pytest.mark.parametrize("module", sorted(CHECKS))
def test_a_packages_check_agrees_with_the_cpu(package_reports, module):
    names = {module.replace("_", "-"), "tiny-cuda-nn" if module == "tinycudann" else module}
    names |= {row.name for row in shipped().packages if module in row.modules}
    holding = [
        report for report in package_reports if any(package.name in names for package in report.packages)
    ]
    if not holding:
        pytest.skip(f"needs an environment with {module}: name it in TEST_PACKAGE_ENVS")
    for report in holding:
        checks = [check for check in report.checks if check.package in names]
        if skipped := next((check.reason for check in checks if check.result == "skipped"), None):
            pytest.skip(skipped)
        assert {check.result for check in checks} == {"passed"}, report.summary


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
