"""The stages `inspect` and `jit`: what torch brings, judged with no GPU."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import distributions

from packaging.version import Version

from cudaplan.binaries import BinaryError, Contents, Library, read_library, read_path
from cudaplan.binaries.archives import is_library
from cudaplan.binaries.artifacts import artifact_of, judge_code
from cudaplan.binaries.library import is_torch_library
from cudaplan.binaries.main_library import general_libraries
from cudaplan.errors import OutsideError
from cudaplan.model.artifact import Artifact
from cudaplan.model.hardware import Target
from cudaplan.request.packages import Package
from cudaplan.rules.binary import spell
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.outcome import StageFailedError


def inspect(context: Context) -> str:
    assert context.installed
    if not context.installed.cuda:
        raise StageFailedError(f"torch {context.installed.torch} is not a CUDA build.")
    library = _torch_library(context)
    context.record(targets=tuple(map(str, library.targets)))
    if context.plan and set(context.plan.targets) != set(map(str, library.targets)):
        planned = spell(map(Target.parse, context.plan.targets))
        context.surprises.append(
            f"The facts say that this build holds {planned}; it holds {spell(library.targets)}."
        )
    summary = require_code(context, artifact_of("torch", [library]))
    inspect_packages(
        context, context.question.packages + context.question.extension_packages * bool(context.options.env)
    )
    return summary


def _torch_library(context: Context) -> Library:
    assert context.torch_folder
    try:
        # The loader knows best: conda and Debian keep these libraries outside torch's folder.
        loaded = [read_library(path) for path in context.loaded if is_torch_library(path)]
        found = Contents(libraries=tuple(library for library in loaded if library.units)).torch
        found = found or read_path(context.torch_folder).torch
    except BinaryError as error:
        raise OutsideError(f"torch imports, but its library cannot be read: {error}") from None
    if found is None:
        raise OutsideError(f"No library with torch's CUDA kernels was found in {context.torch_folder}.")
    context.workspace.runner.log.write(f"{found.path}: {spell(found.targets)}")
    return found


def require_code(context: Context, artifact: Artifact) -> str:
    """Raise where the rules find no code for a GPU; else say what the artifact holds."""
    if artifact.name != "torch":
        context.binaries.append(artifact)
    judgement = judge_code(artifact, context.stack(), context.catalog)
    if errors := judgement.findings(issue for issue in judgement.issues if issue.outcome == "no"):
        raise StageFailedError(" ".join(finding.message for finding in errors))
    slow = ", ".join(issue.device.sm for issue in judgement.issues if issue.device)
    holds = f"{artifact.name} holds {spell(artifact.targets or ())}"
    return f"{holds}; only its PTX reaches {slow}" if slow else holds


def inspect_packages(context: Context, packages: Iterable[Package]) -> None:
    for package in packages:
        libraries = general_libraries(_extensions(context, package.name))
        for library in libraries:
            context.workspace.runner.log.write(f"{library.path}: {spell(library.targets)}")
        if libraries:
            require_code(context, artifact_of(package.name, libraries))
        elif package in context.question.extension_packages:
            context.workspace.note(
                f"No GPU code of {package.name} was found, so the verdict says nothing of it."
            )


def _extensions(context: Context, name: str) -> Iterator[Library]:
    assert context.torch_folder
    for distribution in distributions(name=name, path=[str(context.torch_folder.parent)]):
        for file in distribution.files or ():
            if is_library(file.name):
                with suppress(BinaryError):
                    library = read_library(str(file.locate()))
                    if library.units and library.is_extension:
                        yield library


def jit(context: Context) -> str:
    nvrtc = context.probe("nvrtc")
    context.workspace.runner.log.write(f"NVRTC {nvrtc['version']}: {nvrtc['path']}")
    context.record(nvrtc=nvrtc["version"])
    if context.plan and Version(context.plan.nvrtc) != Version(nvrtc["version"]):
        context.surprises.append(
            f"The plan expects NVRTC {context.plan.nvrtc}; torch would load {nvrtc['version']}."
        )
    targets = dict.fromkeys(str(context.jit_target(device)) for device in context.capabilities)
    asked = [context.probe("jit", target=target)["target"] for target in targets]
    return f"NVRTC {nvrtc['version']} compiles the reference kernel for {' '.join(asked)}"
