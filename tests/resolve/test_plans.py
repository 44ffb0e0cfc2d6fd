"""How resolve chooses, and what it says about the choice."""

import pytest
from packaging.requirements import Requirement

from cudaplan import resolve
from cudaplan.catalog import shipped
from cudaplan.resolution.lookup import gpu_facts


def codes(answer, severity=None):
    return [f.code for f in answer.findings if f.subject == "this" and severity in (None, f.severity)]


def test_says_why_the_obvious_choices_fail():
    answer = resolve("RTX 3090 + torch 1.7")
    rejected = {f.code: f.message for f in answer.findings if f.subject == "rejected"}
    assert "CUDA 10.2" in rejected["torch_missing_arch"]
    assert "1.7.0+cu110" in rejected["nvrtc_unsupported_arch"]
    assert "nvcc 11.0 cannot target 8.6" in rejected["nvcc_unsupported_arch"]
    assert answer.gpus[0].support == {"eager": "yes", "jit": "yes", "extensions": "yes", "compile": "no"}
    assert answer.plan.requirements == ("torch==1.7.1+cu110", "numpy<2")


@pytest.mark.parametrize(
    ("query", "cuda"),
    [
        ("A100 torch 2.5", "12.4"),
        ("A100 torch 2.5 driver 535", "12.1"),
        ("A100 torch 2.5 driver 525", "11.8"),
        ("A100 torch 2.5 driver 470", "11.8"),
        ("A100 torch 2.8 driver 535", "12.6"),
        ("A100 torch 2.5 windows", "12.4"),
        ("DGX Spark torch 2.9 compile", "13.0"),
        ("A100 torch 2.5 nvcc 11.8 extensions", "11.8"),
    ],
)
def test_the_cuda_follows_the_driver_then_pypi(query, cuda):
    assert resolve(query).plan.cuda == cuda


def test_each_gpu_has_its_own_driver_bounds():
    answer = resolve("K80, H100")
    assert [(gpu.min_driver, gpu.last_driver) for gpu in answer.gpus] == [("450", "470"), ("520", None)]
    assert resolve("K80, H100, driver 535").status == "impossible"


def test_a_low_number_in_the_right_branch_is_a_warning():
    answer = resolve("4090 torch 2.4 cu124 driver 525.60.11")
    assert (answer.status, codes(answer, "warning")) == ("ok", ["driver_too_old"])


def test_a_need_that_holds_torch_back_is_named():
    answer = resolve("T4 windows", needs=["compile"])
    assert (answer.plan.torch, answer.plan.requirements[-1]) == ("2.14.1", "triton-windows==3.8.*")
    assert "held_back" in codes(answer)


def test_compile_picks_a_python_and_a_triton_that_work():
    assert resolve("A100 torch 2.2").gpus[0].support["compile"] == "no"
    assert resolve("A100 torch 2.2 compile").plan.python == "3.11"
    assert "triton-windows==3.3.*" in resolve("A100 torch 2.7 compile windows").plan.requirements
    assert resolve("A100 torch 2.2 compile windows").status == "limited"


def test_ptx_counts_only_for_a_pinned_release():
    assert resolve("RTX 3090", torch=">=1.4,<1.5").status == "limited"
    answer = resolve("RTX 3090", torch="<1.6")
    assert (answer.status, codes(answer, "error")) == ("impossible", ["torch_missing_arch"])


def test_known_faults_fail_unless_the_plan_carries_the_remedy():
    assert codes(resolve("A100 torch 2.4.0 windows"), "error") == ["known_fault"]
    assert resolve("RTX 3090 torch 1.8.1").status == "limited"
    assert resolve("A100 torch 1.12 glibc 2.41").status == "impossible"
    assert resolve("A100 torch 2.2", packages=["numpy>=2"]).status == "impossible"
    assert resolve("A100", torch="<2.4", packages=["numpy>=1.24"], prefer="oldest").status == "ok"
    assert "setuptools<70" in resolve("A100 torch 2.1 extensions").plan.requirements
    assert "mkl<2024.1" in resolve("RTX 3090 torch 1.7 conda").plan.conda.specs


