"""Look-ups in the facts: the span of software that serves a GPU, and the builds that match a request."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.lookup import Bounds, BuildFacts, BuildList, GpuFacts, GpuList
from cudaplan.model.answer import Request
from cudaplan.model.hardware import Gpu, Target
from cudaplan.model.stack import Component
from cudaplan.model.versions import matches
from cudaplan.request.names import find_gpu
from cudaplan.request.query import read_query
from cudaplan.request.question import understand
from cudaplan.resolution.candidates import misfit, selector_for
from cudaplan.rules import may_start, reach

BUILD_FILTERS = (
    "gpus",
    "torch",
    "cuda",
    "driver",
    "python",
    "glibc",
    "os",
    "machine",
    "installer",
    "sources",
    "packages",
)


def gpu_facts(name: str, catalog: Catalog) -> GpuFacts:
    gpu = find_gpu(name, catalog)
    return _described(gpu, _bounds(gpu, catalog), catalog)


def list_gpus(containing: str, catalog: Catalog) -> GpuList:
    """Every product whose name holds each of these words."""
    words = containing.lower().split()
    gpus = dict.fromkeys(
        Gpu(row.name, row.capability, row.machine)
        for row in catalog.gpus
        if all(word in row.name.lower() for word in words)
    )
    bounds = {
        kind: _bounds(Gpu("", *kind), catalog) for kind in {(gpu.capability, gpu.machine) for gpu in gpus}
    }
    return GpuList(
        gpus=tuple(_described(gpu, bounds[gpu.capability, gpu.machine], catalog) for gpu in gpus),
        rules=catalog.version,
    )


def _described(gpu: Gpu, bounds: tuple[Bounds, Bounds], catalog: Catalog) -> GpuFacts:
    return GpuFacts(
        name=gpu.name,
        capability=str(gpu.capability),
        architecture=catalog.architecture[gpu.capability].architecture,
        machine=gpu.machine,
        minimum=bounds[0],
        maximum=bounds[1],
    )


def _bounds(gpu: Gpu, catalog: Catalog) -> tuple[Bounds, Bounds]:
    known = catalog.architecture[gpu.capability]
    own = {Target(False, name) for name in (known.capability, known.former_name) if name}
    cuda = _span((c for c, row in catalog.toolkit.items() if own & set(row.targets)), catalog.toolkit)
    nvrtc = _span(
        (c for c, targets in catalog.nvrtc_targets.items() if own & set(targets)), catalog.nvrtc_targets
    )
    serving = (
        build.torch
        for build in catalog.builds
        if build.machine == (gpu.machine or build.machine)
        and reach(build.targets, gpu.capability, build.cuda, catalog) == "yes"
    )
    torch = _span(serving, catalog.releases)
    first, last = (str(branch) if branch else None for branch in (known.first_driver, known.last_driver))
    return (
        Bounds(cuda=cuda[0], nvrtc=nvrtc[0], torch=torch[0], driver=first),
        Bounds(cuda=cuda[1], nvrtc=nvrtc[1], torch=torch[1], driver=last),
    )


def _span(serving: Iterable[Any], known: Iterable[Any]) -> tuple[str | None, str | None]:
    versions = sorted(serving)
    if not versions:
        return None, None
    return str(versions[0]), None if versions[-1] == max(known) else str(versions[-1])


def list_builds(request: Request, catalog: Catalog) -> BuildList:
    """The builds that match what the request gives; what it leaves out does not filter."""
    given = {name for name, value in vars(request).items() if value} | set(
        read_query(request.query or "", catalog)
    )
    if unused := given - {"query", *BUILD_FILTERS}:
        raise InputError(
            f"Builds cannot be filtered by {min(unused)}: resolve judges that.", field=min(unused)
        )
    question = understand(request if "installer" in given else replace(request, installer="conda"), catalog)
    stack = question.stack
    selector = selector_for(question._replace(stack=stack._replace(uses_torch=True)), catalog)
    by_machine = "machine" in given or any(gpu.machine for gpu in stack.gpus)
    builds = [
        BuildFacts(
            torch=str(build.torch),
            cuda=str(build.cuda),
            nvrtc=str(build.nvrtc or build.cuda),
            source=build.source,
            os=build.os,
            machine=build.machine,
            targets=tuple(map(str, build.targets)),
            pythons=tuple(map(str, build.pythons)),
            evidence=build.evidence,
            reference=build.reference,
        )
        for release in catalog.releases.values()
        for build in sorted(release, key=lambda build: (build.cuda, build.source, build.os, build.machine))
        if not question.cpu_only
        and matches(question.torch, build.torch)
        and matches(question.cuda, build.cuda)
        and build.source in question.sources
        and ("os" not in given or build.os == stack.os)
        and (not by_machine or build.machine == stack.machine)
        and may_start(stack.adding(Component.of(catalog.artifact(build))), catalog)
        and all(reach(build.targets, gpu.capability, build.cuda, catalog) == "yes" for gpu in stack.gpus)
        and not misfit(question, build, catalog)
        and (not selector or selector.select(catalog.artifact(build)))
    ]
    return BuildList(builds=tuple(builds), rules=catalog.version)
