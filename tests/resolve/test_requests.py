"""Free text, versions and bad input."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cudaplan
from cudaplan.catalog import shipped
from cudaplan.model.versions import Driver

RTX3090 = ("NVIDIA GeForce RTX 3090",)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("RTX 3090   torch 1.7.1 cu110", {"gpus": RTX3090, "torch": "==1.7.1", "cuda": "11.0"}),
        ("torch==1.7.1+cu110 RTX 3090", {"gpus": RTX3090, "torch": "==1.7.1", "cuda": "11.0"}),
        ("T4   A100   H100", {"gpus": ("Tesla T4", "NVIDIA A100", "NVIDIA H100")}),
        ("T4/A100 and 2x V100", {"gpus": ("Tesla T4", "NVIDIA A100", "Tesla V100")}),
        ("4x T4 8x A100", {"gpus": ("Tesla T4", "NVIDIA A100")}),
        ("4 x T4 8 x A100", {"gpus": ("Tesla T4", "NVIDIA A100")}),
        ("RTX 3090 RTX 4090 Laptop", {"gpus": (*RTX3090, "NVIDIA GeForce RTX 4090 Laptop GPU")}),
        ("8.6 torch 1.10", {"gpus": ("sm_86",), "torch": "==1.10.*"}),
        ("sm_75 sm_80", {"gpus": ("sm_75", "sm_80")}),
        ("5080 torch 128", {"torch": None, "cuda": "12.8"}),
        ("3090，pytorch=1.7，CUDA：11.0", {"gpus": RTX3090, "torch": "==1.7.*", "cuda": "11.0"}),
        ("3090 cu11.8 py310", {"cuda": "11.8", "python": "3.10"}),
        ("3090 cuda11.0 python3.8", {"cuda": "11.0", "python": "3.8"}),
        ("3090 cuda 12", {"cuda": "12"}),
        ("3090 torch>=2.0,<2.3, driver 535.104.05", {"torch": "<2.3,>=2.0", "driver": "535.104.05"}),
        ("3090 torch 2.x 535 driver", {"torch": "==2.*", "driver": "535"}),
        ("RTX 3090 driver 535", {"gpus": RTX3090, "driver": "535"}),
        (
            "I have a 3090 on Windows 11, with conda.",
            {"gpus": RTX3090, "os": "windows", "installer": "conda"},
        ),
        ("3090 Ubuntu 18.04", {"os": "linux", "glibc": "2.27"}),
        ("3090 torch 2.4 + torch.compile + extensions", {"needs": ("eager", "jit", "extensions", "compile")}),
        ("3090 torchvision 0.15 torchaudio", {"packages": ("torchvision==0.15.*", "torchaudio")}),
        ("RTX 3050 A", {"gpus": ("NVIDIA GeForce RTX 3050 A Laptop GPU",)}),
        (
            "RTX 2070 with Max-Q Design nvcc 11.8",
            {"gpus": ("NVIDIA GeForce RTX 2070 with Max-Q Design",), "nvcc": "11.8"},
        ),
        ("Jetson Orin", {"gpus": ("Jetson Orin",)}),
        ("GH200", {"machine": "aarch64"}),
        ("A100 MIG 1g.5gb oldest torch", {"gpus": ("NVIDIA A100",), "prefer": "oldest"}),
    ],
)
def test_free_text(query, expected):
    understood = vars(cudaplan.resolve(query).request)
    assert {name: understood[name] for name in expected} == expected


def test_explicit_fields_win_over_the_query():
    request = cudaplan.resolve("T4 torch 1.7.1+cu110", gpus=["A100"], torch="2.1.0+cu118").request
    assert (request.gpus, request.torch, request.cuda) == (("NVIDIA A100",), "==2.1.0", "11.8")
    assert cudaplan.resolve("T4 torch 1.7.1+cu110", cuda="10.2").plan.cuda == "10.2"


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"query": "RTX 3090 banana"}, "banana"),
        ({"query": "RTX 3090 + mxnet 1.9"}, "mxnet"),
        ({"query": "RTX 3090 1.7"}, "what 1.7 is the version of"),
        ({"query": "RTX 3090 8.6"}, "what 8.6 is the version of"),
        ({"query": "RTX 3090 470"}, "what 470 is the version of"),
        ({"query": "RTX 3090 Ada"}, "ada"),
        ({"query": "T4 torch 1.7 torch 1.8"}, "twice"),
        ({"query": "T4 torch 1.1 torch 11"}, "twice"),
        ({"query": "Titan X torch 1.7"}, "more than one"),
        ({"query": "torch 1.7"}, "at least one GPU"),
        ({"query": "T4 " * 2000}, "over 4000"),
        ({"gpus": ["T4"] * 257}, "over 256"),
        ({"gpus": ["T4"], "torch": 1.10}, "must be a string"),
        ({"gpus": ["T4"], "torch": "1..7"}, "not a version"),
        ({"gpus": ["T4"], "torch": "1.7.1+rocm5"}, "not a version"),
        ({"gpus": ["T4"], "torch": "1.7.1+cu110", "cuda": "10.2"}, "means CUDA 11.0"),
        ({"gpus": ["T4"], "driver": "12.2"}, "not a driver version"),
        ({"gpus": ["T4"], "python": "three"}, "not a Python version"),
        ({"gpus": ["T4"], "os": "macos"}, "not a value of `os`"),
        ({"gpus": ["T4"], "touch": "1.7"}, "not a field"),
        ({"gpus": ["T4"], "sources": ["conda-forge"]}, "installer: conda"),
        ({"gpus": ["GH200"], "machine": "x86_64"}, "only with aarch64"),
        ({"gpus": ["T4"], "packages": ["torch>=2"]}, "in `torch`"),
        ({"gpus": ["T4"], "packages": ["x @ https://me:secret@example.org/x.whl"]}, "credentials"),
        *(
            ({"gpus": ["T4"], field: [text]}, "not a package requirement")
            for field in ("packages", "extension_packages")
            for text in (
                "a\nb",
                "a\n",
                "a; rm -rf /",
                "$(id)",
                "a===`id`",
                "-e .",
                "a && b",
                "a b",
                "a%PATH%",
                "./a",
            )
        ),
    ],
)
def test_bad_input_names_its_cause(fields, says):
    with pytest.raises(cudaplan.InputError) as error:
        cudaplan.resolve(**fields)
    assert says in str(error.value)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("driver", "branch"),
    [
        ("581.57", 580),
        ("472.50", 470),
        ("528.33", 525),
        ("R535", 535),
        ("32.0.15.7657", 575),
        ("457.09", 455),
    ],
)
def test_driver_branches(driver, branch):
    assert shipped().branch(Driver.parse(driver)) == branch


PIECES = st.sampled_from(
    ["RTX", "3090", "A100", "T4", "Ti", "torch", "cuda", "driver", "python", "nvcc", "1.7", "2.4.1", "11.8", "535", "+", ",",
     "==", ">=", "<", "cu118", "windows", "conda", "x", "2x", "...", "*", "(", ":", "cpu", "torchvision", "compile", "0", "."]
)  # fmt: skip


@given(
    st.one_of(
        st.text(max_size=40), st.builds(str.join, st.sampled_from([" ", ""]), st.lists(PIECES, max_size=7))
    )
)
def test_any_query_gives_an_answer_that_repeats_or_an_input_error(query):
    try:
        answer = cudaplan.resolve(f"T4 {query}")
    except cudaplan.InputError as error:
        assert "\n" not in str(error)
    else:
        again = cudaplan.resolve(**vars(answer.request))
        assert (again.status, again.plan) == (answer.status, answer.plan)


@given(
    st.sampled_from(["torch", "cuda", "nvcc", "driver", "python", "glibc"]),
    st.text("0123456789.*+=<>!~,cuxrt ", max_size=12),
)
def test_any_version_gives_an_answer_or_an_input_error(field, text):
    try:
        assert cudaplan.resolve(gpus=["T4"], **{field: text}).status in (
            "ok",
            "limited",
            "impossible",
            "unknown",
        )
    except cudaplan.InputError as error:
        assert error.field == field
