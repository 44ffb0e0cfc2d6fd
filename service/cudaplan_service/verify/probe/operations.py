"""Run each way in which code reaches the GPU, and compare every result with the CPU's."""

# ruff: noqa: UP006, UP035, UP045 (this runs on Python 3.6)
from typing import Any, Dict, Optional, Sequence

from . import extension, nvrtc
from .comparison import BLOCK, BLOCKS, attention, compare, compare_call, compare_kernel
from .driver import Driver


def _whole_numbers(*shape: int) -> Any:
    """Small whole numbers multiply exactly in TF32 too, so no precision setting has to be touched."""
    import torch

    return torch.randint(-4, 5, shape).float()


def _pointwise(x: Any, y: Any) -> Any:
    return (x * y + x).tanh() * 2 + y.sigmoid()


def _convolution_gradient(image: Any, weight: Any) -> Any:
    import torch

    weight.requires_grad_()
    torch.nn.functional.conv2d(image, weight, padding=1).pow(2).sum().backward()
    return weight.grad


def basics(device: Any) -> None:
    import torch

    pair = [torch.randn(64, 256), torch.randn(64, 256)]
    compare_call("pointwise operations", _pointwise, pair, device)
    compare_call("sum", lambda x, y: (x + y).sum(1), pair, device)
    compare_call("sort", lambda x, y: x.sort(1)[0], pair, device)
    compare_call(
        "matrix product (cuBLAS)", torch.mm, [_whole_numbers(128, 96), _whole_numbers(96, 64)], device
    )


def require_cudnn(device: Any) -> None:
    """Without cuDNN, torch convolves with slow kernels of its own and says nothing."""
    import torch

    if not torch.backends.cudnn.is_acceptable(torch.zeros(1).to(device)):
        raise RuntimeError("This torch cannot use cuDNN: it was built without it, or does not find it")


def convolution(device: Any) -> None:
    import torch

    layer = [_whole_numbers(4, 8, 16, 16), _whole_numbers(16, 8, 3, 3)]
    # cuDNN may choose Winograd or FFT, which round even whole numbers.
    compare_call("convolution (cuDNN)", torch.nn.functional.conv2d, layer, device, 1e-2)
    compare_call("convolution's gradient (cuDNN)", _convolution_gradient, layer, device, 1e-2)


def fourier(device: Any) -> None:
    import torch

    def transform(x: Any) -> Any:
        # Before 1.8, torch.fft is a function, and complex numbers are pairs.
        return torch.rfft(x, 1) if hasattr(torch, "rfft") else torch.view_as_real(torch.fft.rfft(x))

    compare_call("Fourier transform (cuFFT)", transform, [torch.randn(8, 256)], device)


def half_precision(device: Any, types: Sequence[str]) -> None:
    import torch

    a, b = _whole_numbers(128, 96), _whole_numbers(96, 64)
    for name in types:
        dtype = getattr(torch, name)
        got = torch.mm(a.to(dtype).to(device), b.to(dtype).to(device))
        compare(f"matrix product in {name}", got.float(), a @ b, 2e-2)


def fused_attention(device: Any) -> None:
    """In float16, for which torch picks its fastest kernel that the GPU has."""
    import torch

    inputs = [torch.randn(2, 4, 128, 64).half() for _ in range(3)]
    got = torch.nn.functional.scaled_dot_product_attention(*[tensor.to(device) for tensor in inputs])
    compare("scaled dot-product attention", got, attention(*inputs), 2e-2)


def eager(device: Any) -> None:
    import torch

    basics(device)
    require_cudnn(device)
    convolution(device)
    fourier(device)
    # Asked of the driver, as in `run`. Only Ampere and newer compute in bfloat16, and torch does from 1.10.
    major = int(Driver().in_use()["capability"].partition(".")[0])
    has_bfloat16 = major >= 8 and hasattr(torch.cuda, "is_bf16_supported")
    half_precision(device, ["float16", "bfloat16"] if has_bfloat16 else ["float16"])
    if hasattr(torch.nn.functional, "scaled_dot_product_attention"):
        fused_attention(device)


def torch_jit(device: Any) -> None:
    """What torch itself compiles at run time."""
    import torch

    # From torch 1.11, these plain operations go through NVRTC.
    positive = [torch.rand(4096) * 4 + 0.5]
    compare_call("lgamma and digamma", lambda x: x.lgamma() + x.digamma(), positive, device)
    if torch.__version__.startswith("1."):
        x, y = torch.randn(4096), torch.randn(4096)
        inputs = (x.to(device), y.to(device))
        traced = torch.jit.trace(_pointwise, inputs, check_trace=False)
        # The first calls only profile; the fuser compiles after them.
        results = [traced(*inputs) for _ in range(5)]
        compare("TorchScript's fused kernel", results[-1], _pointwise(x, y))


def nvrtc_kernel(device: Any, target: str) -> str:
    asked, code = nvrtc.find().compile(target)

    def launch(*tensors: Any) -> None:
        Driver().launch(code, BLOCKS, BLOCK, [tensor.data_ptr() for tensor in tensors])

    return compare_kernel(f"the reference kernel from NVRTC ({asked})", launch, device)


def compiled(device: Any) -> str:
    import torch

    x, y = torch.randn(4096), torch.randn(4096)
    # With fullgraph, torch raises where it would otherwise fall back to eager.
    got = torch.compile(_pointwise, fullgraph=True)(x.to(device), y.to(device))
    return compare("torch.compile", got, _pointwise(x, y))


def run(way: str, target: str, extension_path: Optional[str]) -> Dict[str, Any]:
    """On the one GPU that the caller left visible."""
    import torch

    torch.manual_seed(0)
    torch.cuda.init()
    device = torch.device("cuda", 0)
    if way == "eager":
        eager(device)
    elif way == "jit":
        nvrtc_kernel(device, target)
        torch_jit(device)
    elif way == "extensions" and extension_path:
        compare_kernel("the reference extension", extension.load(extension_path).launch, device)
    elif way == "compile":
        compiled(device)
    else:
        raise ValueError(f"cannot run {way}")
    torch.cuda.synchronize()
    # Not asked of torch: 1.13 counts no GPU where CUDA_VISIBLE_DEVICES holds a UUID (pytorch/pytorch#90543).
    return {"gpu": Driver().in_use()}
