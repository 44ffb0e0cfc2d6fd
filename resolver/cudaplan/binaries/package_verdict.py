"""Judge a package that libraries.csv knows as resolve does: by its main library alone."""

from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from cudaplan.binaries.artifacts import judge_code
from cudaplan.binaries.distributions import Distribution
from cudaplan.binaries.library import Library
from cudaplan.binaries.main_library import gpu_code, main_paths
from cudaplan.catalog import Catalog
from cudaplan.catalog.records import MainLibrary
from cudaplan.model.answer import Finding
from cudaplan.model.artifact import Artifact
from cudaplan.model.stack import Stack
from cudaplan.rules import judge
from cudaplan.rules.runtime import library_exists, loaded


class PackageVerdict(NamedTuple):
    main: list[Library]
    """Those that decide. The package's other libraries are optional, or are for another CUDA."""
    other_cudas: list[Library]
    findings: list[Finding]


def needs_no_gpu_code(package: Distribution, catalog: Catalog) -> bool:
    """Whether the facts say that this release works without any: it is pure Python, or compiles at run time."""
    if row := catalog.main_library(package.name, package.version):
        return row.gpu_code != "required"
    return any(
        row.version == package.version and row.code == "none" for row in catalog.wheels_of(package.name)
    )


def judge_package(
    package: Distribution, libraries: Sequence[Library], stack: Stack, catalog: Catalog
) -> PackageVerdict | None:
    """None where the facts do not say which of these libraries is the main one."""
    row = catalog.main_library(package.name, package.version)
    if row and row.gpu_code != "required":
        return PackageVerdict([], [], [])
    by_path = {library.path: library for library in libraries}
    main = {cuda: [by_path[path] for path in paths] for cuda, paths in main_paths(row, by_path).items()}
    if not row or not main:
        return None
    artifacts = {_artifact(package, row, cuda, main[cuda]): main[cuda] for cuda in sorted(main, key=_age)}
    every = [library for found in main.values() for library in found]
    candidates = list(artifacts)
    if "" not in main and (cuda := stack.cuda or stack.nvcc):
        stack = stack.with_torch(cuda=cuda)
        whole = candidates[0]._replace(cuda=None, targets=None, variants=tuple(candidates))
        if not (chosen := loaded(whole, stack, catalog)):
            missing = judge(stack, catalog).findings(library_exists(whole, stack, catalog))
            return PackageVerdict([], every, list(missing))
        candidates = [chosen]
    # With torch's CUDA unknown, it is enough that one of them serves; the newest is named.
    verdicts = {it: list(judge_code(it, stack, catalog).findings()) for it in candidates}
    best = min(
        reversed(verdicts), key=lambda it: (_count(verdicts[it], "error"), _count(verdicts[it], "warning"))
    )
    findings = verdicts[best]
    serving = [str(it.cuda) for it, found in verdicts.items() if not _count(found, "error")]
    if 0 < len(serving) < len(verdicts):
        findings.append(
            Finding(
                code="extension_missing_arch",
                severity="note",
                gpus=tuple(gpu.name for gpu in stack.gpus),
                package=package.name,
                message=(
                    f"{package.name} {package.version} loads the library for torch's CUDA. "
                    f"Only those for CUDA {', '.join(serving)} have the code that is needed."
                ),
            )
        )
    return PackageVerdict(artifacts[best], [it for it in every if it not in artifacts[best]], findings)


def _age(cuda: str) -> Version:
    return Version(cuda or "0")


def _count(findings: list[Finding], severity: str) -> int:
    return sum(finding.severity == severity for finding in findings)


def _artifact(package: Distribution, row: MainLibrary, cuda: str, libraries: list[Library]) -> Artifact:
    code = gpu_code(row, libraries)
    return Artifact(
        package.name,
        Version(package.version.public),
        local=package.version.local or "",
        cuda=Version(cuda) if cuda else None,
        targets=code.targets,
        embedded_targets=code.embedded_targets,
        reference=libraries[0].path,
    )
