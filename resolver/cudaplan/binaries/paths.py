"""Find the libraries in whatever a path names: a file, an archive or a folder."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cudaplan.binaries.archives import (
    EXPANSION_LIMIT,
    is_archive,
    is_library,
    members,
    read_member,
    reading,
)
from cudaplan.binaries.distributions import Distribution
from cudaplan.binaries.formats import SIGNATURES
from cudaplan.binaries.library import BinaryError, Library, open_file, read_open_library
from cudaplan.errors import OutsideError, shown

_METADATA = re.compile(r"(?:^|site-packages/)([^/]+\.dist-info)/METADATA$")


@dataclass(frozen=True, kw_only=True)
class Contents:
    libraries: tuple[Library, ...]
    """Those that hold GPU code, by path."""
    unreadable: tuple[BinaryError, ...] = ()
    """Damaged libraries inside a folder or an archive: one of them does not hide the rest."""
    distribution: Distribution | None = None
    """The package that a wheel or a conda package holds."""

    @property
    def torch(self) -> Library | None:
        """The library with torch's own kernels. Where it is split, the part that has the list."""
        parts = [library for library in self.libraries if library.is_torch]
        return max(parts, key=lambda part: (bool(part.declared), sum(part.units.values())), default=None)

    @property
    def extensions(self) -> tuple[Library, ...]:
        return tuple(library for library in self.libraries if library.is_extension)


def read_path(path: str | os.PathLike[str], *, limit: int = EXPANSION_LIMIT) -> Contents:
    """Read a library, a wheel, a conda package, or every library under a folder such as an environment."""
    path = os.fspath(path)
    packages: set[Distribution | None] = set()

    def wanted(member: str) -> bool:
        if match := _METADATA.search(member):
            packages.add(Distribution.of(match[1]))
        return is_library(member)

    found = list(_folder(path) if os.path.isdir(path) else _file(path, wanted, limit))
    found.sort(key=lambda item: item.path)
    return Contents(
        libraries=tuple(item for item in found if isinstance(item, Library) and item.units),
        unreadable=tuple(item for item in found if isinstance(item, BinaryError)),
        distribution=packages.pop() if len(packages) == 1 else None,
    )


def _file(path: str, wanted: Callable[[str], bool], limit: int) -> Iterator[Library | BinaryError]:
    with open_file(path) as file:
        if not is_archive(file.read(4)):
            yield read_open_library(file, path)
            return
        try:
            with reading(path):
                for name, stream in members(file, path, wanted, limit):
                    try:
                        yield read_member(stream, f"{path}!{name}")
                    except BinaryError as error:
                        yield error
        except OSError as error:
            raise OutsideError(
                f"cannot unpack {shown(path, 300)} into the temporary folder: {error}"
            ) from None


def _folder(root: str) -> Iterator[Library | BinaryError]:
    closed: list[OSError] = []
    paths = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(root, onerror=closed.append)
        for name in filter(is_library, names)
    ]
    yield from (BinaryError(error.filename, (error.strerror or "").lower()) for error in closed)
    seen = set()
    # A library has several names (libx.so, libx.so.1); the real file's is the one to show.
    for path in sorted(paths, key=lambda path: (os.path.islink(path), path)):
        real = os.path.realpath(path)
        if real in seen or not os.path.isfile(real):
            continue
        seen.add(real)
        try:
            with open_file(path) as file:
                if file.read(4).startswith(SIGNATURES):
                    yield read_open_library(file, path)
        except BinaryError as error:
            yield error
