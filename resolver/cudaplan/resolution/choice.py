"""Find the best candidate for a question, by having the rules judge them in order."""

from collections.abc import Iterator

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.model.hardware import Target
from cudaplan.model.versions import is_pinned
from cudaplan.request.question import Question
from cudaplan.resolution.builds import BuildIndex, Builds, build_index
from cudaplan.resolution.candidates import Candidate, assess, misfit


def best(question: Question, catalog: Catalog) -> Candidate | None:
    """The first candidate that is `ok`, else the first of those that are least `limited`."""
    limited = []
    for candidate in _viable_candidates(question, is_pinned(question.torch), catalog):
        if candidate.status == "ok":
            return candidate
        if candidate.status == "limited":
            limited.append(candidate)
    return min(limited, key=lambda candidate: candidate.judgement.shortfall(), default=None)


def first_ok(question: Question, catalog: Catalog) -> Candidate | None:
    return next((one for one in _viable_candidates(question, False, catalog) if one.status == "ok"), None)


def may_be_ok(question: Question, catalog: Catalog) -> bool:
    """False where the GPUs and the driver alone rule out every build."""
    index, builds = _matching(question, catalog)
    return bool(index.starting(builds, question.stack, False))


def ordered(question: Question, catalog: Catalog) -> Iterator[Build]:
    """The builds that match torch, CUDA, platform and sources, the most wanted first."""
    index, builds = _matching(question, catalog)
    return iter(index.in_order(builds, question.stack.driver))


def closest(question: Question, catalog: Catalog) -> tuple[Build, ...]:
    """The builds that exist for the question and miss the fewest of its GPUs and driver, in order.

    Only the first with each kind of code is given: other releases of it fail alike.
    """
    index, builds = _matching(question, catalog)
    if question.stack.python or question.packages:
        builds = frozenset(build for build in builds if not misfit(question, build, catalog))
    builds = index.fewest_obstacles(builds, question.stack, is_pinned(question.torch))
    kinds: dict[tuple[Target, ...], Build] = {}
    for build in index.in_order(builds, question.stack.driver):
        kinds.setdefault(build.targets, build)
    return tuple(kinds.values())


def _viable_candidates(question: Question, ptx: bool, catalog: Catalog) -> Iterator[Candidate]:
    index, builds = _matching(question, catalog)
    for build in index.in_order(index.starting(builds, question.stack, ptx), question.stack.driver):
        if not misfit(question, build, catalog):
            yield assess(question, build, catalog)


def _matching(question: Question, catalog: Catalog) -> tuple[BuildIndex, Builds]:
    index = build_index(question.stack.os, question.stack.machine, question.oldest, catalog)
    if question.cpu_only:
        return index, frozenset()
    return index, index.matching(question.torch, question.cuda, question.sources)
