"""What the columns of a table, or the keys of a JSON record, mean."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from cudaplan.fleet.inventory.rows import Card, Hardware
from cudaplan.fleet.inventory.slurm import read_gres

NAMES_A_GPU = frozenset(("gpu", "model", "name", "gres", "capability", "pci_id"))

_ROLES = {
    "host": r"(host|node|server|computer|worker)(s|names?|list|id)?|fqdn|nodehostname",
    "address": r"ip(address|addr)?",
    "gpu": r"(primary|secondary|first|second|third|fourth|[1-9](st|nd|rd|th)|other|extra|additional|display|installed|nvidia)?"
    r"(gpus?|cards?|accelerators?|(graphics|video)cards?)[0-9]{0,2}(name|model|type|product|productname)?s?[0-9]{0,2}",
    "model": r"model|product(name)?|device(name)?|instance(type)?",
    "name": r"name",
    "driver": r"(installed|current)?(nvidia|nv|gpu|cuda|graphics)?(drivers?|drv)(ver|version|branch)?",
    "capability": r"(gpu|cuda)?(computecap|(compute)?capability)|cc|sm",
    "pci_id": r"pci(device)?id",
    "machine": r"machine(name)?|(cpu)?arch(itecture)?",
    "os": r"(host|node|linux)?(os|operatingsystem|distro|distribution)(name|image|type|family|ver|version|release)?",
    "gres": r"gres",
    "features": r"(avail|available)?features",
}
_NOT_GIVEN = re.compile(r"\[?(#?n/?a|unknown|none|null|not supported)\]?|[-–—?]*", re.IGNORECASE)
_NO_GPU = re.compile(r"none|no gpus?|cpu([ -]only)?|0", re.IGNORECASE)
# As packages and people name drivers: `nvidia-driver-535-server`, `535.104.05-0ubuntu1`, `550.54 (CUDA 12.4)`.
_AROUND_DRIVER = re.compile(
    r"^(v|nvidia-driver-)|(\.xx|-(server|open)(-open)?|-[0-9]{1,2}([a-z.+~][\w.+~]*)?| ?\(cuda[ 0-9.]*\))$",
    re.IGNORECASE,
)
_PROCESSOR = re.compile(r"x86.*|x64|amd64|i[3-6]86|arm.*|aarch64|ppc.*|s390x|riscv64", re.IGNORECASE)


def clean_cell(cell: str) -> str:
    """Without the odd spaces, invisible marks and text guards (`'…`, `="…"`) that spreadsheets leave."""
    if not (cell.isascii() and cell.isprintable()):
        cell = " ".join(unicodedata.normalize("NFKC", re.sub("[®™]", " ", cell)).split())
        cell = "".join(filter(str.isprintable, cell))
    return cell.strip().removeprefix("=").strip("'\" ")


@lru_cache(maxsize=1024)
def role_of(heading: str) -> str | None:
    word = re.sub(r"\[[^\[\]]*\]|\([^()]*\)|[\W_]", "", clean_cell(heading[:100]).casefold())
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, word)), None)


def disambiguate(
    roles: Sequence[str | None], sample: Sequence[Sequence[str]], has_host: bool
) -> list[str | None]:
    """Decide the headings that can mean two things, by the other headings and by the cells below."""

    def cells(place: int) -> list[str]:
        return [cell for row in sample if place < len(row) and (cell := clean_cell(row[place]))]

    decided = list(roles)
    for place, role in enumerate(roles):
        values = cells(place)
        if role in ("gpu", "host") and values and all(re.fullmatch(r"[0-9]{1,2}(\.0)?", v) for v in values):
            # `gpus` and `nodes` are counts, if another column does their job.
            others = NAMES_A_GPU if role == "gpu" else {"host"}
            if any(other in others for other in (*decided[:place], *decided[place + 1 :])):
                decided[place] = None
    if not has_host and "host" not in decided:
        if "name" in decided and {"gpu", "model", "gres"} & set(decided):
            decided[decided.index("name")] = "host"
        elif "machine" in decided and not any(map(_PROCESSOR.fullmatch, cells(decided.index("machine")))):
            decided[decided.index("machine")] = "host"
        elif "address" in decided:
            decided[decided.index("address")] = "host"
    # Beside a `gpu` column, `model` and `name` are the server's own.
    for weaker in ("model", "name"):
        meaning = None if {"gpu", "gres"} & set(decided) else "gpu"
        decided = [meaning if role == weaker else role for role in decided]
    return decided


@lru_cache(maxsize=4096)
def hardware_of(roles: tuple[str, ...], cells: tuple[str, ...]) -> Hardware:
    """Rows differ mostly in their host, which is left out here so that each kind of row is read once."""
    values: dict[str, list[str]] = {}
    for role, cell in zip(roles, map(clean_cell, cells), strict=True):
        if not _NOT_GIVEN.fullmatch(cell) or (role == "gpu" and _NO_GPU.fullmatch(cell)):
            values.setdefault(role, []).append(cell)
    first = {role: found[0] for role, found in values.items()}
    hardware = Hardware(
        # A spreadsheet in a European locale writes 470.82 as 470,82.
        driver=_AROUND_DRIVER.sub("", first.get("driver", "").replace(",", ".")),
        machine=next(filter(_PROCESSOR.fullmatch, values.get("machine", ())), ""),
        # The name and the version may have a column each.
        os=" ".join(sorted(values.get("os", ()), key=lambda cell: cell[0].isdigit())),
    )
    if len(set(values.get("driver", ()))) > 1:
        return hardware._replace(problem="It has two driver columns, which disagree.")
    if "gres" in roles and "gpu" not in roles:
        return read_gres(first.get("gres", ""), first.get("features", ""), hardware)
    names = [re.sub(r"^([0-9]{3,4})[.,]0+$", r"\1", name) for name in values.get("gpu", ())]
    if names and all(map(_NO_GPU.fullmatch, names)):
        return hardware
    names = [name for name in names if not _NO_GPU.fullmatch(name)]
    # It also turns 8.0 into 8, or into 8.00.
    capability = re.sub(
        r"^([0-9]{1,2})(?:[.,]([0-9])0*)?$",
        lambda number: (
            number[0] if not number[2] and int(number[1]) > 19 else f"{number[1]}.{number[2] or 0}"
        ),
        first.get("capability", ""),
    )
    if len(names) > 1:
        return hardware._replace(cards=tuple(map(Card, names)))
    card = Card(
        "".join(names), f"sm_{capability}" if capability.isdigit() else capability, first.get("pci_id", "")
    )
    return hardware._replace(cards=(card,)) if any(card) else hardware._replace(problem="It names no GPU.")
