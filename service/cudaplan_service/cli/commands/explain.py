import re

import click

from cudaplan.errors import InputError, nearest, shown
from cudaplan_service.cli.output import echo_lines
from cudaplan_service.manual import FOLDER, explanations


@click.command("explain")
@click.argument("code", required=False)
def command(code: str | None) -> None:
    """Explain a finding's code, such as torch_missing_arch. With none, list the codes."""
    known = explanations()
    if code is None:
        echo_lines(known)
        return
    # As it stands in a command's output, `[code]:`, or in a finding's `help`.
    name = code.rpartition("#")[2].strip("[]: ").lower().replace("-", "_")
    if name not in known:
        raise InputError(
            f"{shown(code)} is not a finding's code.", field="code", candidates=nearest(name, known)
        )
    text = re.sub(r"\[([^\]]+)\]\(([^)#]*)[^)]*\)", _unlinked, known[name])
    echo_lines([click.style(name, bold=True), "", text])


def _unlinked(link: re.Match[str]) -> str:
    words, page = link.groups()
    return (
        f"{words} ({FOLDER / page if page.endswith('.md') and '://' not in page else page})"
        if page
        else words
    )
