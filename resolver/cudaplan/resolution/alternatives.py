"""Changes to a request that make it `ok`: another torch, another driver, or a plan for each group of GPUs."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from cudaplan.catalog import Catalog
from cudaplan.model.hardware import Gpu
from cudaplan.model.versions import Driver, matches, version_of
from cudaplan.request.question import Question
from cudaplan.resolution.candidates import Candidate
from cudaplan.resolution.choice import first_ok, may_be_ok


class Change(NamedTuple):
    words: str
    fields: dict[str, str | tuple[str, ...] | None]
    question: Question
    candidate: Candidate


def changes(question: Question, catalog: Catalog) -> Iterator[Change]:
    if question.cpu_only:
        question = question._replace(cpu_only=False)
        if candidate := first_ok(question, catalog):
            yield Change("use a CUDA build", {"torch": str(candidate.build.torch)}, question, candidate)
            return
    yield from _other_torch(question, catalog)
    yield from _other_cuda(question, catalog)
    yield from _other_version(question, catalog)
    yield from _other_driver(question, catalog)
    yield from _groups(question, catalog)


@lru_cache(maxsize=1024)
def _minors_by_distance(torch: SpecifierSet, catalog: Catalog) -> list[SpecifierSet]:
    """Every minor release, the nearest to those asked for first, and the newer of two as near."""
    minors = list(dict.fromkeys(release.release[:2] for release in catalog.releases))
    asked = [minors.index(release.release[:2]) for release in catalog.releases if matches(torch, release)]
    if not asked:
        bound = min(version_of(bound) for bound in torch)
        asked = [max(sum(minor <= (*bound.release, 0)[:2] for minor in minors) - 1, 0)]
    places = sorted(range(len(minors)), key=lambda place: (min(abs(place - a) for a in asked), -place))
    return [_whole_minor(*minors[place]) for place in places]


@lru_cache(maxsize=256)
def _whole_minor(major: int, minor: int) -> SpecifierSet:
    return SpecifierSet(f"=={major}.{minor}.*")


def _other_torch(question: Question, catalog: Catalog) -> Iterator[Change]:
    if not question.torch:
        return
    # The CUDA is kept if any release allows it; otherwise it gives way too.
    for cuda in dict.fromkeys((question.cuda, None)):
        free = question._replace(torch=None, cuda=cuda, oldest=False)
        if not may_be_ok(free, catalog):
            continue
        for minor in _minors_by_distance(question.torch, catalog):
            changed = free._replace(torch=minor)
            if (candidate := first_ok(changed, catalog)) and not matches(
                question.torch, candidate.build.torch
            ):
                build = candidate.build
                fields: dict[str, str | tuple[str, ...] | None] = {"torch": str(build.torch)}
                words = f"use torch {build.torch}"
                if cuda != question.cuda:
                    fields["cuda"], words = str(build.cuda), f"{words} with CUDA {build.cuda}"
                yield Change(words, fields, changed, candidate)
                return


def _other_cuda(question: Question, catalog: Catalog) -> Iterator[Change]:
    """The nearest older one comes first: people often copy the newest CUDA that their driver runs."""
    if not question.cuda or not first_ok(question._replace(cuda=None), catalog):
        return
    asked = max(version_of(bound) for bound in question.cuda)
    older = [cuda for cuda in reversed(catalog.toolkit) if cuda <= asked]
    for cuda in (*older, *(cuda for cuda in catalog.toolkit if cuda > asked)):
        if candidate := first_ok(changed := question._replace(cuda=SpecifierSet(f"=={cuda}")), catalog):
            yield Change(f"use CUDA {cuda}", {"cuda": str(cuda)}, changed, candidate)
            return


def _other_version(question: Question, catalog: Catalog) -> Iterator[Change]:
    """Let one more of the request's versions give way."""
    stack = question.stack
    if stack.python and (
        candidate := first_ok(changed := question._replace(stack=stack._replace(python=None)), catalog)
    ):
        python = str(candidate.judgement.stack.python)
        yield Change(f"use Python {python}", {"python": python}, changed, candidate)
    if stack.nvcc and (
        candidate := first_ok(changed := question._replace(stack=stack._replace(nvcc=None)), catalog)
    ):
        yield Change(f"build with nvcc {candidate.build.cuda}", {"nvcc": None}, changed, candidate)


def _other_driver(question: Question, catalog: Catalog) -> Iterator[Change]:
    stack = question.stack
    if not stack.driver or not may_be_ok(question._replace(stack=stack._replace(driver=None)), catalog):
        return
    now = catalog.branch(stack.driver)
    for branch in sorted(catalog.branches, key=lambda branch: abs(branch - now)):
        changed = question._replace(stack=stack._replace(driver=Driver.of_branch(branch)))
        if candidate := first_ok(changed, catalog):
            yield Change(f"use driver {branch}", {"driver": str(branch)}, changed, candidate)
            return


def _groups(question: Question, catalog: Catalog) -> Iterator[Change]:
    """A build serves a span of generations, so the GPUs are split in the order of their capabilities."""

    def only(gpus: tuple[Gpu, ...]) -> Question:
        return question._replace(stack=question.stack._replace(gpus=gpus))

    gpus = question.stack.gpus
    devices = sorted({gpu.capability for gpu in gpus})
    groups: list[tuple[tuple[Gpu, ...], Candidate]] = []
    for device in devices if len(devices) > 1 else ():
        alike = tuple(gpu for gpu in gpus if gpu.capability == device)
        if groups and (candidate := first_ok(only(groups[-1][0] + alike), catalog)):
            groups[-1] = (groups[-1][0] + alike, candidate)
        elif candidate := first_ok(only(alike), catalog):
            groups.append((alike, candidate))
    for group, candidate in groups:
        names = tuple(gpu.name for gpu in group)
        yield Change(
            f"use an environment of its own for {', '.join(names)}", {"gpus": names}, only(group), candidate
        )
