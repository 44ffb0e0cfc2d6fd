"""JIT: the build's own NVRTC must accept the target that this torch release asks it for."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import NvrtcCap
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.model.versions import matches

# From this release on, plain operations are compiled at run time too (the jiterator).
_JITERATOR = Version("1.11")


@lru_cache(maxsize=1024)
def _cap(torch: Version, nvrtc: Version, catalog: Catalog) -> NvrtcCap | None:
    caps = (cap for cap in catalog.nvrtc_caps if matches(cap.torch, torch) and matches(cap.nvrtc, nvrtc))
    return next(caps, None)


def jit_target(torch: Version, nvrtc: Version, device: Capability, catalog: Catalog) -> Target:
    """What torch asks NVRTC for: the GPU's own target, or PTX for an older one where a cap applies."""
    cap = _cap(torch, nvrtc, catalog)
    return Target(True, cap.cap) if cap and device > cap.cap else Target(False, device)


def nvrtc_accepts(stack: Stack, device: Capability, catalog: Catalog) -> Iterator[Issue]:
    nvrtc = stack.nvrtc or stack.cuda
    if not nvrtc or not stack.torch:
        return
    accepted = catalog.nvrtc_targets.get(nvrtc)
    if accepted is None:
        yield Issue("not_known", "unknown", ("jit",), f"The facts do not say what NVRTC {nvrtc} accepts.")
        return
    asked = jit_target(stack.torch, nvrtc, device, catalog)
    cap = _cap(stack.torch, nvrtc, catalog)
    if Target(False, asked.capability) not in accepted:
        failing = "TorchScript's fused kernels"
        if stack.torch >= _JITERATOR:
            failing += " and plain operations such as prod, lgamma, digamma and complex arithmetic"
        message = (
            f"torch {stack.torch} asks NVRTC {nvrtc} for {asked.capability.sm}, which it refuses, so {failing} "
            'fail with "invalid value for --gpu-architecture".'
        )
        fix = _fix(stack.torch, nvrtc, device, catalog)
        yield Issue("nvrtc_unsupported_arch", "no", ("jit",), message, fix, "nvrtc_caps.csv; NVRTC's targets")
    elif asked.ptx and cap and cap.note:
        message = f"NVRTC {nvrtc} does not know {device.sm}, so torch asks it for {asked}. {cap.note}"
        yield Issue("nvrtc_capped", "yes", ("jit",), message, None, cap.reference)


def _fix(torch: Version, nvrtc: Version, device: Capability, catalog: Catalog) -> str:
    own = Target(False, device)
    knowing = [cuda for cuda, targets in catalog.nvrtc_targets.items() if own in targets]
    if knowing and max(knowing) < nvrtc:
        return f"Use a build for CUDA {max(knowing)} or older."
    choices = [f"a build for CUDA {min(knowing)} or newer"] if knowing else []
    later = (release for release in catalog.releases if release > torch)
    if capped := next(
        (release for release in later if jit_target(release, nvrtc, device, catalog).ptx), None
    ):
        choices.insert(0, f"torch {capped} or later, which asks for an older target")
    return f"Use {', or '.join(choices)}." if choices else "No known NVRTC accepts this GPU."
