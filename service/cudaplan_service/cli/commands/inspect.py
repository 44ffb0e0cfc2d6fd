import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click
from packaging.version import Version

from cudaplan.errors import InputError, shown
from cudaplan.model.answer import Finding
from cudaplan.model.versions import parse_cuda
from cudaplan_service.cli.options import json_option
from cudaplan_service.cli.output import echo_json, echo_lines, finding_lines, heading
from cudaplan_service.settings import load_settings

if TYPE_CHECKING:
    from cudaplan.binaries.inspection import Inspection

_VERDICTS = {
    "yes": "runs",
    "slow": "runs through PTX",
    "partial": "only some kernels run",
    "no": "does not run",
}
_ROLES = {"main": "main library", "optional": "optional", "other_cuda": "for another CUDA"}


@click.command("inspect")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--gpu", "gpus", multiple=True, help="Say whether each file runs on this GPU. Repeat for several."
)
@click.option("--torch", help="The torch that a rebuild will use. Default: the one in the environment.")
@click.option("--nvcc", help="The toolkit that a rebuild will use. Default: torch's CUDA.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=16,
    show_default=True,
    help="The most that an archive may expand to, in GiB.",
)
@json_option
def command(
    paths: tuple[str, ...],
    gpus: tuple[str, ...],
    torch: str | None,
    nvcc: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show the GPU code in libraries, wheels, conda packages or whole environments.

    It needs no GPU and no CUDA toolkit, and never loads or runs a file.
    """
    from cudaplan.binaries.archives import GIGABYTE
    from cudaplan.binaries.inspection import inspect
    from cudaplan.model.stack import Stack
    from cudaplan.request.names import find_gpu

    catalog = load_settings().catalog()
    stack = Stack(
        gpus=tuple(dict.fromkeys(find_gpu(name, catalog) for name in gpus)),
        nvcc=_version("nvcc", nvcc, parse_cuda),
    ).with_torch(version=_version("torch", torch, lambda text: Version(Version(text).public)))
    if stack.nvcc and stack.nvcc not in catalog.toolkit:
        raise InputError(f"The facts do not cover nvcc {stack.nvcc}.", field="nvcc")
    result = inspect(paths, stack, catalog, limit * GIGABYTE)
    if as_json:
        echo_json(result)
    elif lines := list(_lines(result)):
        echo_lines(lines)
    for file in result.unreadable:
        click.echo(f"error: {shown(file.path, 300)}: {file.reason}", err=True)
    if result.unreadable:
        raise SystemExit(2)
    # Asked about a GPU, a build that left CUDA out is a fault too.
    lacks_code = gpus and set(result.without_gpu_code) - set(result.by_design)
    if lacks_code or any(finding.severity == "error" for finding in result.findings):
        raise SystemExit(1)


def _version(name: str, text: str | None, parse: Callable[[str], Version]) -> Version | None:
    try:
        return parse(text) if text else None
    except ValueError:
        raise InputError(f"--{name} takes one version, not {shown(text)}.", field=name) from None


def _lines(result: "Inspection") -> Iterator[str]:
    for file in result.files:
        labels = [file.kind] * (file.kind != "library") + ([_ROLES[file.role]] if file.role else [])
        yield click.style(_plain(file.path), bold=True) + (f" ({', '.join(labels)})" if labels else "")
        if file.targets:
            yield f"  targets: {' '.join(file.targets)}"
        if file.partial_targets:
            yield f"  only in some kernels: {' '.join(file.partial_targets)}"
        yield from (f"  {gpu}: {_VERDICTS[runs]}" for gpu, runs in file.runs.items())
    for path in result.without_gpu_code:
        yield f"{_plain(path)}: no GPU code{', and the package needs none' * (path in result.by_design)}"
    if result.findings:
        yield heading("Findings")
        yield from finding_lines(map(_plain_finding, result.findings))
    if result.arch_list:
        yield f'\nTo build for these GPUs: TORCH_CUDA_ARCH_LIST="{result.arch_list}"'


def _plain_finding(finding: Finding) -> Finding:
    return dataclasses.replace(finding, message=_plain(finding.message))


def _plain(text: str) -> str:
    """An archive may put anything in a member's name, terminal escapes too."""
    return "".join(character if character.isprintable() else "?" for character in text)
