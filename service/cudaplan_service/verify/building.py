"""The stage `build`: the reference kernel as a torch extension, and then the request's own extensions."""

import os
import re
import shlex
import shutil
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.binaries import BinaryError, read_library
from cudaplan.errors import OutsideError
from cudaplan.model.stack import Extension
from cudaplan.model.versions import matches
from cudaplan.rules import best_arch_list
from cudaplan.rules.archlist import read_arch_list
from cudaplan.rules.binary import spell
from cudaplan_service.solve.result import EXTENSIONS_FILE
from cudaplan_service.verify.inspecting import inspect_packages, require_code
from cudaplan_service.verify.installing import import_torch, pip_install
from cudaplan_service.verify.lacking import excuse_by_prerequisite
from cudaplan_service.verify.outcome import NotRunError, StageFailedError
from cudaplan_service.verify.trial import Trial

_REFERENCE = "The reference extension"
_COMPILER_ERROR = re.compile(r"nvcc fatal|\berror\b ?:|undefined reference|cannot find -l")


def build(trial: Trial) -> str:
    if "extensions" not in trial.question.stack.needs:
        raise NotRunError("The request does not need extensions.")
    if trial.plan and trial.plan.extension_packages and not trial.options.allow_sdists:
        raise OutsideError("Extension packages run their own code to be built, which is not allowed here.")
    nvcc, gcc = _nvcc(trial), _gcc(trial)
    trial.found(nvcc=nvcc, gcc=gcc)
    _require_toolchain(trial, {"nvcc": nvcc, "g++": gcc})
    arch_list = _arch_list(trial)
    trial.found(arch_list=arch_list)
    trial.entered()["TORCH_CUDA_ARCH_LIST"] = arch_list
    trial.workspace.runner.log.write(f"Building with nvcc {nvcc} and TORCH_CUDA_ARCH_LIST={arch_list}")
    try:
        trial.extension = Path(trial.probe("build", folder=str(trial.folder / "extension"))["path"])
        targets = read_library(trial.extension).targets
    except StageFailedError as error:
        # torch only says that compiling failed; the compiler said why.
        output = trial.workspace.runner.log.text
        excuse_by_prerequisite(output, own_toolchain=trial.own_toolchain)
        lines = output.splitlines()
        said = next((line for line in lines if _COMPILER_ERROR.search(line) and len(line) < 600), None)
        raise StageFailedError(said or str(error)) from None
    except BinaryError as error:
        raise OutsideError(f"The extension was built, but cannot be read: {error}") from None
    trial.found(extension_targets=tuple(map(str, targets)))
    trial.binaries.append(Extension(_REFERENCE, targets))
    planned = read_arch_list(arch_list, trial.stack().torch, trial.catalog).targets
    if planned and set(planned) != set(targets):
        trial.surprises.append(
            f"{arch_list} should give {spell(planned)}; the extension holds {spell(targets)}."
        )
    summary = require_code(trial, _REFERENCE, targets)
    if trial.plan and trial.plan.extension_packages:
        _build_packages(trial)
    return f"{summary} (nvcc {nvcc}, arch list {arch_list})"


def _arch_list(trial: Trial) -> str:
    stack = trial.stack()
    given = trial.options.arch_list or trial.entered().get("TORCH_CUDA_ARCH_LIST")
    if chosen := given or best_arch_list(trial.capabilities, stack.nvcc, stack.torch, trial.catalog):
        if not given:
            trial.workspace.note(f"TORCH_CUDA_ARCH_LIST is not set in the environment, so {chosen} was used.")
        return chosen
    # Nothing is expected to work, so the tools get to say so themselves.
    return ";".join(map(str, trial.capabilities))


def _says(trial: Trial, command: list[str]) -> str:
    program = shutil.which(command[0], path=trial.entered().get("PATH"))
    if program is None:
        return ""
    trial.workspace.runner.log.write(f"Using {program}")
    return trial.workspace.runner.run(
        [program, *command[1:]], cwd=trial.workspace.scratch, env=trial.entered()
    ).output


def _nvcc(trial: Trial) -> str | None:
    """The version of the nvcc that torch would find, by torch's own order of looking."""
    variables = trial.entered()
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    places = [os.path.join(home, "bin", "nvcc")] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    for place in places:
        if found := re.search(r"release ([0-9]+\.[0-9]+)", _says(trial, [place, "--version"])):
            return found[1]
    return None


def _gcc(trial: Trial) -> str | None:
    """The version of the host compiler, if that is gcc."""
    if os.name == "nt":
        return None
    try:
        command = shlex.split(trial.entered().get("CXX", "")) or ["c++"]
    except ValueError:
        return None
    said = _says(trial, [*command, "--version"])
    found = re.search(r"\) ([0-9]+\.[0-9]+\.[0-9]+)", said)
    if not said:
        raise OutsideError(f"There is no C++ compiler here: {command[0]} was not found.")
    return found[1] if found and "Free Software Foundation" in said else None


def _require_toolchain(trial: Trial, versions: dict[str, str | None]) -> None:
    """A plan cannot be blamed for a prerequisite that it names and this machine lacks."""
    needed = {item.name: item for item in trial.plan.prerequisites} if trial.plan else {}
    if versions["nvcc"] is None:
        how = needed["nvcc"].how if "nvcc" in needed else "Put it on PATH, or name its toolkit in CUDA_HOME."
        raise OutsideError(f"There is no nvcc here. {how}")
    for name, version in versions.items():
        if name in needed and version and not matches(SpecifierSet(needed[name].specifier), Version(version)):
            raise OutsideError(
                f"The plan needs {name} {needed[name].specifier}, and this is {version}. {needed[name].how}"
            )


def _build_packages(trial: Trial) -> None:
    packages = trial.question.extension_packages
    # They must see the plan's torch, and a cached wheel may have been built for another arch list.
    options = [
        word
        for item in packages
        for word in ("--no-binary", item.name, "--no-build-isolation-package", item.name)
    ]
    pip_install(trial, "--no-cache", *options, "--requirements", trial.folder / EXTENSIONS_FILE)
    import_torch(trial)
    inspect_packages(trial, packages)
