"""Measure the GPU wheels that the facts lack, where that is cheap."""

import copy
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import is_catalogued, known_versions
from cudaplan.catalog.records import Wheel
from cudaplan.errors import OutsideError
from cudaplan_service.harvest.one_wheel import measure_wheel
from cudaplan_service.solve.listings import Listings
from cudaplan_service.solve.tags import is_pure
from cudaplan_service.solve.uv import PipPackage

# Compressed bytes of libraries that are read: of a wheel that shows a sign of CUDA, of a named one, and of any.
SUSPECT_BYTES, NAMED_BYTES, ANY_BYTES = 100 << 20, 20 << 20, 1 << 20
_CUDA_NAME = re.compile(r"cuda|gpu|nccl|tensorrt|-cu\d+x?$")
_CUDA_REQUIREMENT = re.compile(r"(torch|nvidia-|cuda-|cupy-)")


def is_runtime(name: str, catalog: Catalog) -> bool:
    """torch's family and NVIDIA's own libraries, which are judged through what requires them."""
    return name in ("torch", "triton", *catalog.companion_packages) or name.startswith(("nvidia-", "cuda-"))


def is_newer_than_facts(name: str, version: Version, catalog: Catalog) -> bool:
    known = known_versions(name, catalog) if name in catalog.package else ()
    return bool(known) and version > known[-1]


def measure_pins(
    pins: Sequence[PipPackage], named: Collection[str], listings: Listings, catalog: Catalog
) -> dict[str, list[Wheel]]:
    """The rows of each pin that is, or may be, a GPU wheel outside the facts; none where it could not be read."""

    def is_wanted(pin: PipPackage) -> bool:
        if is_runtime(pin.name, catalog) or not (address := _wheel_address(pin)):
            return False
        if is_catalogued(pin.name, catalog) and not pin.url:
            return is_newer_than_facts(pin.name, Version(pin.version), catalog)
        return not is_pure(address)

    def measure(pin: PipPackage) -> list[Wheel] | None:
        address = _wheel_address(pin) or ""
        is_suspect = is_catalogued(pin.name, catalog) or bool(_CUDA_NAME.search(pin.name))
        rows = read_wheel(address, NAMED_BYTES if pin.name in named else ANY_BYTES, listings, catalog)
        if any(row.targets or row.links for row in rows):
            return rows
        is_suspect |= any(_CUDA_REQUIREMENT.match(need) for row in rows for need in row.requires)
        if is_suspect and any(row.code == "unknown" for row in rows):
            rows = read_wheel(address, SUSPECT_BYTES, listings, catalog)
        is_for_cpu = rows and all(row.code in ("cpu", "none") and not row.links for row in rows)
        return rows if is_suspect and (not is_for_cpu or is_catalogued(pin.name, catalog)) else None

    wanted = [pin for pin in pins if is_wanted(pin)]
    if wanted:
        # Reading the indexes gives the transport their logins, also after a cached solution.
        listings.load([wanted[0].name])
        listings.workspace.step(f"Looking for GPU code in {len(wanted)} wheels that the facts do not cover")
    found = zip(wanted, listings.in_parallel(measure, wanted), strict=True)
    return {pin.name: rows for pin, rows in found if rows is not None}


def read_wheel(address: str, byte_limit: int, listings: Listings, catalog: Catalog) -> list[Wheel]:
    transport, cache = listings.transport, listings.workspace.cache / "measurements"
    with suppress(OutsideError):
        return measure_wheel(
            transport, transport.add_address(address), "", catalog, cache=cache, byte_limit=byte_limit
        )
    return []


def _wheel_address(pin: PipPackage) -> str | None:
    """A wheel for the platform wins over a pure one, as it does for pip."""
    wheels = [address for address in (*pin.files.values(), pin.url or "") if address.endswith(".whl")]
    return min(wheels, key=is_pure, default=None)


def with_wheels(catalog: Catalog, rows: Sequence[Wheel]) -> Catalog:
    """The same facts, and these releases as if PyPI's had been harvested."""
    more = copy.copy(catalog)
    added = {row.package: catalog.wheels_of(row.package) for row in rows}
    for row in rows:
        added[row.package] += (row.but(source="pypi", url="", sha256=""),)
    vars(more)["_wheels"] = vars(catalog)["_wheels"] | added
    return more
