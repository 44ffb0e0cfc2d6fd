# ruff: noqa: E501 (tools print long lines)
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaplan.catalog import shipped
from cudaplan.diagnosis import diagnose
from cudaplan.diagnosis.result import MAX_TEXT
from cudaplan.diagnosis.tables import CluePattern, Signature, compiled, rows
from cudaplan.errors import InputError
from cudaplan.model.answer import Request
from cudaplan.serialize import to_json

NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"


def capabilities(text):
    return sorted(gpu.capability for gpu in diagnose(text).stack.gpus)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I have a 3090.", ["8.6"]),
        ("4070ti", ["8.9"]),
        ("RTX 1080Ti and a 5090D", ["12.0", "6.1"]),
        ("Card: ADA 6000 RTX", ["8.9"]),
        ("host is an agx-orin", ["8.7"]),
        ("GPU 0: Orin (nvgpu)", ["8.7"]),
        ("GPU 0: NVIDIA GH200 480GB Nvidia driver version: 550.54", ["9.0"]),
        ("a Grace Hopper node, and a DGX Spark", ["12.1", "9.0"]),
        ("srun --gres=gpu:a100:4", ["8.0"]),
        ("8xH100, 4x V100s", ["7.0", "9.0"]),
        ("my RTX 3050 a friend gave me", ["8.6"]),
        ("RTX PRO 6000 Blackwell", ["12.0"]),
        ("Quadro P4000, GeForce 940MX, RTX A5000", ["5.0", "6.1", "8.6"]),
        ("on a g4dn.xlarge", ["7.5"]),
        ("Colab (T4)", ["7.5"]),
        ("L4, torch 2.4", ["8.9"]),
        ("name, compute_cap\nNVIDIA Graphics Device, 12.0", ["12.0"]),
        ("|   0  GeForce GTX TIT...  Off  | 0000:02:00.0", []),
        ("|   0  NVIDIA GeForce ...  Off  | 0000:02:00.0", []),
        ("|   0  NVIDIA GeForce RTX 4060 ...  WDDM  |   0000:01:00.0", ["8.9"]),
        ("L2 cache: 40 MiB; T5 model; line 3090; 1920 x 1080; with 2080 MiB; in the 1080p video", []),
        ("commit a100f3c, /data/v100/x, k80.txt, the 4090 images, 3f2a-a100-4b21", []),
    ],
)
def test_gpus_in_prose_and_tools(text, expected):
    assert capabilities(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("| NVIDIA-SMI 610.43.02  KMD Version: 610.43.02  CUDA UMD Version: 13.3 |", {"driver": "610.43.02", "driver_cuda": "13.3"}),
        ("| NVIDIA-SMI 545.46  Driver Version: 546.80  CUDA Version: 12.3 |", {"driver": "546.80", "nvcc": None, "cuda": None}),
        ("| NVIDIA-SMI 555.42  Driver Version: 555.85  CUDA Version: ERR! |", {"driver": "555.85"}),
        ("name, driver_version, power.draw\nTesla T4, 535.104.05, 312.20 W", {"driver": "535.104.05"}),
        ("The NVIDIA driver on your system is too old (found version 11040).", {"driver": "470", "driver_cuda": "11.4"}),
        ("driver 32.0.15.7657", {"driver": "576.57"}),
        ("CUDA runtime version: 12.2.140\nCUDA used to build PyTorch: 11.8", {"nvcc": "12.2", "cuda": "11.8"}),
        ("Driver Version: 535.86.10 CUDA Version: 12.2, torch 2.0.1", {"nvcc": None, "cuda": None}),
        ("torch 2.7.0 cu128", {"torch": "2.7.0", "cuda": "12.8"}),
        ("pytorch-lightning 1.9.0, gpytorch 1.11, torchvision 0.15.2", {"torch": None}),
        ("xformers requires torch==2.1.0, but you have torch 2.3.1+cu118", {"torch": "2.3.1", "cuda": "11.8"}),
        ("Uninstalling torch-1.7.1:\nSuccessfully installed numpy-1.26.4 torch-2.2.2", {"torch": "2.2.2"}),
        ("Requirement already satisfied: torch>=1.7 in /v/lib (from timm) (1.13.1+cu116)", {"cuda": "11.6"}),
        ("torch==2.1.0\nnvidia-cuda-runtime-cu12==12.1.105", {"cuda": "12.1"}),
        ("pytorch  2.5.1  cuda120_py312h1_303  conda-forge", {"torch": "2.5.1", "cuda": "12.0"}),
        ("I replaced torch 1.10.0+cu113, and now have\n2.4.1+cu118", {"torch": "2.4.1", "cuda": "11.8"}),
        ("xFormers was built for: PyTorch 2.1.0+cu121 with CUDA 1201 (you have 2.2.0+cu118)", {"torch": "2.2.0", "cuda": "11.8"}),
        ("Python 3.8.5 (default) [GCC 7.3.0]", {"python": "3.8", "compiler": None}),
        ("PyTorch version: 2.1.0\nCUDA used to build PyTorch: None", {"cpu_only": True}),
        ("  41  export TORCH_CUDA_ARCH_LIST=7.5\n  42  export TORCH_CUDA_ARCH_LIST='8.0 8.6'", {"arch_list": "8.0 8.6"}),
        ("export TORCH_CUDA_ARCH_LIST=7.5;8.6", {"arch_list": "7.5"}),
        ('set "TORCH_CUDA_ARCH_LIST=7.5;8.6"', {"arch_list": "7.5;8.6"}),
        ("set TORCH_CUDA_ARCH_LIST=8.6 && pip install .", {"arch_list": "8.6 "}),
        ('On Ubuntu I set TORCH_CUDA_ARCH_LIST="8.6" first', {"arch_list": "8.6"}),
        ('$env:TORCH_CUDA_ARCH_LIST = "8.9"', {"arch_list": "8.9", "os": "windows"}),
        ("os.environ['TORCH_CUDA_ARCH_LIST'] = '8.6+PTX'", {"arch_list": "8.6+PTX"}),
        ("If this is not desired, please set os.environ['TORCH_CUDA_ARCH_LIST'].", {"arch_list": None}),
        ("TORCH_CUDA_ARCH_LIST is not set, all archs for visible cards are included", {"arch_list": ""}),
    ],
)  # fmt: skip
def test_facts(text, expected):
    stack = vars(diagnose(text).stack)
    assert {name: stack[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "verdict", "cause"),
    [
        (NO_IMAGE, "unknown", None),
        ("hello", "unknown", None),
        (f"GeForce 920M, torch 1.9\n{NO_IMAGE}", "fault", "torch_missing_arch"),
        (f"RTX 3090. torch 1.9 works fine, but this layer does not.\n{NO_IMAGE}", "fault", "extension_missing_arch"),
        ("GTX 1060, driver 570.86, CUDA 12.8, torch 2.7.0. Will it run?", "unknown", None),
        ("RTX 4090, torch 1.12.1+cu113. The loss goes to NaN.", "unknown", None),
        ("RTX 4090, torch 1.12.1+cu113. torch.prod throws an nvrtc error.", "fault", "nvrtc_unsupported_arch"),
        ("Windows, RTX 3060. I ran pip install torch, and is_available() is False.", "fault", "cpu_only_build"),
        ("pip gave me 2.3.1+cpu, and torchaudio 2.2.0+cu118", "fault", "cpu_only_build"),
        ("nvcc is 12.4, torch 2.1.0+cu118, and flash-attn won't build", "fault", "cuda_mismatch"),
        ("nvcc is 12.4, torch 2.1.0+cu118, A100", "clean", None),
        (f"T4\nA100, torch 2.4.0+cu121\n{NO_IMAGE}", "fault", "extension_missing_arch"),
        (f"RTX 3090, torch 1.7.1, CUDA 11.0\n{NO_IMAGE}", "fault", "torch_missing_arch"),
        ("RTX 3090, torch 1.7.1+cu110\nRuntimeError: CUDA out of memory. Tried to allocate 2 GiB", "unrelated", None),
        ("RTX 4090, torch 1.12.1+cu113\nKeyError: 'labels'", "unknown", None),
        ("I upgraded from a GTX 1080 to an RTX 5090, torch 2.8.0+cu128", "clean", None),
        ("Tesla K80, driver 535.54.03\nNo devices were found", "fault", "driver_dropped_gpu"),
        ("Found GPU0 NVIDIA GB10 which is of cuda capability 12.1. Minimum and Maximum cuda capability "
         "supported by this version of PyTorch is (8.0) - (12.0)", "unknown", None),
        ("Found GPU0 Quadro P400 which is of cuda capability 6.1. Minimum and Maximum cuda capability "
         "supported by this version of PyTorch is (7.0) - (12.0)", "fault", "torch_missing_arch"),
        ("V100, torch 2.8.0+cu126\ntorch._inductor.exc.InductorError: PassManager::run failed", "fault", "triton_unsupported_gpu"),
        ("A100, torch 2.4.0+cu121\nImportError: libcudart.so.11.0: cannot open shared object file", "fault", "library_missing"),
        ("PyTorch version: 2.4.0+rocm6.1\nGPU models and configuration: AMD Instinct MI250X", "unknown", None),
        ("RTX 3090, torch 1.4.0 cu101", "unknown", None),
        ("Windows, RTX 3060. My torch has CUDA, and timm came from PyPI. KeyError", "unknown", None),
        ("Windows, RTX 3060, torch 2.4.0+cu121. KeyError", "unknown", None),
        ("I don't think the driver is too old. RTX 3090, torch 2.1. KeyError", "unknown", None),
        ("RTX 3090, torch 2.1.0+cu121, driver 550.54. So the driver is too old? It crashes.", "unknown", None),
        ("The max CUDA 11.3 of this repository is a pain. RTX 3090, torch 2.1.0+cu121", "clean", None),
        ("The login node has no NVIDIA GPU. Jobs say: CUDA driver version is insufficient", "fault", "driver_too_old"),
        ("A100, torch 2.5.1+cu124, driver 550.54\nTriton Error [CUDA]: device kernel image is invalid", "unknown", None),
        ("It compiles in docker build. With docker run: Found no NVIDIA driver on your system", "fault", "container_without_gpu"),
        ("Step 9/12 : RUN python fetch.py\nFound no NVIDIA driver on your system", "fault", "gpu_during_build"),
        ("RTX 4090, torch 2.4.0+cu121\nCUDA error: named symbol not found", "unknown", None),
        ("I no longer get 'no kernel image'. Now: CUDA out of memory", "unrelated", None),
        ("I fixed the path, but get no kernel image on a GTX 1080, torch 2.8.0+cu128. Before: CUDA out of memory", "fault", "torch_missing_arch"),
        ("The no kernel image error went away on the A100, but not on my GTX 1080. torch 2.8.0+cu128", "fault", "torch_missing_arch"),
    ],
)  # fmt: skip
def test_verdicts(text, verdict, cause):
    result = diagnose(text)
    assert (result.verdict, result.cause) == (verdict, cause)


