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
from cudaplan.model.artifact import Artifact
from cudaplan.model.versions import matches
from cudaplan.rules import best_arch_list, judge
from cudaplan.rules.archlist import read_arch_list
from cudaplan.rules.binary import spell
from cudaplan_service.host.toolchain import incomplete_toolkit
from cudaplan_service.solve.result import EXTENSIONS_FILE
from cudaplan_service.verify.context import REFERENCE_EXTENSION, Context
from cudaplan_service.verify.importing import import_packages
from cudaplan_service.verify.inspecting import inspect_packages, require_code
from cudaplan_service.verify.missing_tools import raise_if_tool_missing
from cudaplan_service.verify.outcome import NotRunError, StageFailedError

_NO_TOOLKIT = re.compile(r"cannot find -lcudart|cudart\.lib|cuda\w*\.h(: No such file|' file not found)")
_COMPILER_ERROR = re.compile(r"nvcc fatal|\berror\b ?:|undefined reference|cannot find -l")


def build(context: Context) -> str:
    if "extensions" not in context.needs:
        raise NotRunError("The request does not need extensions.")
    if not context.stack().uses_torch:
        raise NotRunError("There is no torch to build an extension for.")
    if context.plan and context.plan.extension_packages and not context.options.allow_sdists:
        raise OutsideError("Extension packages run their own code to be built, which is not allowed here.")
    incomplete = None if context.own_toolchain else incomplete_toolkit(context.environ(), context.prefix)
    if context.plan and incomplete and incomplete.real_home:
        # As the plan's scripts do.
        context.workspace.note(
            f"{incomplete.home} holds no whole toolkit, so CUDA_HOME is {incomplete.real_home}."
        )
        context.environ()["CUDA_HOME"], incomplete = incomplete.real_home, None
    nvcc, gcc = _nvcc(context), _gcc(context)
    context.record(nvcc=nvcc, gcc=gcc)
    _require_toolchain(context, {"nvcc": nvcc, "g++": gcc})
    arch_list = _arch_list(context)
    context.record(arch_list=arch_list)
    context.environ()["TORCH_CUDA_ARCH_LIST"] = arch_list
    context.workspace.runner.log.write(f"Building with nvcc {nvcc} and TORCH_CUDA_ARCH_LIST={arch_list}")
    try:
        context.extension = Path(context.probe("build", folder=str(context.folder / "extension"))["path"])
        targets = read_library(context.extension).targets
    except StageFailedError as error:
        # torch only says that compiling failed; the compiler said why.
        output = context.workspace.runner.log.text
        if incomplete and _NO_TOOLKIT.search(output):
            judgement = judge(context.stack()._replace(observed=(incomplete,)), context.catalog)
            (finding,) = judgement.findings(
                issue for issue in judgement.issues if issue.details is incomplete
            )
            context.findings.append(finding)
            raise OutsideError(f"{finding.message} {finding.fix}") from None
        raise_if_tool_missing(output, own_toolchain=context.own_toolchain)
        lines = output.splitlines()
        printed = next((line for line in lines if _COMPILER_ERROR.search(line) and len(line) < 600), None)
        raise StageFailedError(printed or str(error)) from None
    except BinaryError as error:
        raise OutsideError(f"The extension was built, but cannot be read: {error}") from None
    context.record(extension_targets=tuple(map(str, targets)))
    planned = read_arch_list(arch_list, context.stack().torch, context.catalog).targets
    if planned and set(planned) != set(targets):
        context.surprises.append(
            f"{arch_list} should give {spell(planned)}; the extension holds {spell(targets)}."
        )
    summary = require_code(context, Artifact(REFERENCE_EXTENSION, kind="built", targets=targets))
    if context.plan and context.plan.extension_packages:
        _build_packages(context)
    return f"{summary} (nvcc {nvcc}, arch list {arch_list})"


def _arch_list(context: Context) -> str:
    stack = context.stack()
    given = context.options.arch_list or context.environ().get("TORCH_CUDA_ARCH_LIST")
    if chosen := given or best_arch_list(context.capabilities, stack.nvcc, stack.torch, context.catalog):
        if not given:
            context.workspace.note(
                f"TORCH_CUDA_ARCH_LIST is not set in the environment, so {chosen} was used."
            )
        return chosen
    # Nothing is expected to work, so the tools get to say so themselves.
    return ";".join(map(str, context.capabilities))


def _output_of(context: Context, command: list[str]) -> str:
    program = shutil.which(command[0], path=context.environ().get("PATH"))
    if program is None:
        return ""
    context.workspace.runner.log.write(f"Using {program}")
    return context.workspace.runner.run(
        [program, *command[1:]], cwd=context.workspace.scratch, env=context.environ()
    ).output


def _nvcc(context: Context) -> str | None:
    """The version of the nvcc that torch would find, by torch's own order of looking."""
    variables = context.environ()
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    places = [os.path.join(home, "bin", "nvcc")] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    for place in places:
        if found := re.search(r"release ([0-9]+\.[0-9]+)", _output_of(context, [place, "--version"])):
            return found[1]
    return None


def _gcc(context: Context) -> str | None:
    """The version of the host compiler, if that is gcc."""
    if os.name == "nt":
        return None
    try:
        command = shlex.split(context.environ().get("CXX", "")) or ["c++"]
    except ValueError:
        return None
    printed = _output_of(context, [*command, "--version"])
    found = re.search(r"\) ([0-9]+\.[0-9]+\.[0-9]+)", printed)
    if not printed:
        raise OutsideError(f"There is no C++ compiler here: {command[0]} was not found.")
    return found[1] if found and "Free Software Foundation" in printed else None


def _require_toolchain(context: Context, versions: dict[str, str | None]) -> None:
    """A plan cannot be blamed for a prerequisite that it names and this machine lacks."""
    needed = {item.name: item for item in context.plan.prerequisites} if context.plan else {}
    if versions["nvcc"] is None:
        how = needed["nvcc"].how if "nvcc" in needed else "Put it on PATH, or name its toolkit in CUDA_HOME."
        raise OutsideError(f"There is no nvcc here. {how}")
    for name, version in versions.items():
        if name in needed and version and not matches(SpecifierSet(needed[name].specifier), Version(version)):
            raise OutsideError(
                f"The plan needs {name} {needed[name].specifier}, and this is {version}. {needed[name].how}"
            )


def _build_packages(context: Context) -> None:
    from cudaplan_service.verify.installing import pip_install

    names = context.extension_packages
    # They must see the plan's torch, and a cached wheel may have been built for another arch list.
    options = [word for name in names for word in ("--no-binary", name, "--no-build-isolation-package", name)]
    pip_install(context, "--no-cache", *options, "--requirements", context.folder / EXTENSIONS_FILE)
    import_packages(context, [*(package.name for package in context.question.packages), *names])
    inspect_packages(context)
    for name in names:
        if name not in context.covered or not context.covered[name].targets:
            context.workspace.note(f"No GPU code of {name} was found, so the verdict says nothing of it.")
