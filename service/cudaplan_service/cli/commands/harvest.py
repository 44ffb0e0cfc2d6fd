from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cudaplan.catalog import SHIPPED, shipped
from cudaplan.errors import InputError, shown
from cudaplan.model.versions import normalised
from cudaplan.request.question import make_request, understand
from cudaplan_service.cli.options import json_option
from cudaplan_service.cli.output import echo_json, echo_lines, heading
from cudaplan_service.settings import load_settings

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

    from cudaplan_service.harvest.package_harvest import PackageRequest
    from cudaplan_service.harvest.report import Report


@click.command("harvest")
@click.argument("source", required=False)
@click.option(
    "--package",
    "packages",
    multiple=True,
    help="Measure this package in place of torch: vllm, or 'vllm>=0.9' for some releases. Repeat for several.",
)
@click.option(
    "--all-packages", is_flag=True, help="Measure every such package that the facts have from SOURCE."
)
@click.option("--index", help="A simple package index, or a folder of wheels. Default: the source's own.")
@click.option("--find-links", help="With --package: a page of links to wheels, such as a release page.")
@click.option(
    "--channel",
    "channels",
    multiple=True,
    help="A conda channel. Repeat it to add those that supply its dependencies.",
)
@click.option("--out", help="The folder for the tables. Default: the site_data setting.")
@click.option("--torch", help="Only these releases: 2.5, 2.5.1 or a range such as >=2.5.")
@click.option("--os", type=click.Choice(["linux", "windows"]), help="Only this system.")
@click.option("--machine", type=click.Choice(["x86_64", "aarch64"]), help="Only this processor.")
@click.option(
    "--library",
    multiple=True,
    help="With one --package: the path of its main library in the wheel, such as 'pkg/_C.*'.",
)
@click.option(
    "--built-against", help="With --package: the torch that the wheels were built with, such as 2.8."
)
@click.option(
    "--measure-all", is_flag=True, help="With --package: read the GPU code of every release and platform."
)
@click.option("--nvrtc", is_flag=True, help="Measure the source's NVRTC libraries too. This runs them.")
@click.option("--again", is_flag=True, help="Measure files anew that were measured before.")
@click.option("--jobs", type=click.IntRange(1, 32), default=4, show_default=True, help="Files read at once.")
@click.option(
    "--tries", type=click.IntRange(1, 20), default=6, show_default=True, help="Tries for a request."
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=30,
    show_default=True,
    help="Seconds without a byte after which a request is tried again.",
)
@json_option
def command(
    source: str | None,
    out: str | None,
    torch: str | None,
    tries: int,
    timeout: int,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure the builds of torch, or of other packages, that SOURCE publishes, and write them as site data.

    SOURCE is pypi (the default), conda-forge, pytorch-index, or a name of your own with --index, --find-links
    or --channel.
    Only new files are read, and a harvest that was cut short goes on where it stopped.
    """
    from cudaplan_service.harvest.run import HarvestRequest, harvest
    from cudaplan_service.harvest.transport import RetryPolicy

    settings = load_settings()
    folder = out or settings.site_data
    if not folder:
        raise InputError("Give --out FOLDER, or name a folder in the site_data setting.", field="out")
    mirrors = settings.mirrors
    indexes = {"pypi": mirrors.pypi, "pytorch-index": mirrors.pytorch_index}
    packages = _packages(options, for_torch=bool(torch or options["nvrtc"]))
    request = HarvestRequest(
        source=source or _default_source(packages, options),
        packages=packages,
        out=Path(folder).expanduser(),
        cache=Path(settings.home, "harvest"),
        mirrors=mirrors.conda_channels | {name: address for name, address in indexes.items() if address},
        torch=_torch_range(torch),
        retries=RetryPolicy(tries=tries, timeout=timeout),
        **options,
    )
    report = harvest(request, lambda text: click.echo(text, err=True))
    if as_json:
        echo_json(report)
    else:
        echo_lines(_lines(report, request.out))
    in_use = {Path(place).expanduser().resolve() for place in (SHIPPED, settings.site_data) if place}
    if report.rows and request.out.resolve() not in in_use:
        click.echo(f"hint: set CUDAPLAN_SITE_DATA={request.out.resolve()} to use these tables", err=True)
    if report.failed:
        raise SystemExit(3)


def _torch_range(text: str | None) -> "SpecifierSet | None":
    return understand(make_request({"torch": text}), shipped()).torch


def _packages(options: dict[str, Any], *, for_torch: bool) -> "PackageRequest | None":
    """Take the options about other packages out of `options`."""
    from packaging.requirements import InvalidRequirement, Requirement

    from cudaplan_service.harvest.package_harvest import PackageRequest

    named, everything = options.pop("packages"), options.pop("all_packages")
    library, built_against, measure_all = map(options.pop, ("library", "built_against", "measure_all"))
    if not (named or everything):
        if library or built_against or measure_all or options["find_links"]:
            raise InputError("--find-links, --library, --built-against and --measure-all need --package.")
        return None
    if for_torch:
        raise InputError(
            "--torch and --nvrtc are for torch's own builds; narrow a package as in 'vllm>=0.9'."
        )
    if library and (everything or len(named) > 1):
        raise InputError("--library names the main library of one --package.", field="library")
    releases = {}
    for text in named:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise InputError(
                f"--package takes a name such as vllm or 'vllm>=0.9', not {shown(text)}."
            ) from None
        name = normalised(requirement.name)
        if requirement.url:
            raise InputError(f"Give the page or folder that holds {name}'s wheels with --find-links.")
        if name == "torch" or name in shipped().companion_packages:
            raise InputError(
                f"{name} is harvested with torch's builds: leave out --package.", field="package"
            )
        releases[name] = requirement.specifier
    return PackageRequest(
        releases=releases,
        everything=everything,
        library=tuple(word for pattern in library for word in pattern.split()),
        built_against=_torch_range(built_against),
        measure_all=measure_all,
    )


def _default_source(packages: "PackageRequest | None", options: dict[str, Any]) -> str:
    """An index may mirror PyPI, but a page or a folder of another package's wheels is a source of its own."""
    own = options["find_links"] or (options["index"] and not options["index"].startswith("http"))
    return f"{next(iter(packages.releases))}-wheels" if own and packages and packages.releases else "pypi"


def _lines(report: "Report", folder: Path) -> Iterator[str]:
    yield f"{report.source}: packages read: {report.fetched}"
    yield from (f"  {folder / name}: {count} row{'s' * (count != 1)}" for name, count in report.rows.items())
    if not report.rows:
        yield "  No build was found to write."
    if report.disagreements:
        yield heading("Disagreements")
    for item in report.disagreements:
        yield f"  {item.subject}: {item.column}"
        yield f"    known:    {item.known} ({item.reference})"
        yield f"    measured: {item.measured}"
    for title, remarks in (("Not offered", report.skipped), ("Failed; run it again to retry", report.failed)):
        if remarks:
            yield heading(title)
            yield from (f"  {remark.subject}: {remark.message}" for remark in remarks)
