"""What the environment holds, as its Python and its torch say."""

# ruff: noqa: UP006, UP035 (this runs on Python 3.6)
import importlib.util
import os
import platform
import sys
import sysconfig
from typing import Any, Dict, List


def interpreter() -> Dict[str, Any]:
    """Before anything is imported, so that a broken package can still be read."""
    return {
        "python": platform.python_version() + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "sites": [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")],
        "has_torch": has_torch(),
        "has_cache_prefix": hasattr(sys, "pycache_prefix"),
    }


def import_modules(modules: List[str], after_torch: bool) -> Dict[str, Any]:
    """A package that links to torch's libraries may rely on its user to have imported torch."""
    for name in ["torch"] * after_torch + modules:
        importlib.import_module(name)
    return {}


def has_torch() -> bool:
    spec = importlib.util.find_spec("torch")
    # An uninstall can leave a bare folder, which Python would import.
    return spec is not None and spec.origin not in (None, "namespace")


def describe() -> Dict[str, Any]:
    import torch

    if (torch.arange(4.0) * 2).tolist() != [0, 2, 4, 6]:
        raise RuntimeError("torch computes wrong results on the CPU")
    # With a NumPy that torch was not built for, the import only warns, and the first exchange fails.
    if importlib.util.find_spec("numpy") and torch.from_numpy(torch.ones(2).numpy()).tolist() != [1, 1]:
        raise RuntimeError("torch cannot exchange arrays with NumPy")
    return {
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "folder": os.path.dirname(torch.__file__),
        "libraries": loaded_libraries(),
    }


def loaded_libraries() -> List[str]:
    """The files that this process has mapped, where the system says: what the loader really chose."""
    try:
        with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
            rows = [line.rstrip("\n").split(None, 5) for line in maps]
    except OSError:
        return []
    return sorted({row[5] for row in rows if len(row) == 6 and ".so" in os.path.basename(row[5])})
