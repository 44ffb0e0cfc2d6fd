"""Find the best build for a question, by having the rules judge the candidates in order."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.model.answer import Status, Way
from cudaplan.model.hardware import Capability, Gpu, Target
from cudaplan.model.stack import Extension, Stack
from cudaplan.model.versions import Python, matches, version_of
from cudaplan.request.packages import Package, specifiers
from cudaplan.request.question import Question
from cudaplan.resolution.shelf import Shelf, shelf
from cudaplan.rules import Judgement, best_arch_list, judge_software, with_build, with_driver
from cudaplan.rules.triton import triton_of

MOST_CACHED_PACKAGES = 4


class Order(NamedTuple):
    """A build, and the part of a question that its software and its plan depend on: no driver, and no names."""

    build: Build
    devices: tuple[Capability, ...]
    glibc: Version | None
    python: Python | None
    nvcc: Version | None
    needs: frozenset[Way]
    installer: Literal["pip", "conda"]
    packages: tuple[Package, ...]
    extension_packages: tuple[Package, ...]

    @property
    def is_small(self) -> bool:
        """Only these are cached: long lists of packages seldom come twice, and would fill the memory."""
        return len(self.packages) + len(self.extension_packages) <= MOST_CACHED_PACKAGES


class Candidate(NamedTuple):
    order: Order
    judgement: Judgement
    status: Status

    @property
    def build(self) -> Build:
        return self.order.build


def best(question: Question, catalog: Catalog) -> Candidate | None:
    """The first candidate that is `ok`, else the first of those that are least `limited`."""
    limited = []
    for candidate in _hopeful(question, is_pinned(question.torch), catalog):
        if candidate.status == "ok":
            return candidate
        if candidate.status == "limited":
            limited.append(candidate)
    return min(limited, key=_shortfall, default=None)


def first_ok(question: Question, catalog: Catalog) -> Candidate | None:
    return next((one for one in _hopeful(question, False, catalog) if one.status == "ok"), None)


def may_be_ok(question: Question, catalog: Catalog) -> bool:
    """False where the GPUs and the driver alone rule out every build."""
    builds, bits = _matching(question, catalog)
    return bool(bits & builds.starting(question.stack, False))


def _hopeful(question: Question, ptx: bool, catalog: Catalog) -> Iterator[Candidate]:
    builds, bits = _matching(question, catalog)
    for build in builds.in_order(bits & builds.starting(question.stack, ptx), question.stack.driver):
        if not mismatch(question, build, catalog):
            yield assess(question, build, catalog)


def closest(question: Question, catalog: Catalog) -> tuple[Build, ...]:
    """The builds that exist for the question and miss the fewest of its GPUs and driver, in order.

    Only the first with each kind of code is given: other releases of it fail alike.
    """
    builds, bits = _matching(question, catalog)
    if question.stack.python or question.packages:
        bits &= sum(1 << n for n, build in enumerate(builds.builds) if not mismatch(question, build, catalog))
    bits = builds.fewest_obstacles(bits, question.stack, is_pinned(question.torch))
    return _first_of_each_kind(builds.in_order(bits, question.stack.driver))


@lru_cache(maxsize=1024)
def _first_of_each_kind(builds: tuple[Build, ...]) -> tuple[Build, ...]:
    kinds: dict[tuple[Target, ...], Build] = {}
    for build in builds:
        kinds.setdefault(build.targets, build)
    return tuple(kinds.values())


def _shortfall(candidate: Candidate) -> tuple[bool, int, int]:
    """Whether it relies on PTX, and how many needed ways fail or are in doubt."""
    judgement = candidate.judgement
    supports = [judgement.support(device) for device in judgement.by_device]
    needed = [support[way] for support in supports for way in judgement.stack.needs]
    return any(s["eager"] == "slow" for s in supports), needed.count("no"), len(needed) - needed.count("yes")


def assess(question: Question, build: Build, catalog: Catalog) -> Candidate:
    given = question.stack
    devices = tuple(sorted({gpu.capability for gpu in given.gpus}))
    wishes = (given.needs, question.installer, question.packages, question.extension_packages)
    order = Order(build, devices, given.glibc, given.python, given.nvcc, *wishes)
    judged = software(order, catalog)
    judgement = with_driver(judged, judged.stack._replace(gpus=given.gpus, driver=given.driver), catalog)
    status: Status = "ok"
    for support in judgement.supports.values():
        if support["eager"] != "yes" and not (support["eager"] == "slow" and is_pinned(question.torch)):
            return Candidate(order, judgement, "impossible")
        for way in given.needs:
            if support[way] != "yes":
                status = "limited"
    return Candidate(order, judgement, status)


def software(order: Order, catalog: Catalog) -> Judgement:
    """What would be installed for this order, as the rules judge it on any driver."""
    return (_software if order.is_small else _software.__wrapped__)(order, catalog)


@lru_cache(maxsize=8192)
def _software(order: Order, catalog: Catalog) -> Judgement:
    build = order.build
    packages = specifiers((*order.packages, *order.extension_packages))
    triton = triton_of(build.torch, catalog)
    if build.os == "windows" and "compile" in order.needs and triton and triton.windows_package:
        packages.setdefault(triton.windows_package, SpecifierSet(f"=={triton.triton}.*"))
    stack = Stack(
        gpus=tuple(Gpu(device.sm, device) for device in order.devices),
        os=build.os,
        machine=build.machine,
        glibc=order.glibc,
        python=order.python or _newest_python(order, catalog),
        companions=tuple(
            Extension(f"{row.package} {row.version}", row.targets)
            for package in order.packages
            if (row := catalog.companion(build, package.name)) and row.targets
        ),
        nvcc=order.nvcc,
        arch_list=best_arch_list(order.devices, order.nvcc or build.cuda, build.torch, catalog),
        packages=packages,
        needs=order.needs,
    )
    return judge_software(with_build(stack, build), catalog)


def ordered(question: Question, catalog: Catalog) -> Iterator[Build]:
    """The builds that match torch, CUDA, platform and sources, the most wanted first."""
    builds, bits = _matching(question, catalog)
    return iter(builds.in_order(bits, question.stack.driver))


def _matching(question: Question, catalog: Catalog) -> tuple[Shelf, int]:
    stack = question.stack
    builds = shelf(stack.os, stack.machine, question.oldest, catalog)
    return builds, 0 if stack.cpu_only else builds.matching(question.torch, question.cuda, question.sources)


@lru_cache(maxsize=1024)
def is_pinned(torch: SpecifierSet | None) -> bool:
    """Whether the range holds one minor release or less."""
    for bound in torch or ():
        release = version_of(bound).release
        major, minor = (*release, 0)[:2]
        if bound.operator == "==" and (len(release) > 1 or "*" not in bound.version):
            return True
        if bound.operator in (">=", ">", "~=") and not matches(torch, Version(f"{major}.{minor + 1}")):
            return not matches(torch, Version(f"{major}.{minor + 2}"))
    return False


def mismatch(question: Question, build: Build, catalog: Catalog) -> str | None:
    """Why the build does not exist for the question's Python or companions, if so."""
    python = question.stack.python
    if python and (pythons := catalog.pythons(build)) and python not in pythons:
        return f"torch {build.version} is built for Python {_listed(pythons)}, not {python}."
    for package in question.packages:
        if package.name not in catalog.companion_packages:
            continue
        companion = catalog.companion(build, package.name)
        if companion is None:
            return f"No {package.name} is known to go with torch {build.version}."
        if not matches(package.specifier, companion.version):
            return f"torch {build.version} goes with {package.name} {companion.version}, not {package.specifier}."
        if python and (pythons := catalog.companion_pythons(companion)) and python not in pythons:
            return f"{package.name} {companion.version} is built for Python {_listed(pythons)}, not {python}."
    return None


def _listed(pythons: tuple[Python, ...]) -> str:
    return ", ".join(map(str, pythons))


def _newest_python(order: Order, catalog: Catalog) -> Python | None:
    """The newest that suits the build, and as far as one does, its companions and torch.compile."""
    build = order.build
    pythons = [python for python in build.pythons or catalog.pythons(build) if not python.free_threaded]
    for package in order.packages:
        if companion := catalog.companion(build, package.name):
            known = catalog.companion_pythons(companion)
            pythons = [python for python in pythons if python in known] or pythons
    if "compile" in order.needs and (triton := triton_of(build.torch, catalog)):
        pythons = [python for python in pythons if python <= triton.newest_python] or pythons
    return max(pythons, default=None)