def test_too_few_facts_are_asked_for_and_each_command_is_read_back():
    missing = {one.fact: one.command for one in diagnose(NO_IMAGE).missing}
    assert missing["gpu"] == "nvidia-smi -L"
    printed = "GPU 0: NVIDIA H100 PCIe (UUID: GPU-1)\nPyTorch version: 1.13.1+cu117\nCUDA used to build PyTorch: 11.7"
    result = diagnose(f"{NO_IMAGE}\n$ {missing['torch']}\n{printed}")
    assert (result.cause, result.confirmed, result.missing) == ("torch_missing_arch", True, ())


def test_fields_win_over_the_text():
    text = "GTX 1080, torch 2.8.0+cu128"
    assert diagnose(text, Request(gpus=("A100",))).verdict == "clean"
    assert diagnose(text, Request(cuda="12.6")).verdict == "clean"
    assert diagnose(text, Request(torch="2.6.0+cu124")).stack.torch == "2.6.0"


def test_quotes_hold_no_credentials_or_escapes():
    text = "HF_TOKEN=hf_abc pip install torch==2.8.0+cu128 -i https://me:hunter2@example.org/s?sig=xyz \x1b]0;t\x07\nGTX 1080"
    result = diagnose(text)
    assert result.cause == "torch_missing_arch"
    assert not re.search(r"hf_abc|hunter2|xyz|u001b", to_json(result))


