"""Write a harvest into a folder of tables. Whenever it is cut short, each file is whole: old or new."""

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.catalog import Table
from cudaplan.catalog.records import Source
from cudaplan.catalog.tables import cell, read_table, write_table
from cudaplan.text import decode
from cudaplan_service.harvest.report import HarvestedRows


def replace_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        # A server that runs as another user reads these.
        os.chmod(temporary, path.stat().st_mode if path.exists() else 0o644)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def store(rows: HarvestedRows, folder: Path, name: str, new_source: Source | None) -> dict[str, int]:
    """Merge the rows into the folder's tables; return each file's number of rows."""
    filenames = {build.filename for build in rows.builds if build.filename}
    keys = {Catalog.builds.key(build) for build in rows.builds}

    def stale_build(row: Any) -> bool:
        return Catalog.builds.key(row) in rows.withdrawn or (row.filename in filenames and not row.folder)

    builds = folder / f"builds.{name}.csv"
    gone = {Catalog.builds.key(row) for row in _rows(Catalog.builds, builds) if stale_build(row)} - keys
    companions = folder / f"companions.{name}.csv"

    def orphan(row: Any) -> bool:
        return Catalog.builds.key(row) in gone

    def outdated(row: Any) -> bool:
        return Catalog.wheels.key(row) in rows.outdated

    # In this order, no row ever points at one that is not there.
    steps: list[tuple[Table[Any], Path, Iterable[Any], Callable[[Any], bool]]] = [
        (Catalog.sources, folder / f"sources.{name}.csv", [new_source] if new_source else [], _never),
        (Catalog.companions, companions, [], orphan),
        (Catalog.arch_entries, folder / "arch_entries.csv", rows.arch_entries, _never),
        (Catalog.nvrtc, folder / "nvrtc.csv", rows.nvrtc, _never),
        (Catalog.builds, builds, rows.builds, orphan),
        (Catalog.companions, companions, rows.companions, _never),
        (Catalog.libraries, folder / "libraries.csv", rows.libraries, _never),
    ]
    for package in dict.fromkeys(row.package for row in rows.wheels):
        own = [row for row in rows.wheels if row.package == package]
        steps.append((Catalog.wheels, folder / f"wheels.{package}.csv", own, outdated))
    steps.append((Catalog.harvests, folder / "harvests.csv", rows.harvests, _never))
    counts = {path.name: _merge(table, path, list(new), drop) for table, path, new, drop in steps}
    return {file: count for file, count in counts.items() if count}


def _never(row: object) -> bool:
    return False


def _rows(table: Table[Any], path: Path) -> list[Any]:
    if not path.exists():
        return []
    return [row for _, row in read_table(table.record, decode(path.read_bytes()), str(path))]


def _merge(table: Table[Any], path: Path, rows: list[Any], drop: Callable[[Any], bool]) -> int:
    before = _rows(table, path)
    kept = [row for row in before if not drop(row)]
    if not rows and len(kept) == len(before):
        return 0
    merged = {table.key(row): row for row in (*kept, *rows)}
    replace_file(path, write_table(table.record, in_order(table, merged.values())))
    return len(merged)


def in_order(table: Table[Any], rows: Iterable[Any]) -> list[Any]:
    """By their keys: versions as versions, and the rest, which may be empty, as text."""

    def key(row: Any) -> list[Any]:
        values = (getattr(row, column) for column in table.key_columns)
        return [value if isinstance(value, Version) else cell(value) for value in values]

    return sorted(rows, key=key)
