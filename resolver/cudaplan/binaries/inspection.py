"""Say what GPU code some files hold, and whether it runs on some GPUs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cudaplan.binaries.archives import EXPANSION_LIMIT
from cudaplan.binaries.artifacts import artifact_of, by_package, judge_code
from cudaplan.binaries.distributions import Distribution, Owners
from cudaplan.binaries.library import Library
from cudaplan.binaries.main_library import general_libraries
from cudaplan.binaries.package_verdict import PackageVerdict, judge_package, needs_no_gpu_code
from cudaplan.binaries.paths import Contents, read_path
from cudaplan.binaries.units import embedded_targets
from cudaplan.binaries.version_file import read_version_file
from cudaplan.catalog import Catalog
from cudaplan.model.answer import Finding
from cudaplan.model.hardware import Gpu
from cudaplan.model.stack import Stack
from cudaplan.rules import best_arch_list, reach
from cudaplan.text import decode

Runs = Literal["yes", "slow", "partial", "no"]
Kind = Literal["torch", "extension", "library"]
Role = Literal["main", "optional", "other_cuda"]


@dataclass(frozen=True, kw_only=True)
class InspectedFile:
    path: str
    kind: Kind
    role: Role | None
    """Its part in a package whose main library the facts name; null in any other."""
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
    by_design: tuple[str, ...]
    """Those of them that are a package which needs none."""
    unreadable: tuple[UnreadableFile, ...]
    findings: tuple[Finding, ...]
    arch_list: str | None
    """TORCH_CUDA_ARCH_LIST for a rebuild; null with no GPU, or where nvcc or torch cannot reach one."""
    rules: str


def inspect(paths: Sequence[str], stack: Stack, catalog: Catalog, limit: int = EXPANSION_LIMIT) -> Inspection:
    """`stack` gives the GPUs, and may give the torch and nvcc of a rebuild."""
    read = {path: read_path(path, limit=limit) for path in paths}
    stack = _with_installed_torch(stack, list(read.values()))
    owners = Owners(lambda name: name in catalog.wheel_packages or bool(catalog.main_library(name)))
    files: dict[str, InspectedFile] = {}
    findings: list[Finding] = []
    for path, contents in read.items():
        roles: dict[str, Role] = {}
        for package, libraries in _by_distribution(path, contents, owners).items():
            if verdict := judge_package(package, libraries, stack, catalog):
                roles |= dict.fromkeys((library.path for library in libraries), "optional")
                roles |= dict.fromkeys((library.path for library in verdict.other_cudas), "other_cuda")
                roles |= dict.fromkeys((library.path for library in verdict.main), "main")
                optional = [library for library in libraries if roles[library.path] == "optional"]
                findings += [
                    *verdict.findings,
                    *_optional_findings(package, optional, verdict, stack, catalog),
                ]
        files |= {
            it.path: _file(it, contents, roles.get(it.path), stack, catalog) for it in contents.libraries
        }
        others = [library for library in contents.libraries if library.path not in roles]
        findings += _other_findings(path, contents, others, stack, catalog)
    empty = {path: it for path, it in read.items() if not it.libraries and not it.unreadable}
    packages = {
        path: owners.of(path) if os.path.isdir(path) else it.distribution for path, it in empty.items()
    }
    devices = (gpu.capability for gpu in stack.gpus)
    return Inspection(
        files=tuple(files.values()),
        without_gpu_code=tuple(empty),
        by_design=tuple(path for path, it in packages.items() if it and needs_no_gpu_code(it, catalog)),
        unreadable=tuple(
            UnreadableFile(path=error.path, reason=error.reason)
            for contents in read.values()
            for error in contents.unreadable
        ),
        findings=tuple(sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error")),
        arch_list=best_arch_list(devices, stack.nvcc or stack.cuda, stack.torch, catalog),
        rules=catalog.version,
    )


def _by_distribution(path: str, contents: Contents, owners: Owners) -> dict[Distribution, list[Library]]:
    """A library that is asked about by itself belongs to none: it is judged whatever its part in a package."""
    packages: dict[Distribution, list[Library]] = {}
    for library in contents.libraries:
        if package := owners.of(library.path) if os.path.isdir(path) else contents.distribution:
            packages.setdefault(package, []).append(library)
    return packages


def _file(
    library: Library, contents: Contents, role: Role | None, stack: Stack, catalog: Catalog
) -> InspectedFile:
    # The parts of a split torch library share one list.
    whole = contents.torch if library.is_torch and not library.declared and contents.torch else library
    runs = _general_runs if role == "main" else _runs
    return InspectedFile(
        path=library.path,
        kind=_kind(library, contents),
        role=role,
        targets=tuple(map(str, whole.targets)),
        partial_targets=tuple(str(target) for target in library.entries if target not in whole.targets),
        runs={gpu.name: runs(whole, gpu, stack, catalog) for gpu in stack.gpus},
    )


def _optional_findings(
    package: Distribution, optional: list[Library], verdict: PackageVerdict, stack: Stack, catalog: Catalog
) -> Iterator[Finding]:
    row = catalog.main_library(package.name, package.version)
    if row and row.gpu_code == "none":
        return  # What code it holds is NVIDIA's, such as the CUPTI in Triton.
    failing = {gpu for finding in verdict.findings if finding.severity == "error" for gpu in finding.gpus}
    for gpu in stack.gpus:
        names = [library.name for library in optional if _general_runs(library, gpu, stack, catalog) == "no"]
        if names and gpu.name not in failing:
            yield Finding(
                code="extension_missing_arch",
                severity="note",
                gpus=(gpu.name,),
                package=package.name,
                message=(
                    f"{package.name} {package.version} has no code for {gpu.capability.sm} in optional "
                    f"libraries: {', '.join(dict.fromkeys(names))}. Only the features that use them are affected."
                ),
            )


def _other_findings(
    path: str, contents: Contents, libraries: list[Library], stack: Stack, catalog: Catalog
) -> Iterator[Finding]:
    """For torch, and for the packages whose main library is not known."""
    # Vendor libraries hold separate kernels for each GPU, and torch runs without many of them.
    skip_vendors = os.path.isdir(path) or contents.torch is not None
    judged = []
    for library in libraries:
        kind = _kind(library, contents)
        if kind == "torch":
            yield from _package_findings(path, [library], kind, stack, catalog)
        elif kind == "extension" or not skip_vendors:
            judged.append(library)
    for folder, own in by_package(judged).items():
        yield from _package_findings(folder, own, "extension", stack, catalog)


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


def _general_runs(library: Library, gpu: Gpu, stack: Stack, catalog: Catalog) -> Runs:
    """By the kernels that every GPU needs, whatever those for single GPUs hold."""
    sets = filter(None, (library.targets, embedded_targets(library.section_units, library.embedded)))
    found = {reach(targets, gpu.capability, stack.cuda or stack.nvcc, catalog) for targets in sets}
    return "yes" if found == {"yes"} else "slow" if found <= {"yes", "slow"} else "no"


def _runs(library: Library, gpu: Gpu, stack: Stack, catalog: Catalog) -> Runs:
    if library.declared:
        return _general_runs(library, gpu, stack, catalog)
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
