"""Find the nearest stack that runs: the files as they are, or else ever larger changes."""

from dataclasses import replace

from cudaplan.model.answer import Request
from cudaplan.model.versions import Python
from cudaplan.porting.installation import Installation, installed
from cudaplan.porting.ladder import Ladder, own_release
from cudaplan.porting.probes import Choice, Probes
from cudaplan.projects.pythons import Wheels, likeliest_python, nearest_first, pythons_for
from cudaplan.projects.selection import Selection, pin_of
from cudaplan.resolution import Resolver


class Search(Probes):
    def __init__(
        self,
        selection: Selection,
        base: Request,
        resolver: Resolver,
        wheels: Wheels,
        as_of: str | None = None,
    ) -> None:
        super().__init__(selection, base, resolver)
        self.wheels, self.as_of = wheels, as_of
        self.pythons = pythons_for(selection, self.question.stack.python, wheels)
        self.written = self.installed(self.pythons.fitting)
        """What an installer takes from the files."""
        self._own = own_release(selection, self.written, as_of)
        self._python = likeliest_python(selection, self._own)

    def installed(self, pythons: list[Python]) -> Installation:
        return installed(self.selection, self.packages.followed, pythons)

    def choose(self) -> Choice | None:
        """Where nothing is `ok`, the nearest that is `limited`."""
        if self.is_beyond_the_facts("torch"):
            return None
        choice = None if self.as_of else self._as_written()
        choice = choice or self._nearest(may_drop=False) or self._nearest(may_drop=True)
        if choice or self.base.allow_limited:
            return choice
        base = replace(self.base, allow_limited=True)
        return Search(self.selection, base, self.resolver, self.wheels, self.as_of).choose()

    def loosest(self) -> Request:
        """The question whose failure explains why nothing was found."""
        names = self.packages.followed
        if not self.selection.torch:
            return replace(self.anything(), packages=tuple(map(self.text, names)))
        if self.is_beyond_the_facts("torch"):
            return replace(self.base, torch=str(self.selection.allowed("torch")))
        return replace(self.base, packages=tuple(it for it in names if it in self.catalog.companion_packages))

    def _as_written(self) -> Choice | None:
        pythons = nearest_first(self.pythons.fitting, self._python)
        if pin_of(self.selection.allowed("torch")):
            # Other pins may well build from source for a Python that this torch has.
            pythons += nearest_first(self.pythons.allowed, self._python)
        for python in pythons:
            installation = self.installed([python])
            is_same = installation.torch == self.written.torch
            if is_same and (choice := self.choice(self.of_installation(installation, python))):
                return choice
        return None

    def _nearest(self, may_drop: bool) -> Choice | None:
        """Python moves last, and so only if it must."""
        allowed, fitting, others = (nearest_first(group, self._python) for group in self.pythons)
        outside = nearest_first(others, next(iter(allowed), self._python))
        further = (*(python for python in allowed if python not in fitting), *outside)
        ladder = Ladder(self, self.written, self._own)
        for tier in (fitting, *([python] for python in further)):
            pythons = [str(it) for it in tier if self._starts(replace(self.anything(), python=str(it)))]
            for step in ladder.steps() if pythons else ():
                names = [*self.packages.followed, *(() if step.is_as_written else self.packages.prebuilt)]
                # One question with Python left open spares one for each Python.
                if not self._starts(step.request) or (
                    len(pythons) > 1 and not self.fit(step.request, names, step.may_move, may_drop)
                ):
                    continue
                for request in (replace(step.request, python=python) for python in pythons):
                    if self._starts(request) and (
                        choice := self.fit(request, names, step.may_move, may_drop)
                    ):
                        return choice
        return None

    def _starts(self, request: Request) -> bool:
        """Whether its torch runs, before any package is added."""
        return not self.selection.torch or self.probe(request) is not None
