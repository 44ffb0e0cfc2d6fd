"""From an inventory's text to a fleet: read it, group the nodes of each platform, and plan each group."""

from collections.abc import Iterable
from typing import NamedTuple

from cudaplan.errors import InputError
from cudaplan.fleet.environments import Checker, NodeType, NodeTypes
from cudaplan.fleet.gains import Advisor, bottleneck
from cudaplan.fleet.grouping import Grouping
from cudaplan.fleet.groups import make_group
from cudaplan.fleet.inventory import read_inventory
from cudaplan.fleet.limits import DEFAULT_LIMITS, Limits
from cudaplan.fleet.nodes import Equipment, Node, nodes_of
from cudaplan.fleet.result import Fleet, Gain, Group, LeftOut
from cudaplan.fleet.selectors import host_notes, selector
from cudaplan.model.answer import Request
from cudaplan.model.hardware import Machine, Os
from cudaplan.request.question import FIELDS, Question
from cudaplan.resolution import Resolver
from cudaplan.resolution.candidates import selector_for
from cudaplan.resolution.choice import best
from cudaplan.resolution.explanation import about_failure
from cudaplan.rules import judge

FLEET_FIELDS = tuple(name for name in FIELDS if name != "gpus")


class _Platform(NamedTuple):
    """The nodes of one OS and processor, which no environment crosses."""

    nodes: dict[NodeType, list[Node]]
    grouping: Grouping

    def nodes_of(self, members: NodeTypes) -> list[Node]:
        nodes = (node for node_type, nodes in self.nodes.items() if node_type in members for node in nodes)
        return sorted(nodes, key=lambda node: node.line)


def plan_fleet(
    content: str | bytes,
    request: Request,
    resolver: Resolver,
    with_files: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> Fleet:
    """`request` holds for every node; its driver, OS and machine only where the inventory gives none."""
    catalog, question = resolver.catalog, resolver.understand(request)
    if question.stack.gpus:
        raise InputError("A fleet's GPUs come from its inventory, not from the query.", field="query")
    inventory = read_inventory(content, catalog, limits)
    nodes = nodes_of(inventory, question.stack, catalog, limits)
    unserved = list(nodes.unreadable)
    by_platform = _by_platform(nodes.readable, resolver)
    if packages := selector_for(question, catalog):
        what = "combinations of a GPU, a driver, a system and one of the request's GPU packages"
        limits.check(len(packages.wanted) * sum(map(len, by_platform.values())), limits.package_checks, what)
    platforms = [
        _group(by_type, Checker(_for_platform(question, *platform), catalog), unserved)
        for platform, by_type in by_platform.items()
    ]
    labels = {row.hosts: row.labels for row in inventory.rows if row.labels}
    all_hosts = {row.node: labels.get(row.node, {}) for row in unserved if row.node}
    all_hosts |= {node.name: node.labels for node in nodes.readable}
    groups: list[Group] = []
    assignments = [
        (platform, assignment) for platform in platforms for assignment in platform.grouping.assignments
    ]
    for platform, assignment in sorted(
        assignments, key=lambda pair: pair[1].environment.newness, reverse=True
    ):
        members, held = platform.nodes_of(assignment.members), bottleneck(platform.grouping, assignment)
        group = make_group(
            f"group-{len(groups) + 1}",
            assignment.environment,
            members,
            platform.nodes_of(held.members if held else frozenset()),
            selector(members, all_hosts, inventory.format),
            platform.grouping.checker.question,
            resolver,
            with_files,
        )
        groups.append(group)
    gains: list[Gain] = []
    for platform in platforms:
        elsewhere = [assignment.environment for other, assignment in assignments if other is not platform]
        gains += Advisor(platform.grouping, platform.nodes, elsewhere).gains()
    return Fleet(
        status="impossible" if not groups else "partial" if unserved else "ok",
        format=inventory.format,
        groups=tuple(groups),
        unserved=tuple(sorted(unserved, key=lambda row: row.line)),
        without_gpu=tuple(nodes.without_gpu),
        gains=tuple(gains),
        notes=tuple(dict.fromkeys([*nodes.notes, *host_notes(all_hosts, inventory.format)])),
        rules=catalog.version,
    )


def _for_platform(question: Question, os: Os | None, machine: Machine | None) -> Question:
    return question._replace(stack=question.stack._replace(os=os, machine=machine))


def _by_platform(
    nodes: Iterable[Node], resolver: Resolver
) -> dict[tuple[Os | None, Machine | None], dict[NodeType, list[Node]]]:
    """By platform and type, each in a fixed order, so that the order of the rows changes no plan."""
    by_equipment: dict[Equipment, list[Node]] = {}
    for node in nodes:
        by_equipment.setdefault(node.equipment, []).append(node)
    platforms: dict[tuple[Os | None, Machine | None], dict[NodeType, list[Node]]] = {}
    for (gpus, driver, os, machine, glibc), members in by_equipment.items():
        devices = tuple(sorted({gpu.capability for gpu in gpus}))
        node_type = NodeType(devices, driver and resolver.catalog.branch(driver), glibc)
        platforms.setdefault((os, machine), {}).setdefault(node_type, []).extend(members)
    return {
        platform: dict(
            sorted(
                platforms[platform].items(),
                key=lambda item: (item[0].devices, item[0].branch or 0, str(item[0].glibc)),
            )
        )
        for platform in sorted(platforms, key=str)
    }


def _group(by_type: dict[NodeType, list[Node]], checker: Checker, unserved: list[LeftOut]) -> _Platform:
    """Group the node types, and add the nodes that no build serves to `unserved`."""
    possible = {
        node_type: len(nodes)
        for node_type, nodes in by_type.items()
        if not _host_fault(checker.question_for(node_type), checker)
    }
    grouping = Grouping(checker, possible)
    served = grouping.served
    for node_type, nodes in by_type.items():
        reasons: dict[object, tuple[str, str | None]] = {}
        for node in nodes if node_type not in served else ():
            driver = node.equipment.driver
            if driver not in reasons:
                question = checker.question_for(node_type)
                question = question._replace(stack=question.stack._replace(driver=driver))
                reasons[driver] = _host_fault(question, checker) or _why_no_build(question, checker)
            reason, fix = reasons[driver]
            unserved.append(LeftOut(node=node.name, line=node.line, reason=reason, fix=fix))
    return _Platform(by_type, grouping)


def _host_fault(question: Question, checker: Checker) -> tuple[str, str | None] | None:
    """What is wrong with the node whatever is installed on it."""
    judgement = judge(question.stack._replace(nvcc=None, one_host=True, components={}), checker.catalog)
    errors = (f for f in judgement.findings() if f.severity == "error" and "eager" in f.affects)
    return next(((finding.message, finding.fix) for finding in errors), None)


def _why_no_build(question: Question, checker: Checker) -> tuple[str, str | None]:
    limited = best(question, checker.catalog)
    findings = limited.judgement.findings() if limited else about_failure(question, checker.catalog)[2]
    finding = next((finding for finding in findings if finding.severity != "note"), None)
    reason = finding.message if finding else "No build is known to work on it."
    if limited:
        return f"Only a limited plan fits. {reason}", "`allow_limited` accepts that."
    return f"No build fits. {reason}", finding.fix if finding else None
