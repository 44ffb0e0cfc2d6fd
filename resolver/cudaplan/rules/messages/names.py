"""What messages call things."""

from packaging.version import Version

from cudaplan.model.artifact import Artifact
from cudaplan.model.details import FutureBuild

Words = tuple[str, str | None]
"""A message and its fix."""


def label(binary: Artifact | FutureBuild) -> str:
    if isinstance(binary, FutureBuild):
        if binary.arch_list:
            return f"An extension built with the arch list {binary.arch_list}"
        return f"An extension built on {', '.join(built.sm for built in binary.built_on)} with no arch list"
    if binary.name != "torch":
        return f"{binary.name} {binary.full_version}" if binary.version else binary.name
    name = f"torch {binary.version}" if binary.version else "This torch"
    return f"{name} (CUDA {binary.cuda})" if binary.cuda else name


def named(name: str, version: Version | None) -> str:
    return f"{name} {version}" if version else name
