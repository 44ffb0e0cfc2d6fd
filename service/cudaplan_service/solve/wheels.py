"""Solve pip requirements for a target, and say what is odd about the pins."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from cudaplan.model.answer import Finding
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.listings import Listings
from cudaplan_service.solve.old_pins import OldPins
from cudaplan_service.solve.problem import PipProblem, PipSolution
from cudaplan_service.solve.search import Search, sentence
from cudaplan_service.solve.uv import PipPackage, platform_of

_MOST_CATCH_UPS = 6
_PLACEHOLDER_WORDS = ("placeholder", "reserv", "dummy", "squat")
_PLACEHOLDER_ARCHIVE, _PLACEHOLDER_CODE = 8000, 500


def solve_wheels(problem: PipProblem, listings: Listings) -> PipSolution:
    """Raises UnsolvableError where no pins suit the target."""
    workspace = listings.workspace
    inputs = ("uv", problem, listings.uv.settings, workspace.allow_sdists)
    solution = workspace.cached(inputs, PipSolution, lambda: _solve(problem, listings))
    workspace.notes += [note for note in solution.notes if note not in workspace.notes]
    return solution


def _solve(problem: PipProblem, listings: Listings) -> PipSolution:
    workspace, target = listings.workspace, problem.target
    wanted = " ".join(line for line in problem.lines if not line.startswith("-"))
    workspace.step(f"Solving with uv for Python {target.python} on {platform_of(target)}: {wanted[:300]}")
    search = Search(problem, listings)
    solution = PipSolution(packages=tuple(search.solve()), target=search.target)
    if problem.review:
        workspace.step(f"Checking {len(solution.packages)} pins against the index")
        solution = _caught_up(solution, search)
        findings = (*_placeholders(solution.packages, listings), *_sources(solution, listings))
        solution = replace(solution, findings=(*findings, *solution.findings))
    return replace(solution, notes=tuple(dict.fromkeys(listings.uv.caveats)))


def _caught_up(solution: PipSolution, search: Search) -> PipSolution:
    """Wheels alone can hold a package back by years, for want of one dependency's source or of a newer glibc."""
    old = OldPins(search)
    for _ in range(_MOST_CATCH_UPS):
        blocked = old.blocked(solution.packages)
        findings, held_back = old.explain(blocked)
        solution = replace(solution, findings=findings, held_back=held_back)
        if not any(
            search.widen(pin.conflict, may_raise_glibc=pin.worth_newer_glibc)
            for pin in blocked
            if pin.conflict
        ):
            break
        with suppress(UnsolvableError):
            solution = PipSolution(packages=tuple(search.solve()), target=search.target)
            old.forget()
            continue
        break
    return solution


def _placeholders(pins: Sequence[PipPackage], listings: Listings) -> Iterator[Finding]:
    small = [
        pin for pin in pins if pin.files and (pin.size or 0) < _PLACEHOLDER_ARCHIVE and _may_be_small(pin)
    ]
    read = listings.in_parallel(lambda pin: listings.contents(next(iter(pin.files.values()))), small)
    for pin, contents in zip(small, read, strict=True):
        if not contents or contents.requires or contents.code_bytes > _PLACEHOLDER_CODE:
            continue
        if _is_version_zero(pin) or any(word in contents.summary.lower() for word in _PLACEHOLDER_WORDS):
            yield Finding(
                code="placeholder",
                severity="warning",
                package=pin.name,
                message=f"{pin.name} {pin.version} is a placeholder: it holds no code. It installs, and what "
                "depends on it fails, or lacks a feature, when it comes to use it.",
                fix=f"Get {pin.name} from its project's own index, or choose releases that do not need it.",
            )


def _is_version_zero(pin: PipPackage) -> bool:
    return pin.version == "0" or pin.version.startswith("0.0")


def _may_be_small(pin: PipPackage) -> bool:
    """Where the index gives no sizes, only the version tells which files are worth opening."""
    return pin.size is not None or _is_version_zero(pin)


def _sources(solution: PipSolution, listings: Listings) -> Iterator[Finding]:
    for pin in solution.packages:
        if pin.is_source and (release := listings.release(pin.name, pin.version)):
            needs = ", which takes a compiler and may fail" * release.is_compiled
            yield Finding(
                code="source_only",
                severity="warning" if release.is_compiled else "note",
                package=pin.name,
                message=sentence(
                    f"{release.why_no_wheel(solution.target)}, so pip builds it on the target{needs}"
                ),
            )