def test_an_old_glibc_holds_torch_back():
    assert resolve("A100 centos 7").plan.torch == "2.6.0"


def test_companions_are_matched_to_the_build():
    plan = resolve("RTX 3090 torch 1.7", packages=["torchvision", "torchaudio", "timm>=0.4"]).plan
    assert plan.requirements[:4] == (
        "torch==1.7.1+cu110",
        "torchvision==0.8.2+cu110",
        "torchaudio===0.7.2",
        "timm>=0.4",
    )
    assert resolve("A100", packages=["torchvision==0.15.*"]).plan.torch == "2.0.1"
    assert resolve("A100 torch 1.13 torchvision").plan.python == "3.10"


def test_extensions_bring_the_toolchain_or_ask_for_it():
    plan = resolve("T4, A100, torch 2.5", extension_packages=["my-kernels"]).plan
    assert plan.env == {"TORCH_CUDA_ARCH_LIST": "7.5;8.0+PTX", "FORCE_CUDA": "1", "CUDAARCHS": "75-real;80"}
    assert {need.name: need.specifier for need in plan.prerequisites}["nvcc"] == "==12.4.*"
    assert "my-kernels" not in plan.requirements
    assert "--no-build-isolation --no-cache-dir" in plan.commands[-1]
    in_conda = resolve("A100 torch 2.8 conda extensions", sources=["pypi"]).plan
    assert "cuda-version=12.8" in in_conda.conda.specs
    assert [need.name for need in in_conda.prerequisites] == ["driver", "glibc"]


@pytest.mark.parametrize(
    ("query", "status", "code"),
    [
        ("A100 torch 2.17", "unknown", "not_known"),
        ("A100 torch 1.8.0.dev20201023", "unknown", "not_known"),
        ("A100 torch 0.4.1", "unknown", "not_known"),
        ("A100 windows aarch64", "unknown", "not_known"),
        ("A100 torch 2.16 windows", "unknown", "not_known"),
        ("A100 torch 1.14", "impossible", "no_such_build"),
        ("A100 torch 2.4 cuda 10.2", "impossible", "no_such_build"),
        ("A100 torch 1.7 python 3.12", "impossible", "no_such_build"),
        ("A100 torch 2.4.1+cpu", "impossible", "cpu_only_build"),
        ("K80 torch 3.4 driver 535", "impossible", "driver_dropped_gpu"),
        ("Jetson Nano", "impossible", "jetpack"),
    ],
)
def test_no_plan(query, status, code):
    answer = resolve(query)
    assert (answer.status, answer.plan) == (status, None)
    assert code in codes(answer)


def test_alternatives_by_driver_and_by_group():
    assert {"driver": "580"} in [
        other.request for other in resolve("H100 torch 2.16 driver 535").alternatives
    ]
    groups = [other.request["gpus"] for other in resolve("P100, 1080 Ti, RTX 5090").alternatives]
    assert groups == [("Tesla P100", "NVIDIA GeForce GTX 1080 Ti"), ("NVIDIA GeForce RTX 5090",)]


def test_orin_takes_ordinary_code_only_from_cuda_13_2():
    answer = resolve("agx-orin")
    assert (answer.plan.cuda, answer.plan.arch_list, answer.gpus[0].min_driver) == ("13.2", "8.7+PTX", None)
    assert "jetpack" in codes(answer, "warning")
    assert resolve("agx-orin torch 2.11").status == "impossible"


def test_an_unknown_python_list_is_not_an_empty_one():
    answer = resolve("RTX 3090 torch 1.7.0 windows conda python 3.8", sources=["pytorch-channel"])
    assert answer.plan.python == "3.8"
    assert "inferred_fact" in codes(answer)


