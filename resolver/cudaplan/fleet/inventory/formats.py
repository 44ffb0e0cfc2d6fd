"""Read an inventory as it comes, whichever tool or person wrote it."""

import re

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.fleet.inventory.records import read_json
from cudaplan.fleet.inventory.rows import Inventory
from cudaplan.fleet.inventory.slurm import NODE_START, read_scontrol
from cudaplan.fleet.inventory.table import read_table
from cudaplan.fleet.inventory.yaml_records import is_yaml, read_yaml
from cudaplan.fleet.limits import DEFAULT_LIMITS, Limits
from cudaplan.text import decode


def is_workbook(content: str | bytes) -> bool:
    return isinstance(content, bytes) and content.startswith(b"PK\x03\x04")


def read_inventory(content: str | bytes, catalog: Catalog, limits: Limits = DEFAULT_LIMITS) -> Inventory:
    """Raises InputError where the file as a whole cannot be read; a bad row is kept, with its problem."""
    if isinstance(content, bytes) and is_workbook(content):
        from cudaplan.fleet.inventory.workbook import read_workbook

        inventory = read_workbook(content, catalog, limits)
    else:
        inventory = _read_text(decode(content) if isinstance(content, bytes) else content, catalog, limits)
    if not inventory.rows:
        raise InputError("The inventory lists no nodes.", field="inventory")
    return inventory


def _read_text(text: str, catalog: Catalog, limits: Limits) -> Inventory:
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Colours from a terminal, and the fence or remarks around a paste. The lines keep their numbers.
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    if "```" in text:
        text = re.sub(r"(?m)^```\w*$", "", text)
    text = re.sub(
        r"\A(?:[ \t]*(?:(?:#|//).*)?\n)++(?=[ \t]*[\[{])", lambda top: "\n" * top[0].count("\n"), text
    )
    if not text.strip():
        raise InputError("The inventory is empty.", field="inventory")
    if text.startswith("PK\x03\x04") or "\0" in text:
        raise InputError(
            "The inventory is not text. Of workbooks, only an .xlsx file as it is can be read: otherwise, save it as CSV.",
            field="inventory",
        )
    if re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', text):
        limits.check(sum(map(text.count, ",{[")), limits.json_values, "JSON values")
        return read_json(text)
    if NODE_START.search(text):
        limits.check(sum(1 for _ in NODE_START.finditer(text)), limits.rows, "entries")
        return read_scontrol(text)
    if re.match(r"\s*(apiVersion:|NAME\s+STATUS\s+ROLES)", text):
        raise InputError("Kubernetes' nodes are read as JSON: kubectl get nodes -o json", field="inventory")
    if "| NVIDIA-SMI " in text:
        raise InputError(
            "nvidia-smi's own table cuts names short. Use: nvidia-smi --query-gpu=name,driver_version --format=csv",
            field="inventory",
        )
    if is_yaml(text):
        return read_yaml(text)
    limits.check_table(text)
    return read_table(text, catalog)
