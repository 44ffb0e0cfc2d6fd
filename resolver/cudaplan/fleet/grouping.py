"""Which environments serve which types of node on one platform, and the fewest that serve them all."""

import heapq
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from cudaplan.catalog.records import Build
from cudaplan.fleet.cover import Option, Rank, minimum_cover
from cudaplan.fleet.environments import Checker, Environment, NodeType, NodeTypes
from cudaplan.model.hardware import Capability
from cudaplan.model.stack import Component
from cudaplan.resolution.candidates import selector_for
from cudaplan.rules import may_start, reach

if TYPE_CHECKING:
    from cudaplan.fleet.packages import PackageChooser


class Assignment(NamedTuple):
    """An environment, and the types of node that install it."""

    environment: Environment
    members: NodeTypes


class Grouping:
    """The best environments for these types of node. `counts` holds the number of nodes of each."""

    def __init__(self, checker: Checker, counts: Mapping[NodeType, int]) -> None:
        self.checker, self.counts = checker, counts
        self._with_device: dict[Capability, set[NodeType]] = {}
        self._with_branch: dict[int | None, set[NodeType]] = {}
        for node_type in counts:
            self._with_branch.setdefault(node_type.branch, set()).add(node_type)
            for device in node_type.devices:
                self._with_device.setdefault(device, set()).add(node_type)
        self._stacks = {b: checker.question_for(NodeType((), b)).stack for b in self._with_branch}
        self._all = frozenset(counts)
        # As in resolve, a limited plan is only for the types that can have no better.
        self.limited: NodeTypes = frozenset()
        self.options = self._options()
        if checker.question.understood.allow_limited and self.served != self._all:
            self.limited = self._all - self.served
            self.options = self._options()

    @property
    def served(self) -> NodeTypes:
        return frozenset().union(*(option.members for option in self.options))

    @cached_property
    def assignments(self) -> list[Assignment]:
        """The fewest environments. A type that several serve goes to the best."""
        assignments = []
        unassigned = self._all
        for option in minimum_cover(list(self.options), self.counts):
            members = option.members & unassigned
            unassigned -= members
            assignments.append(Assignment(next(self.environments_for(members)), members))
        return assignments

    def best_rank(self, members: NodeTypes) -> Rank:
        """Of the environments that serve all of these types; there must be one."""
        return next(option.rank for option in self.options if members <= option.members)

    def environments_for(self, members: NodeTypes) -> Iterator[Environment]:
        """Those of the best rank that serve these types, in resolve's order for their oldest driver."""
        best = next(found for option, found in self.options.items() if members <= option.members)
        checker = self.checker
        for build in checker.builds(min((one.branch for one in members if one.branch), default=None)):
            if checker.torch_rank(build) == checker.torch_rank(best.build):
                found = best if build is best.build else self._choose(build, members)
                if found and found.rank == best.rank and all(self._serves(found, one) for one in members):
                    yield found

    def _options(self) -> dict[Option[NodeType], Environment]:
        """The sets of types that one environment can serve, without those that a better one serves too."""
        options: dict[Option[NodeType], Environment] = {}

        def is_new(members: NodeTypes) -> bool:
            return bool(members) and not any(members <= option.members for option in options)

        # A full check is slow, so prospects wait here under the best rank that they could have.
        queue: list[tuple[Rank, int, Build | None, NodeTypes, Environment | None]] = []
        for build in self.checker.builds():
            viable = self._viable(build) if build else self._all
            prospects = self._packages.prospects(build, viable) if self._packages else [((), viable)]
            for ranks, members in prospects:
                queue.append(((*ranks, *self.checker.torch_rank(build)), len(queue), build, members, None))
        heapq.heapify(queue)
        while queue:
            rank, place, build, members, found = heapq.heappop(queue)
            if not is_new(members) or not (found := found or self._choose(build, members)):
                continue
            if found.rank > rank:
                heapq.heappush(queue, (found.rank, place, build, members, found))
            elif is_new(served := frozenset(one for one in members if self._serves(found, one))):
                options[Option(served, found.rank)] = found
        return options

    def _choose(self, build: Build | None, members: NodeTypes) -> Environment | None:
        return self._packages.choose(build, members) if self._packages else self.checker.environment(build)

    @cached_property
    def _packages(self) -> "PackageChooser | None":
        """None where the question names no catalogued package."""
        checker = self.checker
        found = ((one, selector_for(checker.question_for(one), checker.catalog)) for one in self.counts)
        if not (selectors := {one: selector for one, selector in found if selector}):
            return None
        from cudaplan.fleet.packages import PackageChooser

        return PackageChooser(checker, selectors)

    def _viable(self, build: Build) -> NodeTypes:
        """The types that the build's GPU code and CUDA do not rule out."""
        catalog, viable = self.checker.catalog, set(self._all)
        torch = Component.of(catalog.artifact(build))
        for device, members in self._with_device.items():
            support = reach(build.targets, device, build.cuda, catalog)
            if support != "yes":
                viable -= members - self.limited if support == "slow" else members
        for branch, members in self._with_branch.items():
            if not viable.isdisjoint(members) and not may_start(self._stacks[branch].adding(torch), catalog):
                viable -= members
        return frozenset(viable)

    def _serves(self, environment: Environment, node_type: NodeType) -> bool:
        return self.checker.serves(environment, node_type, node_type in self.limited)
