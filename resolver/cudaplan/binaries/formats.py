"""Find the GPU code in ELF and PE files, and what they link to."""

import mmap
import re
import struct
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from packaging.version import Version

from cudaplan.binaries import fatbin

Span = tuple[int, int]

SIGNATURES = (b"\x7fELF", b"MZ", fatbin.MAGIC)
_MOST_SECTIONS = 200_000
_MOST_DYNAMIC_TAGS = 4096


@dataclass(frozen=True, kw_only=True)
class Layout:
    gpu_code: tuple[Span, ...] = ()
    constants: tuple[Span, ...] = ()
    needed: tuple[str, ...] = ()
    glibc: Version | None = None


def read_layout(file: IO[bytes], size: int) -> Layout:
    """Raises ValueError, with the reason, for a file that is no library or is damaged."""
    file.seek(0)
    head = file.read(4)
    if head == fatbin.MAGIC:
        return Layout(gpu_code=((0, size),))
    layout = _elf(file, size) if head == b"\x7fELF" else _pe(file, size)
    if any(end > size for _, end in layout.gpu_code + layout.constants):
        raise ValueError(f"its sections reach past its {size} bytes")
    return layout


def _elf(file: IO[bytes], size: int) -> Layout:
    from elftools.common.exceptions import ELFError
    from elftools.construct.core import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        return _elf_layout(ELFFile(file), size)
    # pyelftools lets several built-in errors out when a header points at nonsense.
    except (ELFError, ConstructError, struct.error, OverflowError, AssertionError, AttributeError) as error:
        raise ValueError(f"its ELF headers cannot be read ({error})") from None
    except (TypeError, KeyError, RecursionError, OSError):
        raise ValueError("its ELF headers point at nonsense") from None


def _elf_layout(elf: Any, size: int) -> Layout:
    if elf["e_machine"] == "EM_CUDA":
        raise NotImplementedError("it is a bare cubin; give the library or fat binary that holds it")
    count = elf.num_sections()
    if not count:
        raise NotImplementedError("its section table was removed, so its GPU code cannot be found")
    if count > _MOST_SECTIONS or elf["e_shoff"] + count * elf["e_shentsize"] > size:
        raise ValueError(f"its section table reaches past its {size} bytes")
    # Headers only: `iter_sections` would parse the symbol hash tables, which takes longer than all the rest.
    names = elf.get_section(elf.get_shstrndx())
    headers = []
    for index in range(count):
        elf.stream.seek(elf["e_shoff"] + index * elf["e_shentsize"])
        headers.append(elf.structs.Elf_Shdr.parse_stream(elf.stream))

    def spans(name: str) -> tuple[Span, ...]:
        return tuple(
            (header.sh_offset, header.sh_offset + header.sh_size)
            for header in headers
            if header.sh_type != "SHT_NOBITS" and names.get_string(header.sh_name) == name
        )

    # Relocatable code is only an input to the device linker, unless nothing was linked yet.
    gpu_code = spans(".nv_fatbin") or spans("__nv_relfatbin")
    needed, versions = [], []
    for index, header in enumerate(headers):
        if header.sh_type == "SHT_DYNAMIC":
            needed += _needed(elf, header)
        elif header.sh_type == "SHT_GNU_verneed" and header.sh_info < _MOST_DYNAMIC_TAGS:
            wants = (entry for _, entries in elf.get_section(index).iter_versions() for entry in entries)
            versions += [entry.name for entry in islice(wants, _MOST_DYNAMIC_TAGS)]
    glibc = (Version(match[1]) for name in versions if (match := re.match(r"GLIBC_(\d+\.\d+)", name)))
    return Layout(
        gpu_code=gpu_code, constants=spans(".rodata"), needed=tuple(needed), glibc=max(glibc, default=None)
    )


def _needed(elf: Any, dynamic: Any) -> list[str]:
    # `iter_tags` would go through every section to find the string table.
    strings = elf.get_section(dynamic.sh_link)
    elf.stream.seek(dynamic.sh_offset)
    count = min(dynamic.sh_size // elf.structs.Elf_Dyn.sizeof(), _MOST_DYNAMIC_TAGS)
    tags = [elf.structs.Elf_Dyn.parse_stream(elf.stream) for _ in range(count)]
    return [strings.get_string(tag.d_val) for tag in tags if tag.d_tag == "DT_NEEDED"]


def _pe(file: IO[bytes], size: int) -> Layout:
    import pefile

    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            pe = pefile.PE(data=data, fast_load=True)
            if len(pe.sections) < pe.FILE_HEADER.NumberOfSections or any(
                section.PointerToRawData + section.SizeOfRawData > size for section in pe.sections
            ):
                raise ValueError(f"its sections reach past its {size} bytes")
            imports = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
            pe.parse_data_directories([imports], import_dllnames_only=True)
        except pefile.PEFormatError as error:
            raise ValueError(f"its PE headers cannot be read ({error.value})") from None

        def spans(name: bytes) -> tuple[Span, ...]:
            return tuple(
                (
                    part.PointerToRawData,
                    part.PointerToRawData + min(part.SizeOfRawData, part.Misc_VirtualSize),
                )
                for part in pe.sections
                if part.Name.rstrip(b"\0") == name
            )

        # PE cuts a section's name to eight bytes.
        return Layout(
            gpu_code=spans(b".nv_fatb"),
            constants=spans(b".rdata"),
            needed=tuple(entry.dll.decode("latin-1") for entry in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())),
        )
