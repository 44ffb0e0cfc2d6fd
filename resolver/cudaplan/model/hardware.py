"""GPUs, their compute capabilities, and the targets that GPU code is compiled for."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

Os = Literal["linux", "windows"]
Machine = Literal["x86_64", "aarch64"]


class Capability(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> "Capability":
        match = re.fullmatch(r"([0-9]{1,2})\.([0-9])", text)
        if not match:
            raise ValueError(f"{text!r} is not a compute capability such as 8.6")
        return cls(int(match[1]), int(match[2]))

    @property
    def sm(self) -> str:
        return f"sm_{self.major}{self.minor}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Gpu(NamedTuple):
    name: str
    capability: Capability
    machine: Machine | None = None
    """Set where the GPU comes only with that processor."""


class Target(NamedTuple):
    """One kind of GPU code. Machine code sorts before PTX."""

    ptx: bool
    capability: Capability
    suffix: str = ""
    """`a` ties the code to exactly that capability, `f` to its family."""

    @staticmethod
    @lru_cache(maxsize=512)
    def parse(text: str) -> "Target":
        match = re.fullmatch(r"(sm|compute)_([0-9]{1,2})([0-9])([af]?)", text)
        if not match:
            raise ValueError(f"{text!r} is not a target such as sm_86 or compute_90a")
        return Target(match[1] == "compute", Capability(int(match[2]), int(match[3])), match[4])

    @property
    def entry(self) -> str:
        """The spelling in TORCH_CUDA_ARCH_LIST, without `+PTX`."""
        return f"{self.capability}{self.suffix}"

    def __str__(self) -> str:
        kind = "compute" if self.ptx else "sm"
        return f"{kind}_{self.capability.major}{self.capability.minor}{self.suffix}"
