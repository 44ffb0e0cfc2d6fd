"""Turn a request into a lock."""

import copy
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from cudaplan.catalog import Catalog
from cudaplan.errors import OutsideError
from cudaplan.model.answer import Answer, Plan, Request
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import package_name
from cudaplan_service.processes import Log, Runner, scrubbed
from cudaplan_service.settings import Settings
from cudaplan_service.solve.errors import UnsolvableError
from cudaplan_service.solve.result import Lock, PassedOver, describe, digest_of
from cudaplan_service.solve.solution import build_of, commands_for, solve_plan
from cudaplan_service.solve.target import target_of
from cudaplan_service.solve.workspace import Workspace, cache_folder, scratch_folder

_MOST_PLANS = 5


def lock(
    request: Request,
    settings: Settings,
    *,
    allow_sdists: bool = False,
    refresh: bool = False,
    secrets: Sequence[str] = (),
    progress: Callable[[str], None] | None = None,
    cancel: threading.Event | None = None,
) -> Lock:
    """Resolve `request`, and solve its plan for the machine that the request describes.

    A request that cannot be locked gives a Lock that says why. Bad input raises InputError; a fault of the
    network, the disk or the time limit raises OutsideError; setting `cancel` raises CancelledError.
    `allow_sdists` lets the solver run the code of source distributions. `refresh` ignores cached solutions.
    No tool or log sees any of `secrets`. `progress` gets each line of the log, from any thread.
    """
    answer = settings.resolver.resolve(request)
    log = Log(settings.verify.log_characters, secrets, progress)
    runner = Runner(log, settings.verify.solve_seconds, scrubbed(os.environ, secrets), cancel)
    try:
        with scratch_folder(cache_folder(settings) / "work") as scratch:
            workspace = Workspace(
                settings=settings, scratch=scratch, runner=runner, allow_sdists=allow_sdists, refresh=refresh
            )
            return lock_answer(answer, workspace)
    except OSError as error:
        raise OutsideError(f"Cannot work in {cache_folder(settings)}: {error}") from error


def lock_answer(answer: Answer, workspace: Workspace) -> Lock:
    """Lock the answer's plan or, where its build cannot be had, the next that the request accepts."""
    resolver, request = workspace.settings.resolver, answer.request
    result = Lock(status="no_plan", request=request, plan=answer.plan, findings=answer.findings)
    if not answer.accepted:
        return replace(result, explanation=_why_no_plan(answer))
    passed_over: list[PassedOver] = []
    while answer.accepted and (plan := answer.plan) and len(passed_over) < _MOST_PLANS:
        target = target_of(plan, request, resolver.catalog)
        result = replace(result, plan=plan, target=target, findings=answer.findings)
        try:
            files, packages = solve_plan(plan, target, workspace, resolver.catalog)
        except UnsolvableError as error:
            reason = _why_unavailable(plan, request, resolver, workspace, str(error))
            if reason is None:
                result = replace(result, status="conflict", explanation=str(error))
                break
            passed_over.append(PassedOver(plan=plan.id, build=describe(plan), reason=reason))
            workspace.runner.log.write(f"{describe(plan)} cannot be had; looking for the next plan")
            result = replace(result, status="unavailable", explanation=passed_over[0].reason)
            resolver = Resolver(_without(plan, resolver.catalog), resolver.mirrors, resolver.sources)
            answer = resolver.resolve(request)
            continue
        commands = commands_for(plan, files)
        result = replace(result, status="locked", explanation=None, commands=commands, packages=packages)
        result = replace(result, files=files, digest=digest_of(files))
        break
    return replace(result, passed_over=tuple(passed_over), notes=tuple(workspace.notes))


def _why_no_plan(answer: Answer) -> str:
    gravest = next((finding.message for finding in answer.findings if finding.severity != "note"), "")
    if answer.status == "limited":
        return f"The only plan is limited, and `allow_limited` is not set. {gravest}".strip()
    return f"The request is {answer.status}, so there is no plan. {gravest}".strip()


def _why_unavailable(
    plan: Plan, request: Request, resolver: Resolver, workspace: Workspace, words: str
) -> str | None:
    """The solver's words on the plan by itself; none if that solves, so that the further packages are to blame."""
    catalog = resolver.catalog
    companions = tuple(
        text for text in request.packages if package_name(text).lower() in catalog.companion_packages
    )
    if companions == request.packages and not request.extension_packages:
        return words
    bare = replace(request, packages=companions, extension_packages=(), python=plan.python)
    bare = replace(bare, torch=plan.torch, cuda=plan.cuda, sources=(plan.source,))
    alone = resolver.resolve(bare).plan
    workspace.runner.log.write("Solving again without the further packages, to see where the fault lies")
    try:
        if alone:
            solve_plan(alone, target_of(alone, request, catalog), workspace, catalog)
    except UnsolvableError as error:
        return str(error)
    return None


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
