"""torch.compile: Triton's floor, and its own ptxas against the driver."""

import pytest

from cudaplan import resolve


def about_triton(answer, code):
    return [
        f.severity for f in answer.findings if (f.code, f.affects, f.subject) == (code, ("compile",), "this")
    ]


def test_a_gpu_below_tritons_documented_floor_keeps_the_newest_torch_with_a_warning():
    answer = resolve("T4", needs=["compile"])
    assert (answer.status, answer.plan.torch) == ("ok", resolve("T4").plan.torch)
    assert about_triton(answer, "triton_unsupported_gpu") == ["warning"]
    assert about_triton(resolve("P100 torch 2.7 compile"), "triton_unsupported_gpu") == ["error"]


@pytest.mark.parametrize(
    ("query", "severities"),
    [
        ("A100 torch 2.2.0+cu118 driver 470", ["error"]),
        ("A100 torch 2.2.0+cu118 driver 525", []),
        ("A100 torch 2.2.1+cu118 driver 470", []),
        ("A100 torch 2.6.0+cu118 driver 470", ["error"]),
        ("A100 torch 2.1.2+cu118 driver 470", ["warning"]),
        ("RTX 3090 torch 2.7.1+cu118 driver 522.25 windows", ["error"]),
        ("RTX 5090 torch 2.13.0+cu129 driver 575", ["error"]),
        ("H100 torch 2.13.0+cu129 driver 575", []),
        ("RTX 5090 torch 2.11.0+cu128 driver 570", []),
    ],
)
def test_the_driver_must_load_what_tritons_ptxas_writes(query, severities):
    answer = resolve(query, needs=["compile"])
    assert about_triton(answer, "driver_too_old") == severities
    assert (answer.status == "ok") == (severities != ["error"])


def test_with_no_driver_given_the_plan_asks_for_one_that_loads_tritons_kernels():
    fields = {"gpus": ["A100"], "torch": "2.7.1+cu118"}
    assert resolve(**fields).gpus[0].min_driver == "450"
    assert resolve(**fields, needs=["compile"]).gpus[0].min_driver == "525"


@pytest.mark.parametrize("fields", [{"torch": "2.15"}, {"torch": "2.9", "python": "3.13t"}])
def test_windows_gets_no_triton_that_was_never_published(fields):
    answer = resolve("RTX 4090 windows compile", **fields)
    assert (answer.status, about_triton(answer, "compile_unavailable")) == ("limited", ["error"])
    assert not any("triton" in requirement for requirement in answer.plan.requirements)
