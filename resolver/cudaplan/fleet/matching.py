"""Which builds serve which kinds of node, on one platform, as the rules judge it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.fleet.cover import Option, Rank, bits, fewest
from cudaplan.model.answer import Status
from cudaplan.model.hardware import Capability, Gpu
from cudaplan.model.versions import Driver
from cudaplan.request.question import Question
from cudaplan.resolution.search import assess, mismatch, ordered
from cudaplan.rules import may_start, reach


class Kind(NamedTuple):
    """All that decides whether a build serves a node."""

    devices: tuple[Capability, ...]
    branch: int | None
    glibc: Version | None = None
    """Where the inventory names the distribution, and the request gives none."""


class Share(NamedTuple):
    """An environment, and the kinds that it is given, as bits."""

    build: Build
    members: int


class Judge:
    """Asks the rules, once for each build, GPU and driver branch."""

    def __init__(self, question: Question, catalog: Catalog) -> None:
        self.question, self.catalog = question, catalog
        self._status: dict[tuple[int, Capability, int | None, Version | None], Status] = {}
        self._age = {release: age for age, release in enumerate(catalog.releases)}

    def builds(self, branch: int | None = None) -> list[Build]:
        """In resolve's order for this driver."""
        question = self.about(Kind((), branch))
        return [b for b in ordered(question, self.catalog) if not mismatch(question, b, self.catalog)]

    def rank(self, build: Build) -> Rank:
        age = self._age[build.torch]
        return build.standing != "advertised", age if self.question.oldest else -age

    def about(self, kind: Kind) -> Question:
        gpus = tuple(Gpu(device.sm, device) for device in kind.devices)
        stack = self.question.stack
        driver = Driver.of_branch(kind.branch) if kind.branch else None
        stack = stack._replace(gpus=gpus, driver=driver, glibc=kind.glibc or stack.glibc)
        return self.question._replace(stack=stack)

    def serves(self, build: Build, kind: Kind, lenient: bool = False) -> bool:
        for device in kind.devices:
            key = (id(build), device, kind.branch, kind.glibc)
            if key not in self._status:
                self._status[key] = assess(
                    self.about(kind._replace(devices=(device,))), build, self.catalog
                ).status
            if self._status[key] != "ok" and not (lenient and self._status[key] == "limited"):
                return False
        return True


class Matching:
    """The best builds for these kinds. A kind's value is its number of nodes."""

    def __init__(self, judge: Judge, counts: Mapping[Kind, int]) -> None:
        self.judge = judge
        self.kinds, self.weights = list(counts), list(counts.values())
        self._with_device: dict[Capability, int] = {}
        self._with_branch: dict[int | None, int] = {}
        for place, kind in enumerate(self.kinds):
            self._with_branch[kind.branch] = self._with_branch.get(kind.branch, 0) | 1 << place
            for device in kind.devices:
                self._with_device[device] = self._with_device.get(device, 0) | 1 << place
        self._stacks = {branch: judge.about(Kind((), branch)).stack for branch in self._with_branch}
        self._everyone = (1 << len(self.kinds)) - 1
        self.lenient = 0
        self.options = self._options()
        if judge.question.understood.allow_limited and self.served != self._everyone:
            # As in resolve, a limited plan is only for those that can have no better.
            self.lenient = self._everyone & ~self.served
            self.options = self._options()

    @property
    def served(self) -> int:
        members = 0
        for option in self.options:
            members |= option.members
        return members

    @cached_property
    def shares(self) -> list[Share]:
        """The fewest environments. A kind that several serve goes to the best."""
        shares, given = [], 0
        for option in fewest(self.options, self.weights):
            members, given = option.members & ~given, given | option.members
            shares.append(Share(next(self.builds_for(members)), members))
        return shares

    def best_rank(self, members: int) -> Rank:
        """Of the builds that serve all of these kinds; there must be one."""
        return next(option.rank for option in self.options if not members & ~option.members)

    def builds_for(self, members: int) -> Iterator[Build]:
        """The builds of the best rank that serve these kinds, in resolve's order for their oldest driver."""
        rank = self.best_rank(members)
        branches = [branch for place in bits(members) if (branch := self.kinds[place].branch)]
        for build in self.judge.builds(min(branches, default=None)):
            if self.judge.rank(build) == rank and self._serving(build, members) == members:
                yield build

    def _options(self) -> list[Option]:
        """The sets of kinds that one build can serve, without those that a better build serves too."""
        options: list[Option] = []
        for build in self.judge.builds():
            # The full judgement is dear, so it is kept for builds that might add something.
            hope = self._hope(build)
            if hope and all(hope & ~option.members for option in options):
                members = self._serving(build, hope)
                if members and all(members & ~option.members for option in options):
                    options.append(Option(members, self.judge.rank(build)))
        return options

    def _hope(self, build: Build) -> int:
        """The kinds that the build's code and CUDA do not rule out."""
        catalog, hope = self.judge.catalog, self._everyone
        for device, members in self._with_device.items():
            found = reach(build.targets, device, build.cuda, catalog)
            if found != "yes":
                hope &= ~members | (self.lenient if found == "slow" else 0)
        for branch, members in self._with_branch.items():
            if hope & members and not may_start(self._stacks[branch], build, catalog):
                hope &= ~members
        return hope

    def _serving(self, build: Build, members: int) -> int:
        return sum(
            1 << place
            for place in bits(members)
            if self.judge.serves(build, self.kinds[place], bool(self.lenient >> place & 1))
        )
