"""Walk the headers of NVIDIA's fat binaries. The code itself is skipped, so nothing is decompressed."""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from cudaplan.model.hardware import Capability, Target

MAGIC = struct.pack("<I", 0xBA55ED50)

# Magic, version, header size, size of the entries.
_CONTAINER = struct.Struct("<4sHHQ")
# Kind, header size, payload size, the minor and major of a PTX entry's ISA, target, flags.
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _MACHINE_CODE = 1, 2
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
_LONGEST_PADDING = 1 << 16
# With the only version and header size that nvcc writes, so that other constants seldom match.
_EMBEDDED_START = MAGIC + struct.pack("<HH", 1, _CONTAINER.size)
_SEARCH_BLOCK = 1 << 16


class Unit(NamedTuple):
    """One container: what one source file was compiled to."""

    entries: Counter[Target]
    ptx_isa: tuple[int, int]
    """The newest among its PTX entries; (0, 0) where it has none."""


def section_units(file: IO[bytes], start: int, end: int) -> Iterator[Unit]:
    """The containers of a section that holds nothing else."""
    while (start := _skip_padding(file, start, end)) < end:
        unit, start = _container(file, start, end)
        yield unit


def embedded_units(file: IO[bytes], start: int, end: int) -> Iterator[Unit]:
    """The containers that lie among other constants, where TensorFlow keeps most of its kernels."""
    while end - start >= _CONTAINER.size:
        file.seek(start)
        place = file.read(min(_SEARCH_BLOCK, end - start)).find(_EMBEDDED_START)
        if place < 0:
            start += _SEARCH_BLOCK - len(_EMBEDDED_START)
            continue
        try:
            unit, start = _container(file, start + place, end)
        except ValueError:
            start += place + len(_EMBEDDED_START)
        else:
            yield unit


def _container(file: IO[bytes], start: int, end: int) -> tuple[Unit, int]:
    """The unit at `start`, and where it ends."""
    magic, _, header, size = _unpack(_CONTAINER, file, start, end)
    if magic != MAGIC or header < _CONTAINER.size or start + header + size > end:
        raise ValueError(f"no valid fat binary at byte {start}")
    entries = list(_entries(file, start + header, start + header + size))
    isa = max((version for target, version in entries if target.ptx), default=(0, 0))
    return Unit(Counter(target for target, _ in entries), isa), start + header + size


def _entries(file: IO[bytes], start: int, end: int) -> Iterator[tuple[Target, tuple[int, int]]]:
    while start < end:
        kind, header, size, minor, major, number, flags = _unpack(_ENTRY, file, start, end)
        if header < _ENTRY.size or start + header + size > end:
            raise ValueError(f"no valid fat binary entry at byte {start}")
        # Other kinds, such as the IR for link-time optimisation, are not loaded by the driver.
        if kind in (_PTX, _MACHINE_CODE):
            if not 10 <= number < 1000:
                raise ValueError(f"the fat binary entry at byte {start} names no GPU")
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            yield Target(kind == _PTX, Capability(*divmod(number, 10)), suffix), (major, minor)
        start += header + size


def _skip_padding(file: IO[bytes], start: int, end: int) -> int:
    """Linkers align containers with zeros."""
    size = 64
    while start < end:
        file.seek(start)
        block = file.read(min(size, end - start))
        if not block:
            raise ValueError(f"it ends at byte {start}, inside its GPU code")
        rest = block.lstrip(b"\0")
        start += len(block) - len(rest)
        if rest:
            break
        size = _LONGEST_PADDING
    return start


def _unpack(layout: struct.Struct, file: IO[bytes], start: int, end: int) -> tuple[Any, ...]:
    file.seek(start)
    data = file.read(min(layout.size, end - start))
    if len(data) < layout.size:
        raise ValueError(f"the fat binary header at byte {start} is cut short")
    return layout.unpack(data)
