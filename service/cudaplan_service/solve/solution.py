"""Solve one plan, check that the solution holds the planned torch, and write its files."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.errors import OutsideError
from cudaplan.model.answer import Plan
from cudaplan.resolution.commands import ENVIRONMENT_NAME, Shell, index_lines, package_name, set_variable
from cudaplan_service.solve.conda import Conda, CondaPackage, explicit_file
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.result import (
    CONDA_FILE,
    EXTENSIONS_FILE,
    HEADER,
    PIP_FILE,
    REPOSITORIES_FILE,
    VARIABLES_FILE,
    Package,
    TargetMachine,
)
from cudaplan_service.solve.uv import PipPackage, Uv, hashed_file
from cudaplan_service.solve.workspace import Workspace


class Solution(NamedTuple):
    files: dict[str, str]
    packages: tuple[Package, ...]


def build_of(plan: Plan, catalog: Catalog) -> Build:
    place = (Version(plan.cuda), plan.source, plan.os, plan.machine)
    builds = catalog.releases[Version(plan.torch)]
    return next(build for build in builds if (build.cuda, build.source, build.os, build.machine) == place)


def solve_plan(plan: Plan, target: TargetMachine, workspace: Workspace, catalog: Catalog) -> Solution:
    torch_from_conda = catalog.source[plan.source].kind == "conda"
    files: dict[str, str] = {}
    from_conda: list[CondaPackage] = []
    from_pip: list[PipPackage] = []
    if plan.conda.specs:
        from_conda = Conda(workspace).solve(plan.conda.specs, plan.conda.channels, target)
        if torch_from_conda:
            check_conda_torch(plan, from_conda)
        files[CONDA_FILE] = explicit_file(from_conda, target)
    if plan.requirements:
        beside = dict(_python_libraries(from_conda)) if torch_from_conda else {}
        # PyPI's releases of these would bring a second CUDA.
        provided = {
            name: beside.pop(name)
            for name in ("torch", "triton", *sorted(catalog.companion_packages))
            if name in beside
        }
        from_pip = Uv(workspace, plan).solve(target, provided, beside)
        if not torch_from_conda:
            check_wheel_torch(build_of(plan, catalog), from_pip)
        files |= _pip_files(from_pip, plan)
    if plan.extension_packages:
        # The plan's requirements are repeated, so that no dependency of these packages can replace them.
        lines = [*index_lines(plan), *_extension_pins(plan, target, workspace), *plan.requirements]
        files[EXTENSIONS_FILE] = "".join(f"{line}\n" for line in lines)
    if plan.env:
        files[VARIABLES_FILE] = "".join(f'{name}="{value}"\n' for name, value in plan.env.items())
    packages = [
        Package(name=item.name, version=item.version, installer="conda", build=item.build, size=item.size)
        for item in from_conda
    ]
    packages += [
        Package(name=item.name, version=item.version, installer="pip", size=item.size) for item in from_pip
    ]
    return Solution({name: f"{HEADER}\n{text}" for name, text in files.items()}, tuple(packages))


def check_conda_torch(plan: Plan, packages: Sequence[CondaPackage]) -> None:
    torch = next((package for package in packages if package.name == "pytorch"), None)
    # conda-forge spells CUDA 11.8 `cuda118`, and PyTorch's channel `cuda11.8`.
    cuda = rf"cuda{plan.cuda.replace('.', '[.]?')}(?![0-9])"
    if not torch or _version(torch.version) != Version(plan.torch) or not re.search(cuda, torch.build):
        chosen = f"pytorch {torch.version} {torch.build}" if torch else "no pytorch"
        raise UnsolvableError(f"conda chose {chosen}, not the planned {plan.torch} for CUDA {plan.cuda}.")


def check_wheel_torch(build: Build, packages: Sequence[PipPackage]) -> None:
    torch = next((package for package in packages if package.name == "torch"), None)
    if not torch or _version(torch.version) != Version(build.version):
        chosen = f"torch {torch.version}" if torch else "no torch"
        raise UnsolvableError(f"uv chose {chosen}, not the planned {build.version} for CUDA {build.cuda}.")
    # A version with no suffix names another build on each index; where the facts know this file, they can tell.
    if build.sha256 and build.filename in torch.files and f"sha256:{build.sha256}" not in torch.hashes:
        raise UnsolvableError(
            f"The index's {build.filename} is not the file that the facts describe: its hash differs."
        )


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _python_libraries(packages: Sequence[CondaPackage]) -> Iterator[tuple[str, str]]:
    for package in packages:
        if package.for_python and (version := _version(package.version)):
            yield "torch" if package.name == "pytorch" else canonicalize_name(package.name), str(version)


def _pip_files(packages: Sequence[PipPackage], plan: Plan) -> dict[str, str]:
    # pip wants a hash for every line of a file once one has it, and a repository can have none.
    repositories = [package for package in packages if (package.url or "").startswith("git+")]
    hashed = [package for package in packages if package not in repositories]
    if bare := [package.name for package in hashed if not package.hashes]:
        raise OutsideError(f"The index gives no SHA-256 for {', '.join(bare)}, so a lock cannot hold it.")
    files = {PIP_FILE: hashed_file(hashed, plan)} if hashed else {}
    if repositories:
        files[REPOSITORIES_FILE] = "".join(f"{package.requirement}\n" for package in repositories)
    return files


def _extension_pins(plan: Plan, target: TargetMachine, workspace: Workspace) -> Sequence[str]:
    workspace.note(
        f"{EXTENSIONS_FILE} has no hashes, and no dependencies: those are known only once torch is installed."
    )
    if workspace.allow_sdists:
        try:
            return Uv(workspace, plan).pin_sources(target)
        except UnsolvableError as error:
            if "No solution found" in str(error):
                raise
    workspace.note(
        f"The packages in {EXTENSIONS_FILE} stand as they were asked for: pinning them would run their code."
    )
    return plan.extension_packages


def commands_for(plan: Plan, files: dict[str, str]) -> tuple[str, ...]:
    """What a person types in the folder with the files: for sh on Linux, for cmd on Windows."""
    shell: Shell = "cmd" if plan.os == "windows" else "sh"
    commands = []
    if CONDA_FILE in files:
        commands += [
            f"conda create --name {ENVIRONMENT_NAME} --file {CONDA_FILE}",
            f"conda activate {ENVIRONMENT_NAME}",
        ]
    if PIP_FILE in files:
        commands.append(f"pip install --no-deps --require-hashes -r {PIP_FILE}")
    commands += [set_variable(name, value, shell) for name, value in plan.env.items()]
    if REPOSITORIES_FILE in files:
        commands.append(f"pip install --no-deps -r {REPOSITORIES_FILE}")
    if EXTENSIONS_FILE in files:
        names = ",".join(map(package_name, plan.extension_packages))
        commands.append(
            f"pip install --no-build-isolation --no-cache-dir --no-binary {names} -r {EXTENSIONS_FILE}"
        )
    return tuple(commands)
