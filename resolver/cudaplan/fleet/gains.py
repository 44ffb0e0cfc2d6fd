"""Which nodes hold the others back, and what splitting them off or upgrading drivers would gain."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog.records import Build
from cudaplan.fleet.grouping import Assignment, Grouping, NodeType, NodeTypes
from cudaplan.fleet.hostlist import summary
from cudaplan.fleet.nodes import Node
from cudaplan.fleet.result import DriverChange, Gain

Upgrades = dict[NodeType, int]


class Bottleneck(NamedTuple):
    members: NodeTypes
    build_without: Build
    """What the rest of the group would have without these members."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def bottleneck(grouping: Grouping, assignment: Assignment) -> Bottleneck | None:
    """The types with the oldest best build: as many as must leave for the rest to get a newer torch."""
    if grouping.checker.question.oldest:
        return None
    alone = {one: grouping.best_rank(frozenset([one])) for one in assignment.members}
    for limit in sorted(set(alone.values()), reverse=True)[:-1]:
        oldest = frozenset(one for one, rank in alone.items() if rank >= limit)
        build = next(grouping.builds_for(assignment.members - oldest))
        if build.torch > assignment.build.torch:
            return Bottleneck(oldest, build)
    return None


class Advisor:
    """For one platform; `elsewhere` are the torch versions of the other platforms' environments."""

    def __init__(
        self, grouping: Grouping, nodes: Mapping[NodeType, Sequence[Node]], elsewhere: Sequence[Version]
    ) -> None:
        self.grouping, self.checker, self.nodes, self.elsewhere = grouping, grouping.checker, nodes, elsewhere

    def gains(self) -> Iterator[Gain]:
        seen = []
        for assignment in self.grouping.assignments:
            if found := bottleneck(self.grouping, assignment):
                yield self._split(assignment, found)
                builds = self.grouping.builds_for(assignment.members - found.members)
                if upgrades := self._least_upgrades(builds, found.members):
                    seen.append(upgrades)
                    count = len(self._nodes(assignment.members))
                    now, then = assignment.build.torch, found.build_without.torch
                    outcome = f"their group of {count:,} would have torch {then} in place of {now}"
                    yield self._upgrade(
                        upgrades, outcome, [*self._others(assignment), found.build_without.torch]
                    )
        upgrades, versions = self._ideal()
        if upgrades and upgrades not in seen:
            listed = ", ".join(map(str, sorted([*versions, *self.elsewhere], reverse=True)))
            outcome = (
                f"{counted(len(versions) + len(self.elsewhere), 'environment')} would do, with torch {listed}"
            )
            yield self._upgrade(upgrades, outcome, versions)

    def _split(self, assignment: Assignment, found: Bottleneck) -> Gain:
        held = self._nodes(found.members)
        others = len(self._nodes(assignment.members)) - len(held)
        gpus = sorted({gpu.name for node in held for gpu in node.equipment.gpus})
        branches = sorted({node_type.branch for node_type in found.members if node_type.branch})
        what = ", ".join(gpus[:3]) + ", …" * (len(gpus) > 3)
        what += f"; driver {', '.join(map(str, branches))}" if branches else ""
        glibcs = sorted({node_type.glibc for node_type in found.members if node_type.glibc})
        what += f"; glibc {', '.join(map(str, glibcs))}" if glibcs else ""
        own = next(self.grouping.builds_for(found.members)).torch
        return Gain(
            change="split",
            message=f"{summary(node.name for node in held)} ({what}) {'holds' if len(held) == 1 else 'hold'} "
            f"{counted(others, 'other node')} at torch {assignment.build.torch}. With one more environment, "
            f"{'that one' if others == 1 else 'those'} would have torch {found.build_without.torch}.",
            nodes=tuple(node.name for node in held),
            torch=self._versions([*self._others(assignment), own, found.build_without.torch]),
        )

    def _upgrade(self, upgrades: Upgrades, outcome: str, versions: list[Version]) -> Gain:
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
            torch=self._versions(versions),
        )

    def _least_upgrades(self, builds: Iterable[Build], types: NodeTypes) -> Upgrades | None:
        ways = (way for build in builds if (way := self._upgrades(build, types)) is not None)
        return min(
            ways, key=lambda way: (sum(len(self.nodes[k]) for k in way), sum(way.values())), default=None
        )

    def _upgrades(self, build: Build, types: Iterable[NodeType]) -> Upgrades | None:
        """The lowest newer branch for each type that needs one to run the build; none where one cannot."""
        upgrades = {}
        for node_type in types:
            if not self.checker.serves(build, node_type):
                newer = (
                    b for b in self.checker.catalog.branches if node_type.branch and b > node_type.branch
                )
                branch = next(
                    (b for b in newer if self.checker.serves(build, node_type._replace(branch=b))), None
                )
                if branch is None:
                    return None
                upgrades[node_type] = branch
        return upgrades

    def _ideal(self) -> tuple[Upgrades, list[Version]]:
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
        ranks = [
            sorted((self.checker.rank(s.build) for s in m.assignments), reverse=True) for m in (ideal, now)
        ]
        if (len(ranks[0]), ranks[0]) >= (len(ranks[1]), ranks[1]):
            return {}, []
        upgrades: Upgrades = {}
        for assignment in ideal.assignments:
            members = frozenset(one for one in types if one._replace(branch=None) in assignment.members)
            needed = self._least_upgrades(ideal.builds_for(assignment.members), members)
            if needed is None:
                return {}, []
            upgrades |= needed
        return upgrades, [assignment.build.torch for assignment in ideal.assignments]

    def _nodes(self, types: Iterable[NodeType]) -> list[Node]:
        wanted = set(types)
        return sorted(
            (node for one, nodes in self.nodes.items() if one in wanted for node in nodes),
            key=lambda node: node.line,
        )

    def _others(self, assignment: Assignment) -> list[Version]:
        return [other.build.torch for other in self.grouping.assignments if other is not assignment]

    def _versions(self, here: list[Version]) -> tuple[str, ...]:
        return tuple(map(str, sorted([*here, *self.elsewhere], reverse=True)))
