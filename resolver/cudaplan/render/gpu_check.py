"""What a script compares the machine with before it installs anything."""

from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Answer

NO_CEILING = 9999
SKIP_HINT = "CUDAPLAN_SKIP_GPU_CHECK=1 installs it anyway."
# Every nvidia-smi from this branch on reports the capability.
_REPORTS_CAPABILITY = 520


class ExpectedGpu(NamedTuple):
    capability: str
    lowest_driver: int
    """0 for a Jetson, whose driver comes with JetPack."""
    highest_driver: int
    """The last first number in the GPU's last branch."""
    pci_ids: list[str]
    """For an nvidia-smi that is too old to report the capability."""


def expected_gpus(answer: Answer, catalog: Catalog) -> list[ExpectedGpu]:
    expected = {}
    for gpu in answer.gpus:
        later = (branch for branch in catalog.branches if gpu.last_driver and branch > int(gpu.last_driver))
        products = (product for product in catalog.gpus if str(product.capability) == gpu.capability)
        lowest = int(gpu.min_driver or 0)
        ids = sorted({id for p in products for id in p.pci_ids}) if lowest < _REPORTS_CAPABILITY else []
        expected[gpu.capability] = ExpectedGpu(gpu.capability, lowest, next(later, NO_CEILING + 1) - 1, ids)
    return list(expected.values())


def planned_for(expected: list[ExpectedGpu]) -> str:
    """For a refusal. It holds nothing that any shell reads."""
    described = []
    for capability, lowest, highest, _ in expected:
        drivers = f"{lowest} or newer" if highest == NO_CEILING else f"{lowest} to {highest}"
        described.append(f"capability {capability}" + f" on driver {drivers}" * bool(lowest))
    return ", or ".join(described)
