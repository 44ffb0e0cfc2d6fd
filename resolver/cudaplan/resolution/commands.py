"""The commands that install a plan, and how each shell wants them written."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from cudaplan.model.answer import Plan

Shell = Literal["sh", "powershell", "cmd"]

ENVIRONMENT_NAME = "cudaplan"
LIBRARY_PATH = "library path"
"""The name of the prerequisite that `library_path` meets."""
_SAFE = re.compile(r"[A-Za-z0-9_./:-]+")
_ACTIVATE = {
    "sh": ". {}/bin/activate",
    "cmd": r"{}\Scripts\activate.bat",
    "powershell": r".\{}\Scripts\Activate.ps1",
}


def quote(word: str, shell: Shell) -> str:
    if _SAFE.fullmatch(word):
        return word
    if shell == "cmd":
        # At the prompt. A batch file doubles each `%` too.
        return '"' + word.replace('"', '""') + '"'
    return "'" + word.replace("'", "''" if shell == "powershell" else "'\"'\"'") + "'"


def join(words: Iterable[str], shell: Shell) -> str:
    return " ".join([quote(word, shell) for word in words])


def set_variable(name: str, value: str, shell: Shell) -> str:
    if shell == "cmd":
        # Quotes around the value alone would become part of it.
        return f'set "{name}={value}"'
    return f"$env:{name} = '{value}'" if shell == "powershell" else f'export {name}="{value}"'


def index_options(plan: Plan) -> list[str]:
    options = ["--index-url", plan.index_url] if plan.index_url else []
    return options + [word for link in plan.find_links for word in ("--find-links", link)]


def index_lines(plan: Plan) -> list[str]:
    """The plan's indexes, as lines of a requirements file."""
    options = index_options(plan)
    return [f"{option} {address}" for option, address in zip(options[::2], options[1::2], strict=True)]


def pip_lines(plan: Plan) -> list[str]:
    return [*index_lines(plan), *plan.requirements]


def uv_index_lines(plan: Plan) -> list[str]:
    """The plan's indexes, as tables of a pyproject.toml. Each table starts with an empty line."""
    import json

    lines = []
    if plan.index_url:
        lines += ["", "[[tool.uv.index]]", f"url = {json.dumps(plan.index_url)}", "default = true"]
    # Each link is `<index>/<package>/`. `explicit` keeps every other package away from that index.
    if pages := [link.rstrip("/").rpartition("/") for link in plan.find_links]:
        index = json.dumps(pages[0][0])
        lines += ["", "[[tool.uv.index]]", 'name = "pytorch"', f"url = {index}", "explicit = true"]
        lines += ["", "[tool.uv.sources]", *(f'{name} = {{ index = "pytorch" }}' for _, _, name in pages)]
    return lines


def pip_install(plan: Plan) -> list[str]:
    """pip's arguments for the plan's requirements."""
    return ["install", *plan.requirements, *index_options(plan)]


def pip_build(plan: Plan) -> list[str]:
    """pip's arguments for the extension packages.

    They must see the plan's torch (no isolation), and pip would reuse a wheel cached for another arch list.
    The requirements are repeated so that a package's own dependencies cannot replace them.
    """
    names = ",".join(map(package_name, plan.extension_packages))
    options = ["--no-build-isolation", "--no-cache-dir", "--no-binary", names]
    return ["install", *options, *plan.extension_packages, *pip_install(plan)[1:]]


def pip_steps(plan: Plan) -> list[list[str]]:
    """pip's arguments for each step: the requirements, then the extension packages."""
    return [pip_install(plan)] * bool(plan.requirements) + [pip_build(plan)] * bool(plan.extension_packages)


def conda_options(plan: Plan) -> list[str]:
    channels = [word for channel in plan.conda.channels for word in ("--channel", channel)]
    return ["--yes", "--override-channels", *channels, *plan.conda.specs]


def package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def needs_library_path(plan: Plan) -> bool:
    return any(need.name == LIBRARY_PATH for need in plan.prerequisites)


def library_path(shell: Shell, python: str = "python") -> str:
    """The command that lets the loader find NVIDIA's wheels in the environment of this Python."""
    # On Windows, the folder of the DLLs differs between CUDA's majors.
    files = "/nvidia/*/lib/*.so*" if shell == "sh" else "/nvidia/**/*.dll"
    found = f"glob.glob(sysconfig.get_path('purelib')+'{files}',recursive=True)"
    code = f"import glob,os,sysconfig;print(os.pathsep.join(sorted(set(map(os.path.dirname,{found})))))"
    if shell == "sh":
        return f'export LD_LIBRARY_PATH="$({python} -c "{code}")${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
    if shell == "powershell":
        return f"$env:PATH = (& {python} -c \"{code}\") + ';' + $env:PATH"
    return f'for /f "usebackq delims=" %p in (`{python} -c "{code}"`) do set "PATH=%p;%PATH%"'


def with_commands(plan: Plan) -> Plan:
    """The plan with what a person types to install it."""
    powershell = install_commands(plan, "powershell") if plan.os == "windows" else ()
    return replace(plan, commands=install_commands(plan, plan.shell), powershell_commands=powershell)


def venv_commands(plan: Plan, shell: Shell) -> list[str]:
    python = f"python{plan.python or 3}" if shell == "sh" else f"py -{plan.python or 3}"
    return [f"{python} -m venv {plan.name}", _ACTIVATE[shell].format(plan.name)]


def install_commands(plan: Plan, shell: Shell) -> tuple[str, ...]:
    commands = []
    if plan.conda.specs:
        name = plan.name or ENVIRONMENT_NAME
        if plan.source == "conda-forge":
            # Without it, a host with no GPU (a login node) cannot install a CUDA build.
            commands.append(set_variable("CONDA_OVERRIDE_CUDA", plan.cuda, shell))
        commands += [
            f"conda create --name {name} {join(conda_options(plan), shell)}",
            f"conda activate {name}",
        ]
    elif plan.name:
        commands += venv_commands(plan, shell)
    if plan.requirements:
        commands.append("pip " + join(pip_install(plan), shell))
    commands += [set_variable(name, value, shell) for name, value in plan.env.items()]
    if plan.extension_packages:
        commands.append("pip " + join(pip_build(plan), shell))
    if needs_library_path(plan):
        commands.append(library_path(shell))
    return tuple(commands)
