"""Every torch release against every CUDA, for some GPUs: what works, and why the rest does not."""

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.errors import InputError
from cudaplan.model.answer import Finding, Request, Status
from cudaplan.model.stack import ALWAYS_NEEDED
from cudaplan.request.question import FIELDS, Question
from cudaplan.resolution import Resolver
from cudaplan.resolution.candidates import assess
from cudaplan.resolution.choice import ordered
from cudaplan.rules import BEST_FIRST

GRID_FIELDS = tuple(name for name in FIELDS if name not in ("torch", "cuda", "prefer", "allow_limited"))


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The best build of one release for one CUDA. `status` is what resolve says when asked for that pair."""

    torch: str
    cuda: str
    source: str
    status: Status
    findings: tuple[Finding, ...]
    """The errors and warnings."""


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
    _, _, judgement, status = assess(question, build, catalog)
    findings = [finding for finding in judgement.findings() if finding.severity != "note"]
    return Cell(
        torch=str(build.torch),
        cuda=str(build.cuda),
        source=build.source,
        status=status,
        findings=tuple(findings),
    )
