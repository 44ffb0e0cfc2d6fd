"""Try whether given requirements solve for a plan's machine. Nothing is locked."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from cudaplan.model.answer import Finding, Plan, Request
from cudaplan.model.versions import normalised
from cudaplan.resolution.commands import package_name
from cudaplan_service.settings import Settings
from cudaplan_service.solve import conflicts
from cudaplan_service.solve.conda import Conda
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.listings import Listings
from cudaplan_service.solve.problem import PipProblem
from cudaplan_service.solve.result import Package
from cudaplan_service.solve.solution import beside_conda, listed, problem_of
from cudaplan_service.solve.uv import Uv
from cudaplan_service.solve.wheels import solve_wheels
from cudaplan_service.solve.workspace import Workspace, open_workspace


@dataclass(frozen=True, kw_only=True)
class Attempt:
    solved: bool
    packages: tuple[Package, ...] = ()
    explanation: str | None = None
    """Why it does not solve, in a few lines."""
    details: str | None = None
    """The solver's whole text."""
    blamed: tuple[str, ...] = ()
    """The given packages that the conflict mentions, by their normalised names."""
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()


def try_solving(
    request: Request,
    plan: Plan,
    settings: Settings,
    *,
    requirements: Sequence[str] = (),
    conda_specs: Sequence[str] = (),
    channels: Sequence[str] = (),
    hold_to: date | None = None,
    may_compile: bool = True,
    progress: Callable[[str], None] | None = None,
    cancel: threading.Event | None = None,
) -> Attempt:
    """`requirements` are lines of a requirements file, with no local paths or includes. Their build code may run.

    `hold_to` passes over later releases on the index, but for exact pins, the plan's components and torch's dependencies.
    Without `may_compile`, a release that has compiled wheels only for other targets does not solve.
    `progress` gets the main steps. A fault of the network raises OutsideError.
    """
    catalog = settings.resolver.catalog
    with open_workspace(settings, cancel=cancel) as workspace:
        workspace.allow_sdists, workspace.on_step = True, progress
        problem = problem_of(requirements, plan, request, catalog)
        problem = replace(problem, may_compile=may_compile, review=False)
        try:
            from_conda = []
            if conda_specs:
                channels = [workspace.mirrors.channel(name) for name in channels or ["conda-forge"]]
                from_conda = Conda(workspace).solve(conda_specs, channels, problem.target)
            if not problem.named:
                return Attempt(solved=True, packages=listed(from_conda, ()), notes=tuple(workspace.notes))
            problem = beside_conda(problem, from_conda, catalog, may_replace=True)
            if hold_to:
                problem = replace(problem, as_of=hold_to, undated=_with_torch(problem, plan, workspace))
            solution = solve_wheels(
                replace(problem, review=True), Listings(Uv(workspace, plan), problem.option_lines)
            )
        except UnsolvableError as error:
            given = [
                *problem.named,
                *(normalised(package_name(spec.rpartition("::")[2])) for spec in conda_specs),
            ]
            named = conflicts.mentions(f"{error} {error.details or ''}")
            return Attempt(
                solved=False,
                explanation=str(error),
                details=error.details,
                blamed=tuple(name for name in dict.fromkeys(given) if name in named),
                notes=tuple(workspace.notes),
            )
        packages = listed(from_conda, solution.packages)
        return Attempt(
            solved=True, packages=packages, findings=solution.findings, notes=tuple(workspace.notes)
        )


def _with_torch(problem: PipProblem, plan: Plan, workspace: Workspace) -> tuple[str, ...]:
    """What the facts chose, what is pinned exactly, and all that torch requires."""
    names = set(problem.chosen)
    for name, requirement in problem.named.items():
        if any(
            bound.operator in ("==", "===") and "*" not in bound.version for bound in requirement.specifier
        ):
            names.add(name)
    if torch := problem.named.get("torch"):
        alone = replace(problem, lines=(*problem.option_lines, str(torch)), as_of=None)
        solution = solve_wheels(alone, Listings(Uv(workspace, plan), problem.option_lines))
        names.update(pin.name for pin in solution.packages)
    return tuple(sorted(names))
