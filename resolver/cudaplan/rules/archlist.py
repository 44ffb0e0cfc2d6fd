"""TORCH_CUDA_ARCH_LIST: how torch reads it, and the best value for some GPUs."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import ArchEntries
from cudaplan.model.hardware import Capability, Target
from cudaplan.rules.binary import runs_on

_ENTRY = re.compile(r"([0-9]{1,2})\.([0-9])([af]?)(\+PTX)?")


class ArchList(NamedTuple):
    targets: tuple[Target, ...]
    malformed: tuple[str, ...]


@lru_cache(maxsize=512)
def accepted_entries(torch: Version | None, catalog: Catalog) -> ArchEntries | None:
    return catalog.behaviour(catalog.arch_entries, torch) if torch else None


@lru_cache(maxsize=1024)
def read_arch_list(text: str, torch: Version | None, catalog: Catalog) -> ArchList:
    """Read the variable as torch does: `;` or one space between entries, and names such as `Turing`."""
    row = accepted_entries(torch, catalog) or max(catalog.arch_entries, key=lambda row: row.torch)
    names = dict(name.split("=") for name in row.names)
    targets, malformed = [], []
    for word in text.replace(" ", ";").split(";"):
        for entry in names.get(word, word).split(";"):
            if match := _ENTRY.fullmatch(entry):
                capability = Capability(int(match[1]), int(match[2]))
                targets.append(Target(False, capability, match[3]))
                if match[4]:
                    targets.append(Target(True, capability, match[3]))
            else:
                malformed.append(entry)
    return ArchList(tuple(dict.fromkeys(targets)), tuple(malformed))


@lru_cache(maxsize=8192)
def best_target(
    device: Capability, nvcc: Version | None, torch: Version | None, catalog: Catalog
) -> Target | None:
    """The highest target that runs on the device and that nvcc and torch accept; failing that, lower PTX."""
    toolkit = catalog.toolkit.get(nvcc) if nvcc else None
    offered = toolkit.targets if toolkit else [Target(False, known) for known in catalog.architecture]
    row = accepted_entries(torch, catalog)
    usable = [
        target
        for target in offered
        if not target.suffix and (not row or not row.entries or target.entry in row.entries)
    ]
    if native := [target for target in usable if runs_on(target, device, nvcc, catalog)]:
        return max(native)
    lower = [
        Target(True, target.capability)
        for target in usable
        if (made_for := catalog.architecture.get(target.capability))
        and not made_for.jetson
        and target.capability < device
    ]
    return max(lower, default=None)


def best_arch_list(
    devices: Iterable[Capability], nvcc: Version | None, torch: Version | None, catalog: Catalog
) -> str | None:
    """The list that serves every device, or none where no accepted entry reaches one of them."""
    with_ptx: dict[Capability, bool] = {}
    for device in devices:
        target = best_target(device, nvcc, torch, catalog)
        if target is None:
            return None
        with_ptx[target.capability] = target.ptx or with_ptx.get(target.capability, False)
    if not with_ptx:
        return None
    with_ptx[max(with_ptx)] = True
    return ";".join(f"{capability}{'+PTX' * ptx}" for capability, ptx in sorted(with_ptx.items()))
