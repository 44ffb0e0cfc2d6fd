"""environment.yml, requirements.txt and pyproject.toml."""

import re
from json import dumps as quoted  # A JSON string is a valid string in YAML and in TOML.

from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Answer, Plan
from cudaplan.model.versions import normalised
from cudaplan.render.header import comment, header
from cudaplan.request.environment import conda_name
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import (
    ENVIRONMENT_NAME,
    join,
    library_path,
    needs_library_path,
    package_name,
    pip_build,
    pip_lines,
    quote,
    set_variable,
    uv_index_lines,
)


def conda_specs(plan: Plan) -> list[str]:
    """The plan's conda packages, and those that supply its prerequisites."""
    return [*plan.conda.specs, *(spec for need in plan.prerequisites for spec in need.conda)]


def environment_yml(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    lines = header(answer, plan, (need for need in plan.prerequisites if not need.conda))
    channels = plan.conda.channels or (resolver.mirrors.channel("conda-forge"),)
    # `nodefaults` would keep the user's channels out of the dependencies too, but conda 26.7 looks it up as a channel.
    only = " ".join(
        ["--override-channels", *(f"--channel {quote(channel, plan.shell)}" for channel in channels)]
    )
    lines += comment(
        [
            "`conda env create` may take dependencies from the channels in your own settings. This does not:",
            f"conda create --file environment.yml {only}",
        ]
    )
    if plan.source == "conda-forge":
        lines += comment([f"On a host with no GPU, create it with CONDA_OVERRIDE_CUDA={plan.cuda} set."])
    # conda builds `pip:` packages before it applies `variables:`, so extensions cannot be listed there.
    lines += _build_step(plan, "After activating it") + _library_path(plan)
    lines += [f"name: {quoted(plan.name) if plan.name else ENVIRONMENT_NAME}", "channels:"]
    lines += [f"  - {_scalar(channel)}" for channel in channels]
    specs = (_with_channel(spec, channels, resolver) for spec in conda_specs(plan) or ["pip"])
    lines += ["dependencies:", *(f"  - {_scalar(spec)}" for spec in specs)]
    if plan.requirements:
        lines += ["  - pip:", *(f"      - {_scalar(line)}" for line in pip_lines(plan))]
    if plan.env:
        lines += ["variables:", *(f"  {name}: {quoted(value)}" for name, value in plan.env.items())]
    return "\n".join(lines) + "\n"


def requirements_txt(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    _refuse_conda(answer, plan, "requirements.txt")
    lines = (
        header(answer, plan, plan.prerequisites) + _variables(plan) + _build_step(plan, "After installing it")
    )
    return "\n".join(lines + pip_lines(plan)) + "\n"


def pyproject_toml(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    _refuse_conda(answer, plan, "pyproject.toml")
    built = [package_name(package) for package in plan.extension_packages]
    lines = header(answer, plan, plan.prerequisites) + _variables(plan)
    if built:
        lines += comment(
            [
                "The extensions need torch even to be locked, so `uv sync` cannot come first. Run these in turn:",
                "uv venv",
                "uv pip install -r pyproject.toml",
                "uv sync --extra extensions --no-cache",
            ]
        )
    lines += ["[project]", f'name = "{_project_name(plan)}"', 'version = "0"']
    if plan.python:
        lines.append(f'requires-python = "=={plan.python.removesuffix("t")}.*"')
    lines += ["dependencies = [", *(f"    {quoted(requirement)}," for requirement in plan.requirements), "]"]
    if built:
        lines += ["", "[project.optional-dependencies]", f"extensions = {quoted(plan.extension_packages)}"]
    platform = "win32" if plan.os == "windows" else "linux"
    machine = "AMD64" if plan.os == "windows" else plan.machine
    lines += ["", "[tool.uv]", "package = false"]
    lines.append(f"environments = [\"sys_platform == '{platform}' and platform_machine == '{machine}'\"]")
    if built:
        variables = ", ".join(f"{name} = {quoted(value)}" for name, value in plan.env.items())
        lines += [f"no-build-isolation-package = {quoted(built)}", f"no-binary-package = {quoted(built)}"]
        lines += [
            "",
            "[tool.uv.extra-build-variables]",
            *(f"{quoted(name)} = {{ {variables} }}" for name in built),
        ]
    lines += uv_index_lines(plan)
    return "\n".join(lines) + "\n"


def _with_channel(spec: str, channels: tuple[str, ...], resolver: Resolver) -> str:
    """The spec, tied to conda-forge where it can come from nowhere else."""
    forge = resolver.mirrors.channel("conda-forge")
    is_forges = channels == (forge,) or conda_name(spec) in ("python", "pip")
    return f"{forge}::{spec}" if is_forges and "::" not in spec else spec


def _project_name(plan: Plan) -> str:
    """uv takes a project that is named like one of its packages for that package."""
    taken = {normalised(package_name(text)) for text in (*plan.requirements, *plan.extension_packages)}
    taken |= {component.name for component in plan.components}
    name = plan.name or ENVIRONMENT_NAME
    return name if plan.name and normalised(name) not in taken else f"{name}-environment"


def _scalar(text: str) -> str:
    return (
        text
        if re.fullmatch(r"(conda-forge::)?([a-z][a-z0-9_-]*[=<>][\w.*+=<>,]+|pip)|conda-forge", text)
        else quoted(text)
    )


def _library_path(plan: Plan) -> list[str]:
    if not needs_library_path(plan):
        return []
    if plan.os == "windows":
        return comment(
            [
                "For the library path, run this in each cmd:",
                library_path("cmd"),
                "or PowerShell:",
                library_path("powershell"),
            ]
        )
    return comment(
        ["For the library path, run this in each shell, with the environment active:", library_path("sh")]
    )


def _variables(plan: Plan) -> list[str]:
    if not plan.env:
        return _library_path(plan)
    lines = ["This file cannot set variables for later builds. Add to your shell's profile:"]
    lines += [set_variable(name, value, plan.shell) for name, value in plan.env.items()]
    if plan.os == "windows":
        lines += ["That is for cmd. For PowerShell:"]
        lines += [set_variable(name, value, "powershell") for name, value in plan.env.items()]
    return comment(lines) + _library_path(plan)


def _build_step(plan: Plan, when: str) -> list[str]:
    if not plan.extension_packages:
        return []
    return comment([f"{when}, build the extensions:", f"pip {join(pip_build(plan), plan.shell)}"])


def _refuse_conda(answer: Answer, plan: Plan, name: str) -> None:
    if plan.torch and not any(package_name(requirement) == "torch" for requirement in plan.requirements):
        raise FileRefusedError(
            f"{name} cannot install torch from {plan.source}. Ask for environment.yml, or for `installer: pip`."
        )
    if specs := answer.request.conda_packages:
        raise FileRefusedError(f"{name} cannot install {specs[0]} from conda. Ask for environment.yml.")
