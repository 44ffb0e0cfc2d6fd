"""The nvcc, compiler and arch list that torch.utils.cpp_extension would pick in this shell."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudaplan.model.linking import IncompleteToolkit

_TIMEOUT_SECONDS = 20


def toolchain_facts(environ: Mapping[str, str], prefix: Path, system: str) -> Iterator[dict[str, str]]:
    path = _search_path(environ, prefix)
    if release := re.search(r"release (\d+\.\d)", output_of(_nvcc(environ, path), "--version")):
        yield {"nvcc": release[1]}
    if system == "windows":
        if version := re.search(r"\b(19\.\d\d)\.\d+", output_of(shutil.which("cl", path=path))):
            yield {"msvc": version[1]}
    else:
        compiler = _compiler(environ, prefix, path)
        is_gcc = "Free Software Foundation" in output_of(compiler, "--version")
        if is_gcc and (
            version := re.match(r"\d+(?:\.\d+)*", output_of(compiler, "-dumpfullversion", "-dumpversion"))
        ):
            yield {"gcc": version[0]}
    if arch_list := environ.get("TORCH_CUDA_ARCH_LIST"):
        yield {"arch_list": arch_list}


def cuda_home(environ: Mapping[str, str], path: str) -> str | None:
    """torch's order: CUDA_HOME, CUDA_PATH, two folders above the nvcc on PATH, then the usual folder."""
    if home := environ.get("CUDA_HOME") or environ.get("CUDA_PATH"):
        return home
    nvcc = shutil.which("nvcc", path=path) or shutil.which("nvcc", path="/usr/local/cuda/bin")
    return os.path.dirname(os.path.dirname(nvcc)) if nvcc else None


def incomplete_toolkit(environ: Mapping[str, str], prefix: Path) -> IncompleteToolkit | None:
    """An nvcc on PATH that is a link or a wrapper script leads torch to a folder with no toolkit in it."""
    path = _search_path(environ, prefix)
    home = cuda_home(environ, path)
    missing = tuple(_missing_parts(Path(home), environ, prefix)) if home else ()
    if not home or not missing:
        return None
    nvcc = _nvcc(environ, path) or shutil.which("nvcc", path=path)
    top = re.search(r"(?m)^#\$ TOP=(.+)$", output_of(nvcc, "--dryrun", "-x", "cu", "-E", os.devnull))
    real = os.path.normpath(top[1]) if top else None
    is_whole = real and not any(_missing_parts(Path(real), environ, prefix))
    return IncompleteToolkit(home=home, missing=missing, real_home=real if is_whole else None)


def _missing_parts(home: Path, environ: Mapping[str, str], prefix: Path) -> Iterator[str]:
    """Debian and conda keep some parts outside `home`, where the compiler finds them by itself."""

    def listed(*names: str) -> list[Path]:
        return [
            Path(folder) for name in names for folder in environ.get(name, "").split(os.pathsep) if folder
        ]

    if not shutil.which("nvcc", path=home / "bin"):
        yield "bin/nvcc"
    headers = [home / "include", *home.glob("targets/*/include"), Path("/usr/include")]
    if not any(
        (folder / "cuda_runtime.h").exists() for folder in headers + listed("CPATH", "CPLUS_INCLUDE_PATH")
    ):
        yield "include/cuda_runtime.h"
    if any(home.glob("lib*/libcudart.so")) or any(home.glob("lib/**/cudart.lib")):
        return
    compiler = _compiler(environ, prefix, _search_path(environ, prefix))
    if not os.path.isabs(output_of(compiler, "-print-file-name=libcudart.so")):
        yield "lib/x64/cudart.lib" if os.name == "nt" else "lib64/libcudart.so"


def _search_path(environ: Mapping[str, str], prefix: Path) -> str:
    """Activating an environment puts its own programs first."""
    return os.pathsep.join([str(prefix / "bin"), environ.get("PATH", "")])


def _nvcc(environ: Mapping[str, str], path: str) -> str | None:
    home = cuda_home(environ, path)
    return shutil.which("nvcc", path=os.path.join(home, "bin")) if home else None


def _compiler(environ: Mapping[str, str], prefix: Path, path: str) -> str | None:
    """CXX, which may start with a wrapper such as ccache. Activating conda sets it to conda's own compiler."""
    named = [word for word in environ.get("CXX", "").split() if not word.startswith("-")]
    from_conda = [str(found) for found in prefix.glob("bin/*-conda-linux-gnu-c++")]
    return shutil.which((named or from_conda or ["c++"])[-1], path=path)


def output_of(program: str | None, *arguments: str) -> str:
    if not program:
        return ""
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT_SECONDS,
            encoding="utf-8",
            errors="replace",
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout
