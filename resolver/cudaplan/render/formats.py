"""The file formats. A file that could not work is refused, with the reason."""

from collections.abc import Callable
from dataclasses import replace

from cudaplan.errors import FileRefusedError, InputError, nearest, shown
from cudaplan.model.answer import Answer, Plan, Request
from cudaplan.render.cmd import cmd_script
from cudaplan.render.dockerfile import dockerfile
from cudaplan.render.manifests import environment_yml, pyproject_toml, requirements_txt
from cudaplan.render.posix import sh_script
from cudaplan.render.powershell import powershell_script
from cudaplan.request.query import read_query
from cudaplan.resolution import Resolver


def _constraints_txt(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    # No other format needs the packages' modules, which are slow to import.
    from cudaplan.render.constraints import constraints_txt

    return constraints_txt(answer, plan, resolver)


PLAN_FORMATS: dict[str, Callable[[Answer, Plan, Resolver], str]] = {
    "environment.yml": environment_yml,
    "requirements.txt": requirements_txt,
    "pyproject.toml": pyproject_toml,
    "Dockerfile": dockerfile,
    "sh": sh_script,
    "powershell": powershell_script,
    "cmd": cmd_script,
}
"""The files that install a plan."""
FORMATS = PLAN_FORMATS | {"constraints.txt": _constraints_txt}
_SCRIPT_NAMES = {"sh": "install.sh", "powershell": "install.ps1", "cmd": "install.cmd"}


def file_name(format: str) -> str:
    return _SCRIPT_NAMES.get(format, format)


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise InputError(
            f"{shown(format)} is not a file format.", field="format", candidates=nearest(format, FORMATS, 7)
        )


def render(answer: Answer, format: str, resolver: Resolver) -> str:
    check_format(format)
    if answer.plan is None or not answer.accepted:
        cause = next((f" {f.message}" for f in answer.findings if f.severity != "note"), "")
        way_out = " `allow_limited` accepts that." if answer.status == "limited" else ""
        raise FileRefusedError(
            f"No {format} is written for a request that is {answer.status}.{cause}{way_out}"
        )
    return FORMATS[format](answer, answer.plan, resolver)


def resolve_for(request: Request, format: str, resolver: Resolver) -> Answer:
    """Resolve for this format: a Windows script means Windows, unless the request names an OS."""
    check_format(format)
    if (
        format in ("powershell", "cmd")
        and not request.os
        and "os" not in read_query(request.query or "", resolver.catalog)
    ):
        request = replace(request, os="windows")
    return resolver.resolve(request)
