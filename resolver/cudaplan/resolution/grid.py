"""Every torch release against every CUDA, for some GPUs: what works, and why the rest does not."""

from dataclasses import dataclass
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.errors import InputError
from cudaplan.model import details
from cudaplan.model.answer import Finding, Request, Status
from cudaplan.model.issue import Issue
from cudaplan.model.stack import ALWAYS_NEEDED
from cudaplan.request.question import FIELDS, Question
from cudaplan.resolution import Resolver
from cudaplan.resolution.candidates import assess
from cudaplan.resolution.choice import ordered
from cudaplan.resolution.pinning import pin
from cudaplan.rules import BEST_FIRST

GRID_FIELDS = tuple(name for name in FIELDS if name not in ("torch", "cuda", "prefer", "allow_limited"))

Obstacle = Literal["gpu", "driver", "python", "packages", "other"]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The best build of one release for one CUDA. `status` is what resolve says when asked for that pair."""

    torch: str
    cuda: str
    source: str
    status: Status
    findings: tuple[Finding, ...]
    """The errors and warnings."""
    packages: tuple[str, ...] = ()
    """The releases of the GPU packages that go with it, where it runs."""
    obstacles: tuple[Obstacle, ...] = ()
    """The parts of the request that keep it from `ok`. Without `gpu`, the GPUs are not at fault."""
    capabilities: tuple[str, ...] = ()
    """Those of the GPUs that are at fault."""


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A pair that has no cell has no known build."""

    gpus: tuple[str, ...]
    torch: tuple[str, ...]
    cuda: tuple[str, ...]
    cells: tuple[Cell, ...]
    rules: str


def make_grid(request: Request, resolver: Resolver) -> Grid:
    """The request's torch and CUDA are the axes, so any that its query names are set aside."""
    question = resolver.understand(request)
    if not question.stack.gpus:
        raise InputError("Name at least one GPU.", field="gpus", candidates=("RTX 3090", "A100", "sm_86"))
    # The rules judge capabilities, so a second product with the same one would only lengthen every finding.
    gpus = tuple({gpu.capability: gpu for gpu in reversed(question.stack.gpus)}.values())[::-1]
    free = question._replace(
        stack=question.stack._replace(
            gpus=gpus, uses_torch=True, cuda_range=None, needs=question.stack.needs | ALWAYS_NEEDED
        ),
        cpu_only=False,
        torch=None,
        cuda=None,
    )
    builds: dict[tuple[Version, Version], list[Build]] = {}
    for build in ordered(free, resolver.catalog):
        builds.setdefault((build.torch, build.cuda), []).append(build)
    return Grid(
        gpus=question.understood.gpus,
        torch=tuple(map(str, sorted({torch for torch, _ in builds}))),
        cuda=tuple(map(str, sorted({cuda for _, cuda in builds}))),
        cells=tuple(_best_cell(free, builds[pair], resolver.catalog) for pair in sorted(builds)),
        rules=resolver.catalog.version,
    )


def _best_cell(question: Question, builds: list[Build], catalog: Catalog) -> Cell:
    pinned = question._replace(torch=SpecifierSet(f"=={builds[0].torch}"))
    cells = []
    for build in builds:
        cells.append(_cell(pinned, build, catalog))
        if cells[-1].status == "ok":
            break
    return min(cells, key=lambda cell: BEST_FIRST.index(cell.status))


def _cell(question: Question, build: Build, catalog: Catalog) -> Cell:
    _, request, judgement, status = assess(question, build, catalog)
    chosen = (one for _, one in request.chosen if not one.required_by and status in ("ok", "limited"))
    findings = [finding for finding in judgement.findings() if finding.severity != "note"]
    obstacles = [(_obstacle(issue, question), issue.device) for issue in judgement.blockers(True)]
    return Cell(
        torch=str(build.torch),
        cuda=str(build.cuda),
        source=build.source,
        status=status,
        findings=tuple(findings),
        packages=tuple(map(pin, chosen)),
        obstacles=tuple(dict.fromkeys(kind for kind, _ in obstacles)),
        capabilities=tuple(dict.fromkeys(str(device) for kind, device in obstacles if kind == "gpu")),
    )


def _obstacle(issue: Issue, question: Question) -> Obstacle:
    match issue.details:
        case details.PythonNotBuilt() | details.CompileRefusesPython() if question.stack.python:
            return "python"
        case details.GlibcTooOld():
            return "other"
        case details.AboutHost() | details.PtxNotLoaded() | details.DriverBelowPtxas() if (
            question.stack.driver
        ):
            return "driver"
    if issue.device:
        return "gpu"
    return "other" if issue.component in (None, "torch") else "packages"
