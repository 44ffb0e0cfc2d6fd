"""Judge a package that libraries.csv knows as resolve does: by its main library alone."""

from collections.abc import Iterator, Sequence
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
    variants = {
        Version(cuda) if cuda else None: [by_path[path] for path in paths]
        for cuda, paths in (main_paths(row, by_path) if row else {}).items()
    }
    if not row or not variants:
        return None
    verdicts = {
        cuda: list(_findings(package, row, variants[cuda], cuda, stack, catalog))
        for cuda in _loadable(
            sorted(variants, key=lambda cuda: cuda or Version("0")), stack.cuda or stack.nvcc
        )
    }
    # With torch's CUDA unknown, it is enough that one of them serves; the newest is named.
    best = min(
        reversed(verdicts), key=lambda cuda: [_count(verdicts[cuda], it) for it in ("error", "warning")]
    )
    findings = verdicts[best]
    serving = [str(cuda) for cuda, found in verdicts.items() if not _count(found, "error")]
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
    others = [library for cuda, found in variants.items() if cuda != best for library in found]
    return PackageVerdict(variants[best], others, findings)


def _count(findings: list[Finding], severity: str) -> int:
    return sum(finding.severity == severity for finding in findings)


def _loadable(variants: list[Version | None], cuda: Version | None) -> list[Version | None]:
    """The library for torch's CUDA, or else the nearest of its major; all of them where there is no telling."""
    same_major = [variant for variant in variants if variant and cuda and variant.major == cuda.major]
    if not cuda or not same_major:
        return variants
    return [max((variant for variant in same_major if variant <= cuda), default=same_major[0])]


def _findings(
    package: Distribution,
    row: MainLibrary,
    libraries: list[Library],
    cuda: Version | None,
    stack: Stack,
    catalog: Catalog,
) -> Iterator[Finding]:
    code = gpu_code(row, libraries)
    artifact = Artifact(
        package.name,
        Version(package.version.public),
        local=package.version.local or "",
        cuda=cuda,
        reference=libraries[0].path,
    )
    reported: set[str] = set()
    for targets in filter(None, (code.targets, code.embedded_targets)):
        for finding in judge_code(artifact._replace(targets=targets), stack, catalog).findings():
            if reported.isdisjoint(finding.gpus):
                reported.update(finding.gpus)
                yield finding
