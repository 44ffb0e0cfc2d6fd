"""Choose releases of the GPU packages for several types of node at once, each on its own driver."""

from collections.abc import Iterator, Mapping
from functools import cache

from packaging.version import Version

from cudaplan.catalog.records import Build
from cudaplan.fleet.cover import Rank
from cudaplan.fleet.environments import Checker, Environment, NodeType, NodeTypes
from cudaplan.model.stack import Component
from cudaplan.resolution.candidates import selector_for
from cudaplan.resolution.selection import Selector


class PackageChooser:
    def __init__(self, checker: Checker, selectors: Mapping[NodeType, Selector]) -> None:
        self.checker, self.selectors = checker, selectors
        self._any = next(iter(selectors.values()))
        self.runs_on = cache(self._runs_on)
        self._joint = cache(self._joint_selector)
        self._choices = cache(self._choices_beside)

    def prospects(self, build: Build | None, viable: NodeTypes) -> Iterator[tuple[Rank, NodeTypes]]:
        """Each set of these types that some releases might serve beside the build, and the best rank it could get."""
        found: dict[NodeTypes, Rank] = {viable: ()}
        for place in range(len(self._any.wanted)):
            narrowed: dict[NodeTypes, Rank] = {}
            for members, ranks in found.items():
                for types, rank in self._choices(place, build.torch if build else None).items():
                    if common := members & types:
                        narrowed[common] = min(narrowed.get(common, (*ranks, rank)), (*ranks, rank))
            found = narrowed
        return ((ranks, members) for members, ranks in found.items())

    def choose(self, build: Build | None, members: NodeTypes) -> Environment | None:
        selection = self._joint(members).select(self.checker.catalog.artifact(build) if build else None)
        return self.checker.environment(build, selection.chosen, selection.ranks) if selection else None

    def _choices_beside(self, place: int, torch: Version | None) -> dict[NodeTypes, int]:
        """The sets of types that a named package's releases run on, each with the best such release's rank."""
        choices: dict[NodeTypes, int] = {}
        for option in self._any.admitting(self._any.wanted[place], torch):
            choices.setdefault(self.runs_on(option.component), option.rank)
        return choices

    def _runs_on(self, component: Component) -> NodeTypes:
        return frozenset(one for one, selector in self.selectors.items() if not selector.trouble(component))

    def _joint_selector(self, members: NodeTypes) -> Selector:
        devices = tuple(sorted({device for one in members for device in one.devices}))
        alone = selector_for(self.checker.question_for(NodeType(devices, None)), self.checker.catalog)
        assert alone, "the question names the same packages on any host"
        return _JointSelector(alone, self, members)


class _JointSelector(Selector):
    """It takes only releases that run on every member, and judges their ties on all the members' GPUs."""

    def __init__(self, alone: Selector, chooser: PackageChooser, members: NodeTypes) -> None:
        super().__init__(alone.host, alone.wanted, alone.oldest, alone.catalog)
        self.chooser, self.members = chooser, members

    def _trouble(self, component: Component, above: tuple[str, ...] = ()) -> int:
        return super()._trouble(component, above) if self.members <= self.chooser.runs_on(component) else 2
