"""Diagnose this machine: measure what `diagnose` would read from a paste, and judge it in the same way."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudaplan.diagnosis import Diagnosis, diagnose_facts
from cudaplan.diagnosis.result import Missing
from cudaplan.errors import InputError, shown
from cudaplan.model.answer import Finding, Request, Way
from cudaplan.model.hardware import Capability, Gpu
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import Driver
from cudaplan.resolution import Resolver
from cudaplan.rules import judge
from cudaplan.rules.judgement import Judgement
from cudaplan_service.host.environment import Environment, find_environment
from cudaplan_service.host.machine import Host, this_host
from cudaplan_service.host.package_diagnosis import is_local_build, with_packages
from cudaplan_service.host.survey import Survey, survey
from cudaplan_service.host.toolchain import incomplete_toolkit, toolchain_facts

_NOT_ALL_JUDGED = "No fault was found, but not everything could be judged."


def examine(env: Path | None, request: Request, resolver: Resolver) -> Diagnosis:
    """With GPUs in the request, this machine's own GPUs and driver are left out: they are not the target's."""
    host, environment = this_host(), find_environment(env)
    if host.os not in ("linux", "windows"):
        raise InputError(
            f"CUDA does not run on {host.os}. For another machine's output, use `cudaplan diagnose`."
        )
    catalog, stack = resolver.catalog, _stack(host, environment, resolver.understand(request).stack.needs)
    found = survey(
        environment.packages,
        named=(),
        python=environment.prefix / "bin/python",
        prefix=environment.prefix,
        environ=os.environ,
        stack=stack,
        catalog=catalog,
    )
    facts = [
        *_host_facts(host, own_gpus=not request.gpus),
        *environment.facts,
        *_extension_facts(found),
        *toolchain_facts(os.environ, environment.prefix, host.os),
    ]
    result = diagnose_facts(facts, request, resolver)
    # With --nvcc, the toolkit in question is not this shell's.
    toolkit = incomplete_toolkit(os.environ, environment.prefix) if stack.cuda and not request.nvcc else None
    stack = stack._replace(
        gpus=tuple(Gpu(gpu.name, Capability.parse(gpu.capability)) for gpu in result.stack.gpus),
        driver=Driver.parse(result.stack.driver) if result.stack.driver else None,
        observed=(toolkit,) if toolkit else (),
    )
    judgement = judge(found.added_to(stack), catalog)
    if found.gpu_packages and not environment.torch:
        result = _without_torch(result, judgement, found)
    result = with_packages(result, judgement, found)
    result = replace(
        result, findings=(*result.findings, *_notices(host, environment, found, request, result))
    )
    result = replace(result, missing=tuple(_missing(result, environment)))
    if result.verdict == "unknown" and not environment.torch and not found.gpu_packages:
        return replace(result, summary=f"There is no torch in {shown(str(environment.prefix), 300)}.")
    if result.verdict == "unknown" and not result.stack.gpus:
        return replace(result, summary="No GPU was found, so nothing was judged against one.")
    doubts = {finding.code for finding in result.findings if finding.severity == "warning"}
    if result.verdict == "clean" and "not_known" in doubts:
        return replace(result, verdict="unknown", summary=_NOT_ALL_JUDGED)
    if result.verdict == "clean" and doubts & {"library_missing", "library_shadowed", "torch_mismatch"}:
        return replace(result, verdict="unknown", summary="No fault is certain, but a library may not load.")
    return result


def _stack(host: Host, environment: Environment, needs: frozenset[Way]) -> Stack:
    torch = environment.torch
    return Stack(
        os="windows" if host.os == "windows" else "linux",
        machine="aarch64" if host.machine == "aarch64" else "x86_64",
        python=environment.python,
        components={"torch": Component.of(torch)} if torch else {},
        needs=needs if torch else frozenset(["eager"]),
        uses_torch=bool(torch),
    )


def _without_torch(result: Diagnosis, judgement: Judgement, found: Survey) -> Diagnosis:
    """The verdict rests on the other packages alone."""
    was_read = any(package.code for package in found.gpu_packages)
    is_clean = was_read and judgement.stack.gpus and judgement.status() == "ok"
    return Diagnosis(
        verdict="clean" if is_clean else "unknown",
        cause=None,
        summary="No compatibility fault was found in what was read." if is_clean else _NOT_ALL_JUDGED,
        stack=result.stack,
        missing=tuple(missing for missing in result.missing if missing.fact != "torch"),
        rules=result.rules,
    )


def _extension_facts(found: Survey) -> Iterator[dict[str, str]]:
    for package in filter(is_local_build, found.gpu_packages):
        name = package.name if package.code[1:] else package.installed.relative(package.code[0].path)
        yield {"extension": name, "extension_targets": " ".join(map(str, package.artifact.targets or ()))}


def _host_facts(host: Host, own_gpus: bool) -> Iterator[dict[str, str]]:
    known = {"os": host.os, "machine": host.machine if host.machine in ("x86_64", "aarch64") else None}
    known |= {"glibc": host.glibc, "driver": host.driver if own_gpus else None}
    yield {name: value for name, value in known.items() if value}
    for gpu in host.gpus if own_gpus else ():
        yield {"gpu": gpu.name} | ({"capability": gpu.capability} if gpu.capability else {})


def _notices(
    host: Host, environment: Environment, found: Survey, request: Request, result: Diagnosis
) -> Iterator[Finding]:
    def unknown(message: str) -> Finding:
        return Finding(code="not_known", severity="warning", message=message)

    if host.problem and not request.gpus:
        yield unknown(host.problem)
    judged = {gpu.capability for gpu in result.stack.gpus}
    for gpu in () if request.gpus else host.gpus:
        if gpu.capability not in judged:
            yield unknown(f"The facts do not cover GPU {gpu.index}, {shown(gpu.name)}, so it was not judged.")
    yield from (unknown(f"Not read: {error}") for error in (*environment.unreadable, *found.unreadable))
    without_kernels = [
        package.installed.relative(path)
        for package in found.gpu_packages
        if package.links_torch and package.artifact.kind == "built" and not package.code
        for path in package.libraries
        if "_C." in path
    ]
    if without_kernels and environment.torch and environment.torch.targets:
        message = f"Built against torch, but with no GPU code: {', '.join(without_kernels)}."
        fix = "If one should have some, rebuild it with FORCE_CUDA=1 and TORCH_CUDA_ARCH_LIST set."
        yield Finding(code="no_gpu_code", severity="note", affects=("extensions",), message=message, fix=fix)


def _missing(result: Diagnosis, environment: Environment) -> Iterator[Missing]:
    """What a paste would be asked for has been looked for here already."""
    for missing in result.missing:
        if missing.fact == "gpu":
            why = "No GPU is in sight. Name the one that this environment is for."
            yield Missing(fact="gpu", why=why, command="cudaplan doctor --gpu NAME")
        elif missing.fact == "torch" and not environment.torch:
            yield Missing(
                fact="torch", why="Name the environment that has it.", command="cudaplan doctor --env PATH"
            )
        elif missing.fact == "driver":
            yield missing
