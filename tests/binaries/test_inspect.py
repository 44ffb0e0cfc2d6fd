"""`cudaplan inspect` as a user runs it."""

import json

import pytest
from click.testing import CliRunner

from cudaplan_service.cli import cli
from tests.support import fake_binaries as fake


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDAPLAN_HOME", str(tmp_path))

    def inspect(files, *arguments):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return CliRunner().invoke(cli, ["inspect", *arguments], catch_exceptions=False)

    return inspect


ENVIRONMENT = {
    "env/torch/version.py": b"__version__ = '1.7.1+cu110'\ncuda = '11.0'\n",
    "env/torch/lib/libtorch_cuda.so": fake.torch_library("sm_70 sm_75 sm_80", "sm_35 sm_70"),
    "env/ops/_C.so": fake.extension("sm_70", cuda=11),
    "env/nvidia/libvendor.so": fake.elf("sm_50", "sm_60"),
}


def test_torch_was_built_for_the_gpu_but_the_extension_was_not(inspect):
    done = inspect(ENVIRONMENT, "env", "--gpu", "sm_86", "--json")
    result = json.loads(done.stdout)
    assert [(file["kind"], file["runs"]["sm_86"]) for file in result["files"]] == [
        ("library", "no"),
        ("extension", "no"),
        ("torch", "yes"),
    ]
    assert result["files"][2]["partial_targets"] == ["sm_35"]
    (finding,) = result["findings"]
    assert finding["code"] == "extension_missing_arch" and "ops/_C.so" in finding["message"]
    # The environment's CUDA 11.0 cannot target 8.6.
    assert (done.exit_code, result["arch_list"]) == (1, "8.0+PTX")


def test_a_newer_nvcc_gives_the_exact_arch_list(inspect):
    assert 'LIST="8.6+PTX"' in inspect(ENVIRONMENT, "env", "--gpu", "RTX 3090", "--nvcc", "11.1").stdout


def test_torch_itself_can_be_at_fault(inspect):
    result = json.loads(inspect(ENVIRONMENT, "env/torch", "--gpu", "sm_35", "--json").stdout)
    assert [finding["code"] for finding in result["findings"]] == ["torch_missing_arch"]


@pytest.mark.parametrize(
    ("units", "gpu", "runs", "findings", "status"),
    [
        (["sm_80"], "sm_86", "yes", [], 0),
        (["sm_86"], "sm_80", "no", [("extension_missing_arch", "error")], 1),
        (["sm_80 compute_80"], "sm_90", "slow", [("ptx_fallback", "warning")], 0),
        (["sm_100a compute_100a"], "sm_103", "no", [("extension_missing_arch", "error")], 1),
        (["sm_100f"], "sm_103", "yes", [], 0),
        (
            ["sm_80 sm_90", "sm_80 sm_90", "sm_90a"],
            "sm_80",
            "partial",
            [("extension_missing_arch", "warning")],
            0,
        ),
        (["sm_80", "sm_80", "sm_75 sm_80"], "sm_75", "partial", [("extension_missing_arch", "error")], 1),
    ],
)
def test_a_file_is_judged_for_each_gpu(inspect, units, gpu, runs, findings, status):
    done = inspect({"a.so": fake.elf(*units)}, "a.so", "--gpu", gpu, "--json")
    result = json.loads(done.stdout)
    assert result["files"][0]["runs"] == {gpu: runs}
    assert ([(it["code"], it["severity"]) for it in result["findings"]], done.exit_code) == (findings, status)


def test_a_file_with_no_gpu_code_is_a_fault_only_when_a_gpu_is_asked_about(inspect):
    done = inspect({"cpu.so": fake.elf()}, "cpu.so")
    assert (done.stdout, done.exit_code) == ("cpu.so: no GPU code\n", 0)
    assert inspect({}, "cpu.so", "--gpu", "T4").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cut.so"], "truncated or corrupt"),
        (["."], "truncated or corrupt"),
        (["missing.so"], "no such file"),
        (["cut.so", "--gpu", "Radeon"], "not an NVIDIA GPU"),
        (["cut.so", "--nvcc", "new"], "--nvcc takes one version"),
    ],
)
def test_bad_input_is_status_2_with_the_cause(inspect, arguments, message):
    done = inspect({"cut.so": fake.elf("sm_80")[:-9]}, *arguments)
    assert (done.exit_code, done.stdout) == (2, "") and message in done.stderr


