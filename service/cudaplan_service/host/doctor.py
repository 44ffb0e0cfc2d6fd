"""Diagnose this machine: measure what `diagnose` would read from a paste, and judge it in the same way."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudaplan.diagnosis import Diagnosis, diagnose_facts
from cudaplan.diagnosis.result import Missing
from cudaplan.errors import InputError, shown
from cudaplan.model.answer import Finding, Request
from cudaplan.resolution import Resolver
from cudaplan_service.host.environment import Environment, find_environment
from cudaplan_service.host.machine import Host, this_host
from cudaplan_service.host.toolchain import toolchain_facts


def examine(env: Path | None, request: Request, resolver: Resolver) -> Diagnosis:
    """With GPUs in the request, this machine's own GPUs and driver are left out: they are not the target's."""
    host, environment = this_host(), find_environment(env)
    if host.os not in ("linux", "windows"):
        raise InputError(
            f"CUDA does not run on {host.os}. For another machine's output, use `cudaplan diagnose`."
        )
    facts = [
        *_host_facts(host, own_gpus=not request.gpus),
        *environment.facts,
        *toolchain_facts(os.environ, environment.prefix, host.os),
    ]
    result = diagnose_facts(facts, request, resolver)
    notices = tuple(_notices(host, environment, request, result))
    result = replace(result, findings=(*result.findings, *notices))
    result = replace(result, missing=tuple(_missing(result, environment)))
    if result.verdict == "unknown" and not environment.has_torch:
        return replace(result, summary=f"There is no torch in {shown(str(environment.prefix), 300)}.")
    if result.verdict == "unknown" and not result.stack.gpus:
        return replace(result, summary="No GPU was found, so nothing was judged against one.")
    if result.verdict == "clean" and any(notice.code == "not_known" for notice in notices):
        return replace(
            result, verdict="unknown", summary="No fault was found, but not everything could be judged."
        )
    return result


def _host_facts(host: Host, own_gpus: bool) -> Iterator[dict[str, str]]:
    known = {"os": host.os, "machine": host.machine if host.machine in ("x86_64", "aarch64") else None}
    known |= {"glibc": host.glibc, "driver": host.driver if own_gpus else None}
    yield {name: value for name, value in known.items() if value}
    for gpu in host.gpus if own_gpus else ():
        yield {"gpu": gpu.name} | ({"capability": gpu.capability} if gpu.capability else {})


def _notices(host: Host, environment: Environment, request: Request, result: Diagnosis) -> Iterator[Finding]:
    def unknown(message: str) -> Finding:
        return Finding(code="not_known", severity="warning", message=message)

    if host.problem and not request.gpus:
        yield unknown(host.problem)
    judged = {gpu.capability for gpu in result.stack.gpus}
    for gpu in () if request.gpus else host.gpus:
        if gpu.capability not in judged:
            yield unknown(f"The facts do not cover GPU {gpu.index}, {shown(gpu.name)}, so it was not judged.")
    yield from (unknown(f"Not read: {error}") for error in environment.unreadable)
    if environment.without_kernels:
        message = f"Built against torch, but with no GPU code: {', '.join(environment.without_kernels)}."
        fix = "If one should have some, rebuild it with FORCE_CUDA=1 and TORCH_CUDA_ARCH_LIST set."
        yield Finding(code="no_gpu_code", severity="note", affects=("extensions",), message=message, fix=fix)


def _missing(result: Diagnosis, environment: Environment) -> Iterator[Missing]:
    """What a paste would be asked for has been looked for here already."""
    for missing in result.missing:
        if missing.fact == "gpu":
            why = "No GPU is in sight. Name the one that this environment is for."
            yield Missing(fact="gpu", why=why, command="cudaplan doctor --gpu NAME")
        elif missing.fact == "torch" and not environment.has_torch:
            yield Missing(
                fact="torch", why="Name the environment that has it.", command="cudaplan doctor --env PATH"
            )
        elif missing.fact == "driver":
            yield missing
