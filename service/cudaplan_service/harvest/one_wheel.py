"""Measure a single wheel that the facts do not cover, such as one that a solver picked."""

from pathlib import Path

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Wheel
from cudaplan.errors import OutsideError
from cudaplan.model.versions import normalised
from cudaplan_service.harvest.index import file_name_in
from cudaplan_service.harvest.measurements import Measurements, PublishedFile
from cudaplan_service.harvest.package_files import package_builds
from cudaplan_service.harvest.packages import PackageReader, is_judged
from cudaplan_service.harvest.transport import Transport


def measure_wheel(
    transport: Transport,
    url: str,
    sha256: str,
    catalog: Catalog,
    *,
    cache: Path,
    byte_limit: int | None = None,
) -> list[Wheel]:
    """Its rows, whose `source` is empty: one, or one for each CUDA. Raises OutsideError if it cannot be read.

    There are none for a file that is not a wheel for Linux or Windows. Main libraries that take more than
    `byte_limit` to download are not read: the row then has its requirements, and its code is `unknown`.
    """
    filename = file_name_in(url)
    file = PublishedFile(
        project=normalised(filename.partition("-")[0]), filename=filename, url=url, sha256=sha256
    )
    measurements = Measurements(transport, cache, jobs=1, again=False)
    reader = PackageReader(
        package=file.project,
        source="",
        catalog=catalog,
        measurements=measurements,
        judged=is_judged(catalog),
        byte_limit=byte_limit,
    )
    rows = reader.rows(package_builds([file], pypi=False))
    for failure in measurements.failed:
        raise OutsideError(f"{failure.subject}: {failure.message}")
    return rows
