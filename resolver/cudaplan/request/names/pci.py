"""PCI ids, and lspci's lines."""

import re

from cudaplan.model.hardware import Gpu
from cudaplan.request.names.index import NameIndex

_ID = (
    r"0x([0-9a-f]{4})(?:10de)?|\[?10de:(?:0x)?([0-9a-f]{4})\]?|(?:pci\\)?ven_10de&dev_([0-9a-f]{4})(?:&\S*)?"
)
_LSPCI = (
    r"(?:[0-9a-f:]+\.\d )?(?:(?:vga compatible|3d|display) controller(?: \[03\d\d\])?: )?"
    r"(?:(?P<vendor>nvidia corporation) (?:\[10de\] )?|nvidia )?"
    r"(?:(?P<chip>[a-z]{2}\d\d[\db])b?(?:gl)?m?(?: \[(?!10de:)(?P<name>[^\]]+)\])?|device(?: (?P<device>[0-9a-f]{4}))?)"
    r"(?: \[10de:(?P<id>[0-9a-f]{4})\])?"
)


def on_the_bus(name: str, index: NameIndex) -> list[Gpu]:
    """Under names that read back as the same capability: an id settles what `GT 710` leaves open."""
    return [
        gpu
        if {other.capability for other in index.products(gpu.name.lower())} == {gpu.capability}
        else gpu._replace(name=gpu.capability.sm)
        for gpu in _devices(name, index)
    ]


def _devices(name: str, index: NameIndex) -> list[Gpu]:
    """The whole text must be one device, so that no word beside an id is lost."""
    if match := re.fullmatch(_ID, name):
        return _with_id(next(filter(None, match.groups())), index)
    if not (line := re.fullmatch(_LSPCI, name)):
        return []
    if found := _with_id(line["id"] or (line["vendor"] and line["device"]), index):
        return found
    # The names in pci.ids are volunteers', with forms such as `Quadro RTX 6000/8000`; the chip is sure.
    chips = index.by_family(line["chip"] or "")
    if named := index.products(line["name"] or ""):
        return [gpu for gpu in named if not chips or gpu.capability == chips[0].capability]
    return chips


def _with_id(device: str | None, index: NameIndex) -> list[Gpu]:
    return [Gpu(row.name, row.capability, row.machine) for row in index.catalog.gpus if device in row.pci_ids]
