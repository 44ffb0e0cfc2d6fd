"""Solve one plan, check that the solution holds the planned torch, and write its files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.errors import OutsideError
from cudaplan.model.answer import Answer, Finding, Plan, Request
from cudaplan.model.versions import normalised
from cudaplan.resolution.commands import (
    ENVIRONMENT_NAME,
    LIBRARY_PATH,
    index_lines,
    library_path,
    package_name,
    pip_lines,
    quote,
    set_variable,
    venv_commands,
)
from cudaplan_service.solve.conda import Conda, CondaPackage, explicit_file
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.extensions import Extension, pin_extensions
from cudaplan_service.solve.judging import Judge, Judged
from cudaplan_service.solve.listings import Listings
from cudaplan_service.solve.problem import HeldBack, PipProblem, PipSolution, Stub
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
from cudaplan_service.solve.target import needing_glibc, target_of
from cudaplan_service.solve.uv import PipPackage, Uv, hashed_file
from cudaplan_service.solve.workspace import Workspace


class Solution(NamedTuple):
    plan: Plan
    """With the glibc that its wheels need among the prerequisites."""
    target: TargetMachine
    files: dict[str, str]
    packages: tuple[Package, ...]
    findings: tuple[Finding, ...]
    held_back: dict[str, HeldBack]
    to_plan: tuple[str, ...]
    """Dependencies that have to be planned, after which this solution is void."""


def build_of(plan: Plan, catalog: Catalog) -> Build:
    assert plan.torch
    place = (Version(plan.cuda), plan.source, plan.os, plan.machine)
    builds = catalog.releases[Version(plan.torch)]
    return next(build for build in builds if (build.cuda, build.source, build.os, build.machine) == place)


def problem_of(lines: Sequence[str], plan: Plan, request: Request, catalog: Catalog) -> PipProblem:
    family = ("torch", "triton", *catalog.companion_packages)
    return PipProblem(
        lines=tuple(lines),
        target=target_of(plan, request, catalog),
        glibc_assumed=request.glibc is None,
        as_of=date.fromisoformat(request.as_of) if request.as_of else None,
        chosen=tuple(sorted({*family, *(component.name for component in plan.components)})),
    )


def beside_conda(
    problem: PipProblem, packages: Sequence[CondaPackage], catalog: Catalog, *, may_replace: bool = False
) -> PipProblem:
    """The problem of wheels that go into an environment with conda's Python libraries.

    With `may_replace`, a library that the lines name is pip's to choose, as in an environment.yml.
    """
    beside = {
        name: version
        for name, version in _python_libraries(packages)
        if not (may_replace and name in problem.named)
    }
    # PyPI's releases of these would bring a second CUDA.
    family = [name for name in ("torch", "triton", *sorted(catalog.companion_packages)) if name in beside]
    return replace(
        problem,
        stubs=(*problem.stubs, *(Stub(name=name, version=beside[name]) for name in family)),
        constraints=(
            *problem.constraints,
            *(f"{name}=={beside[name]}" for name in beside if name not in family),
        ),
        chosen=(*problem.chosen, *beside),
    )


def solve_plan(
    answer: Answer, workspace: Workspace, catalog: Catalog, *, may_compile: bool = True, review: bool = True
) -> Solution:
    plan, request = answer.plan, answer.request
    assert plan
    problem = problem_of(pip_lines(plan), plan, request, catalog)
    added = problem.named.keys() - {normalised(package_name(text)) for text in request.packages}
    problem = replace(
        problem, may_compile=may_compile, review=review, chosen=(*problem.chosen, *sorted(added))
    )
    listings = Listings(Uv(workspace, plan), problem.option_lines)
    torch_from_conda = catalog.source[plan.source].kind == "conda"
    files: dict[str, str] = {}
    from_conda: list[CondaPackage] = []
    if plan.conda.specs:
        from_conda = Conda(workspace).solve(plan.conda.specs, plan.conda.channels, problem.target)
        files[CONDA_FILE] = explicit_file(from_conda, problem.target)
    if torch_from_conda:
        check_conda_torch(plan, from_conda)
    extensions: list[Extension] = []
    if plan.extension_packages:
        extensions = pin_extensions(replace(problem, lines=plan.extension_packages), listings)
        problem = replace(problem, stubs=tuple(one.stub for one in extensions if one.stub))
    wheels, findings, to_plan = Judged(PipSolution(packages=(), target=problem.target), answer.findings)
    if plan.requirements or any(stub.requires for stub in problem.stubs):
        conda_has = dict(_python_libraries(from_conda)) if torch_from_conda else {}
        problem = beside_conda(problem, from_conda, catalog) if conda_has else problem
        wheels, findings, to_plan = Judge(answer, listings, catalog).solve(problem)
        wheels = replace(wheels, packages=tuple(pin for pin in wheels.packages if pin.name not in conda_has))
        if plan.torch and not torch_from_conda:
            check_wheel_torch(build_of(plan, catalog), wheels.packages)
        files |= _pip_files(wheels.packages, plan)
    if extensions:
        # The plan's requirements are repeated, so that no dependency of these packages can replace them.
        lines = [*index_lines(plan), *(one.line for one in extensions), *plan.requirements]
        files[EXTENSIONS_FILE] = "".join(f"{line}\n" for line in lines)
    if plan.env:
        files[VARIABLES_FILE] = "".join(f'{name}="{value}"\n' for name, value in plan.env.items())
    return Solution(
        needing_glibc(plan, {pin.name: pin.files for pin in wheels.packages}, wheels.target),
        wheels.target,
        {name: f"{HEADER}\n{text}" for name, text in files.items()},
        listed(from_conda, wheels.packages),
        findings,
        wheels.held_back,
        to_plan,
    )


def listed(from_conda: Sequence[CondaPackage], from_pip: Sequence[PipPackage]) -> tuple[Package, ...]:
    return (
        *(
            Package(name=item.name, version=item.version, installer="conda", build=item.build, size=item.size)
            for item in from_conda
        ),
        *(
            Package(name=item.name, version=item.version, installer="pip", size=item.size)
            for item in from_pip
        ),
    )


def check_conda_torch(plan: Plan, packages: Sequence[CondaPackage]) -> None:
    torch = next((package for package in packages if package.name == "pytorch"), None)
    # conda-forge spells CUDA 11.8 `cuda118`, and PyTorch's channel `cuda11.8`.
    cuda = rf"cuda{plan.cuda.replace('.', '[.]?')}(?![0-9])"
    if not torch or _version(torch.version) != _version(plan.torch or "") or not re.search(cuda, torch.build):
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


def commands_for(plan: Plan, files: dict[str, str]) -> tuple[str, ...]:
    """What a person types in the folder with the files: for sh on Linux, for cmd on Windows."""
    name = quote(plan.name or ENVIRONMENT_NAME, plan.shell)
    commands = []
    if CONDA_FILE in files:
        commands += [
            f"conda create --name {name} --file {CONDA_FILE}",
            f"conda activate {name}",
        ]
    elif plan.name:
        commands += venv_commands(plan, plan.shell)
    if PIP_FILE in files:
        commands.append(f"pip install --no-deps --require-hashes -r {PIP_FILE}")
    commands += [set_variable(variable, value, plan.shell) for variable, value in plan.env.items()]
    if REPOSITORIES_FILE in files:
        commands.append(f"pip install --no-deps -r {REPOSITORIES_FILE}")
    if EXTENSIONS_FILE in files:
        names = ",".join(map(package_name, plan.extension_packages))
        commands.append(
            f"pip install --no-build-isolation --no-cache-dir --no-binary {names} -r {EXTENSIONS_FILE}"
        )
    if any(need.name == LIBRARY_PATH for need in plan.prerequisites):
        commands.append(library_path(plan.shell))
    return tuple(commands)
