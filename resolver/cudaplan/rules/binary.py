"""Which GPU code runs on which GPU."""

from collections.abc import Iterable
from functools import lru_cache

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Support
from cudaplan.model.hardware import Capability, Target


def runs_on(target: Target, device: Capability, cuda: Version | None, catalog: Catalog) -> bool:
    """Whether code for `target`, built with `cuda`, loads on `device`; PTX does so through the driver."""
    made_for = catalog.architecture.get(target.capability)
    built = made_for.capability if made_for else target.capability
    if built == device:
        return True
    if target.suffix == "a":
        return False
    if target.ptx and not target.suffix:
        return built < device
    if built.major != device.major or built > device or (made_for and made_for.isolated):
        return False
    gpu = catalog.architecture.get(device)
    if gpu and gpu.isolated:
        return bool(gpu.isolated_until and cuda and cuda >= gpu.isolated_until)
    return True


@lru_cache(maxsize=16384)
def reach(targets: tuple[Target, ...], device: Capability, cuda: Version | None, catalog: Catalog) -> Support:
    """`yes` with machine code for the device, `slow` with PTX alone, else `no`."""
    usable = [target for target in targets if runs_on(target, device, cuda, catalog)]
    if not usable:
        return "no"
    return "slow" if all(target.ptx for target in usable) else "yes"


def spell(targets: Iterable[Target]) -> str:
    return " ".join(map(str, sorted(targets))) or "no GPU code"
