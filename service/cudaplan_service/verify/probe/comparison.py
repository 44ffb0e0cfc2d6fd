"""The inputs of the reference kernel, its answer on the CPU, and the comparison of any result with the CPU's."""

# ruff: noqa: UP035 (this runs on Python 3.6)
from typing import Any, Callable, Sequence

BLOCK = 128  # REFERENCE_BLOCK in reference.cuh
BLOCKS = 64


# Beside the task. Each check is written as it passes, so that a crash loses none.
JOURNAL = "checks.txt"


class WrongResultError(Exception):
    pass


class NotApplicableError(Exception):
    """The check cannot be made here, through no fault of the environment."""


def compare(name: str, got: Any, wanted: Any, tolerance: float = 1e-4) -> str:
    """Raise unless `got` is within `tolerance` of `wanted`, as a share of the largest wanted value.

    Each is a torch tensor or a NumPy array.
    """
    if tuple(got.shape) != tuple(wanted.shape):
        raise WrongResultError(f"{name} has the shape {tuple(got.shape)}; the CPU's is {tuple(wanted.shape)}")
    values, references = _values(got), _values(wanted)
    limit = tolerance * max(map(abs, references))
    # Counting the right values, not the wrong ones, makes a NaN wrong.
    right = sum(abs(value - reference) <= limit for value, reference in zip(values, references))  # noqa: B905
    if right != len(values):
        raise WrongResultError(
            f"{name} differs from the CPU in {len(values) - right} of {len(values)} values"
        )
    print(f"{name}: {len(values)} values agree with the CPU", flush=True)
    with open(JOURNAL, "a", encoding="utf-8") as journal:
        print(name, file=journal)
    return name


def _values(array: Any) -> Sequence[float]:
    # Copied first, so that the comparison itself runs no GPU code.
    values: Sequence[float] = (
        (array.detach().cpu() if hasattr(array, "detach") else array).reshape(-1).tolist()
    )
    return values


def compare_call(
    name: str, function: Callable[..., Any], inputs: Sequence[Any], device: Any, tolerance: float = 1e-4
) -> str:
    """Call `function` on the CPU and on `device`, and compare."""
    wanted = function(*[tensor.clone() for tensor in inputs])
    got = function(*[tensor.clone().to(device) for tensor in inputs])
    return compare(name, got, wanted, tolerance)


def attention(query: Any, key: Any, value: Any) -> Any:
    """In float32, for tensors of the shape (batch, heads, length, width)."""
    query, key, value = query.float(), key.float(), value.float()
    return (query @ key.transpose(-1, -2) / query.shape[-1] ** 0.5).softmax(-1) @ value


def expected(x: Any, y: Any) -> Any:
    return x.sin().view(BLOCKS, BLOCK).flip(1).reshape(-1) * y + 1


def compare_kernel(name: str, launch: Callable[[Any, Any, Any], None], device: Any) -> str:
    """Run the reference kernel through `launch(x, y, out)`. `out` starts as NaN, so doing nothing fails."""
    import torch

    x, y = torch.randn(BLOCKS * BLOCK), torch.randn(BLOCKS * BLOCK)
    out = torch.full((BLOCKS * BLOCK,), float("nan")).to(device)
    inputs = x.clone().to(device), y.clone().to(device)
    launch(inputs[0], inputs[1], out)
    return compare(name, out, expected(x, y))
