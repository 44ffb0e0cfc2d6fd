"""Each package must install and load: a file for the Python, a glibc that is new enough, a CUDA build."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model import details
from cudaplan.model.artifact import Artifact
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.model.versions import Python, matches


def has_python(artifact: Artifact, python: Python | None) -> bool:
    if python and artifact.pythons:
        return python in artifact.pythons and _admits(artifact.requires_python, python)
    # An abi3 wheel does not load in a free-threaded Python.
    is_abi3 = (
        artifact.requires_python is not None and artifact.os is not None and artifact.torch_abi != "none"
    )
    return not python or (
        _admits(artifact.requires_python, python) and not (python.free_threaded and is_abi3)
    )


@lru_cache(maxsize=1024)
def _admits(allowed: SpecifierSet | None, python: Python) -> bool:
    """For a late patch release, which is what people install."""
    return matches(allowed, Version(f"{python.number}.20"))


def glibc_suffices(glibc: Version | None, needed: Version | None) -> bool:
    return not glibc or not needed or glibc >= needed


def python_fits(artifact: Artifact, python: Python | None) -> Iterator[Issue]:
    if python and not has_python(artifact, python):
        yield Issue(
            "no_such_build", "no", ("eager",), details.PythonNotBuilt(artifact, python), artifact.name
        )


def is_released(artifact: Artifact, as_of: str | None) -> Iterator[Issue]:
    if as_of and artifact.released and artifact.released > as_of:
        yield Issue("no_such_build", "no", ("eager",), details.ReleasedLater(artifact, as_of), artifact.name)


def loads(artifact: Artifact, stack: Stack) -> Iterator[Issue]:
    if artifact.cpu_only:
        yield Issue("cpu_only_build", "no", WAYS, details.CpuOnly(artifact), artifact.name)
    if stack.glibc and not glibc_suffices(stack.glibc, artifact.glibc):
        too_old = details.GlibcTooOld(artifact, stack.glibc)
        yield Issue("glibc_too_old", "no", WAYS, too_old, artifact.name, source=artifact.reference)