@pytest.mark.parametrize("text", ["", " \n", "x" * (MAX_TEXT + 1)], ids=["empty", "blank", "huge"])
def test_no_text_and_too_much_are_refused(text):
    with pytest.raises(InputError):
        diagnose(text)


def test_every_pattern_compiles_with_no_term_left():
    for row in (*rows(CluePattern), *rows(Signature)):
        assert not re.search(r"\{[a-z_]+\}", compiled(row.pattern).pattern)


BUILDS = [
    b for b in shipped().builds if b.local.startswith("cu") and (b.os, b.machine) == ("linux", "x86_64")
]
PRODUCTS = [
    g
    for g in shipped().gpus
    if re.match(r"NVIDIA (GeForce RTX [345]0[6-9]0( Ti)?$|[AH]100)|Tesla [TVP]\d+", g.name)
]
NOISE = st.lists(
    st.sampled_from(
        [
            "Epoch 12: loss=0.3090",
            '  File "a.py", line 2080, in f',
            "",
            "tqdm==4.66.1",
            "请帮忙",
            "1080 x 1920",
        ]
    ),
    max_size=4,
)


@settings(max_examples=60)
@given(
    build=st.sampled_from(BUILDS),
    gpu=st.sampled_from(PRODUCTS),
    toolkit=st.sampled_from(list(shipped().toolkit)),
    driver=st.sampled_from(["470.57.02", "535.104.05", "580.65.06"]),
    data=st.data(),
)
def test_what_tools_print_is_read_back_in_any_order_and_noise(build, gpu, toolkit, driver, data):
    forms = [
        [f"torch=={build.version}", f"torch      {build.version}", f"PyTorch version: {build.version}"],
        [
            f"GPU 0: {gpu.name}",
            f"|   0  {gpu.name}   Off | 00000000:01:00.0 |",
            f"GPU 1: {gpu.name} (UUID: GPU-1)",
        ],
        [f"Cuda compilation tools, release {toolkit}, V{toolkit}.89", f"CUDA runtime version: {toolkit}.89"],
        [f"Nvidia driver version: {driver}", f"| NVIDIA-SMI {driver}   Driver Version: {driver} |"],
    ]
    lines = data.draw(
        st.permutations([*(data.draw(st.sampled_from(form)) for form in forms), *data.draw(NOISE)])
    )
    prefix = data.draw(st.sampled_from(["", "2024-01-02T03:04:05.6Z ", "\x1b[32m", "> "]))
    stack = diagnose(
        data.draw(st.sampled_from(["\n", "\r\n", " "])).join(prefix + line for line in lines)
    ).stack
    assert (stack.torch, stack.cuda, stack.nvcc, stack.driver) == (
        str(build.torch),
        str(build.cuda),
        str(toolkit),
        driver,
    )
    assert {found.capability for found in stack.gpus} == {str(gpu.capability)}