def test_a_members_name_cannot_drive_the_terminal(inspect):
    done = inspect({"a.whl": fake.zipped({"x\x1b]0;y\a\n.so": fake.elf("sm_90")})}, "a.whl", "--gpu", "T4")
    assert done.stdout.count("a.whl!x?]0;y??.so") == 2


VLLM = {
    "vllm/_C.abi3.so": fake.extension(*["sm_70 sm_80 sm_90"] * 3, *["sm_90a"] * 6, "sm_52 compute_52"),
    "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so": fake.extension("sm_60 sm_80"),
    "vllm/_flashmla_C.abi3.so": fake.extension("sm_100f"),
}
BITSANDBYTES = {
    "bitsandbytes/libbitsandbytes_cuda126.so": fake.elf("sm_60 sm_90"),
    "bitsandbytes/libbitsandbytes_cuda128.so": fake.elf("sm_70 sm_120"),
}


def installed(name, version, files):
    record = "".join(f"{path},,\n" for path in files)
    return {
        f"env/{path}": it
        for path, it in (files | {f"{name}-{version}.dist-info/RECORD": record.encode()}).items()
    }


def severities(done):
    return [finding["severity"] for finding in json.loads(done.stdout)["findings"]], done.exit_code


@pytest.mark.parametrize("path", ["renamed.whl", "env", "env/vllm"])
@pytest.mark.parametrize(("gpu", "expected"), [("V100", (["note"], 0)), ("P100", (["error"], 1))])
def test_a_catalogued_package_is_judged_by_its_main_librarys_general_kernels(inspect, path, gpu, expected):
    files = installed("vllm", "0.8.5", VLLM) | {"renamed.whl": fake.package_wheel("vllm", "0.8.5", VLLM)[1]}
    assert severities(inspect(files, path, "--gpu", gpu, "--json")) == expected


def test_an_optional_library_that_is_asked_about_by_itself_is_judged(inspect):
    done = inspect(
        installed("vllm", "0.8.5", VLLM), "env/vllm/_flashmla_C.abi3.so", "--gpu", "A100", "--json"
    )
    assert severities(done) == (["error"], 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--gpu", "RTX 5090"], (["note"], 0)),
        (["--gpu", "RTX 5090", "--nvcc", "12.9"], ([], 0)),
        (["--gpu", "RTX 5090", "--nvcc", "12.6"], (["error"], 1)),
        (["--gpu", "RTX 5090", "--nvcc", "13.0"], (["error"], 1)),
        (["--gpu", "RTX 5090", "--gpu", "P100"], (["error"], 1)),
    ],
)
def test_of_a_library_for_each_cuda_only_the_one_that_loads_counts(inspect, arguments, expected):
    wheel = fake.package_wheel("bitsandbytes", "0.50.2", BITSANDBYTES)[1]
    assert severities(inspect({"a.whl": wheel}, "a.whl", *arguments, "--json")) == expected


def test_kernels_among_the_constants_must_reach_the_gpu_too(inspect):
    library = fake.elf(
        "sm_80 sm_90", constants=b"text" + 3 * (fake.fatbin("sm_80 compute_90") + b"more text")
    )
    wheel = fake.package_wheel("tensorflow", "2.22.0", {"tensorflow/libtensorflow_cc.so.2": library})[1]
    result = json.loads(
        inspect({"a.whl": wheel}, "a.whl", "--gpu", "sm_80", "--gpu", "sm_90", "--json").stdout
    )
    assert result["files"][0]["runs"] == {"sm_80": "yes", "sm_90": "slow"}
    assert [(it["code"], it["gpus"]) for it in result["findings"]] == [("ptx_fallback", ["sm_90"])]


@pytest.mark.parametrize(
    ("name", "version", "files", "status"),
    [
        ("xformers", "0.0.36", {}, 0),
        ("gsplat", "1.5.3", {}, 0),
        ("torchao", "0.18.0", {"torchao/_C_cutlass_90a.abi3.so": fake.extension("sm_90a")}, 0),
        ("xformers", "0.0.30", {"xformers/_C.so": fake.elf()}, 1),
        ("requests", "2.0", {}, 1),
    ],
)
def test_only_a_package_that_needs_no_gpu_code_passes_without_any(inspect, name, version, files, status):
    files = files | {f"{name}/__init__.py": b""}
    inspect(installed(name, version, files) | {"a.whl": fake.package_wheel(name, version, files)[1]}, "a.whl")
    assert [inspect({}, path, "--gpu", "A100").exit_code for path in ("a.whl", f"env/{name}")] == [status] * 2
