"""The stages `solve` and `install` of a plan. Only this module needs the solvers."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudaplan.errors import OutsideError
from cudaplan.model.answer import Plan
from cudaplan.model.versions import matches
from cudaplan_service.processes import Finished
from cudaplan_service.solve.conda import Conda, explicit_file
from cudaplan_service.solve.errors import UnsolvableError, last_lines, outside_fault, require_space
from cudaplan_service.solve.locking import lock_answer
from cudaplan_service.solve.result import CONDA_FILE, PIP_FILE, REPOSITORIES_FILE, Lock, describe
from cudaplan_service.solve.uv import Uv
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.environment import Environment, interpreter_of
from cudaplan_service.verify.importing import import_packages
from cudaplan_service.verify.outcome import StageFailedError

# Disk used for each byte downloaded: CUDA's libraries about triple when unpacked, and conda keeps the archive.
_GROWTH = {"conda": 3.5, "pip": 2.2}
_LOCK_WARNINGS = ("source_only", "placeholder")
_PACKAGE_FAULT = re.compile(r"Failed to (download and )?build|LinkError|ClobberError|post-link script failed")


def solve(context: Context) -> str:
    workspace = context.workspace
    require_space(context.folder, workspace.settings.verify.spare_gigabytes)
    lock = context.lock = context.options.lock or lock_answer(
        workspace.settings.resolver.resolve(context.question.understood), workspace
    )
    for passed in lock.passed_over:
        why = "cannot be had" if passed.cause == "unavailable" else "was passed over"
        workspace.note(f"{passed.build} was planned, but {why}: {_first_paragraph(passed.reason)}")
    if lock.status == "no_plan":
        context.findings += lock.findings
        raise OutsideError(lock.explanation)
    if not lock.locked:
        raise StageFailedError(_first_paragraph(lock.explanation or ""))
    assert lock.plan
    context.findings += (finding for finding in lock.findings if finding.code in _LOCK_WARNINGS)
    if context.options.depth == "run":
        _warn_about_host(context, lock.plan)
    return f"{len(lock.packages)} packages, with {describe(lock.plan)}"


def _warn_about_host(context: Context, plan: Plan) -> None:
    """Before gigabytes are fetched. The work goes on: a forward-compatibility package may make up for a driver."""
    write, driver = context.workspace.runner.log.write, context.host.driver or ""
    if not context.host.gpus:
        write("There is no GPU in sight, so the best verdict to expect is `built`")
    for specifier in (item.specifier for item in plan.prerequisites if item.name == "driver"):
        with suppress(InvalidVersion):
            if not matches(SpecifierSet(specifier), Version(driver)):
                write(f"There is no driver {specifier} here, so `run` may not start: try `driver {driver}`")


def _first_paragraph(explanation: str) -> str:
    return " ".join(explanation.partition("\n\nCould not solve")[0].split())[:600]


def install(context: Context) -> str:
    assert context.lock and context.plan
    _require_host(context, context.lock, context.plan)
    _create(context, context.lock, context.plan)
    # The variables depend on what is now installed.
    context.variables = None
    names = [package.name for package in context.question.packages]
    # A package may import one that is yet to be built, as mmdet does mmcv; `build` then imports them all.
    return import_packages(context, names, only_torch=bool(context.extension_packages))


def _require_host(context: Context, lock: Lock, plan: Plan) -> None:
    """A host that lacks what the plan says it needs can prove nothing about the plan."""
    here = (context.host.os, context.host.machine)
    if (plan.os, plan.machine) != here:
        raise OutsideError(f"The plan is for {plan.os} on {plan.machine}, which this machine is not.")
    glibc = context.glibc
    needed = [item.specifier for item in plan.prerequisites if item.name == "glibc"]
    for specifier in needed:
        if glibc and not matches(SpecifierSet(specifier), glibc):
            raise OutsideError(f"The plan needs glibc {specifier}, and this machine has {glibc}.")
    if glibc and lock.target and lock.target.glibc and glibc < Version(lock.target.glibc):
        raise OutsideError(f"The lock is for glibc {lock.target.glibc}, and this machine has {glibc}.")


def _create(context: Context, lock: Lock, plan: Plan) -> None:
    workspace, prefix = context.workspace, context.folder / "env"
    conda, uv = Conda(workspace), Uv(workspace, plan)
    files = dict(lock.files)
    channels = plan.conda.channels or (workspace.mirrors.channel("conda-forge"),)
    to_fetch = _GROWTH["pip"] * sum(item.size or 0 for item in lock.packages if item.installer == "pip")
    sizes = [item.size for item in lock.packages if item.installer == "conda"]
    tools = [spec for item in plan.prerequisites for spec in item.conda]
    python = None
    if CONDA_FILE not in files:
        if can_use_host_python(context):
            python = uv.find_python(plan.python or "")
        if python is None:
            files[CONDA_FILE], sizes = _solve_tools(context, conda, tools, channels)
    if CONDA_FILE in files:
        lines = [line for line in files[CONDA_FILE].splitlines() if not line.startswith(("#", "@"))]
        new = [size or 0 for line, size in zip(lines, sizes, strict=True) if not conda.is_cached(line)]
        to_fetch += _GROWTH["conda"] * sum(new)
    for folder in (context.folder, workspace.cache):
        require_space(folder, to_fetch / 1e9 + workspace.settings.verify.spare_gigabytes)
    for name, text in files.items():
        (context.folder / name).write_text(text, encoding="utf-8")

    if python:
        require_success("uv", uv.run("venv", "--no-project", "--python", python, prefix))
    else:
        workspace.runner.log.write(f"Installing {len(sizes)} conda packages")
        require_success("conda", conda.install(context.folder / CONDA_FILE, prefix, channels))
    own_toolchain = bool({"cuda-nvcc", "gcc"} & _names((*tools, *plan.conda.specs)))
    context.environment = Environment(python=interpreter_of(prefix), ours=True, own_toolchain=own_toolchain)
    if PIP_FILE in files:
        pip_install(context, "--no-deps", "--require-hashes", "--requirements", context.folder / PIP_FILE)
    if REPOSITORIES_FILE in files:
        pip_install(context, "--no-deps", "--requirements", context.folder / REPOSITORIES_FILE)


def can_use_host_python(context: Context) -> bool:
    """Not where something is compiled against it, nor where another host must find it too."""
    return not context.options.keep and not {"extensions", "compile"} & context.needs


def _names(specs: Sequence[str]) -> set[str]:
    return {spec.partition("=")[0] for spec in specs}


def _solve_tools(
    context: Context, conda: Conda, specs: Sequence[str], channels: Sequence[str]
) -> tuple[str, list[int | None]]:
    assert context.lock and context.lock.target
    context.workspace.note(f"The plan's prerequisites come from conda-forge: {' '.join(specs)}.")
    try:
        packages = conda.solve(specs, channels, context.lock.target)
    except UnsolvableError as error:
        hint = " To build with this machine's own toolkit, give its version as `nvcc`." * (
            "cuda-nvcc" in _names(specs)
        )
        raise OutsideError(
            f"conda-forge cannot supply the prerequisites. {_first_paragraph(str(error))}{hint}"
        ) from None
    return explicit_file(packages, context.lock.target), [package.size for package in packages]


def pip_install(context: Context, *arguments: str | Path) -> None:
    """Install with uv from inside the environment, so that whatever is built sees the plan's variables."""
    assert context.plan
    outside = context.workspace.runner.environ
    logins = {
        name: value for name, value in outside.items() if re.match(r"UV_|\w+_PROXY$", name, re.IGNORECASE)
    }
    env = context.environ() | logins | {"TMPDIR": os.fspath(context.workspace.scratch)}
    guard = () if context.options.allow_sdists else ("--no-build",)
    uv = Uv(context.workspace, context.plan)
    require_success("uv", uv.run("pip", "install", "--python", context.python, *guard, *arguments, env=env))


def require_success(tool: str, finished: Finished) -> None:
    """An installer's failure is the plan's only where it says so: the ways of a network are too many to list."""
    if finished.status == 0:
        return
    if fault := outside_fault(finished.output):
        raise OutsideError(f"{tool} could not install: {fault}")
    if blamed := next(filter(_PACKAGE_FAULT.search, finished.output.splitlines()), None):
        raise StageFailedError(blamed.strip()[:600])
    raise OutsideError(f"{tool} could not install: {last_lines(finished.output)}")
