"""A candidate is the whole stack that a question would get with one torch build, as the rules judge it."""

from functools import lru_cache
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.model.answer import Status, Way
from cudaplan.model.hardware import Capability, Gpu
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import Python, is_pinned
from cudaplan.request.packages import Package, components
from cudaplan.request.question import Question
from cudaplan.rules import Judgement, best_arch_list, judge_software, misfits, with_driver
from cudaplan.rules.loading import has_python
from cudaplan.rules.triton import compiles_on, triton_of

_MOST_CACHED_PACKAGES = 4


class BuildRequest(NamedTuple):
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
        return len(self.packages) + len(self.extension_packages) <= _MOST_CACHED_PACKAGES


class Candidate(NamedTuple):
    request: BuildRequest
    judgement: Judgement
    status: Status

    @property
    def build(self) -> Build:
        return self.request.build


def assess(question: Question, build: Build, catalog: Catalog) -> Candidate:
    given = question.stack
    devices = tuple(sorted({gpu.capability for gpu in given.gpus}))
    wishes = (given.needs, question.installer, question.packages, question.extension_packages)
    request = BuildRequest(build, devices, given.glibc, given.python, given.nvcc, *wishes)
    judged = software(request, catalog)
    judgement = with_driver(judged, judged.stack._replace(gpus=given.gpus, driver=given.driver))
    return Candidate(request, judgement, judgement.status(is_pinned(question.torch)))


def software(request: BuildRequest, catalog: Catalog) -> Judgement:
    """What would be installed for this request, as the rules judge it on any driver."""
    return (_software if request.is_small else _software.__wrapped__)(request, catalog)


@lru_cache(maxsize=8192)
def _software(request: BuildRequest, catalog: Catalog) -> Judgement:
    build = request.build
    stack = Stack(
        gpus=tuple(Gpu(device.sm, device) for device in request.devices),
        os=build.os,
        machine=build.machine,
        glibc=request.glibc,
        nvcc=request.nvcc,
        arch_list=best_arch_list(request.devices, request.nvcc or build.cuda, build.torch, catalog),
        needs=request.needs,
    )
    stack = _installed(stack, build, request.packages, request.extension_packages, catalog)
    triton = triton_of(build.torch, catalog)
    lacks_triton = triton and triton.windows_package and triton.windows_package not in stack.components
    has_wheel = build.os == "windows" and not (request.python and request.python.free_threaded)
    if triton and lacks_triton and has_wheel and "compile" in request.needs:
        stack = stack.adding(Component(triton.windows_package, SpecifierSet(f"=={triton.triton}.*")))
    return judge_software(
        stack._replace(python=request.python or _newest_python(stack, build, catalog)), catalog
    )


def _installed(
    stack: Stack, build: Build, packages: tuple[Package, ...], built: tuple[Package, ...], catalog: Catalog
) -> Stack:
    torch = catalog.artifact(build)
    stack = stack.adding(Component.of(torch), *components(packages, built, catalog))
    from_source = {package.name for package in built}
    from_index = (it.name for it in packages if not it.url and it.name not in from_source)
    return stack.adding(
        *(Component(name, artifact=catalog.companion_of(torch, name), planned=True) for name in from_index)
    )


def misfit(question: Question, build: Build, catalog: Catalog) -> Issue | None:
    """Why the build does not exist for the question's Python or companions, if so."""
    companions = (
        tuple(it for it in question.packages if it.name in catalog.companion_packages)
        if question.packages
        else ()
    )
    python = question.stack.python
    return _misfit(build, python, companions, catalog) if python or companions else None


@lru_cache(maxsize=8192)
def _misfit(
    build: Build, python: Python | None, companions: tuple[Package, ...], catalog: Catalog
) -> Issue | None:
    return next(misfits(_installed(Stack(python=python), build, companions, (), catalog), catalog), None)


def _newest_python(stack: Stack, build: Build, catalog: Catalog) -> Python | None:
    """The newest that suits the build, and as far as one does, its companions and torch.compile."""
    pythons = [python for python in build.pythons or stack.torch_build.pythons if not python.free_threaded]
    for component in stack.components.values():
        if artifact := component.artifact:
            pythons = [python for python in pythons if has_python(artifact, python)] or pythons
    if "compile" in stack.needs:
        pythons = [python for python in pythons if compiles_on(build.torch, python, catalog)] or pythons
    return max(pythons, default=None)
