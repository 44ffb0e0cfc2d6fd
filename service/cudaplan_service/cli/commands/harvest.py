from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cudaplan.catalog import SHIPPED, shipped
from cudaplan.errors import InputError
from cudaplan.request.question import make_request, understand
from cudaplan_service.cli.options import json_option
from cudaplan_service.cli.output import echo_json, echo_lines, heading
from cudaplan_service.settings import load_settings

if TYPE_CHECKING:
    from cudaplan_service.harvest.report import Report


@click.command("harvest")
@click.argument("source", default="pypi")
@click.option("--index", help="A simple package index, or a folder of wheels. Default: the source's own.")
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
    out: str | None, torch: str | None, tries: int, timeout: int, as_json: bool, **options: Any
) -> None:
    """Measure the torch builds that SOURCE publishes, and write them as site data.

    SOURCE is pypi (the default), conda-forge, pytorch-index, or a name of your own with --index or --channel.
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
    request = HarvestRequest(
        out=Path(folder).expanduser(),
        cache=Path(settings.home, "harvest"),
        mirrors=mirrors.conda_channels | {name: address for name, address in indexes.items() if address},
        torch=understand(make_request({"torch": torch}), shipped()).torch,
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


def _lines(report: "Report", folder: Path) -> Iterator[str]:
    yield f"{report.source}: packages read: {report.fetched}"
    yield from (f"  {folder / name}: {count} row{'s' * (count != 1)}" for name, count in report.rows.items())
    if not report.rows:
        yield "  No CUDA build of torch was found to write."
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
