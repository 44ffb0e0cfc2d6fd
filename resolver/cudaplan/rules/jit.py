"""JIT: the build's own NVRTC must accept the target that this torch release asks it for."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import NvrtcCap
from cudaplan.model import details
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.model.versions import matches


@lru_cache(maxsize=1024)
def _cap(torch: Version, nvrtc: Version, catalog: Catalog) -> NvrtcCap | None:
    caps = (cap for cap in catalog.nvrtc_caps if matches(cap.torch, torch) and matches(cap.nvrtc, nvrtc))
    return next(caps, None)


def jit_target(torch: Version, nvrtc: Version, device: Capability, catalog: Catalog) -> Target:
    """What torch asks NVRTC for: the GPU's own target, or PTX for an older one where a cap applies."""
    cap = _cap(torch, nvrtc, catalog)
    return Target(True, cap.cap) if cap and device > cap.cap else Target(False, device)


def nvrtc_accepts(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    torch, nvrtc = stack.torch, stack.torch_build.nvrtc or stack.cuda
    if not nvrtc or not torch:
        return
    accepted = catalog.nvrtc_targets.get(nvrtc)
    if accepted is None:
        yield Issue("not_known", "unknown", ("jit",), details.UnknownNvrtc(nvrtc), "torch", device)
        return
    asked = jit_target(torch, nvrtc, device, catalog)
    cap = _cap(torch, nvrtc, catalog)
    if Target(False, asked.capability) not in accepted:
        refused = details.NvrtcRefuses(torch, nvrtc, asked)
        source = "the target that this torch asks for; the targets that this NVRTC compiles for"
        yield Issue("nvrtc_unsupported_arch", "no", ("jit",), refused, "torch", device, source)
    elif asked.ptx and cap and cap.note:
        capped = details.NvrtcCapped(nvrtc, asked, cap.note)
        yield Issue("nvrtc_capped", "yes", ("jit",), capped, "torch", device, cap.reference)
