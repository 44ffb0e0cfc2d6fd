"""Which builds serve which types of node on one platform, and the fewest builds that serve them all."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.fleet.cover import Option, Rank, minimum_cover
from cudaplan.model.answer import Status
from cudaplan.model.hardware import Capability, Gpu
from cudaplan.model.stack import Component
from cudaplan.model.versions import Driver
from cudaplan.request.question import Question
from cudaplan.resolution.candidates import assess, misfit
from cudaplan.resolution.choice import ordered
from cudaplan.rules import may_start, reach


class NodeType(NamedTuple):
    """All that decides whether a build serves a node."""

    devices: tuple[Capability, ...]
    branch: int | None
    glibc: Version | None = None
    """Where the inventory names the distribution, and the request gives none."""


NodeTypes = frozenset[NodeType]


class Assignment(NamedTuple):
    """A build, and the types of node that install it."""

    build: Build
    members: NodeTypes


class Checker:
    """Asks the rules, once for each build, GPU and driver branch."""

    def __init__(self, question: Question, catalog: Catalog) -> None:
        self.question, self.catalog = question, catalog
        self._status: dict[tuple[int, Capability, int | None, Version | None], Status] = {}
        self._age = {release: age for age, release in enumerate(catalog.releases)}

    def builds(self, branch: int | None = None) -> list[Build]:
        """In resolve's order for this driver."""
        question = self.question_for(NodeType((), branch))
        return [b for b in ordered(question, self.catalog) if not misfit(question, b, self.catalog)]

    def rank(self, build: Build) -> Rank:
        age = self._age[build.torch]
        return build.standing != "advertised", age if self.question.oldest else -age

    def question_for(self, node_type: NodeType) -> Question:
        gpus = tuple(Gpu(device.sm, device) for device in node_type.devices)
        stack = self.question.stack
        driver = Driver.of_branch(node_type.branch) if node_type.branch else None
        stack = stack._replace(gpus=gpus, driver=driver, glibc=node_type.glibc or stack.glibc)
        return self.question._replace(stack=stack)

    def serves(self, build: Build, node_type: NodeType, allow_limited: bool = False) -> bool:
        for device in node_type.devices:
            key = (id(build), device, node_type.branch, node_type.glibc)
            if key not in self._status:
                question = self.question_for(node_type._replace(devices=(device,)))
                self._status[key] = assess(question, build, self.catalog).status
            if self._status[key] != "ok" and not (allow_limited and self._status[key] == "limited"):
                return False
        return True


class Grouping:
    """The best builds for these types of node. `counts` holds the number of nodes of each."""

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
        for option in minimum_cover(self.options, self.counts):
            members = option.members & unassigned
            unassigned -= members
            assignments.append(Assignment(next(self.builds_for(members)), members))
        return assignments

    def best_rank(self, members: NodeTypes) -> Rank:
        """Of the builds that serve all of these types; there must be one."""
        return next(option.rank for option in self.options if members <= option.members)

    def builds_for(self, members: NodeTypes) -> Iterator[Build]:
        """The builds of the best rank that serve these types, in resolve's order for their oldest driver."""
        rank = self.best_rank(members)
        for build in self.checker.builds(min((one.branch for one in members if one.branch), default=None)):
            if self.checker.rank(build) == rank and all(self._serves(build, one) for one in members):
                yield build

    def _options(self) -> list[Option[NodeType]]:
        """The sets of types that one build can serve, without those that a better build serves too."""
        options: list[Option[NodeType]] = []

        def is_new(members: NodeTypes) -> bool:
            return bool(members) and not any(members <= option.members for option in options)

        for build in self.checker.builds():
            # A full check is slow, so only builds that might add an option get one.
            if is_new(viable := self._viable(build)):
                members = frozenset(one for one in viable if self._serves(build, one))
                if is_new(members):
                    options.append(Option(members, self.checker.rank(build)))
        return options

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

    def _serves(self, build: Build, node_type: NodeType) -> bool:
        return self.checker.serves(build, node_type, node_type in self.limited)
