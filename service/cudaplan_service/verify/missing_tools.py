"""Recognise a missing tool in a compiler's output. That is this machine's fault, and says nothing of the plan."""

import re
from typing import NamedTuple

from cudaplan.errors import OutsideError


class _Signature(NamedTuple):
    pattern: str
    message: str
    of_toolchain: bool = True
    """Whether a plan that installs its own toolchain should have supplied it."""


_SIGNATURES = (
    _Signature(
        r"Failed to find C compiler", "There is no C compiler here. Triton needs gcc, on PATH or in CC."
    ),
    _Signature(r"No working C\+\+ compiler", "There is no C++ compiler here. torch.compile needs g++."),
    _Signature(
        r"Python\.h(: No such file|' file not found)",
        "There is no Python.h here. Install this Python's headers (python3-dev, python3-devel).",
    ),
    _Signature(
        r"\b(cuda_runtime(_api)?|cublas\w*|cusparse|cusolver\w*)\.h(: No such file|' file not found)",
        "There is no whole CUDA toolkit here: this one lacks headers that torch's own include.",
    ),
    _Signature(
        r"cannot find -lcuda\b|libcuda\.so cannot found|No such file or directory: '(/sbin/)?ldconfig'",
        "There is no libcuda.so here that Triton can link to. Make a link of that name to the driver's "
        "libcuda.so.1, and name its folder in TRITON_LIBCUDA_PATH.",
        of_toolchain=False,
    ),
)


def raise_if_tool_missing(output: str, *, own_toolchain: bool) -> None:
    for signature in _SIGNATURES:
        if not (own_toolchain and signature.of_toolchain) and re.search(signature.pattern, output):
            raise OutsideError(signature.message)
