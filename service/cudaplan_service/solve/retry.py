"""Choose the next plan after one did not solve, within what the request leaves open."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.model.answer import Answer, Plan, Request
from cudaplan.model.versions import Python, normalised
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import package_name
from cudaplan_service.solve import conflicts
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.solution import build_of, solve_plan, suggest_versions
from cudaplan_service.solve.uv import BuildError
from cudaplan_service.solve.workspace import Workspace

_MOST_PYTHONS = 4


class Retries:
    """`request` is the one that was understood, so its empty fields are the open ones."""

    def __init__(self, request: Request, workspace: Workspace) -> None:
        self.request, self.workspace = request, workspace
        self.resolver = workspace.settings.resolver
        self._tried: set[str] = set()
        self._failed_torch: list[str] = []

    def why_unavailable(self, plan: Plan, error: UnsolvableError) -> UnsolvableError | None:
        """The solver's words on the plan's torch by itself; none if that solves, so that the rest is to blame."""
        request, catalog = self.request, self.resolver.catalog
        family = {"torch", "pytorch", *catalog.companion_packages}
        companions = tuple(text for text in request.packages if _name(text) in catalog.companion_packages)
        if companions == request.packages and not request.extension_packages:
            return error if plan.torch else None
        if not plan.torch or (error.details and family.isdisjoint(conflicts.mentions(error.details))):
            return None
        bare = replace(request, packages=companions, extension_packages=(), python=plan.python)
        alone = self.resolver.resolve(replace(bare, torch=plan.torch, cuda=plan.cuda, sources=(plan.source,)))
        self.workspace.step("Solving again without the further packages, to see where the fault lies")
        try:
            if alone.plan:
                solve_plan(alone, self.workspace, catalog, review=False)
        except UnsolvableError as bare_error:
            return bare_error
        return None

    def without_build(self, answer: Answer) -> Answer | None:
        assert answer.plan
        resolver = self.resolver
        self.resolver = Resolver(_without(answer.plan, resolver.catalog), resolver.mirrors, resolver.sources)
        return self._resolve(answer.request)

    def after_conflict(self, answer: Answer, error: UnsolvableError) -> Answer | None:
        """A plan that has not been tried, and that the conflict gives a reason to try."""
        assert answer.plan
        self._tried.add(answer.plan.id)
        for request in self._requests(answer.request, answer.plan, error):
            if (found := self._resolve(request)) and found.plan and found.plan.id not in self._tried:
                return found
        return None

    def _resolve(self, request: Request) -> Answer | None:
        with suppress(InputError):
            if (answer := self.resolver.resolve(request)).accepted:
                return answer
        return None

    def _requests(self, last: Request, plan: Plan, error: UnsolvableError) -> Iterator[Request]:
        if isinstance(error, BuildError) and self.resolver.catalog.recipe(error.package):
            # A dependency that builds only against an installed torch.
            built = (*self.request.extension_packages, error.package)
            self.request = replace(self.request, extension_packages=built)
            yield replace(last, extension_packages=built)
        for python in self._pythons(plan, error.pythons):
            yield replace(last, python=python)
            yield replace(self.request, python=python)
        named = conflicts.mentions(error.details or "")
        if self.resolver.catalog.source[plan.source].kind == "conda":
            yield from self._for_conda(plan, named)
        elif named & {"torch", *(component.name for component in plan.components)} and not isinstance(
            error, BuildError
        ):
            yield from self._suggested(plan)

    def _pythons(self, plan: Plan, fitting: Sequence[str]) -> list[str]:
        """The nearest older ones first, as they have the most wheels; then newer ones."""
        if self.request.python or not plan.python:
            return []
        current = Python.parse(plan.python)
        pythons = sorted(map(Python.parse, fitting))
        ordered = [one for one in reversed(pythons) if one < current] + [
            one for one in pythons if one > current
        ]
        return [*map(str, ordered)]

    def _older_pythons(self, plan: Plan) -> list[str]:
        return self._pythons(
            plan, [f"3.{minor}" for minor in range(8, Python.parse(plan.python or "3.0").minor)]
        )

    def _suggested(self, plan: Plan) -> Iterator[Request]:
        """Let uv choose what the request leaves open. The facts then have to accept its choice."""
        request = self.request
        for python in (plan.python, *self._older_pythons(plan)[:_MOST_PYTHONS]):
            base = replace(request, python=python)
            if not (answer := self._resolve(base)) or not (
                versions := suggest_versions(answer, self.workspace)
            ):
                continue
            packages = tuple(_pinned(text, versions) for text in request.packages)
            named = {*map(_name, (*request.packages, *request.extension_packages))}
            followed = [name for name in versions if name not in {*named, "torch"}]
            pinned = replace(base, torch=versions.get("torch", request.torch), packages=packages)
            yield pinned
            yield replace(pinned, packages=(*packages, *(f"{name}=={versions[name]}" for name in followed)))

    def _for_conda(self, plan: Plan, named: frozenset[str]) -> Iterator[Request]:
        """libmamba's tree names python in nearly every conflict, so the older Python comes first."""
        if "python" in named and "pytorch" not in named:
            yield from (replace(self.request, python=python) for python in self._older_pythons(plan))
        if plan.torch and named & {"pytorch", "libtorch"}:
            major, minor = Version(plan.torch).release[:2]
            self._failed_torch.append(f"!={major}.{minor}.*")
            yield replace(
                self.request, torch=",".join(filter(None, (self.request.torch, *self._failed_torch)))
            )


def _name(requirement: str) -> str:
    return normalised(package_name(requirement))


def _pinned(requirement: str, versions: dict[str, str]) -> str:
    if "@" in requirement or (name := _name(requirement)) not in versions:
        return requirement
    extras = requirement[len(package_name(requirement)) : requirement.find("]") + 1]
    return f"{name}{extras}=={versions[name]}"


def _without(plan: Plan, catalog: Catalog) -> Catalog:
    """The same facts, less the plan's build."""
    gone = build_of(plan, catalog)
    rest = copy.copy(catalog)
    vars(rest)["builds"] = tuple(build for build in catalog.builds if build is not gone)
    # The release itself stays, because the newest one marks where the facts end.
    vars(rest)["releases"] = {
        release: [build for build in builds if build is not gone]
        for release, builds in catalog.releases.items()
    }
    return rest
