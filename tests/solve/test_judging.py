"""The facts bound the solver, and the rules judge what it solved. Stand-in wheels, on an index on loopback."""

import pytest

import cudaplan
from cudaplan.catalog import shipped
from cudaplan.catalog.packages import known_versions
from cudaplan_service.solve import measuring
from tests.support.fake_binaries import elf, extension
from tests.support.wheel_site import PYTHON, findings_of, locked, versions, wheel

LINUX = "py3-none-manylinux_2_28_x86_64"


def gpu_wheel(name, version, targets, library="kernels.so"):
    return wheel(name, version, ["torch"], {library: elf(targets, needed=["libcudart.so.12"])}, LINUX)


def test_a_gpu_package_that_comes_as_a_dependency_suits_the_torch(site):
    site.add(wheel("app", "1.0", ["xformers"]))
    site.add(*(wheel("xformers", version) for version in ("0.0.32.post2", "0.0.33.post2", "0.0.34")))
    result = locked(packages=("app",))
    assert versions(result)["xformers"] == "0.0.33.post2" and "xformers" in findings_of(result, "held_back")


@pytest.mark.soak
def test_a_dependency_that_cannot_run_is_refused_with_the_rules_reason(site):
    site.add(wheel("app", "1.0", ["flashinfer-python"]), wheel("flashinfer_python", "0.6.6"))
    result = locked(gpus=("V100",), packages=("app",))
    assert result.status == "conflict" and "refuses GPUs before sm_75" in result.explanation


@pytest.mark.soak
def test_a_companion_that_comes_as_a_dependency_is_of_torchs_own_build(site):
    site.add(
        wheel("torch", "2.9.1+cu126"),
        wheel("torchvision", "0.24.1+cu126"),
        wheel("timm", "1.0", ["torchvision"]),
    )
    result = locked(sources=("pytorch-index",), cuda="12.6", packages=("timm",))
    assert f"--find-links {site.url}/whl/cu126/torchvision/" in result.files["requirements.txt"]
    assert (result.request.packages, result.passed_over) == (("timm",), ())


@pytest.mark.soak
def test_an_unknown_gpu_wheel_is_measured_and_judged(site):
    site.add(
        gpu_wheel("kernels", "1.0", "sm_86"),
        gpu_wheel("kernels", "2.0", "sm_90"),
        wheel("app", "1.0", ["kernels"]),
    )
    named = locked(packages=("kernels",))
    assert versions(named)["kernels"] == "1.0" and not findings_of(named, "not_judged")
    refused = locked(packages=("kernels==2.0",))
    assert (
        refused.status == "conflict" and "sm_86" in findings_of(refused, "extension_missing_arch")["kernels"]
    )
    assert "kernels" in findings_of(locked(packages=("app",)), "extension_missing_arch")


@pytest.mark.soak
def test_a_gpu_wheel_that_is_too_large_to_read_is_named_as_not_judged(site, monkeypatch):
    for limit in ("SUSPECT_BYTES", "ANY_BYTES"):
        monkeypatch.setattr(measuring, limit, 1)
    site.add(gpu_wheel("kernels", "2.0", "sm_90"), wheel("app", "1.0", ["kernels"]))
    result = locked(packages=("app",))
    assert result.locked and "kernels 2.0 was not judged" in findings_of(result, "not_judged")["kernels"]


@pytest.mark.parametrize(("targets", "status"), [("sm_86", "locked"), ("sm_90", "no_plan")])
@pytest.mark.soak
def test_a_named_release_that_is_newer_than_the_facts_is_measured(site, targets, status):
    version = f"{known_versions('vllm', shipped())[-1].major + 1}.0"
    site.add(wheel("vllm", version, ["torch==2.9.1"], {"vllm/_C.abi3.so": extension(targets)}, LINUX))
    site.add(wheel("nvidia_cuda_runtime_cu12", "12.8.90"))
    result = locked(packages=(f"vllm=={version}",))
    assert (
        result.status == status
        and f"vllm {version} is newer than the facts, and was measured" in result.notes[0]
    )


@pytest.mark.soak
def test_a_plan_with_no_torch_takes_none(site):
    fields = {"torch": "none", "packages": ("cupy-cuda12x==13.6.0",)}
    for line in cudaplan.resolve(gpus=["RTX 3090"], python=PYTHON, **fields).plan.requirements:
        name, _, version = line.removesuffix(".*").partition("==")
        site.add(wheel(name.replace("-", "_"), version or "12.0"))
    site.add(wheel("app", "1.0", ["torch"]))
    assert "torch" not in versions(locked(**fields)) and locked(**fields).locked
    refused = locked(torch="none", packages=(*fields["packages"], "app"))
    assert refused.explanation.startswith("A package requires torch")
