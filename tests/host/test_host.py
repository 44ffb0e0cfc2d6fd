import platform
import sys
from types import SimpleNamespace

from cudaplan_service import host
from cudaplan_service.host import HostGpu, this_host
from tests.support import nvidia_smi
from tests.support.nvidia_smi import K80, RTX_3090, T4, Card, uuid_of


def test_every_gpu_is_listed(monkeypatch, tmp_path):
    nvidia_smi.install(monkeypatch, tmp_path, [T4, RTX_3090], "550.163.01")
    found = this_host()
    assert found.gpus == (
        HostGpu(index=0, name="Tesla T4", capability="7.5", uuid=uuid_of(0)),
        HostGpu(index=1, name="NVIDIA GeForce RTX 3090", capability="8.6", uuid=uuid_of(1)),
    )
    assert (found.driver, found.problem) == ("550.163.01", None)
    assert (found.os, found.glibc) == ("linux", platform.libc_ver()[1])


def test_an_old_tool_gives_capabilities_through_pci_ids_and_names(tmp_path):
    cards = [K80, Card("TITAN X", "6.1", "0x1B0010DE"), Card("Tesla T4", "7.5"), Card("Graphics Device", "?")]
    found = this_host(str(nvidia_smi.write(tmp_path, cards, "470.256.02", old=True)))
    assert [gpu.capability for gpu in found.gpus] == ["3.7", "6.1", "7.5", None]


def test_a_machine_without_nvidia_tools_has_no_gpu_and_no_problem(monkeypatch, tmp_path):
    monkeypatch.setattr(host.machine, "from_nvml", host.gpus.Devices)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = this_host()
    assert (found.gpus, found.driver, found.problem) == ((), None, None)


def test_a_failing_tool_is_quoted(tmp_path):
    failure = "Failed to initialize NVML: Driver/library version mismatch"
    found = this_host(str(nvidia_smi.write(tmp_path, [T4], failure=failure)))
    assert not found.gpus
    assert failure in found.problem
    assert "could not be started" in this_host(str(tmp_path / "absent")).problem


def test_nvml_is_asked_first(monkeypatch):
    nvml = SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetCudaComputeCapability=lambda handle: (12, 0),
        nvmlDeviceGetName=lambda handle: "NVIDIA GeForce RTX 5090",
        nvmlDeviceGetUUID=uuid_of,
        nvmlSystemGetDriverVersion=lambda: "580.65.06",
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    found = this_host()
    assert ([gpu.capability for gpu in found.gpus], found.driver) == (["12.0"], "580.65.06")
