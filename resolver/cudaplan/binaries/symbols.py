"""What the dynamic loader reads of an ELF file: the libraries that it needs, where to look, and its symbols."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from cudaplan.binaries.library import BinaryError, open_file

# From elf.h.
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_GLOBAL = 1
_MOST_ENTRIES = 4096


@dataclass(frozen=True, kw_only=True)
class SharedObject:
    path: str
    machine: str
    soname: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    """Searched before LD_LIBRARY_PATH. The loader ignores it where there is a `runpath`, so it is then empty."""
    runpath: tuple[str, ...]
    """Searched after LD_LIBRARY_PATH."""
    needed_versions: dict[str, tuple[str, ...]]
    """For each needed library, such as libstdc++.so.6, the versions that it must define: GLIBCXX_3.4.29."""
    versions: frozenset[str]
    symbol_table: tuple[int, int]
    string_table: tuple[int, int]

    @cached_property
    def imports(self) -> frozenset[str]:
        """The symbols that another library must define. Weak ones may stay undefined."""
        return frozenset(self._symbols(defined=False))

    @cached_property
    def exports(self) -> frozenset[str]:
        return frozenset(self._symbols(defined=True))

    def _symbols(self, defined: bool) -> Iterator[str]:
        # pyelftools would take seconds for the 100,000 symbols of a torch.
        table, strings = _read(self.path, self.symbol_table), _read(self.path, self.string_table) + b"\0"
        for name, info, section in struct.iter_unpack("<IBxH16x", table[: len(table) // 24 * 24]):
            if name and (info >> 4 and section if defined else info >> 4 == _GLOBAL and not section):
                yield _string(strings, name)


def read_shared_object(path: str) -> SharedObject | None:
    """None for a file that is not a 64-bit little-endian ELF file. Raises BinaryError for a damaged one."""
    from elftools.elf.elffile import ELFFile

    with open_file(path) as file:
        if file.read(6) != b"\x7fELF\2\1":
            return None
        try:
            return _shared_object(ELFFile(file), path)
        # pyelftools lets errors of many kinds out when a header points at nonsense.
        except Exception:
            raise BinaryError(path, "it is truncated or corrupt: its ELF headers cannot be read") from None


def _shared_object(elf: Any, path: str) -> SharedObject:
    headers = []
    for index in range(elf.num_sections()):
        elf.stream.seek(elf["e_shoff"] + index * elf["e_shentsize"])
        headers.append(elf.structs.Elf_Shdr.parse_stream(elf.stream))
    index_of = {header.sh_type: index for index, header in enumerate(headers)}

    def span(index: int | None) -> tuple[int, int]:
        offset, size = (0, 0) if index is None else (headers[index].sh_offset, headers[index].sh_size)
        if offset + size > elf.stream_len:
            raise ValueError("a section reaches past the end")
        return offset, size

    def version_entries(kind: str) -> Iterator[tuple[Any, list[str]]]:
        found = elf.get_section(index_of[kind]).iter_versions() if kind in index_of else ()
        for entry, names in islice(found, _MOST_ENTRIES):
            yield entry, [name.name for name in islice(names, _MOST_ENTRIES)]

    tags: dict[int, list[str]] = {_NEEDED: [], _SONAME: [], _RPATH: [], _RUNPATH: []}
    dynamic = index_of.get("SHT_DYNAMIC")
    string_table = None if dynamic is None else headers[dynamic].sh_link
    for tag, value in islice(struct.iter_unpack("<qQ", _read(path, span(dynamic))), _MOST_ENTRIES):
        if tag in tags:
            tags[tag].append(elf.get_section(string_table).get_string(value))
    rpath, runpath = (
        tuple(":".join(tags[tag]).split(":")) if tags[tag] else () for tag in (_RPATH, _RUNPATH)
    )
    return SharedObject(
        path=path,
        machine=elf["e_machine"],
        soname=next(iter(tags[_SONAME]), None),
        needed=tuple(tags[_NEEDED]),
        rpath=() if runpath else rpath,
        runpath=runpath,
        needed_versions={entry.name: tuple(names) for entry, names in version_entries("SHT_GNU_verneed")},
        versions=frozenset(name for _, names in version_entries("SHT_GNU_verdef") for name in names),
        symbol_table=span(index_of.get("SHT_DYNSYM")),
        string_table=span(string_table),
    )


def _read(path: str, span: tuple[int, int]) -> bytes:
    with open_file(path) as file:
        file.seek(span[0])
        return file.read(span[1])


def _string(table: bytes, start: int) -> str:
    return table[start : table.find(b"\0", start)].decode("latin-1")
