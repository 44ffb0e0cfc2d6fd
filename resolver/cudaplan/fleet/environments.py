"""An environment that a fleet could have, and whether it serves a type of node."""

from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.fleet.cover import Rank
from cudaplan.model.answer import Status
from cudaplan.model.hardware import Capability, Gpu
from cudaplan.model.versions import Driver
from cudaplan.request.question import Question
from cudaplan.resolution.candidates import Chosen, assess, misfit, selector_for
from cudaplan.resolution.choice import ordered, pypis_first


class NodeType(NamedTuple):
    """All that decides whether an environment serves a node."""

    devices: tuple[Capability, ...]
    branch: int | None
    glibc: Version | None = None
    """Where the inventory names the distribution, and the request gives none."""


NodeTypes = frozenset[NodeType]


class Environment:
    """A build of torch, or none, and a release of each GPU package. A checker makes each only once."""

    def __init__(self, build: Build | None, chosen: Chosen, package_ranks: Rank, torch_rank: Rank) -> None:
        self.build, self.chosen, self.package_ranks = build, chosen, package_ranks
        self.rank = (*package_ranks, *torch_rank)
        self.torch = build.torch if build else None

    @property
    def newness(self) -> tuple[list[int], Version]:
        """Higher for newer releases of the named packages, and then for a newer torch."""
        return [-rank for rank in self.package_ranks], self.torch or Version("0")

    @property
    def versions(self) -> list[str]:
        named = self.chosen[: len(self.package_ranks)]
        packages = [f"{one.name} {one.version}" for _, one in named if one.version]
        return packages + [f"torch {self.torch}"] * bool(self.torch)

    def __str__(self) -> str:
        return " + ".join(self.versions)


class Checker:
    """Asks the rules, once for each environment, GPU and driver branch."""

    def __init__(self, question: Question, catalog: Catalog) -> None:
        self.question, self.catalog = question, catalog
        self._environments: dict[tuple[Build | None, Chosen], Environment] = {}
        self._status: dict[tuple[Environment, Capability, int | None, Version | None], Status] = {}
        self._age = {release: age for age, release in enumerate(catalog.releases)}
        selector = selector_for(question, catalog)
        self._links_to_torch = bool(selector and selector.links_to_torch)

    def builds(self, branch: int | None = None) -> list[Build | None]:
        """In resolve's order for this driver."""
        question = self.question_for(NodeType((), branch))
        if not question.stack.uses_torch:
            return [None]
        builds = (b for b in ordered(question, self.catalog) if not misfit(question, b, self.catalog))
        return list(pypis_first(builds) if self._links_to_torch else builds)

    def torch_rank(self, build: Build | None) -> Rank:
        if not build:
            return ()
        age = self._age[build.torch]
        return build.standing != "advertised", age if self.question.oldest else -age

    def environment(self, build: Build | None, chosen: Chosen = (), package_ranks: Rank = ()) -> Environment:
        made = Environment(build, chosen, package_ranks, self.torch_rank(build))
        return self._environments.setdefault((build, chosen), made)

    def question_for(self, node_type: NodeType) -> Question:
        gpus = tuple(Gpu(device.sm, device) for device in node_type.devices)
        stack = self.question.stack
        driver = Driver.of_branch(node_type.branch) if node_type.branch else None
        stack = stack._replace(gpus=gpus, driver=driver, glibc=node_type.glibc or stack.glibc)
        return self.question._replace(stack=stack)

    def serves(self, environment: Environment, node_type: NodeType, allow_limited: bool = False) -> bool:
        for device in node_type.devices:
            key = (environment, device, node_type.branch, node_type.glibc)
            if key not in self._status:
                question = self.question_for(node_type._replace(devices=(device,)))
                self._status[key] = assess(
                    question, environment.build, self.catalog, environment.chosen
                ).status
            if self._status[key] != "ok" and not (allow_limited and self._status[key] == "limited"):
                return False
        return True
