"""The stages `inspect` and `jit`: the installed GPU code and compiler, judged with no GPU."""

from dataclasses import replace

from packaging.version import Version

from cudaplan.binaries import BinaryError, Contents, Library, read_library, read_path
from cudaplan.binaries.artifacts import artifact_of, judge_code
from cudaplan.binaries.library import is_torch_library
from cudaplan.errors import OutsideError
from cudaplan.model.artifact import Artifact
from cudaplan.model.details import AboutCode
from cudaplan.model.hardware import Target
from cudaplan.model.issue import Issue
from cudaplan.model.linking import MissingLibrary, UndefinedSymbols
from cudaplan.rules import judge
from cudaplan.rules.binary import spell
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.outcome import NotRunError, StageFailedError

_CANNOT_RUN = ("cpu_only_build", "extension_missing_arch", "package_unsupported_gpu")


def inspect(context: Context) -> str:
    assert context.installed
    summary = [_inspect_torch(context)] if context.installed.torch else []
    return "; ".join([*summary, *inspect_packages(context)]) or "No package holds compiled GPU code"


def _inspect_torch(context: Context) -> str:
    assert context.installed
    if not context.installed.cuda:
        raise StageFailedError(f"torch {context.installed.torch} is not a CUDA build.")
    library = _torch_library(context)
    targets = tuple(map(str, library.targets))
    context.record(targets=targets)
    context.cover("torch", targets=targets)
    if context.plan and context.plan.torch and set(context.plan.targets) != set(targets):
        planned = spell(map(Target.parse, context.plan.targets))
        context.surprises.append(
            f"The facts say that this build holds {planned}; it holds {spell(library.targets)}."
        )
    return require_code(context, artifact_of("torch", [library]))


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
    judgement = judge_code(artifact, context.stack(), context.catalog)
    context.fail_on(judgement, judgement.issues)
    slow = ", ".join(issue.device.sm for issue in judgement.issues if issue.device)
    holds = f"{artifact.name} holds {spell(artifact.targets or ())}"
    return f"{holds}; only its PTX reaches {slow}" if slow else holds


def inspect_packages(context: Context) -> list[str]:
    """Raise where the rules find that a package cannot run on a GPU; else say which were read."""
    packages = {package.name: package for package in context.survey.gpu_packages}
    for package in packages.values():
        for library in package.code:
            context.workspace.runner.log.write(f"{library.path}: {spell(library.targets)}")
        if package.code:
            context.cover(package.name, targets=tuple(map(str, package.artifact.targets or ())))
    # What was compiled on a machine is needed even where nothing more is to be compiled.
    stack = context.stack()
    judgement = judge(stack._replace(needs=stack.needs | {"extensions"}), context.catalog)
    issues = [issue for issue in judgement.issues if issue.component in packages]
    context.fail_on(judgement, (issue for issue in issues if issue.code in _CANNOT_RUN))
    for issue in issues:
        name = issue.component or ""
        if _is_unusable(issue) and name in context.tasks and not packages[name].artifact.optional_code:
            context.tasks[name] = replace(context.tasks[name], skip=judgement.findings([issue])[0].message)
    doubtful = {issue.component for issue in issues if isinstance(issue.details, AboutCode)}
    read = [name for name, package in packages.items() if package.code and name not in doubtful]
    return [f"{', '.join(read)} hold{'' if read[1:] else 's'} machine code for the GPU"] if read else []


def _is_unusable(issue: Issue) -> bool:
    """Whether the issue stops a package that the rest runs without, so that its check would tell nothing new."""
    if isinstance(issue.details, MissingLibrary):
        return issue.details.when != "some uses"
    return isinstance(issue.details, UndefinedSymbols) or (issue.optional and issue.code in _CANNOT_RUN)


def jit(context: Context) -> str:
    assert context.installed
    if not context.installed.torch:
        raise NotRunError("There is no torch. What other packages compile at run time is tried in `run`.")
    nvrtc = context.probe("nvrtc")
    context.workspace.runner.log.write(f"NVRTC {nvrtc['version']}: {nvrtc['path']}")
    context.record(nvrtc=nvrtc["version"])
    if context.plan and context.plan.nvrtc and Version(context.plan.nvrtc) != Version(nvrtc["version"]):
        context.surprises.append(
            f"The plan expects NVRTC {context.plan.nvrtc}; torch would load {nvrtc['version']}."
        )
    targets = dict.fromkeys(str(context.jit_target(device)) for device in context.capabilities)
    asked = [context.probe("jit", target=target)["target"] for target in targets]
    return f"NVRTC {nvrtc['version']} compiles the reference kernel for {' '.join(asked)}"
