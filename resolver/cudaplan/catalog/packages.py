"""The releases of GPU packages as artifacts. A package's table is read when it is first asked for."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog.catalog import Catalog
from cudaplan.catalog.records import Wheel
from cudaplan.model.artifact import Artifact, Dependency
from cudaplan.model.hardware import Machine, Os
from cudaplan.model.versions import exact_version, matches


@lru_cache(maxsize=256)
def known_versions(name: str, catalog: Catalog) -> tuple[Version, ...]:
    """On any platform, the oldest first."""
    return tuple(sorted({row.version for row in catalog.wheels_of(name)}))


@lru_cache(maxsize=256)
def releases(name: str, os: Os | None, machine: Machine | None, catalog: Catalog) -> tuple[Artifact, ...]:
    """The files that an installer could take on this platform, the newest first; with none, a release's source."""
    platform = (os or "linux", machine or "x86_64")
    files: dict[tuple[Version, str, str], list[Wheel]] = {}
    for row in catalog.wheels_of(name):
        if not row.os or (row.os, row.machine) == platform:
            files.setdefault((row.version, row.source, row.url), []).append(row)
    found = (artifact_of(_installed(rows), catalog) for rows in files.values())
    return tuple(sorted(found, key=lambda artifact: artifact.wheel_version, reverse=True))


def release(
    name: str, version: Version, os: Os | None, machine: Machine | None, catalog: Catalog
) -> Artifact | None:
    """PyPI's wheel of that version, or the wheel that has that very local version."""
    wheels = (
        one
        for one in releases(name, os, machine, catalog)
        if one.kind == "wheel" and one.wheel_version == version
    )
    return next((one for one in wheels if one.source == "pypi" or one.local), None)


def _installed(rows: list[Wheel]) -> list[Wheel]:
    """Installers prefer a wheel for the platform to a pure one, and either to the source."""
    return [row for row in rows if row.os] or [row for row in rows if row.kind == "wheel"] or rows


def artifact_of(rows: Sequence[Wheel], catalog: Catalog) -> Artifact:
    """One file. It has several rows where it holds a library for each CUDA."""
    row = rows[0]
    requires = tuple(map(Dependency.parse, row.requires))
    main = catalog.main_library(row.package, row.version)
    whole = Artifact(
        row.package,
        Version(row.version.public) if row.version.local else row.version,
        "wheel" if row.kind == "wheel" else "source",
        row.version.local or "",
        row.source,
        row.os,
        row.machine,
        row.pythons,
        row.glibc,
        evidence=row.evidence,
        reference=row.reference,
        released=row.released or None,
        url=row.url or None,
        requires_python=row.requires_python,
        requires=requires,
        torch_abi=row.torch_abi,
        cxx11=row.cxx11,
        built_against=row.built_against or next(_built_against(row, requires, catalog), None),
        optional_code=bool(main and main.gpu_code == "optional"),
    )
    if not row.variant:
        return _with_code(whole, row, catalog)
    by_cuda = (
        _with_code(whole, one, catalog)._replace(cuda=Version(one.variant)) for one in rows if one.variant
    )
    return whole._replace(variants=tuple(sorted(by_cuda, key=lambda one: one.cuda or Version("0"))))


def _with_code(artifact: Artifact, row: Wheel, catalog: Catalog) -> Artifact:
    return artifact._replace(
        cuda=row.cuda and Version(f"{row.cuda.major}.{row.cuda.minor}"),
        ptx_cuda=_first_with_isa(row.ptx_isa, catalog) if row.ptx_isa else None,
        cudnn=row.cudnn,
        links=row.links,
        targets=None if row.code == "unknown" else row.targets,
        embedded_targets=row.embedded_targets,
        cpu_only=row.code == "cpu",
        unmeasured=row.code == "unknown" and row.kind == "wheel",
    )


@lru_cache(maxsize=64)
def _first_with_isa(isa: Version, catalog: Catalog) -> Version | None:
    return next((cuda for cuda, toolkit in catalog.toolkit.items() if toolkit.ptx_isa >= isa), None)


def _built_against(row: Wheel, requires: tuple[Dependency, ...], catalog: Catalog) -> Iterator[SpecifierSet]:
    """From its own exact pin, a documented row, or the pins of a package that pins both it and torch."""
    if row.torch_abi != "unstable":
        return
    yield from (one.specifier for one in requires if one.name == "torch" and _is_pin(one.specifier))
    for limit in catalog.limits_of.get(row.package, ()):
        if limit.torch and _is_pin(limit.torch) and matches(limit.versions, row.version):
            yield limit.torch
    known = catalog.package.get(row.package)
    for dependant in known.pinned_by if known else ():
        if torch := _torch_pins(dependant, row.package, catalog).get(row.version):
            yield torch


def _is_pin(specifier: SpecifierSet) -> bool:
    return any(bound.operator == "==" for bound in specifier)


@lru_cache(maxsize=64)
def _torch_pins(dependant: str, name: str, catalog: Catalog) -> dict[Version, SpecifierSet]:
    """For each release of `name`, the torch that the first release of `dependant` to pin it has beside it."""
    found: dict[Version, SpecifierSet] = {}
    for row in sorted(catalog.wheels_of(dependant), key=lambda row: row.version):
        pins = {
            one.name: one.specifier for one in map(Dependency.parse, row.requires) if _is_pin(one.specifier)
        }
        if "torch" in pins and name in pins and (version := exact_version(pins[name])):
            found.setdefault(version, pins["torch"])
    return found


def is_source_only(name: str, catalog: Catalog) -> bool:
    """Whether PyPI has no wheel of it with GPU code, and the facts say how to build it."""
    recipe = catalog.recipe(name)
    return bool(recipe and (recipe.package or recipe.repository) and name not in catalog.package)


def wheels(name: str, os: Os | None, machine: Machine | None, catalog: Catalog) -> list[Artifact]:
    """The releases that can be judged. Of a package that is usually built, only a wheel with GPU code can."""
    is_built = name not in catalog.package and catalog.recipe(name)
    found = (one for one in releases(name, os, machine, catalog) if one.kind == "wheel")
    return [one for one in found if one.targets or not is_built]


def is_catalogued(name: str, catalog: Catalog) -> bool:
    if name in catalog.package or is_source_only(name, catalog):
        return True
    is_built = catalog.recipe(name)
    return any(row.kind == "wheel" and (row.targets or not is_built) for row in catalog.wheels_of(name))
