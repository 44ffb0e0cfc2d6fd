"""Read an inventory as it comes, whichever tool or person wrote it."""

import re

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.fleet.inventory.records import read_json
from cudaplan.fleet.inventory.rows import Inventory
from cudaplan.fleet.inventory.slurm import NODE_START, read_scontrol
from cudaplan.fleet.inventory.table import read_table
from cudaplan.fleet.limits import DEFAULT_LIMITS, Limits


def read_inventory(text: str, catalog: Catalog, limits: Limits = DEFAULT_LIMITS) -> Inventory:
    """Raises InputError where the file as a whole cannot be read; a bad row is kept, with its problem."""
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
            "The inventory is not text. If it is a workbook (.xlsx, .xls, .ods), save it as CSV.",
            field="inventory",
        )
    if re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', text):
        limits.check(sum(map(text.count, ",{[")), limits.json_values, "JSON values")
        inventory = read_json(text)
    elif NODE_START.search(text):
        limits.check(text.count("NodeName="), limits.rows, "entries")
        inventory = read_scontrol(text)
    elif re.match(r"\s*(apiVersion:|NAME\s+STATUS\s+ROLES)", text):
        raise InputError("Kubernetes' nodes are read as JSON: kubectl get nodes -o json", field="inventory")
    elif "| NVIDIA-SMI " in text:
        raise InputError(
            "nvidia-smi's own table cuts names short. Use: nvidia-smi --query-gpu=name,driver_version --format=csv",
            field="inventory",
        )
    else:
        limits.check_table(text)
        inventory = read_table(text, catalog)
    if not inventory.rows:
        raise InputError("The inventory lists no nodes.", field="inventory")
    return inventory
