"""The nvcc, compiler and arch list that torch.utils.cpp_extension would pick in this shell."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudaplan.text import decode

_TIMEOUT_SECONDS = 20


def toolchain_facts(environ: Mapping[str, str], prefix: Path, system: str) -> Iterator[dict[str, str]]:
    # Activating an environment puts its own programs first.
    path = os.pathsep.join([str(prefix / "bin"), environ.get("PATH", "")])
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


def _nvcc(environ: Mapping[str, str], path: str) -> str | None:
    """torch's order: CUDA_HOME, CUDA_PATH, the nvcc on PATH, then the usual folder."""
    if home := environ.get("CUDA_HOME") or environ.get("CUDA_PATH"):
        return shutil.which("nvcc", path=os.path.join(home, "bin"))
    return shutil.which("nvcc", path=path) or shutil.which("nvcc", path="/usr/local/cuda/bin")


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
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return decode(done.stdout)
