"""The builds of one platform in order of preference, with sets of them held as the bits of an integer.

A search asks the rules each cheap question once (does this code run there, does this driver run that CUDA),
keeps the answers as bits, and has only the builds that are left judged in full.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.model.answer import Support
from cudaplan.model.hardware import Capability, Machine, Os
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.model.versions import Driver
from cudaplan.rules import reach
from cudaplan.rules.driver import drives_gpu, runs_cuda, supports_fully

Key = TypeVar("Key", bound=Hashable)


class Shelf:
    def __init__(self, os: Os | None, machine: Machine | None, oldest: bool, catalog: Catalog) -> None:
        self.os, self.catalog = os, catalog
        tiers: dict[tuple[bool, int, int], list[Build]] = {}
        for age, builds in enumerate(catalog.releases.values()):
            default = next((b.cuda for b in builds if b.source == "pypi" and b.machine == "x86_64"), None)
            here = [build for build in builds if build.os == os and build.machine == machine]
            here.sort(key=lambda b: (b.source == "pypi", b.cuda == default, b.cuda), reverse=True)
            for build in here:
                last = build.standing != "advertised"
                tiers.setdefault(
                    (last, age if oldest else -age, catalog.source[build.source].rank), []
                ).append(build)
        self.builds: list[Build] = []
        self._tier_of: list[int] = []
        for place in sorted(tiers):
            bits = ((1 << len(tiers[place])) - 1) << len(self.builds)
            self._tier_of += [bits] * len(tiers[place])
            self.builds += tiers[place]
        self._by_torch = self._by(lambda build: build.torch)
        self._by_cuda = dict(sorted(self._by(lambda build: build.cuda).items()))
        self._by_source = self._by(lambda build: build.source)
        self._by_code = self._by(lambda build: (build.targets, build.cuda))
        # Cached for each shelf, so that the cache goes when the shelf does.
        self.matching = lru_cache(maxsize=1024)(self._matching)
        self.reaching = lru_cache(maxsize=256)(self._reaching)
        self._runnable = lru_cache(maxsize=256)(self._runnable_on)
        self._driven = lru_cache(maxsize=2048)(self._is_driven)
        self._native = lru_cache(maxsize=256)(self._native_on)
        self._sorted = lru_cache(maxsize=4096)(lambda bits, native: tuple(self._in_order(bits, native)))

    def starting(self, stack: Stack, ptx: bool) -> int:
        """The builds with code for every GPU, whose CUDA the driver runs."""
        branch = self._branch(stack.driver)
        bits = self._runnable(branch) if branch else -1
        for gpu in stack.gpus:
            if branch and not self._driven(branch, gpu.capability):
                return 0
            bits &= self.reaching(gpu.capability, ptx)
        return bits

    def fewest_obstacles(self, bits: int, stack: Stack, ptx: bool) -> int:
        """Those of these builds that miss the fewest of the GPUs and the driver."""
        branch = self._branch(stack.driver)
        hurdles = [self.reaching(device, ptx) for device in {gpu.capability for gpu in stack.gpus}]
        missing = [bits]
        for cleared in (*hurdles, self._runnable(branch) if branch else -1):
            missing = [
                (same & cleared) | (fewer & ~cleared)
                for same, fewer in zip([*missing, 0], [0, *missing], strict=True)
            ]
        return next((some for some in missing if some), 0)

    def in_order(self, bits: int, driver: Driver | None) -> tuple[Build, ...]:
        """Inside a tier, a CUDA that the driver supports fully comes first, then the oldest."""
        branch = self._branch(driver)
        return self._sorted(bits, bits & self._native(branch) if branch else bits)

    def _in_order(self, bits: int, native: int) -> Iterator[Build]:
        while bits:
            tier = bits & self._tier_of[_lowest(bits)]
            bits ^= tier
            yield from self._each(tier & native)
            if strained := tier & ~native:
                for same_cuda in self._by_cuda.values():
                    yield from self._each(strained & same_cuda)

    def _each(self, bits: int) -> Iterator[Build]:
        while bits:
            yield self.builds[_lowest(bits)]
            bits &= bits - 1

    def _by(self, key: Callable[[Build], Key]) -> dict[Key, int]:
        bits: dict[Key, int] = {}
        for place, build in enumerate(self.builds):
            value = key(build)
            bits[value] = bits.get(value, 0) | 1 << place
        return bits

    def _branch(self, driver: Driver | None) -> Driver | None:
        return driver and Driver.of_branch(self.catalog.branch(driver))

    def _matching(
        self, torch: SpecifierSet | None, cuda: SpecifierSet | None, sources: tuple[str, ...]
    ) -> int:
        from_sources = sum(bits for source, bits in self._by_source.items() if source in sources)
        return from_sources & _within(torch, self._by_torch) & _within(cuda, self._by_cuda)

    def _reaching(self, device: Capability, ptx: bool) -> int:
        enough: tuple[Support, ...] = ("yes", "slow") if ptx else ("yes",)
        by_code = self._by_code.items()
        return sum(
            bits for (targets, cuda), bits in by_code if reach(targets, device, cuda, self.catalog) in enough
        )

    def _runnable_on(self, branch: Driver) -> int:
        by_cuda = self._by_cuda.items()
        return sum(
            bits for cuda, bits in by_cuda if _passes(runs_cuda(branch, self.os, cuda, WAYS, self.catalog))
        )

    def _is_driven(self, branch: Driver, device: Capability) -> bool:
        return _passes(drives_gpu(Stack(os=self.os, driver=branch), device, self.catalog))

    def _native_on(self, branch: Driver) -> int:
        return sum(
            bits
            for cuda, bits in self._by_cuda.items()
            if supports_fully(branch, self.os, cuda, self.catalog)
        )


shelf = lru_cache(maxsize=32)(Shelf)


def _lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def _passes(issues: Iterable[Issue]) -> bool:
    return all(issue.outcome != "no" for issue in issues)


def _within(specifier: SpecifierSet | None, by_version: dict[Version, int]) -> int:
    if specifier is None:
        return -1
    return sum(by_version[version] for version in specifier.filter(by_version, prereleases=True))