def test_the_id_follows_what_is_installed():
    same = {resolve(query).plan.id for query in ("RTX 3090 torch 1.7", "A100 torch 1.7.1 driver 470")}
    others = (
        "T4 torch 1.7",
        "A100 torch 1.7 python 3.8",
        "A100 torch 1.7 torchvision",
        "A100 torch 1.7 extensions",
    )
    assert len(same) == 1
    assert len(same | {resolve(query).plan.id for query in others}) == 5


def test_requirements_are_pep_508_for_every_wheel():
    for build in shipped().builds:
        if build.source == "pytorch-index":
            fields = {
                "torch": f"=={build.torch}",
                "cuda": str(build.cuda),
                "os": build.os,
                "machine": build.machine,
            }
            plan = resolve(
                gpus=[str(build.targets[-2 if len(build.targets) > 1 else 0].capability)],
                sources=[build.source],
                **fields,
            ).plan
            if plan:
                torch = Requirement(plan.requirements[0])
                assert f"/{build.folder}/" in (torch.url or plan.find_links[0])


def test_a_gpus_floors_and_ceilings():
    k80, h100 = gpu_facts("K80", shipped()), gpu_facts("H100", shipped())
    assert vars(k80.maximum) == {"cuda": "11.8", "nvrtc": "11.8", "torch": "2.7.1", "driver": "470"}
    assert vars(h100.minimum) == {"cuda": "11.8", "nvrtc": "11.8", "torch": "2.0.0", "driver": "520"}
    assert set(vars(h100.maximum).values()) == {None}


def test_nvcc_11_5_is_not_paired_with_gcc_11_whose_headers_it_cannot_read():
    plan = resolve("A100, torch 2.0, nvcc 11.5", needs=["extensions"]).plan
    assert "<11" in next(need.specifier for need in plan.prerequisites if need.name == "g++").split(",")


@pytest.mark.parametrize(("nvcc", "offered"), [("8.0", False), ("11.8", True)])
def test_another_torch_is_advised_for_a_toolkit_only_where_one_would_run(nvcc, offered):
    answer = resolve(f"A100, torch 2.10, nvcc {nvcc}", needs=["extensions"])
    fix = next(finding.fix for finding in answer.findings if finding.code == "cuda_mismatch")
    assert ("install a torch" in fix) == offered


@pytest.mark.parametrize(
    ("query", "cuda"), [("RTX 4090, cuda 12.2", "12.1"), ("RTX 5090, cuda 12.4", "12.8")]
)
def test_the_nearest_cuda_is_offered_and_an_older_one_first(query, cuda):
    assert [alternative.request for alternative in resolve(query).alternatives] == [{"cuda": cuda}]


@pytest.mark.parametrize(("query", "said"), [("K80, B200", True), ("T4, B200, torch 2.4", False)])
def test_gpus_that_share_no_build_are_told_from_one_that_has_none(query, said):
    answer = resolve(query)
    assert (answer.status, any("together" in finding.message for finding in answer.findings)) == (
        "impossible",
        said,
    )


def test_nvcc_is_pinned_by_itself_where_nvidias_channel_comes_first():
    plan = resolve("A100, torch 2.4, conda", needs=["extensions"]).plan
    assert "nvidia" in plan.conda.channels
    assert {"cuda-nvcc=12.1", "cuda-libraries-dev=12.1"} <= set(plan.conda.specs)


@pytest.mark.parametrize(
    ("query", "warned"), [("4090 torch 1.13", True), ("3090 torch 1.13", False), ("4090 torch 2.1", False)]
)
def test_a_fault_in_some_operations_is_a_warning(query, warned):
    answer = resolve(query)
    severities = [finding.severity for finding in answer.findings if "cuFFT" in finding.message]
    assert (answer.status, severities) == ("ok", ["warning"] * warned)
