"""Slurm's GRES, `scontrol show nodes`, slurm.conf and gres.conf. `sinfo` prints a table, and is read as one."""

import re
from functools import lru_cache

from cudaplan.errors import shown
from cudaplan.fleet.hostlist import split_outside_brackets
from cudaplan.fleet.inventory.rows import Card, Hardware, Inventory, Row

NODE_START = re.compile(r"(?<!\\\n)^[ \t]*(?:NodeName=(\S*)|(?=Name=))", re.MULTILINE | re.IGNORECASE)
_FIELD = re.compile(r"\s(Gres|Arch|AvailableFeatures|Features?|Name|Type|AutoDetect)=(\S*)", re.IGNORECASE)
_GPU = re.compile(r"gpu(?::([^:()]+?))?(?::no_consume)?:([0-9]{1,6})(?:\([^()]*\))?")


def read_gres(gres: str, features: str, hardware: Hardware) -> Hardware:
    """Add the GPUs in a text such as `gpu:a100:4(S:0-1),mps:400`."""
    hints = tuple(features.split(","))
    cards = []
    for entry in split_outside_brackets(gres.lower().removeprefix("gres:")):
        if match := _GPU.fullmatch(entry):
            cards += [Card(match[1] or "", hints=hints)] * bool(int(match[2]))
        elif entry.startswith("gpu:") or "gpu".startswith(entry):
            # `gpu:a10` may be all that a narrow column left of `gpu:a100:4`.
            return hardware._replace(
                problem=f"Its GRES {shown(gres)} is cut short, or has no count. "
                "`sinfo -N -o '%N %G %f'` prints it whole."
            )
    return hardware._replace(cards=tuple(cards))


def read_scontrol(text: str) -> Inventory:
    """One node to a paragraph, or to a line (`--oneliner`, slurm.conf and gres.conf)."""
    starts = list(NODE_START.finditer(text))
    rows, line, counted = [], 1, 0
    default: dict[str, str] = {}
    for start, end in zip(starts, [*(start.start() for start in starts[1:]), len(text)], strict=True):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        # The first of each name counts: a later one is in the free text of Reason or Comment.
        found = _FIELD.findall(" " + re.sub(r"#.*", "", text[start.end() : end]))
        fields = {name.lower(): value.strip('"') for name, value in reversed(found)}
        if start[1] is None:
            if fields.get("name", "").lower() == "gpu":
                problem = (
                    "It has no NodeName, so it holds for every node that has this gres.conf. Give slurm.conf."
                )
                rows.append(Row(line, "", Hardware(problem=problem)))
        elif start[1].upper() == "DEFAULT":
            default |= fields
        else:
            fields = default | fields
            features = fields.get("availablefeatures") or fields.get("features") or fields.get("feature", "")
            rows.append(
                Row(line, start[1].strip("\"'"), _hardware(_gres(fields), features, fields.get("arch", "")))
            )
    return Inventory("slurm", rows)


def _gres(fields: dict[str, str]) -> str | None:
    """A line of gres.conf names one resource, or leaves Slurm to detect the GPUs."""
    if "gres" in fields or "arch" in fields:
        return fields.get("gres")
    if fields.get("name", "gpu" if fields.get("autodetect", "off").lower() != "off" else "").lower() != "gpu":
        return None
    return f"gpu:{fields['type']}:1" if fields.get("type") else "gpu:1"


@lru_cache(maxsize=1024)
def _hardware(gres: str | None, features: str, machine: str) -> Hardware:
    if gres is None and machine:
        # scontrol, unlike slurm.conf, always prints the field.
        return Hardware(problem="Its entry has no Gres field: is the file cut short?")
    return read_gres(gres or "", features, Hardware(machine=machine))
