"""The version.py of torch and its companions, which says what a package was built for. It is never run."""

import re
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from cudaplan.model.versions import parse_cuda

_ASSIGNMENT = re.compile(r"""^(__version__|cuda|hip)\b[^=\n]*= *['"]([^'"\n]+)""", re.MULTILINE)


class VersionFile(NamedTuple):
    release: Version | None
    """Without what follows the numbers: `1.8.0a0+56b43f4` is 1.8.0. None if the file gives no version."""
    prerelease: bool
    """A nightly, or a build from source: its code need not be that of the published release."""
    cuda: Version | None
    rocm: bool


def read_version_file(text: str) -> VersionFile:
    values = dict(_ASSIGNMENT.findall(text))
    public, _, local = values.get("__version__", "").partition("+")
    try:
        version = Version(public)
    except InvalidVersion:
        version = None
    return VersionFile(
        release=version and Version(version.base_version),
        prerelease=bool(version and version.is_prerelease),
        cuda=_cuda(values.get("cuda", ""), local),
        rocm="hip" in values,
    )


def _cuda(stated: str, local: str) -> Version | None:
    """torch states its CUDA; a companion has it only in its version, as in `0.15.2+cu118`."""
    match = re.match(r"[0-9]+\.[0-9]", stated) or re.match(r"cu[0-9]+", local)
    try:
        return parse_cuda(match[0]) if match else None
    except ValueError:
        return None