PIECES = """torch|pytorch|==|>=|+cu|+cpu|1.7|2.8.0|0.0|2.99.1|cu118|cu199|11.7|19.9|9.9|3.11|cuda |nvcc |driver |535|799|gcc |12| |\n|"|'|;|(|)
FROM |RUN |ENV |ARG |export |set |$|TORCH_CUDA_ARCH_LIST=|8.6|+PTX|RTX |3090|K80|A100|GPU 0: |sm_|compute_|86|00|[project]\n|dependencies:\n|- |
no kernel image|Unsupported gpu architecture 'compute_|Unknown CUDA arch (|unsupported toolchain|unsupported GNU version|Windows|arch flags |
driver on your system is too old (found version |11040|00000|Torch not compiled with CUDA|mismatches the version that was used to compile|
invalid value for --gpu-architecture|pip install |conda install |\ud800|İ|；|numpy==|Jetson Orin"""


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES.split("|")) | st.text(max_size=3), max_size=25))
def test_any_text_gets_an_answer_that_holds_together(pieces):
    text = "".join(pieces) + "."
    result = diagnose(text)
    assert (result.verdict == "fault") == bool(result.cause) == bool(result.cause and result.fix.summary)
    assert all(
        1 <= quote.line <= len(text.splitlines()) + 1 and len(quote.text) <= 202 for quote in result.evidence
    )
    to_json(result).encode()
