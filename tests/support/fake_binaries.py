"""Small libraries, wheels and conda packages with the headers of real ones, made without a compiler."""

import io
import struct
import tarfile
import zipfile

from conda_package_streaming.package_streaming import zstd

from cudaplan.model.hardware import Target


def fatbin(targets, ptx_isa=(0, 0)):
    """One unit, with an entry for each of the space-separated targets."""
    entries = b""
    for target in map(Target.parse, targets.split()):
        number = 10 * target.capability.major + target.capability.minor
        flags = {"": 0, "a": 0x100000, "f": 0x200000}[target.suffix]
        entries += (
            struct.pack("<H2xIQ8xHHI8xQ16x", 1 if target.ptx else 2, 64, 8, *ptx_isa[::-1], number, flags)
            + b"payload!"
        )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def gencode(targets):
    flags = (f"-gencode;arch=compute_{name.partition('_')[2]},code={name}" for name in targets.split())
    return ";".join(flags).encode()


def elf(*units, constants=b"", needed=(), gpu_code=None, imports=()):
    strings, dynamic = b"\0", b""
    for name in needed:
        dynamic += struct.pack("<QQ", 1, len(strings))
        strings += name.encode() + b"\0"
    symbols = bytes(24)
    for name in imports:
        symbols += struct.pack("<IBxH16x", len(strings), 0x12, 0)
        strings += name.encode() + b"\0"
    sections = [(".dynstr", 3, strings), (".dynamic", 6, dynamic + bytes(16)), (".rodata", 1, constants)]
    if imports:
        sections.append((".dynsym", 11, symbols))
    if units or gpu_code:
        sections.append((".nv_fatbin", 1, gpu_code or b"".join(map(fatbin, units))))
    names = b"\0" + b"".join(name.encode() + b"\0" for name, _, _ in sections) + b".shstrtab\0"
    sections.append((".shstrtab", 3, names))
    body, table = b"", bytes(64)
    for name, kind, content in sections:
        place = names.index(name.encode() + b"\0")
        table += struct.pack(
            "<IIQQQQIIQQ", place, kind, 0, 0, 64 + len(body), len(content), kind == 6, 0, 1, 0
        )
        body += content
    count = len(sections)
    header = struct.pack("<HHIQQQIHHHHHH", 3, 62, 1, 0, 0, 64 + len(body), 0, 64, 56, 0, 64, count + 1, count)
    return b"\x7fELF\2\1\1" + bytes(9) + header + body + table


def dll(*units):
    code = b"".join(map(fatbin, units))
    padded = code.ljust(-(-len(code) // 512) * 512, b"\0")
    optional = struct.pack(
        "<H22xQII16xII44xI", 0x20B, 1 << 32, 4096, 512, 4096 + len(padded), 512, 16
    ) + bytes(128)
    head = b"MZ" + bytes(58) + struct.pack("<I", 64) + b"PE\0\0"
    head += struct.pack("<HH12xHH", 0x8664, 1, len(optional), 0x2022) + optional
    head += struct.pack("<8sIIII12xI", b".nv_fatb", len(code), 4096, len(padded), 512, 0x40000040)
    return head.ljust(512, b"\0") + padded


def extension(*units, cuda=12):
    return elf(*units, needed=["libc10.so", "libtorch_cpu.so", f"libcudart.so.{cuda}"])


def torch_library(targets, *other_units):
    return elf(targets, targets, *other_units, constants=b"flags: " + gencode(targets) + b"\0")


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return data.getvalue()


def tarred(files, mode="w:bz2"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def conda(files, stem="package-1-0"):
    parts = {f"pkg-{stem}.tar.zst": tarred(files, "w"), f"info-{stem}.tar.zst": tarred({}, "w")}
    return zipped({name: zstd.compress(tar) for name, tar in parts.items()}, zipfile.ZIP_STORED)


CPP_EXTENSION = b"""
def _get_cuda_arch_flags():
    named_arches = collections.OrderedDict([('Hopper', '9.0+PTX'), ('Ampere', '8.0;8.6+PTX')])
    supported_arches = ['8.0', '8.6', '10.0', '9.0a', '9.0']
    return os.environ.get('TORCH_CUDA_ARCH_LIST')
"""


def _wheel(project, version, tags, requires, files):
    """A file name and its content, whole enough for pip."""
    info = f"{project}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"]
    metadata += [f"Requires-Dist: {requirement}\n" for requirement in requires]
    files |= {
        f"{info}/METADATA": "".join(metadata),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tags}\n",
        f"{info}/RECORD": "",
    }
    return f"{project}-{version}-{tags}.whl", zipped(files)


def package_wheel(project, version, files=None, requires=(), tags="cp312-cp312-manylinux_2_28_x86_64"):
    return _wheel(project, version, tags, requires, dict(files or {}))


def torch_wheel(
    version="2.9.0+lab",
    tags="cp312-cp312-manylinux_2_28_x86_64",
    *,
    cuda="12.8",
    targets="sm_80 sm_90 compute_90",
    requires=(),
    other=None,
):
    files = {
        "torch/version.py": f"__version__ = '{version}'\ncuda: Optional[str] = {cuda!r}\n",
        "torch/utils/cpp_extension.py": CPP_EXTENSION,
    }
    if cuda:
        files["torch/lib/libtorch_cuda.so"] = torch_library(targets, f"sm_89 {targets}")
    return _wheel("torch", version, tags, requires, files | (other or {}))


def companion_wheel(
    project,
    version,
    requires,
    tags="cp312-cp312-manylinux_2_28_x86_64",
    *,
    cuda="cu128",
    targets="sm_80 sm_90",
):
    files = {
        f"{project}/version.py": f"__version__ = '{version.partition('+')[0]}+{cuda}'\n",
        f"{project}/_C.so": extension(targets, cuda=cuda[2:4]),
    }
    return _wheel(project, version, tags, requires, files)
