"""Plan a fleet: the fewest environments that serve every node of an inventory."""

from collections.abc import Iterable
from typing import NamedTuple

from cudaplan.errors import InputError
from cudaplan.fleet.cover import bits
from cudaplan.fleet.gains import Advisor, holdup
from cudaplan.fleet.groups import make_group
from cudaplan.fleet.inventory import read_inventory
from cudaplan.fleet.matching import Judge, Kind, Matching
from cudaplan.fleet.nodes import Equipment, Node, nodes_of
from cudaplan.fleet.result import Fleet, Gain, Group, LeftOut
from cudaplan.fleet.selectors import selector
from cudaplan.model.answer import Request
from cudaplan.model.hardware import Machine, Os
from cudaplan.request.question import FIELDS, Question
from cudaplan.resolution import Resolver
from cudaplan.resolution.explanation import about_failure
from cudaplan.resolution.search import best
from cudaplan.rules import judge

FLEET_FIELDS = tuple(name for name in FIELDS if name != "gpus")


class _Platform(NamedTuple):
    """The nodes of one OS and processor, which no environment crosses."""

    nodes: dict[Kind, list[Node]]
    matching: Matching

    def among(self, members: int) -> list[Node]:
        nodes = (node for place in bits(members) for node in self.nodes[self.matching.kinds[place]])
        return sorted(nodes, key=lambda node: node.line)


def plan_fleet(text: str, request: Request, resolver: Resolver, with_files: bool = False) -> Fleet:
    """`request` holds for every node; its driver, OS and machine only where the inventory gives none."""
    catalog, question = resolver.catalog, resolver.understand(request)
    if question.stack.gpus:
        raise InputError("A fleet's GPUs come from its inventory, not from the query.", field="query")
    inventory = read_inventory(text, catalog)
    nodes = nodes_of(inventory, question.stack, catalog)
    unserved = list(nodes.unreadable)
    platforms = [
        _match(by_kind, Judge(_on(question, *platform), catalog), unserved)
        for platform, by_kind in _sorted_out(nodes.readable, resolver).items()
    ]
    labels = {row.hosts: row.labels for row in inventory.rows if row.labels}
    everyone = {row.node: labels.get(row.node, {}) for row in unserved if row.node}
    everyone |= {node.name: node.labels for node in nodes.readable}
    groups: list[Group] = []
    shares = [(platform, share) for platform in platforms for share in platform.matching.shares]
    for platform, share in sorted(shares, key=lambda pair: pair[1].build.torch, reverse=True):
        members, held = platform.among(share.members), holdup(platform.matching, share)
        group = make_group(
            f"group-{len(groups) + 1}",
            share.build,
            members,
            platform.among(held.members if held else 0),
            selector(members, everyone, inventory.format),
            platform.matching.judge.question,
            resolver,
            with_files,
        )
        groups.append(group)
    gains: list[Gain] = []
    for platform in platforms:
        elsewhere = [share.build.torch for other, share in shares if other is not platform]
        gains += Advisor(platform.matching, platform.nodes, elsewhere).gains()
    return Fleet(
        status="impossible" if not groups else "partial" if unserved else "ok",
        format=inventory.format,
        groups=tuple(groups),
        unserved=tuple(sorted(unserved, key=lambda row: row.line)),
        without_gpu=tuple(nodes.without_gpu),
        gains=tuple(gains),
        notes=tuple(dict.fromkeys(nodes.notes)),
        rules=catalog.version,
    )


def _on(question: Question, os: Os | None, machine: Machine | None) -> Question:
    return question._replace(stack=question.stack._replace(os=os, machine=machine))


def _sorted_out(
    nodes: Iterable[Node], resolver: Resolver
) -> dict[tuple[Os | None, Machine | None], dict[Kind, list[Node]]]:
    """By platform and kind, each in a fixed order, so that the order of the rows changes no plan."""
    alike: dict[Equipment, list[Node]] = {}
    for node in nodes:
        alike.setdefault(node.equipment, []).append(node)
    platforms: dict[tuple[Os | None, Machine | None], dict[Kind, list[Node]]] = {}
    for (gpus, driver, os, machine, glibc), those in alike.items():
        devices = tuple(sorted({gpu.capability for gpu in gpus}))
        kind = Kind(devices, driver and resolver.catalog.branch(driver), glibc)
        platforms.setdefault((os, machine), {}).setdefault(kind, []).extend(those)
    return {
        platform: dict(
            sorted(
                platforms[platform].items(),
                key=lambda item: (item[0].devices, item[0].branch or 0, str(item[0].glibc)),
            )
        )
        for platform in sorted(platforms, key=str)
    }


def _match(by_kind: dict[Kind, list[Node]], rules: Judge, unserved: list[LeftOut]) -> _Platform:
    """Match the kinds with builds, and add the nodes that none serves to `unserved`."""
    possible = {
        kind: len(nodes) for kind, nodes in by_kind.items() if not _own_fault(rules.about(kind), rules)
    }
    matching = Matching(rules, possible)
    served = {matching.kinds[place] for place in bits(matching.served)}
    for kind, nodes in by_kind.items():
        reasons: dict[object, tuple[str, str | None]] = {}
        for node in nodes if kind not in served else ():
            driver = node.equipment.driver
            if driver not in reasons:
                about = rules.about(kind)
                about = about._replace(stack=about.stack._replace(driver=driver))
                reasons[driver] = _own_fault(about, rules) or _why_no_build(about, rules)
            reason, fix = reasons[driver]
            unserved.append(LeftOut(node=node.name, line=node.line, reason=reason, fix=fix))
    return _Platform(by_kind, matching)


def _own_fault(question: Question, rules: Judge) -> tuple[str, str | None] | None:
    """What is wrong with the node whatever is installed on it."""
    judgement = judge(question.stack._replace(nvcc=None, cpu_only=False), rules.catalog)
    gpus = judgement.gpus(rules.catalog)
    for old in gpus:
        for new in gpus:
            if old.last_driver and new.min_driver and int(old.last_driver) < int(new.min_driver):
                bounds = f"{old.name} ends at R{old.last_driver}, and {new.name} starts at R{new.min_driver}"
                return f"No one driver drives both of its GPUs: {bounds}.", "Move one to another host."
    errors = (f for f in judgement.findings() if f.severity == "error" and "eager" in f.affects)
    return next(((finding.message, finding.fix) for finding in errors), None)


def _why_no_build(question: Question, rules: Judge) -> tuple[str, str | None]:
    limited = best(question, rules.catalog)
    findings = limited.judgement.findings() if limited else about_failure(question, rules.catalog)[2]
    finding = next((finding for finding in findings if finding.severity != "note"), None)
    reason = finding.message if finding else "No build is known to work on it."
    if limited:
        return f"Only a limited plan fits. {reason}", "`allow_limited` accepts that."
    return f"No build fits. {reason}", finding.fix if finding else None
