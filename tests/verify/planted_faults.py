"""Run by the torch under test, on any Python from 3.6: which of these does the probe take for a wrong result?"""

import json
import os
import sys

import torch

sys.path.append(sys.argv[1])
from probe import comparison, operations

CPU = torch.device("cpu")


def kernel(change):
    return lambda: comparison.compare_kernel(
        "kernel", lambda x, y, out: change(out, comparison.expected(x, y), x, y), CPU
    )


def one_wrong(out, right, x, y):
    out.copy_(right)
    out[4321] += 0.01


def launch():
    """The real NVRTC's code goes to the stand-in driver, which computes on the CPU tensors."""
    operations.nvrtc_kernel(CPU, "sm_75")


def idle_launch():
    os.environ["STAND_IN_IDLE"] = "1"
    launch()


# Older releases have no half precision on the CPU.
IS_RECENT = hasattr(torch.nn.functional, "rms_norm")


def eager():
    operations.basics(CPU)
    operations.convolution(CPU)
    operations.fourier(CPU)
    if IS_RECENT:
        operations.half_precision(CPU, ["float16", "bfloat16"])
        operations.fused_attention(CPU)


def wrong(owner, name, factors, check):
    """Multiply the function's results by these factors, one call after another."""

    def case():
        real, remaining = getattr(owner, name), iter(factors)
        setattr(owner, name, lambda *arguments: real(*arguments) * next(remaining))
        try:
            check(CPU)
        finally:
            setattr(owner, name, real)

    return case


def no_cudnn():
    """cuDNN takes no CPU tensor, just as it takes none where it is missing."""
    try:
        operations.require_cudnn(CPU)
    except RuntimeError as error:
        raise comparison.WrongResultError(str(error)) from None


CASES = [
    ("eager", eager),
    ("torch's jit", lambda: operations.torch_jit(CPU)),
    ("kernel", kernel(lambda out, right, x, y: out.copy_(right))),
    ("launch", launch),
    ("idle kernel", kernel(lambda out, right, x, y: None)),
    ("one wrong value", kernel(one_wrong)),
    ("not reversed", kernel(lambda out, right, x, y: out.copy_(x.sin() * y + 1))),
    ("idle launch", idle_launch),
    ("NaN", lambda: comparison.compare("x", torch.tensor([1.0, float("nan")]), torch.ones(2))),
    ("zeros", lambda: comparison.compare("x", torch.zeros(8), torch.ones(8))),
    ("another shape", lambda: comparison.compare("x", torch.ones(1), torch.ones(8))),
    ("wrong product", wrong(torch, "mm", [1, 1.01], operations.basics)),
    (
        "wrong transform",
        wrong(torch if hasattr(torch, "rfft") else torch.fft, "rfft", [1, 1.01], operations.fourier),
    ),
    ("no cuDNN", no_cudnn),
]
if IS_RECENT:
    CASES += [
        (
            "wrong half product",
            wrong(torch, "mm", [1.1], lambda cpu: operations.half_precision(cpu, ["float16"])),
        ),
        (
            "wrong attention",
            wrong(torch.nn.functional, "scaled_dot_product_attention", [1.1], operations.fused_attention),
        ),
    ]

caught = {}
for name, case in CASES:
    try:
        case()
        caught[name] = False
    except comparison.WrongResultError:
        caught[name] = True
print(json.dumps(caught), flush=True)
# As in the probe: torch 1.7 on Python 3.9 cannot end cleanly after a backward pass.
os._exit(0)
