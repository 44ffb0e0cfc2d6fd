"""What one library holds."""

import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO

from packaging.version import Version

from cudaplan.binaries import fatbin
from cudaplan.binaries.formats import SIGNATURES, Span, read_layout
from cudaplan.binaries.units import general_targets, majority_targets
from cudaplan.errors import InputError, shown
from cudaplan.model.hardware import Target

TORCH_LINK = re.compile(r"(lib)?(torch|c10|caffe2)[._]")
"""The names by which an extension links to torch."""
_TORCH_LIBRARY = re.compile(r"(lib)?(torch|torch_cuda(_cpp|_cu)?|caffe2_gpu)\.(so|dll)(\.[0-9.]+)?")
_GENCODE_START = b"-gencode;arch=compute_"
_GENCODE = re.compile(rb"(?:-gencode;arch=compute_[0-9]+[af]?,code=(?:sm|compute)_[0-9]{2,3}[af]?;?)+")
_BLOCK = 1 << 22
_LONGEST_GENCODE = 1 << 13


class BinaryError(InputError):
    """A file is missing, damaged, too big or of another kind. The message names it."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{shown(path, 300)}: {reason}")
        self.path = path
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class Library:
    """The GPU code of one file. A unit is what one source file was compiled to."""

    path: str
    """Inside an archive, `archive!member`."""
    units: dict[frozenset[Target], int] = field(default_factory=dict)
    """How many units hold each set of targets. Empty for a file with no GPU code."""
    embedded: dict[frozenset[Target], int] = field(default_factory=dict)
    """Those of `units` that lie among its constants, outside the section for GPU code."""
    entries: dict[Target, int] = field(default_factory=dict)
    """How many entries there are for each target, as cuobjdump lists them."""
    declared: tuple[Target, ...] = ()
    """torch's own -gencode list. Only torch's CUDA library has one."""
    needed: tuple[str, ...] = ()
    """The libraries that it links to."""
    glibc: Version | None = None
    """The newest glibc whose symbols it uses."""
    ptx_isa: Version | None = None
    """The newest version of its PTX."""

    @property
    def targets(self) -> tuple[Target, ...]:
        """Those of the library as a whole: torch's own list, or else the targets of its general kernels."""
        if self.is_torch:
            # torch 1.0 has no list, and its vendor kernels span more GPUs than its own.
            return self.declared or majority_targets(self.units)
        return general_targets(self.section_units or self.embedded)

    @property
    def section_units(self) -> Counter[frozenset[Target]]:
        return Counter(self.units) - Counter(self.embedded)

    @property
    def partial(self) -> tuple[Target, ...]:
        """The other targets, which only some kernels have."""
        return tuple(sorted(self.entries.keys() - set(self.targets)))

    def units_with(self, target: Target) -> int:
        return sum(count for targets, count in self.units.items() if target in targets)

    @property
    def name(self) -> str:
        return file_name(self.path)

    @property
    def is_torch(self) -> bool:
        """Whether these are torch's own kernels."""
        return is_torch_library(self.path)

    @property
    def is_extension(self) -> bool:
        """Whether it was built against torch, and is no part of it."""
        ours = re.match(r"(lib)?(torch_(cuda|nvshmem|python|cpu)|torch\.|c10|caffe2)", self.name)
        return not ours and any(map(TORCH_LINK.match, self.needed))

    @property
    def cuda_major(self) -> int | None:
        """That of the CUDA libraries that it links to; unknown where they are linked in."""
        return cuda_major_of(self.needed)


def cuda_major_of(linked: Iterable[str]) -> int | None:
    """From the name of the CUDA runtime or cuBLAS, the two that are numbered as CUDA is."""
    for name in linked:
        match = re.match(r"libcu(?:dart|blas)(?:[-.]\w+)?\.so\.([0-9]+)", name)
        if match := match or re.match(r"(?i)cu(?:dart|blas)64_(1[0-9]|[89])", name):
            return int(match[1])
    return None


def file_name(path: str) -> str:
    return re.split(r"[/\\!]", path)[-1]


def is_torch_library(path: str) -> bool:
    return bool(_TORCH_LIBRARY.fullmatch(file_name(path)))


def open_file(path: str) -> IO[bytes]:
    """Open a regular file; a pipe or a device would block, or never end."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise BinaryError(path, "it is not a regular file")
        return open(path, "rb")
    except OSError as error:
        raise BinaryError(path, (error.strerror or str(error)).lower()) from None


def read_library(path: str | os.PathLike[str]) -> Library:
    """Read a .so, .pyd, .dll, object file, program or fat binary."""
    with open_file(os.fspath(path)) as file:
        return read_open_library(file, os.fspath(path))


def read_open_library(file: IO[bytes], path: str) -> Library:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if not file.read(4).startswith(SIGNATURES):
        raise BinaryError(path, "it is not a library, wheel or conda package" if size else "it is empty")
    try:
        layout = read_layout(file, size)
        units = [
            unit for span in layout.gpu_code for unit in fatbin.section_units(file, *span) if unit.entries
        ]
        declared = _gencode(file, layout.constants) if units and is_torch_library(path) else ()
        # torch's own list settles what it supports, which saves a search through its constants.
        constants = () if declared else layout.constants
        embedded = [unit for span in constants for unit in fatbin.embedded_units(file, *span) if unit.entries]
    except NotImplementedError as error:
        raise BinaryError(path, str(error)) from None
    except ValueError as error:
        raise BinaryError(path, f"it is truncated or corrupt: {error}") from None
    units += embedded
    entries = Counter(target for unit in units for target in unit.entries.elements())
    major, minor = max((unit.ptx_isa for unit in units), default=(0, 0))
    return Library(
        path=path,
        units=dict(Counter(frozenset(unit.entries) for unit in units)),
        embedded=dict(Counter(frozenset(unit.entries) for unit in embedded)),
        entries=dict(sorted(entries.items())),
        declared=declared,
        needed=layout.needed,
        glibc=layout.glibc,
        ptx_isa=Version(f"{major}.{minor}") if major else None,
    )


def _gencode(file: IO[bytes], spans: tuple[Span, ...]) -> tuple[Target, ...]:
    for start, end in spans:
        file.seek(start)
        if targets := find_gencode(file, end - start):
            return targets
    return ()


def find_gencode(stream: IO[bytes], size: int = sys.maxsize) -> tuple[Target, ...]:
    """The nvcc flags that torch keeps for `torch.__config__.show()`. Reading stops once they are found."""
    window = b""
    while True:
        block = stream.read(min(_BLOCK, size))
        size -= len(block)
        window = window[-_LONGEST_GENCODE:] + block
        place = window.find(_GENCODE_START)
        # A list near the window's end may go on in the next block.
        whole = place >= 0 and (not block or place < len(window) - _LONGEST_GENCODE)
        if whole and (match := _GENCODE.search(window, place)):
            return tuple(sorted(set(map(Target.parse, re.findall(r"code=(\w+)", match[0].decode())))))
        if not block:
            return ()
