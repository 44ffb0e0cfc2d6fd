"""Which nodes hold the others back, and what splitting them off or upgrading drivers would gain."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cudaplan.fleet.environments import Environment, NodeType, NodeTypes
from cudaplan.fleet.grouping import Assignment, Grouping
from cudaplan.fleet.hostlist import summary
from cudaplan.fleet.nodes import Node
from cudaplan.fleet.result import DriverChange, Gain

Upgrades = dict[NodeType, int]


class Bottleneck(NamedTuple):
    members: NodeTypes
    without: Environment
    """What the rest of the group would have without these members."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _listed(environments: list[Environment]) -> str:
    newest_first = sorted(environments, key=lambda one: one.newness, reverse=True)
    if any(one.chosen for one in environments):
        return ", ".join(map(str, newest_first))
    return "torch " + ", ".join(str(one.torch) for one in newest_first)


def bottleneck(grouping: Grouping, assignment: Assignment) -> Bottleneck | None:
    """The types with the oldest best environment: as many as must leave for the rest to get newer releases."""
    if grouping.checker.question.oldest:
        return None
    alone = {one: grouping.best_rank(frozenset([one])) for one in assignment.members}
    for limit in sorted(set(alone.values()), reverse=True)[:-1]:
        oldest = frozenset(one for one, rank in alone.items() if rank >= limit)
        without = next(grouping.environments_for(assignment.members - oldest))
        if without.newness > assignment.environment.newness:
            return Bottleneck(oldest, without)
    return None


class Advisor:
    """For one platform; `elsewhere` are the other platforms' environments."""

    def __init__(
        self, grouping: Grouping, nodes: Mapping[NodeType, Sequence[Node]], elsewhere: Sequence[Environment]
    ) -> None:
        self.grouping, self.checker, self.nodes, self.elsewhere = grouping, grouping.checker, nodes, elsewhere

    def gains(self) -> Iterator[Gain]:
        seen = []
        for assignment in self.grouping.assignments:
            if found := bottleneck(self.grouping, assignment):
                yield self._split(assignment, found)
                better = self.grouping.environments_for(assignment.members - found.members)
                if upgrades := self._least_upgrades(better, found.members):
                    seen.append(upgrades)
                    count = len(self._nodes(assignment.members))
                    now, then = assignment.environment, found.without
                    outcome = f"their group of {count:,} would have {then} in place of {now if now.chosen else now.torch}"
                    yield self._upgrade(upgrades, outcome, [*self._others(assignment), found.without])
        upgrades, environments = self._ideal()
        if upgrades and upgrades not in seen:
            listed = _listed([*environments, *self.elsewhere])
            outcome = (
                f"{counted(len(environments) + len(self.elsewhere), 'environment')} would do, with {listed}"
            )
            yield self._upgrade(upgrades, outcome, environments)

    def _split(self, assignment: Assignment, found: Bottleneck) -> Gain:
        held = self._nodes(found.members)
        others = len(self._nodes(assignment.members)) - len(held)
        gpus = sorted({gpu.name for node in held for gpu in node.equipment.gpus})
        branches = sorted({node_type.branch for node_type in found.members if node_type.branch})
        what = ", ".join(gpus[:3]) + ", …" * (len(gpus) > 3)
        what += f"; driver {', '.join(map(str, branches))}" if branches else ""
        glibcs = sorted({node_type.glibc for node_type in found.members if node_type.glibc})
        what += f"; glibc {', '.join(map(str, glibcs))}" if glibcs else ""
        own = next(self.grouping.environments_for(found.members))
        return Gain(
            change="split",
            message=f"{summary(node.name for node in held)} ({what}) {'holds' if len(held) == 1 else 'hold'} "
            f"{counted(others, 'other node')} at {assignment.environment}. With one more environment, "
            f"{'that one' if others == 1 else 'those'} would have {found.without}.",
            nodes=tuple(node.name for node in held),
            torch=self._versions([*self._others(assignment), own, found.without]),
        )

    def _upgrade(self, upgrades: Upgrades, outcome: str, environments: list[Environment]) -> Gain:
        changes = tuple(
            DriverChange(
                driver=str(branch),
                nodes=tuple(node.name for node in self._nodes(k for k in upgrades if upgrades[k] == branch)),
            )
            for branch in sorted(set(upgrades.values()))
        )
        steps = " and ".join(f"driver {change.driver} on {summary(change.nodes)}" for change in changes)
        return Gain(
            change="upgrade",
            message=f"With at least {steps}, {outcome}.",
            nodes=tuple(node.name for node in self._nodes(upgrades)),
            drivers=changes,
            torch=self._versions(environments),
        )

    def _least_upgrades(self, environments: Iterable[Environment], types: NodeTypes) -> Upgrades | None:
        ways = (way for one in environments if (way := self._upgrades(one, types)) is not None)
        return min(
            ways, key=lambda way: (sum(len(self.nodes[k]) for k in way), sum(way.values())), default=None
        )

    def _upgrades(self, environment: Environment, types: Iterable[NodeType]) -> Upgrades | None:
        """The lowest newer branch for each type that needs one to run it; none where one cannot."""
        upgrades = {}
        for node_type in types:
            if not self.checker.serves(environment, node_type):
                newer = (
                    b for b in self.checker.catalog.branches if node_type.branch and b > node_type.branch
                )
                branch = next(
                    (b for b in newer if self.checker.serves(environment, node_type._replace(branch=b))), None
                )
                if branch is None:
                    return None
                upgrades[node_type] = branch
        return upgrades

    def _ideal(self) -> tuple[Upgrades, list[Environment]]:
        """The best grouping that any drivers allow, and the upgrades that it takes."""
        now = self.grouping
        types = now.served
        if (
            now.limited & now.served
            or self.checker.question.oldest
            or not any(node_type.branch for node_type in types)
        ):
            return {}, []
        counts: dict[NodeType, int] = {}
        for node_type in filter(types.__contains__, now.counts):
            free = node_type._replace(branch=None)
            counts[free] = counts.get(free, 0) + len(self.nodes[node_type])
        ideal = Grouping(self.checker, counts)
        ranks = [sorted((s.environment.rank for s in m.assignments), reverse=True) for m in (ideal, now)]
        if (len(ranks[0]), ranks[0]) >= (len(ranks[1]), ranks[1]):
            return {}, []
        upgrades: Upgrades = {}
        for assignment in ideal.assignments:
            members = frozenset(one for one in types if one._replace(branch=None) in assignment.members)
            needed = self._least_upgrades(ideal.environments_for(assignment.members), members)
            if needed is None:
                return {}, []
            upgrades |= needed
        return upgrades, [assignment.environment for assignment in ideal.assignments]

    def _nodes(self, types: Iterable[NodeType]) -> list[Node]:
        wanted = set(types)
        return sorted(
            (node for one, nodes in self.nodes.items() if one in wanted for node in nodes),
            key=lambda node: node.line,
        )

    def _others(self, assignment: Assignment) -> list[Environment]:
        return [other.environment for other in self.grouping.assignments if other is not assignment]

    def _versions(self, here: list[Environment]) -> tuple[str, ...]:
        return tuple(
            map(str, sorted((one.torch for one in (*here, *self.elsewhere) if one.torch), reverse=True))
        )
