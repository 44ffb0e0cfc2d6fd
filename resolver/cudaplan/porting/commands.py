"""The commands that install a project's edited files, with its extensions built against the right torch."""

import posixpath
from dataclasses import replace

from cudaplan.model.answer import Plan
from cudaplan.model.versions import normalised
from cudaplan.projects.selection import Selection
from cudaplan.resolution.commands import (
    LIBRARY_PATH,
    Shell,
    index_options,
    join,
    library_path,
    package_name,
    quote,
    set_variable,
    venv_commands,
)

_BUILD_TOOLS = ("setuptools", "wheel", "ninja")


def install_commands(selection: Selection, plan: Plan, built: list[str], shell: Shell) -> tuple[str, ...]:
    """`built`: the names of the packages that compile CUDA code."""
    file = selection.project.files[0]
    variables = [set_variable(name, value, shell) for name, value in plan.env.items()] if built else []
    # Their setup.py imports torch, so torch goes first, and the build has to see it.
    tools = [tool for tool in _BUILD_TOOLS if not any(text.startswith(tool) for text in plan.requirements)]
    before = [text for text in plan.requirements if normalised(package_name(text)) not in built]
    first = ["install", *before, *tools, *index_options(plan)]
    if file.format == "environment.yml":
        return (*variables, *_conda(selection, plan, first if built else None, shell))
    group = next((entry.group for entry in selection.named.get("torch", ()) if entry.group), "")
    group = group or next(
        (
            s.group
            for s in selection.project.sources
            if s.package == "torch" and s.group and s.group not in selection.left_out
        ),
        "",
    )
    kind, _, name = group.partition(":")
    folder = posixpath.dirname(file.name.replace("\\", "/")) or "."
    if file.format == "pyproject.toml" and "tool.uv" in file.text:
        sync = [
            "uv",
            "sync",
            *(["--directory", folder] * (folder != ".")),
            *(["--python", plan.python] if plan.python else []),
        ]
        sync += [f"--{kind}", name] if name else []
        steps = [
            [*sync, *(word for package in built for word in (flag, package))]
            for flag in ("--no-install-package", "--no-build-isolation-package")
        ]
        return (*variables, *(join(step, shell) for step in (steps if built else [sync])))
    if file.format == "pyproject.toml" and "tool.poetry" in file.text and not built:
        poetry = ["poetry", *(["--directory", folder] * (folder != "."))]
        selected = ["--extras" if kind == "extra" else "--with", name] if name else []
        steps = [["env", "use", plan.python or "python"], ["lock"], ["install", *selected]]
        return tuple(join([*poetry, *step], shell) for step in steps)
    if file.format == "pyproject.toml":
        target = [
            "-e",
            (folder if folder.startswith((".", "/")) else f"./{folder}") + f"[{name}]" * (kind == "extra"),
            *index_options(plan),
        ]
    else:
        target = ["-r", file.name]
    installs = (
        [first, ["install", "--no-build-isolation", "--no-cache-dir", *target]]
        if built
        else [["install", *target]]
    )
    libraries = [library_path(shell, "python")] * any(
        need.name == LIBRARY_PATH for need in plan.prerequisites
    )
    return (
        *venv_commands(replace(plan, name=".venv"), shell),
        *variables,
        *(f"pip {join(words, shell)}" for words in installs),
        *libraries,
    )


def _conda(selection: Selection, plan: Plan, first: list[str] | None, shell: Shell) -> list[str]:
    file = quote(selection.project.files[0].name, shell)
    name = quote(selection.project.name or "project", shell)
    override = [set_variable("CONDA_OVERRIDE_CUDA", plan.cuda, shell)] * (plan.source == "conda-forge")
    create = f"conda env create{f' --name {name}' * (not selection.project.name)} --file {file}"
    if first is None:
        return [*override, create]
    # conda passes pip no options. pip takes this variable's value as that of "build isolation".
    no_isolation = set_variable("PIP_NO_BUILD_ISOLATION", "0", shell)
    if selection.torch and selection.torch.syntax == "conda":
        return [*override, no_isolation, create]
    return [
        f"conda create --yes --name {name} python={plan.python} pip",
        f"conda run --name {name} pip {join(first, shell)}",
        no_isolation,
        f"conda env update --name {name} --file {file}",
    ]
