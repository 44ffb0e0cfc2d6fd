"""The six stages, in order."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from cudaplan.errors import OutsideError
from cudaplan.model.answer import Request
from cudaplan.request.question import Question
from cudaplan_service.host import Host, this_host
from cudaplan_service.processes import Log, Runner, scrubbed
from cudaplan_service.settings import Settings
from cudaplan_service.solve.errors import require_space
from cudaplan_service.solve.workspace import Workspace, cache_folder, scratch_folder
from cudaplan_service.verify import building, inspecting, running, saved_build
from cudaplan_service.verify.conclusion import conclude
from cudaplan_service.verify.context import Context
from cudaplan_service.verify.environment import Environment, interpreter_of
from cudaplan_service.verify.importing import import_packages
from cudaplan_service.verify.options import Options
from cudaplan_service.verify.outcome import NotRunError, StageFailedError
from cudaplan_service.verify.predictions import predict
from cudaplan_service.verify.report import STAGES, Progress, Report, Result, Stage, StageName
from cudaplan_service.verify.request import question_for


def _solve(context: Context) -> str:
    if context.options.env:
        raise NotRunError("The environment already exists.")
    # Late, so that an existing environment can be verified where no solver is installed.
    try:
        from cudaplan_service.verify.installing import solve
    except ModuleNotFoundError as error:
        raise OutsideError(
            f"This copy of cudaplan lacks {error.name}, so it can verify only with --env."
        ) from None
    return solve(context)


def _install(context: Context) -> str:
    if not context.options.env:
        from cudaplan_service.verify.installing import install

        return install(context)
    require_space(context.folder, 0.2)
    context.environment = Environment(python=interpreter_of(context.options.env), ours=False)
    context.read_only = True
    names = [package.name for package in context.question.packages]
    return import_packages(context, [*names, *context.extension_packages])


_WORK: dict[StageName, Callable[[Context], str]] = {
    "solve": _solve,
    "install": _install,
    "inspect": inspecting.inspect,
    "jit": inspecting.jit,
    "build": building.build,
    "run": running.run,
}
# With less than this free, whatever went wrong may have been a write that failed in silence.
_FULL_DISK_BYTES = 50e6


def verify(
    request: Request,
    settings: Settings,
    options: Options | None = None,
    *,
    progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
) -> Report:
    """Take the request's plan, or `options.env`, through the stages on this machine.

    Whatever happens in a stage is in the Report: a fault of the network or the disk is `inconclusive`.
    Bad input raises InputError. Setting `cancel` raises CancelledError, once every process has ended and the
    half-made environment is gone. `progress` may be called from any thread.
    """
    options, host = options or Options(), this_host()
    if options.keep:
        options = replace(options, keep=options.keep.absolute())
    question = question_for(request, options, host, settings)
    with _context(question, options, host, settings) as context, ExitStack() as stack:
        if options.keep:
            context.folder = stack.enter_context(saved_build.claimed(options.keep))
        for name in STAGES:
            _run_stage(name, context, progress, cancel)
        report = conclude(context)
        if options.keep and report.verdict in ("built", "verified"):
            saved_build.save(context, report)
        return report


def run_kept(
    folder: Path,
    settings: Settings,
    *,
    device: str | None = None,
    secrets: Sequence[str] = (),
    progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
) -> Report:
    """Do only `run`, with no network, in a folder that `verify` kept (`Options.keep`), at the same path.

    The Report holds all six stages. The folder is only read, and the caller removes it. A folder that is
    missing or unfinished raises OutsideError.
    """
    record = saved_build.load(folder)
    options = Options(
        device=device, env=record.existing, capability=record.capability, secrets=tuple(secrets)
    )
    host = this_host()
    with _context(
        question_for(record.report.request, options, host, settings), options, host, settings
    ) as context:
        saved_build.restore(context, record)
        _run_stage("run", context, progress, cancel)
        return conclude(context)


@contextmanager
def _context(question: Question, options: Options, host: Host, settings: Settings) -> Iterator[Context]:
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_folder(cache_folder(settings) / "work"))
        except OSError as error:
            raise OutsideError(f"Cannot work in {cache_folder(settings)}: {error}") from error
        runner = Runner(Log(), 0, scrubbed(os.environ, options.secrets))
        workspace = Workspace(
            settings=settings,
            scratch=scratch,
            runner=runner,
            allow_sdists=options.allow_sdists,
            refresh=options.refresh,
        )
        yield Context(question=question, options=options, host=host, workspace=workspace, folder=scratch)


def _run_stage(
    name: StageName,
    context: Context,
    progress: Callable[[Progress], None] | None,
    cancel: threading.Event | None,
) -> None:
    notify = progress or (lambda _: None)
    if context.stopped:
        stage = Stage(name=name, result="skipped", reason=f"`{context.stopped.name}` did not pass.")
    else:
        limits = context.workspace.settings.verify
        log = Log(
            limits.log_characters,
            context.options.secrets,
            lambda line: notify(Progress(stage=name, line=line)),
        )
        context.workspace.runner = Runner(
            log, getattr(limits, f"{name}_seconds"), context.workspace.runner.environ, cancel
        )
        notify(Progress(stage=name))
        started = time.monotonic()
        result, reason, stops = _attempt(name, context)
        stage = Stage(
            name=name,
            result=result,
            reason=log.clean(reason),
            seconds=round(time.monotonic() - started, 1),
            predicted=None if result == "skipped" else predict(name, context),
            log=log.text,
        )
        context.stopped = stage if stops else None
    context.stages.append(stage)
    notify(Progress(stage=name, finished=stage))


def _attempt(name: StageName, context: Context) -> tuple[Result, str, bool]:
    """The result, its reason, and whether the stages after this one are pointless."""
    try:
        context.workspace.runner.check()
        return "passed", _WORK[name](context), False
    except NotRunError as error:
        return "skipped", str(error), False
    except StageFailedError as error:
        if shutil.disk_usage(context.workspace.scratch).free < _FULL_DISK_BYTES:
            return "skipped", f"The disk is full, which may be the cause of this: {error}", True
        return "failed", str(error), True
    except (OutsideError, OSError) as error:
        return "skipped", str(error), True
