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
    set_variable,
    venv_commands,
)

_BUILD_TOOLS = ("setuptools", "wheel", "ninja")


def install_commands(
    selection: Selection, tool: str, plan: Plan, built: list[str], shell: Shell
) -> tuple[str, ...]:
    """`tool`: the one that the files were written for. `built`: the names of the packages that compile CUDA code."""
    variables = [set_variable(name, value, shell) for name, value in plan.env.items() if built]
    if tool == "conda":
        return (*variables, *_conda(selection, plan, bool(built), shell))
    if tool == "uv":
        return (*variables, *(join(words, shell) for words in _uv(selection, plan, built)))
    # Poetry cannot turn off build isolation, but pip can install its projects.
    if tool == "poetry" and not built:
        return tuple(join(words, shell) for words in _poetry(selection, plan))
    needs_path = any(need.name == LIBRARY_PATH for need in plan.prerequisites)
    return (
        *venv_commands(replace(plan, name=".venv"), shell),
        *variables,
        *(join(words, shell) for words in _pip(selection, plan, bool(built))),
        *([library_path(shell)] if needs_path else ()),
    )


def _before_building(selection: Selection, plan: Plan) -> list[str]:
    """An extension's setup.py imports torch, so torch and the build tools go in first."""
    others = {it.name for it in plan.components} - {"torch", *selection.catalog.companion_packages}
    wanted = [text for text in plan.requirements if normalised(package_name(text)) not in others]
    own = (e.text for e in selection.applying if e.group == "build" and e.name != "torch")
    named = set(map(package_name, wanted))
    tools = (text for text in dict.fromkeys((*own, *_BUILD_TOOLS)) if package_name(text) not in named)
    return ["pip", "install", *wanted, *tools, *index_options(plan)]


def _torch_group(selection: Selection) -> tuple[str, str]:
    """`extra` or `group`, and the name of the one that holds the chosen torch."""
    sources = (source for source in selection.project.sources if source.package == "torch")
    groups = (
        *(entry.group for entry in selection.named.get("torch", ())),
        *(source.group for source in sources),
    )
    kind, _, name = next((it for it in groups if it and it not in selection.left_out), "").partition(":")
    return kind, name


def _folder(selection: Selection) -> str:
    return posixpath.dirname(selection.project.files[0].name.replace("\\", "/")) or "."


def _in_folder(program: str, selection: Selection) -> list[str]:
    return [program] if _folder(selection) == "." else [program, "--directory", _folder(selection)]


def _pip(selection: Selection, plan: Plan, builds: bool) -> list[list[str]]:
    file = selection.project.files[0]
    target = ["-r", file.name]
    if file.format == "pyproject.toml":
        kind, name = _torch_group(selection)
        path = posixpath.join(".", _folder(selection)).removesuffix("/.")
        target = ["-e", f"{path}[{name}]" if kind == "extra" else path, *index_options(plan)]
    if not builds:
        return [["pip", "install", *target]]
    return [
        _before_building(selection, plan),
        ["pip", "install", "--no-build-isolation", "--no-cache-dir", *target],
    ]


def _uv(selection: Selection, plan: Plan, built: list[str]) -> list[list[str]]:
    kind, name = _torch_group(selection)
    sync = [
        *_in_folder("uv", selection),
        "sync",
        "--python",
        plan.python or "3",
        *([f"--{kind}", name] if name else ()),
    ]
    flags = ("--no-install-package", "--no-build-isolation-package")
    return [[*sync, *(word for it in built for word in (flag, it))] for flag in flags] if built else [sync]


def _poetry(selection: Selection, plan: Plan) -> list[list[str]]:
    kind, name = _torch_group(selection)
    chosen = ["--extras" if kind == "extra" else "--with", name] if name else []
    steps = (["env", "use", plan.python or "3"], ["lock"], ["install", *chosen])
    return [[*_in_folder("poetry", selection), *step] for step in steps]


def _conda(selection: Selection, plan: Plan, builds: bool, shell: Shell) -> list[str]:
    project = selection.project
    name, file = ["--name", project.name or "project"], ["--file", project.files[0].name]
    override = [set_variable("CONDA_OVERRIDE_CUDA", plan.cuda, shell)] if plan.source == "conda-forge" else []
    create = join(["conda", "env", "create", *(() if project.name else name), *file], shell)
    if not builds:
        return [*override, create]
    # conda passes pip no options. pip takes this variable's value as that of "build isolation".
    no_isolation = set_variable("PIP_NO_BUILD_ISOLATION", "0", shell)
    if selection.torch and selection.torch.syntax == "conda":
        return [*override, no_isolation, create]
    return [
        join(["conda", "create", "--yes", *name, f"python={plan.python}", "pip"], shell),
        join(["conda", "run", *name, *_before_building(selection, plan)], shell),
        no_isolation,
        join(["conda", "env", "update", *name, *file], shell),
    ]
