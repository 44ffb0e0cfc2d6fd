"""Say what GPU code some files hold, and whether it runs on some GPUs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cudaplan.binaries.archives import EXPANSION_LIMIT
from cudaplan.binaries.artifacts import artifact_of, by_package, general_libraries, judge_code
from cudaplan.binaries.library import Library
from cudaplan.binaries.paths import Contents, read_path
from cudaplan.binaries.version_file import read_version_file
from cudaplan.catalog import Catalog
from cudaplan.model.answer import Finding
from cudaplan.model.hardware import Gpu
from cudaplan.model.stack import Stack
from cudaplan.rules import best_arch_list, reach
from cudaplan.text import decode

Runs = Literal["yes", "slow", "partial", "no"]
Kind = Literal["torch", "extension", "library"]


@dataclass(frozen=True, kw_only=True)
class InspectedFile:
    path: str
    kind: Kind
    targets: tuple[str, ...]
    """Those of the library as a whole."""
    partial_targets: tuple[str, ...]
    """Those that only some of its kernels have."""
    runs: dict[str, Runs]
    """By GPU. `slow`: through PTX. `partial`: only some kernels do."""


@dataclass(frozen=True, kw_only=True)
class UnreadableFile:
    path: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Inspection:
    files: tuple[InspectedFile, ...]
    without_gpu_code: tuple[str, ...]
    """The given paths that hold none."""
    unreadable: tuple[UnreadableFile, ...]
    findings: tuple[Finding, ...]
    arch_list: str | None
    """TORCH_CUDA_ARCH_LIST for a rebuild; null with no GPU, or where nvcc or torch cannot reach one."""
    rules: str


def inspect(paths: Sequence[str], stack: Stack, catalog: Catalog, limit: int = EXPANSION_LIMIT) -> Inspection:
    """`stack` gives the GPUs, and may give the torch and nvcc of a rebuild."""
    read = {path: read_path(path, limit=limit) for path in paths}
    stack = _with_installed_torch(stack, list(read.values()))
    files: dict[str, InspectedFile] = {}
    findings: list[Finding] = []
    for path, contents in read.items():
        # Vendor libraries hold separate kernels for each GPU, and torch runs without many of them.
        bystanders = os.path.isdir(path) or contents.torch is not None
        judged = []
        for library in contents.libraries:
            kind = _kind(library, contents)
            # The parts of a split torch library share one list.
            whole = (
                contents.torch if library.is_torch and not library.declared and contents.torch else library
            )
            runs = {gpu.name: _runs(whole, gpu, stack, catalog) for gpu in stack.gpus}
            files[library.path] = InspectedFile(
                path=library.path,
                kind=kind,
                targets=tuple(map(str, whole.targets)),
                partial_targets=tuple(
                    str(target) for target in library.entries if target not in whole.targets
                ),
                runs=runs,
            )
            if kind == "torch":
                findings += _package_findings(path, [library], kind, stack, catalog)
            elif kind == "extension" or not bystanders:
                judged.append(library)
        for folder, libraries in by_package(judged).items():
            findings += _package_findings(folder, libraries, "extension", stack, catalog)
    devices = (gpu.capability for gpu in stack.gpus)
    return Inspection(
        files=tuple(files.values()),
        without_gpu_code=tuple(path for path, it in read.items() if not it.libraries and not it.unreadable),
        unreadable=tuple(
            UnreadableFile(path=error.path, reason=error.reason)
            for contents in read.values()
            for error in contents.unreadable
        ),
        findings=tuple(sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error")),
        arch_list=best_arch_list(devices, stack.nvcc or stack.cuda, stack.torch, catalog),
        rules=catalog.version,
    )


def _kind(library: Library, contents: Contents) -> Kind:
    if library.declared or library is contents.torch:
        return "torch"
    return "extension" if library.is_extension else "library"


def _with_installed_torch(stack: Stack, read: list[Contents]) -> Stack:
    found = {library.path for contents in read for library in contents.libraries if library.declared}
    if len(found) != 1:
        return stack
    try:
        with open(os.path.join(os.path.dirname(found.pop()), os.pardir, "version.py"), "rb") as file:
            stated = read_version_file(decode(file.read(1 << 16)))
    except OSError:
        return stack
    return stack.with_torch(version=stack.torch or stated.release, cuda=stated.cuda or stack.cuda)


def _units_by_reach(library: Library, gpu: Gpu, stack: Stack, catalog: Catalog) -> dict[str, int]:
    counts = dict.fromkeys(("yes", "slow", "no"), 0)
    for targets, count in library.units.items():
        counts[reach(tuple(targets), gpu.capability, stack.cuda or stack.nvcc, catalog)] += count
    return counts


def _runs(library: Library, gpu: Gpu, stack: Stack, catalog: Catalog) -> Runs:
    if library.declared:
        support = reach(library.declared, gpu.capability, stack.cuda or stack.nvcc, catalog)
        return "no" if support == "unknown" else support
    counts = _units_by_reach(library, gpu, stack, catalog)
    if counts["no"]:
        return "partial" if counts["yes"] or counts["slow"] else "no"
    return "slow" if counts["slow"] > counts["yes"] else "yes"


def _package_findings(
    folder: str, libraries: list[Library], kind: Kind, stack: Stack, catalog: Catalog
) -> Iterator[Finding]:
    general = general_libraries(libraries) or libraries
    name = "torch" if kind == "torch" else folder if general[1:] else general[0].path
    findings = judge_code(artifact_of(name, general), stack, catalog).findings()
    yield from findings
    failing = {gpu for finding in findings if finding.severity == "error" for gpu in finding.gpus}
    for library in libraries:
        for gpu in stack.gpus:
            if gpu.name not in failing and _runs(library, gpu, stack, catalog) in ("partial", "no"):
                uncovered = _units_by_reach(library, gpu, stack, catalog)["no"]
                yield Finding(
                    code="torch_missing_arch" if kind == "torch" else "extension_missing_arch",
                    severity="warning",
                    affects=("eager",) if kind == "torch" else ("extensions",),
                    gpus=(gpu.name,),
                    message=(
                        f"{uncovered} of the {sum(library.units.values())} compiled source files in "
                        f"{library.path} have no code for {gpu.capability.sm}. "
                        "That is harmless only if they serve other GPUs."
                    ),
                )
