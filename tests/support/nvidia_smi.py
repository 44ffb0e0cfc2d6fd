"""A stand-in for `nvidia-smi`, for tests only. It answers `--query-gpu` as the real one does."""

import os
import sys
from typing import NamedTuple


class Card(NamedTuple):
    name: str
    capability: str
    pci_id: str = "[N/A]"


T4 = Card("Tesla T4", "7.5", "0x1EB810DE")
K80 = Card("Tesla K80", "3.7", "0x102D10DE")
RTX_3090 = Card("NVIDIA GeForce RTX 3090", "8.6", "0x220410DE")
A100 = Card("NVIDIA A100-SXM4-40GB", "8.0", "0x20B010DE")

_PROGRAM = """#!{python} -IS
import sys

rows, failure = {rows!r}, {failure!r}
if failure or not rows:
    print(failure or "No devices were found")
    sys.exit(9 if failure else 6)
fields = next(word for word in sys.argv if word.startswith("--query-gpu=")).partition("=")[2].split(",")
for field in fields:
    if field not in rows[0]:
        print('Field "%s" is not a valid field to query.' % field)
        sys.exit(2)
for row in rows:
    print(", ".join(row[field] for field in fields))
"""


def uuid_of(index):
    return f"GPU-00000000-0000-0000-0000-{index:012d}"


def write(folder, cards, driver="535.104.05", *, old=False, failure=None):
    """Write the program into `folder`. An `old` one lacks compute_cap; with `failure` it prints only that."""
    rows = [
        {
            "index": str(index),
            "uuid": uuid_of(index),
            "name": card.name,
            "driver_version": driver,
            "pci.device_id": card.pci_id,
        }
        | ({} if old else {"compute_cap": card.capability})
        for index, card in enumerate(cards)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "nvidia-smi"
    path.write_text(_PROGRAM.format(python=sys.executable, rows=rows, failure=failure))
    path.chmod(0o755)
    return path


def install(monkeypatch, folder, cards, driver="535.104.05", **options):
    """Put the stand-in first on PATH, and hide any real NVML from this process."""
    from cudaplan_service import host

    path = write(folder, cards, driver, **options)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(host.machine, "from_nvml", host.gpus.Devices)
    return path
