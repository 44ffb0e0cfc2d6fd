"""An .xlsx workbook. Each sheet is read as a table, whose lines are the sheet's rows."""

import csv
import io
import warnings
import zipfile

import openpyxl

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, shown
from cudaplan.fleet.inventory.rows import Inventory, Row
from cudaplan.fleet.inventory.table import NO_HOST_COLUMN, read_table
from cudaplan.fleet.limits import Limits

MAX_CELLS = 2_000_000
"""Empty ones too: one cell in the last column makes a row of 16,384."""


def read_workbook(data: bytes, catalog: Catalog, limits: Limits) -> Inventory:
    sheets: dict[str, Inventory] = {}
    skipped: dict[str, str] = {}
    texts = _sheets(data, limits)
    limits.check_table("".join(texts.values()))
    for title, text in texts.items():
        try:
            sheets[title] = read_table(text, catalog, needs_header=len(texts) > 1)
        except InputError as error:
            skipped[title] = str(error)
    if any(NO_HOST_COLUMN not in sheet.notes for sheet in sheets.values()):
        # Beside a list of hosts, a sheet with none is a summary of it.
        skipped |= {
            title: "It has no host column." for title, one in sheets.items() if NO_HOST_COLUMN in one.notes
        }
        sheets = {title: sheet for title, sheet in sheets.items() if title not in skipped}
    notes = [f"The sheet {shown(title)} was not read. {why}" for title, why in skipped.items()]
    if not sheets:
        raise InputError(" ".join(notes[:3]) or "The workbook is empty.", field="inventory")
    rows: list[Row] = []
    for title, sheet in sheets.items():
        several = len(sheets) > 1
        notes += (f"In {shown(title)}: {note}" if several else note for note in sheet.notes)
        unnamed = several and NO_HOST_COLUMN in sheet.notes
        rows += (
            row._replace(hosts=f"{title.replace(',', ' ')} {row.hosts}") if unnamed else row
            for row in sheet.rows
        )
    if len(sheets) > 1:
        notes.append(f"The sheets {', '.join(map(shown, sheets))} were read; each has its own line numbers.")
    return Inventory(next(iter(sheets.values())).format, rows, tuple(notes))


def _sheets(data: bytes, limits: Limits) -> dict[str, str]:
    """The text of each sheet that holds any, by title."""
    most_bytes = limits.workbook_bytes
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise _too_large(f"{most_bytes // 2**20} MiB unpacked")
        tags = sum(archive.read(member).count(b"<") for member in archive.infolist())
        limits.check(tags, limits.xml_tags, "XML tags")
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            texts = {}
            cells = characters = 0
            for sheet in workbook.worksheets:
                # Some programs write the wrong size into the file.
                sheet.reset_dimensions()
                text = io.StringIO()
                writer = csv.writer(text, delimiter="\t", lineterminator="\n")
                for row in sheet.iter_rows(values_only=True):
                    cells += len(row) + 1
                    characters += sum(len(cell) for cell in row if isinstance(cell, str))
                    if cells > MAX_CELLS or characters > most_bytes:
                        raise _too_large(f"{MAX_CELLS:,} cells or {most_bytes:,} characters")
                    # A list in one cell has an entry on each line.
                    writer.writerow("" if cell is None else ", ".join(str(cell).splitlines()) for cell in row)
                texts[sheet.title] = text.getvalue()
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(
            "The inventory is a zip file, but no .xlsx workbook that can be read. If it is an .ods, save it as CSV.",
            field="inventory",
        ) from None
    return {title: text for title, text in texts.items() if text.strip()}


def _too_large(limit: str) -> InputError:
    return InputError(f"The workbook is over {limit}. Save its sheet of nodes as CSV.", field="inventory")
