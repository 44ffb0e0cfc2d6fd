import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from cudaplan_service.host import Host
from cudaplan_service.settings import load_settings
from cudaplan_service.verify import installing, pipeline
from cudaplan_service.verify.options import Options
from tests.support.fake_binaries import torch_library
from tests.support.wheel_site import request, serving, wheel

TORCH = """
import os, types
__version__, version = "2.9.1", types.SimpleNamespace(cuda={cuda!r})
class Tensor(list):
    def __mul__(self, factor): return Tensor(item * factor for item in self)
    def tolist(self): return list(self)
def arange(count): return Tensor(range(int(count)))
{more}
"""
TARGETS = "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
BUILD = Options(depth="build")
HOST = Host(gpus=(), driver=None, os="linux", machine="x86_64", glibc="2.35")


def told(report):
    return "\n".join(
        [report.summary, *(stage.log[-4000:] for stage in report.stages if stage.result != "passed")]
    )


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """A folder whose libcuda.so.1 stands in for the driver and for NVRTC."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("stand-in")
    source = Path(__file__).with_name("stand_in_cuda.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-lm", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def site(monkeypatch, tmp_path, stand_in):
    monkeypatch.setattr(pipeline, "this_host", lambda: HOST)
    # On a machine with a GPU too, these tests meet only the stand-in.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in))
    monkeypatch.setenv("STAND_IN_STATUS", "100")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with serving(monkeypatch, tmp_path / "home") as site:

        def publish(targets=TARGETS, cuda="12.8", more=""):
            files = {
                "torch/__init__.py": TORCH.format(cuda=cuda, more=more),
                "torch/lib/libtorch_cuda.so": torch_library(targets),
                "torch/lib/libnvrtc.so.12": (stand_in / "libcuda.so.1").read_bytes(),
            }
            site.add(wheel("torch", "2.9.1", files=files))

        site.publish = publish
        publish()
        yield site
        assert not list((tmp_path / "home").glob("cache/work/run-*"))


@pytest.fixture
def kept(site, monkeypatch, tmp_path):
    """Build into a folder, with a venv standing in for conda-forge's Python; then close the index."""

    def build(**fields):
        report = pipeline.verify(request(**fields), load_settings(), replace(BUILD, keep=tmp_path / "kept"))
        site.status = 503
        site.asked.clear()
        return report

    monkeypatch.setattr(installing, "can_use_host_python", lambda context: True)
    return build
