"""Each package must install and load: a file for the Python, a glibc that is new enough, a CUDA build."""

from collections.abc import Iterator

from packaging.version import Version

from cudaplan.model import details
from cudaplan.model.artifact import Artifact
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.model.versions import Python


def has_python(artifact: Artifact, python: Python | None) -> bool:
    return not python or not artifact.pythons or python in artifact.pythons


def glibc_suffices(glibc: Version | None, needed: Version | None) -> bool:
    return not glibc or not needed or glibc >= needed


def python_fits(artifact: Artifact, python: Python | None) -> Iterator[Issue]:
    if python and not has_python(artifact, python):
        yield Issue(
            "no_such_build", "no", ("eager",), details.PythonNotBuilt(artifact, python), artifact.name
        )


def loads(artifact: Artifact, stack: Stack) -> Iterator[Issue]:
    if artifact.cpu_only:
        yield Issue("cpu_only_build", "no", WAYS, details.CpuOnly(artifact), artifact.name)
    if stack.glibc and not glibc_suffices(stack.glibc, artifact.glibc):
        too_old = details.GlibcTooOld(artifact, stack.glibc)
        yield Issue("glibc_too_old", "no", WAYS, too_old, artifact.name, source=artifact.reference)
