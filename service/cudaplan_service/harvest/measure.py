"""Measure one published package. Its Python files are parsed, and none of it is run."""

import ast
import email.parser
import re
from dataclasses import dataclass, field
from typing import IO

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from cudaplan.binaries import Contents, Library
from cudaplan.binaries.archives import is_library, members, read_member, reading
from cudaplan.binaries.library import find_gencode, is_torch_library
from cudaplan.binaries.version_file import read_version_file
from cudaplan.model.hardware import Target
from cudaplan.text import decode

_LONGEST_TEXT = 1 << 22
_TEXTS = re.compile(
    r"(^|/site-packages/)(torch\w*/version\.py|torch/utils/cpp_extension\.py|torch[^/]*-info/METADATA)$"
)
# The builtins come first: every NVRTC from 11.2 to 11.8 calls itself 11.2.
_BUNDLED_NVRTC = (
    r"libnvrtc-builtins[-.\w]*?\.so\.(\d+)\.(\d)",
    r"nvrtc-builtins64_(\d+)(\d)\.dll",
    r"libnvrtc[-.\w]*?\.so\.(9|10|11(?=\.[01]))\.(\d)",
)


@dataclass(kw_only=True)
class Measurement:
    """Plain data, so that it can be cached as JSON."""

    cuda: str | None = None
    """As the package itself states it."""
    nvrtc: str | None = None
    targets: list[str] = field(default_factory=list)
    partial: list[str] = field(default_factory=list)
    declared: bool = False
    """Whether `targets` is torch's own list, and not a count of kernels."""
    doubtful: list[str] = field(default_factory=list)
    """Targets on torch's list that the library holds no code for. They are not in `targets`."""
    cuda_major: int | None = None
    glibc: str | None = None
    torch_requirement: str = ""
    arch_entries: list[str] | None = None
    """Empty where the release never reads TORCH_CUDA_ARCH_LIST; null where that could not be made out."""
    arch_names: list[str] = field(default_factory=list)

    @property
    def parsed_targets(self) -> tuple[Target, ...]:
        return tuple(map(Target.parse, self.targets))


def measure(file: IO[bytes], filename: str, project: str) -> Measurement:
    """Read torch's CUDA library, or all of a companion's libraries, and the few files that describe them."""
    if project == "torch" and filename.endswith(".tar.bz2") and (stated := _list_alone(file, filename)):
        return stated
    names: list[str] = []

    def wanted(name: str) -> bool:
        names.append(name)
        own_library = (
            is_torch_library(name) if project == "torch" else is_library(name) and ".libs/" not in name
        )
        return own_library or bool(_TEXTS.search(name))

    result = Measurement()
    libraries: list[Library] = []
    with reading(filename):
        for name, stream in members(file, filename, wanted):
            if is_library(name):
                libraries.append(read_member(stream, f"{filename}!{name}"))
            elif name.endswith("METADATA"):
                _read_metadata(decode(stream.read(_LONGEST_TEXT)), result)
            elif name.endswith("version.py"):
                cuda = read_version_file(decode(stream.read(_LONGEST_TEXT))).cuda
                result.cuda = str(cuda) if cuda else None
            else:
                result.arch_entries, result.arch_names = _arch_entries(decode(stream.read(_LONGEST_TEXT)))
    bundled = (re.search(pattern, "\n".join(names)) for pattern in _BUNDLED_NVRTC)
    result.nvrtc = next((f"{match[1]}.{match[2]}" for match in bundled if match), result.nvrtc)
    _read_kernels([library for library in libraries if library.units], project, result)
    return result


def _list_alone(file: IO[bytes], filename: str) -> Measurement | None:
    """bzip2 takes minutes for a whole CUDA library, and torch's own list comes well before the kernels."""
    with reading(filename):
        for _, stream in members(file, filename, is_torch_library):
            if targets := find_gencode(stream):
                return Measurement(targets=list(map(str, targets)), declared=True)
    return None


def _read_kernels(libraries: list[Library], project: str, result: Measurement) -> None:
    if project != "torch":
        libraries = [library for library in libraries if library.is_extension] or libraries
    if not libraries:
        return
    main = Contents(libraries=tuple(libraries)).torch or max(libraries, key=lambda it: sum(it.units.values()))
    held = {target for library in libraries for target in library.entries}
    result.targets = [str(target) for target in main.targets if target in held]
    result.doubtful = [str(target) for target in main.targets if target not in held]
    result.partial = [str(target) for target in sorted(held - set(main.targets))]
    result.declared = bool(main.declared)
    result.cuda_major = main.cuda_major
    glibc = max((library.glibc for library in libraries if library.glibc), default=None)
    result.glibc = str(glibc) if glibc else None


def _read_metadata(text: str, result: Measurement) -> None:
    for line in email.parser.HeaderParser().parsestr(text).get_all("Requires-Dist", []):
        try:
            requirement = Requirement(str(line))
        except InvalidRequirement:
            continue
        pin = next((part.version for part in requirement.specifier if part.operator == "=="), "")
        if requirement.name == "torch":
            result.torch_requirement = str(requirement.specifier)
        elif (requirement.name.startswith("nvidia-cuda-nvrtc") or "nvrtc" in requirement.extras) and (
            match := re.match(r"[0-9]+\.[0-9]+", pin)
        ):
            result.nvrtc = match[0]


def _arch_entries(source: str) -> tuple[list[str] | None, list[str]]:
    """The two tables in torch.utils.cpp_extension."""
    if "TORCH_CUDA_ARCH_LIST" not in source:
        return [], []
    try:
        tables = {
            node.targets[0].id: node.value.args[0] if isinstance(node.value, ast.Call) else node.value
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Assign)
            and isinstance(node.targets[0], ast.Name)
            and node.targets[0].id in ("supported_arches", "named_arches")
        }
        entries = ast.literal_eval(tables["supported_arches"])
        names = dict(ast.literal_eval(tables["named_arches"]))
        return (
            sorted(entries, key=lambda entry: (Version(entry.rstrip("af")), entry)),
            sorted(f"{name}={meaning}" for name, meaning in names.items()),
        )
    except (SyntaxError, ValueError, LookupError, TypeError, AttributeError):
        return None, []
