"""Which torch and other GPU packages run on these GPUs, and how to install them.

The names in `__all__` are the public interface; every module in this package is internal.
"""

from cudaplan.errors import CudaplanError, FileRefusedError, InputError
from cudaplan.library import diagnose, port, resolve, to_file
from cudaplan.model.answer import (
    Alternative,
    Answer,
    CondaPart,
    Finding,
    GpuSupport,
    Plan,
    PlanComponent,
    Prerequisite,
    Request,
)
from cudaplan.serialize import to_dict

__all__ = [
    "Alternative",
    "Answer",
    "CondaPart",
    "CudaplanError",
    "FileRefusedError",
    "Finding",
    "GpuSupport",
    "InputError",
    "Plan",
    "PlanComponent",
    "Prerequisite",
    "Request",
    "diagnose",
    "port",
    "resolve",
    "to_dict",
    "to_file",
]

__version__ = "1.1.0"
