"""What a wheel or a source distribution says of itself, read without running any of it."""

import re
import tarfile
import zipfile
from typing import IO, NamedTuple

from packaging.metadata import parse_email

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA|[^/]+/PKG-INFO")
_PACKAGING = re.compile(
    r"\.(dist|egg)-info/|(^|/)(setup\.\w+|pyproject\.toml|PKG-INFO|README|LICEN[SC]E|MANIFEST)"
)
_MOST_METADATA = 1 << 22
# A placeholder is far smaller, so the rest of a larger archive need not be fetched.
_ENOUGH_CODE = 1 << 16


class Contents(NamedTuple):
    requires_python: str | None
    requires: tuple[str, ...]
    summary: str
    code_bytes: int
    """The size of all but the packaging files; a lower bound where that is large."""


def read_contents(file: IO[bytes], filename: str) -> Contents | None:
    metadata, size = _from_zip(file) if filename.endswith((".whl", ".zip")) else _from_tar(file)
    if not metadata:
        return None
    fields, _ = parse_email(metadata)
    requires = tuple(fields.get("requires_dist", ()))
    return Contents(fields.get("requires_python"), requires, fields.get("summary", ""), size)


def _from_zip(file: IO[bytes]) -> tuple[bytes, int]:
    with zipfile.ZipFile(file) as archive:
        size = sum(item.file_size for item in archive.infolist() if not _PACKAGING.search(item.filename))
        name = next(filter(_METADATA.fullmatch, archive.namelist()), None)
        return archive.open(name).read(_MOST_METADATA) if name else b"", size


def _from_tar(file: IO[bytes]) -> tuple[bytes, int]:
    metadata, size = b"", 0
    with tarfile.open(fileobj=file, mode="r|*") as archive:
        for member in archive:
            if _METADATA.fullmatch(member.name) and (stream := archive.extractfile(member)):
                metadata = stream.read(_MOST_METADATA)
            elif not _PACKAGING.search(member.name):
                size += member.size
            if metadata and size > _ENOUGH_CODE:
                break
    return metadata, size
