"""Which of the caller's variables reach the environment under test."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# With one of these set, a check would pass without having run what it names; or the probe would not start.
_SWITCHES = re.compile(
    r"TORCHDYNAMO_(DISABLE|SUPPRESS_ERRORS)|TORCH_COMPILE_(DISABLE|OVERRIDE_BACKENDS)|TRITON_INTERPRET"
    r"|PYTORCH_JIT|PYTHONSAFEPATH|JAX_DISABLE_JIT"
)
# Settings meant for another Python or torch. An old torch refuses a newer one's PYTORCH_CUDA_ALLOC_CONF, for one.
_OTHER_TORCH = re.compile(
    r"(PYTHON|(PY)?TORCH|TRITON_(?!LIBCUDA_PATH$)|(JAX|XLA|TF|CUPY|BNB|VLLM)_).*"
    r"|CUDA_(FORCE|DISABLE)_PTX_JIT|VIRTUAL_ENV|CONDA_PREFIX"
)
_OTHER_TOOLCHAIN = re.compile(
    r"CUDA_(HOME|PATH)|CUDAHOSTCXX|NVCC_.*|CC|CXX|(C|CXX|CPP|LD)FLAGS|CPATH|C(PLUS)?_INCLUDE_PATH"
)
_PLAN_LIBRARY = re.compile(r"lib(cudart|cublas|cudnn|cupti|nccl|nvJitLink|nvrtc|torch)\.so")


def inherited(environ: Mapping[str, str], *, ours: bool, own_toolchain: bool) -> dict[str, str]:
    """A verdict on a plan is shared with others, so it must not rest on how one user's shell is set up."""
    dropped = [_SWITCHES, *[_OTHER_TORCH] * ours, *[_OTHER_TOOLCHAIN] * own_toolchain]
    variables = {
        name: value for name, value in environ.items() if not any(kind.fullmatch(name) for kind in dropped)
    }
    return variables | {"PYTHONNOUSERSITE": "1"} if ours else variables


def drop_other_cuda(variables: dict[str, str], prefix: Path) -> list[str]:
    """Take the folders that would shadow the libraries in `prefix` out of LD_LIBRARY_PATH, and name them."""
    folders = variables.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    shadowing = [item for item in folders if not Path(item).is_relative_to(prefix) and _shadows(item)]
    if shadowing:
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(item for item in folders if item not in shadowing)
    return shadowing


def add_nvidia_wheels(variables: dict[str, str], prefix: Path) -> None:
    """Put their libraries on the loader's path, as the plan's commands do for a package that does not find them."""
    name, pattern = (
        ("PATH", "Lib/site-packages/nvidia/*/bin")
        if os.name == "nt"
        else ("LD_LIBRARY_PATH", "lib/*/site-packages/nvidia/*/lib")
    )
    folders = [*map(str, sorted(prefix.glob(pattern))), variables.get(name, "")]
    variables[name] = os.pathsep.join(filter(None, folders))


def _shadows(folder: str) -> bool:
    with suppress(OSError):
        names = os.listdir(folder)
        # The driver may be found nowhere else.
        return "libcuda.so.1" not in names and any(map(_PLAN_LIBRARY.match, names))
    return False
