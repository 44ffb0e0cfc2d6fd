"""The stages `solve` and `install`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudaplan.errors import OutsideError
from cudaplan.model.answer import Plan
from cudaplan.model.versions import matches, parse_cuda
from cudaplan_service.processes import Finished
from cudaplan_service.solve.conda import Conda, explicit_file
from cudaplan_service.solve.errors import UnsolvableError, last_lines, outside_fault, require_space
from cudaplan_service.solve.locking import lock_answer
from cudaplan_service.solve.result import CONDA_FILE, PIP_FILE, REPOSITORIES_FILE, Lock, describe
from cudaplan_service.solve.uv import Uv
from cudaplan_service.verify.environment import Environment, interpreter_of
from cudaplan_service.verify.outcome import NotRunError, StageFailedError
from cudaplan_service.verify.report import Installed
from cudaplan_service.verify.trial import Trial, release_of

# Disk used for each byte downloaded: CUDA's libraries about triple when unpacked, and conda keeps the archive.
_GROWTH = {"conda": 3.5, "pip": 2.2}
_PACKAGE_FAULT = re.compile(r"Failed to (download and )?build|LinkError|ClobberError|post-link script failed")


def solve(trial: Trial) -> str:
    if trial.options.env:
        raise NotRunError("The environment already exists.")
    workspace = trial.workspace
    require_space(trial.folder, workspace.settings.verify.spare_gigabytes)
    lock = trial.lock = trial.options.lock or lock_answer(
        workspace.settings.resolver.resolve(trial.question.understood), workspace
    )
    for passed in lock.passed_over:
        workspace.note(f"{passed.build} was planned, but cannot be had: {_gist(passed.reason)}")
    if lock.status == "no_plan":
        trial.findings += lock.findings
        raise OutsideError(lock.explanation)
    if not lock.locked:
        raise StageFailedError(_gist(lock.explanation or ""))
    assert lock.plan
    if trial.options.depth == "run":
        _forewarn(trial, lock.plan)
    return f"{len(lock.packages)} packages, with {describe(lock.plan)}"


def _forewarn(trial: Trial, plan: Plan) -> None:
    """Before gigabytes are fetched. The work goes on: a forward-compatibility package may make up for a driver."""
    write, driver = trial.workspace.runner.log.write, trial.host.driver or ""
    if not trial.host.gpus:
        write("There is no GPU in sight, so the best verdict to expect is `built`")
    for specifier in (item.specifier for item in plan.prerequisites if item.name == "driver"):
        with suppress(InvalidVersion):
            if not matches(SpecifierSet(specifier), Version(driver)):
                write(f"There is no driver {specifier} here, so `run` may not start: try `driver {driver}`")


def _gist(explanation: str) -> str:
    return " ".join(explanation.partition("\n\nCould not solve")[0].split())[:600]


def install(trial: Trial) -> str:
    if trial.options.env:
        require_space(trial.folder, 0.2)
        trial.environment = Environment(python=interpreter_of(trial.options.env), ours=False)
        trial.read_only = True
    else:
        assert trial.lock and trial.plan
        _require_host(trial, trial.lock, trial.plan)
        _create(trial, trial.lock, trial.plan)
    return import_torch(trial)


def import_torch(trial: Trial) -> str:
    seen = trial.probe("describe")
    trial.installed = trial.installed or Installed(
        torch=seen["torch"], cuda=seen["cuda"], python=seen["python"]
    )
    trial.torch_folder, trial.loaded = Path(seen["folder"]), tuple(seen["libraries"])
    name = f"torch {seen['torch']} ({'CUDA ' + seen['cuda'] if seen['cuda'] else 'no CUDA'})"
    release = release_of(seen["torch"])
    if plan := trial.plan:
        if (release, seen["cuda"] and parse_cuda(seen["cuda"])) != (Version(plan.torch), Version(plan.cuda)):
            raise StageFailedError(f"The environment holds {name}, not the planned {describe(plan)}.")
    elif not matches(trial.question.torch, release):
        trial.workspace.note(
            f"The request names torch {trial.question.torch}; the verdict is about the installed {name}."
        )
    return f"{name} imports on Python {seen['python']}"


def _require_host(trial: Trial, lock: Lock, plan: Plan) -> None:
    """A host that lacks what the plan says it needs can prove nothing about the plan."""
    here = (trial.host.os, trial.host.machine)
    if (plan.os, plan.machine) != here:
        raise OutsideError(f"The plan is for {plan.os} on {plan.machine}, which this machine is not.")
    glibc = trial.glibc
    needed = [item.specifier for item in plan.prerequisites if item.name == "glibc"]
    for specifier in needed:
        if glibc and not matches(SpecifierSet(specifier), glibc):
            raise OutsideError(f"The plan needs glibc {specifier}, and this machine has {glibc}.")
    if glibc and lock.target and lock.target.glibc and glibc < Version(lock.target.glibc):
        raise OutsideError(f"The lock is for glibc {lock.target.glibc}, and this machine has {glibc}.")


def _create(trial: Trial, lock: Lock, plan: Plan) -> None:
    workspace, prefix = trial.workspace, trial.folder / "env"
    conda, uv = Conda(workspace), Uv(workspace, plan)
    files = dict(lock.files)
    channels = plan.conda.channels or (workspace.mirrors.channel("conda-forge"),)
    to_fetch = _GROWTH["pip"] * sum(item.size or 0 for item in lock.packages if item.installer == "pip")
    sizes = [item.size for item in lock.packages if item.installer == "conda"]
    tools = [spec for item in plan.prerequisites for spec in item.conda]
    python = None
    if CONDA_FILE not in files:
        if host_python_will_do(trial):
            python = uv.find_python(plan.python or "")
        if python is None:
            files[CONDA_FILE], sizes = _solve_tools(trial, conda, tools, channels)
    if CONDA_FILE in files:
        lines = [line for line in files[CONDA_FILE].splitlines() if not line.startswith(("#", "@"))]
        new = [size or 0 for line, size in zip(lines, sizes, strict=True) if not conda.is_cached(line)]
        to_fetch += _GROWTH["conda"] * sum(new)
    for folder in (trial.folder, workspace.cache):
        require_space(folder, to_fetch / 1e9 + workspace.settings.verify.spare_gigabytes)
    for name, text in files.items():
        (trial.folder / name).write_text(text, encoding="utf-8")

    if python:
        require_success("uv", uv.run("venv", "--no-project", "--python", python, prefix))
    else:
        workspace.runner.log.write(f"Installing {len(sizes)} conda packages")
        require_success("conda", conda.install(trial.folder / CONDA_FILE, prefix, channels))
    own_toolchain = bool({"cuda-nvcc", "gcc"} & _names((*tools, *plan.conda.specs)))
    trial.environment = Environment(python=interpreter_of(prefix), ours=True, own_toolchain=own_toolchain)
    if PIP_FILE in files:
        pip_install(trial, "--no-deps", "--require-hashes", "--requirements", trial.folder / PIP_FILE)
    if REPOSITORIES_FILE in files:
        pip_install(trial, "--no-deps", "--requirements", trial.folder / REPOSITORIES_FILE)


def host_python_will_do(trial: Trial) -> bool:
    """Not where something is compiled against it, nor where another host must find it too."""
    return not trial.options.keep and not {"extensions", "compile"} & trial.question.stack.needs


def _names(specs: Sequence[str]) -> set[str]:
    return {spec.partition("=")[0] for spec in specs}


def _solve_tools(
    trial: Trial, conda: Conda, specs: Sequence[str], channels: Sequence[str]
) -> tuple[str, list[int | None]]:
    assert trial.lock and trial.lock.target
    trial.workspace.note(f"The plan's prerequisites come from conda-forge: {' '.join(specs)}.")
    try:
        packages = conda.solve(specs, channels, trial.lock.target)
    except UnsolvableError as error:
        hint = " To build with this machine's own toolkit, give its version as `nvcc`." * (
            "cuda-nvcc" in _names(specs)
        )
        raise OutsideError(
            f"conda-forge cannot supply the prerequisites. {_gist(str(error))}{hint}"
        ) from None
    return explicit_file(packages, trial.lock.target), [package.size for package in packages]


def pip_install(trial: Trial, *arguments: str | Path) -> None:
    """Install with uv from inside the environment, so that whatever is built sees the plan's variables."""
    assert trial.plan
    outside = trial.workspace.runner.environ
    logins = {
        name: value for name, value in outside.items() if re.match(r"UV_|\w+_PROXY$", name, re.IGNORECASE)
    }
    env = trial.entered() | logins | {"TMPDIR": os.fspath(trial.workspace.scratch)}
    guard = () if trial.options.allow_sdists else ("--no-build",)
    uv = Uv(trial.workspace, trial.plan)
    require_success("uv", uv.run("pip", "install", "--python", trial.python, *guard, *arguments, env=env))


def require_success(tool: str, finished: Finished) -> None:
    """An installer's failure is the plan's only where it says so: the ways of a network are too many to list."""
    if finished.status == 0:
        return
    if fault := outside_fault(finished.output):
        raise OutsideError(f"{tool} could not install: {fault}")
    if blamed := next(filter(_PACKAGE_FAULT.search, finished.output.splitlines()), None):
        raise StageFailedError(blamed.strip()[:600])
    raise OutsideError(f"{tool} could not install: {last_lines(finished.output)}")
