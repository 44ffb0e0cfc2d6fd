"""constraints.txt: it leaves the choice to pip or uv, and rules out what cannot run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Answer, Plan, Request
from cudaplan.model.stack import Component, Stack
from cudaplan.render.header import comment
from cudaplan.request.question import Question
from cudaplan.resolution import Resolver
from cudaplan.resolution.choice import best
from cudaplan.resolution.commands import package_name
from cudaplan.resolution.constraints import Bound, fitting_builds, package_bounds, runtime_caps, torch_bounds
from cudaplan.rules.faults import trap_pins


def constraints_txt(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    catalog = resolver.catalog
    if catalog.source[plan.source].kind == "conda" or answer.request.conda_packages:
        raise FileRefusedError(
            "constraints.txt binds only pip and uv, and this plan has conda packages. Ask for environment.yml."
        )
    request = answer.request
    gpus = ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in answer.gpus)
    driver = f"driver {request.driver}" if request.driver else "any driver that is new enough: none was given"
    lines = comment(
        [
            f"cudaplan constraints for {gpus} on {plan.os} {plan.machine}, with {driver}.",
            "Use with `pip install -c`, `uv pip install -c`, PIP_CONSTRAINT or UV_CONSTRAINT.",
            f"Releases after the facts ({catalog.facts_date}) are left out. Other packages are not judged.",
        ]
    )
    return "\n".join([*lines, *_lines(request, plan.request or request, resolver)]) + "\n"


@lru_cache(maxsize=64)
def _lines(request: Request, pinned: Request, resolver: Resolver) -> tuple[str, ...]:
    catalog, asked = resolver.catalog, resolver.understand(request)
    # With no torch in the plan, the file still bounds the one that somebody may add.
    alone = replace(request, packages=(), extension_packages=(), torch=None)
    question = asked if asked.stack.uses_torch else resolver.understand(alone)
    on_pypi = tuple(name for name in question.sources if name == "pypi")
    builds = fitting_builds(question._replace(sources=on_pypi), catalog) if on_pypi else []
    own = {package.name for package in (*asked.packages, *asked.extension_packages)}
    if builds or not asked.stack.uses_torch:
        lines = [
            line
            for bound in torch_bounds(builds, catalog)
            if bound.name not in _addressed(asked)
            for line in _bound_lines(bound)
        ]
    else:
        chosen = best(resolver.understand(pinned), catalog)
        assert chosen and chosen.build
        builds = [chosen.build]
        lines = [*_build_lines(pinned, resolver)]
    host = question.stack._replace(components={})
    torches = [catalog.artifact(build) for build in builds]
    planned = _planned(pinned, resolver)
    for bound in package_bounds(host, torches, catalog, every_pairing=True):
        if bound.name in planned and planned[bound.name] in bound.known:
            bound = bound._replace(allowed=bound.allowed | {planned[bound.name]})
        if bound.name not in _addressed(asked) and (bound.name not in own or bound.name in planned):
            lines += _bound_lines(bound)
    for line, why in runtime_caps(host, catalog):
        lines += [*comment([why]), line]
    return (*lines, *_trap_lines(host, builds, catalog), *_asked_lines(asked))


def _addressed(question: Question) -> set[str]:
    return {package.name for package in (*question.packages, *question.extension_packages) if package.url}


def _planned(pinned: Request, resolver: Resolver) -> dict[str, Version]:
    plan = resolver.resolve(pinned).plan
    return {one.name: Version(one.version) for one in (plan.components if plan else ()) if one.version}


def _bound_lines(bound: Bound) -> list[str]:
    if not bound.allowed:
        why = f" {bound.why.message}" if bound.why else ""
        return [*comment([f"No release of {bound.name} is sure to run here.{why}"]), bound.line]
    notes = [bound.why.message] if bound.why else []
    if bound.kept_for:
        users = " and ".join(bound.kept_for)
        notes.append(
            f"Some of these may not run here. They stay for {users}, which pins them and can do without."
        )
    return [*comment(notes), bound.line]


def _build_lines(pinned: Request, resolver: Resolver) -> Iterator[str]:
    """The plan's torch, and the companions that go with it."""
    yield from comment(["PyPI has no torch that fits, so this build is pinned."])
    bare = replace(pinned, packages=(), extension_packages=())
    lines: dict[str, None] = {}
    for name in ("torch", *sorted(resolver.catalog.companion_packages)):
        plan = resolver.resolve(replace(bare, packages=(name,) * (name != "torch"))).plan
        if plan:
            family = (line for line in plan.requirements if package_name(line) in ("torch", "triton", name))
            lines |= dict.fromkeys([*(f"--find-links {link}" for link in plan.find_links), *family])
        else:
            lines |= dict.fromkeys([*comment([f"This build has no {name}."]), f"{name}<0"])
    yield from lines


def _trap_lines(host: Stack, builds: Sequence[Build], catalog: Catalog) -> list[str]:
    """Such as `numpy<2`. A constraint cannot depend on the choice of torch, so it has to hold for every build."""
    stacks = (host.adding(Component.of(catalog.artifact(build))) for build in builds)
    pins = [{f"{name}{allowed}" for name, allowed in trap_pins(stack, catalog).items()} for stack in stacks]
    shared = sorted(set.intersection(*pins)) if pins else []
    return [*comment(["This torch fails with later releases."] * bool(shared)), *shared]


def _asked_lines(question: Question) -> list[str]:
    """What the request itself pins. A constraint can have no extras."""
    lines = [
        f"{package.name} @ {package.url}" if package.url else f"{package.name}{package.specifier}"
        for package in (*question.packages, *question.extension_packages)
        if package.url or package.specifier
    ]
    return [*comment(["As asked."] * bool(lines)), *lines]
