"""Spell out one environment of a fleet: its plan, findings, selector and files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from json import dumps as quoted

from packaging.specifiers import SpecifierSet

from cudaplan.errors import FileRefusedError
from cudaplan.fleet.environments import Environment
from cudaplan.fleet.hostlist import summary
from cudaplan.fleet.nodes import Node
from cudaplan.fleet.result import Group, Selector
from cudaplan.model.answer import Answer, Finding, Plan, Request
from cudaplan.model.hardware import Gpu
from cudaplan.model.versions import Driver
from cudaplan.request.question import Question
from cudaplan.resolution import Resolver
from cudaplan.resolution.candidates import Chosen, assess
from cudaplan.resolution.choice import best
from cudaplan.resolution.pinning import pin, repinned, with_package
from cudaplan.rules import judge_software


def make_group(
    name: str,
    environment: Environment,
    nodes: Sequence[Node],
    held_back_by: Sequence[Node],
    selector: Selector,
    question: Question,
    resolver: Resolver,
    with_files: bool,
) -> Group:
    on_driver: dict[Driver | None, set[Gpu]] = {}
    for equipment in {node.equipment for node in nodes}:
        on_driver.setdefault(equipment.driver, set()).update(equipment.gpus)
    pinned = _pinned(question, environment, _in_order(set().union(*on_driver.values())))
    build, chosen = environment.build, environment.chosen
    answer = resolver.answer(pinned, assess(pinned, build, resolver.catalog, chosen))
    assert answer.plan and answer.plan.request, "a candidate was given"
    plan, request = _with_own_drivers(answer, answer.plan), answer.request
    if chosen:
        request = _repeatable(answer.plan.request, chosen, resolver)
        plan = replace(plan, request=request)
    drivers = sorted(driver for driver in on_driver if driver)
    unknown = tuple(node.name for node in nodes if not node.equipment.driver)
    findings = [*_unknown_driver(unknown, on_driver.get(None, set()), answer)]
    findings += [finding for finding in answer.findings if finding.subject == "this"]
    status = answer.status
    for driver in drivers:
        stack = pinned.stack._replace(gpus=_in_order(on_driver[driver]), driver=driver)
        candidate = assess(pinned._replace(stack=stack), build, resolver.catalog, chosen)
        status = candidate.status if status == "ok" else status
        # The arch list here is for only some of the GPUs, so just what the driver adds is kept.
        judgement = candidate.judgement
        on_any_driver = judge_software(judgement.stack, resolver.catalog).issues
        findings += judgement.findings(issue for issue in judgement.issues if issue not in on_any_driver)
    group = Group(
        name=name,
        status=status,
        nodes=tuple(node.name for node in nodes),
        gpus=answer.gpus,
        drivers=tuple(map(str, drivers)),
        unknown_driver=unknown,
        held_back_by=tuple(node.name for node in held_back_by),
        plan=plan,
        arch_list=plan.arch_list,
        request=request,
        selector=selector,
        findings=tuple(findings),
    )
    if with_files:
        answer = replace(answer, status=status, plan=plan, findings=group.findings)
        group.files.update(_files(group, answer, resolver))
    return group


def _in_order(gpus: set[Gpu]) -> tuple[Gpu, ...]:
    return tuple(sorted(gpus, key=lambda gpu: (gpu.capability, gpu.name, gpu.machine or "")))


def _pinned(question: Question, environment: Environment, gpus: tuple[Gpu, ...]) -> Question:
    """The question that asks for just these releases. It has no driver, since each node has its own."""
    stack, build = question.stack._replace(gpus=gpus, driver=None), environment.build
    understood = replace(
        question.understood,
        gpus=tuple(gpu.name for gpu in gpus),
        driver=None,
        os=stack.os,
        machine=stack.machine,
    )
    question = question._replace(stack=stack, understood=understood)
    chosen = dict(environment.chosen)
    for package in (*question.packages, *question.extension_packages):
        if (own := chosen.get(package.name)) and own.artifact and own.version:
            question = with_package(question, repinned(package, own.version))
    if not build:
        return question
    return question._replace(
        torch=SpecifierSet(f"=={build.torch}"),
        cuda=SpecifierSet(f"=={build.cuda}"),
        sources=(build.source,),
        understood=replace(
            understood, torch=f"=={build.torch}", cuda=str(build.cuda), sources=(build.source,)
        ),
    )


def _repeatable(request: Request, chosen: Chosen, resolver: Resolver) -> Request:
    """With no driver in it, the request might get newer dependencies than the nodes run. Those are pinned too."""
    again = best(resolver.understand(request), resolver.catalog)
    taken = {one.name: one.version for _, one in again.request.chosen} if again else {}
    pins = (
        pin(one)
        for _, one in chosen
        if one.required_by and one.artifact and taken.get(one.name) != one.version
    )
    return replace(request, packages=(*request.packages, *pins))


def _with_own_drivers(answer: Answer, plan: Plan) -> Plan:
    """One range for all the GPUs would call for upgrades that the nodes with older GPUs do not need."""
    if len({(gpu.min_driver, gpu.last_driver) for gpu in answer.gpus}) == 1:
        return plan
    lowest = min((int(gpu.min_driver) for gpu in answer.gpus if gpu.min_driver), default=0)
    how = "Each node needs one within the bounds of its own GPUs."
    needs = (
        replace(need, specifier=f">={lowest}", how=how) if need.name == "driver" else need
        for need in plan.prerequisites
    )
    return replace(plan, prerequisites=tuple(needs))


def _unknown_driver(nodes: tuple[str, ...], gpus: set[Gpu], answer: Answer) -> Iterator[Finding]:
    names = {gpu.name for gpu in gpus}
    by_bounds: dict[str, list[str]] = {}
    for gpu in answer.gpus:
        if gpu.name in names and gpu.min_driver:
            bounds = f"{gpu.min_driver} " + (f"to {gpu.last_driver}" if gpu.last_driver else "or newer")
            by_bounds.setdefault(bounds, []).append(gpu.name)
    if by_bounds:
        needed = "; ".join(f"{bounds} for {', '.join(those)}" for bounds, those in by_bounds.items())
        yield Finding(
            code="driver_unknown",
            severity="warning",
            affects=("eager",),
            gpus=tuple(sorted(names)),
            message=f"The driver of {summary(nodes)} is unknown. The plan needs {needed}.",
            fix="Give it in `driver`, or list the nodes with nvidia-smi.",
        )


def _files(group: Group, answer: Answer, resolver: Resolver) -> Iterator[tuple[str, str]]:
    from cudaplan.render import PLAN_FORMATS, file_name, render

    for format in PLAN_FORMATS:
        with suppress(FileRefusedError):
            yield file_name(format), render(answer, format, resolver)
    yield "nodes.txt", "".join(f"{node}\n" for node in group.nodes)
    if group.selector.slurm:
        yield "slurm.txt", "".join(f"#SBATCH {option}\n" for option in group.selector.slurm.split())
    if group.selector.kubernetes:
        lines = [
            "affinity:",
            "  nodeAffinity:",
            "    requiredDuringSchedulingIgnoredDuringExecution:",
            "      nodeSelectorTerms:",
            "        - matchExpressions:",
            *(f"            - {quoted(vars(expression))}" for expression in group.selector.kubernetes),
        ]
        yield "affinity.yaml", "\n".join(lines) + "\n"
