"""An environment.yml with no torch, whose GPU packages are conda's: only the CUDA that it pins can be judged."""

import hashlib

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.answer import Finding, Plan, Status
from cudaplan.model.artifact import Artifact
from cudaplan.model.stack import Component
from cudaplan.model.versions import overlap
from cudaplan.projects.cuda_packages import CUDA_SELECTORS
from cudaplan.projects.pythons import pythons_for
from cudaplan.projects.selection import Selection, public
from cudaplan.request.question import Question
from cudaplan.rules import judge


def judge_toolkit(
    selection: Selection, question: Question
) -> tuple[Status, Plan | None, tuple[Finding, ...]]:
    """No package that is built with a toolkit has machine code for a GPU that the toolkit does not know."""
    catalog = selection.catalog
    entry = next(
        (e for e in selection.entries if e.syntax == "conda" and e.name in CUDA_SELECTORS and e.allowed), None
    )
    allowed = (
        cuda
        for cuda in catalog.toolkit
        if entry and overlap(public(entry.allowed), SpecifierSet(f"=={cuda}.*"))
    )
    cuda = max(allowed, default=None)
    if entry is None or cuda is None:
        return "ok", None, ()
    targets = tuple(target for target in catalog.toolkit[cuda].targets if not target.ptx)
    toolkit = Artifact(
        entry.name, Version(str(cuda)), "conda", cuda=cuda, targets=targets, evidence="inferred"
    )
    stack = question.stack._replace(uses_torch=False).adding(Component.of(toolkit))
    judgement = judge(stack, catalog)
    if judgement.blockers():
        return "impossible", None, judgement.findings()
    pythons = pythons_for(selection, stack.python, {}).allowed
    python = str(pythons[0]) if len(pythons) == 1 else None
    plan = Plan(
        id=hashlib.sha256(f"{entry.name} {cuda} {python}".encode()).hexdigest()[:16],
        torch=None,
        cuda=str(cuda),
        nvrtc=None,
        python=python,
        os=selection.platform.os,
        machine=selection.platform.machine,
        installer="conda",
        source="conda-forge",
        evidence="inferred",
        targets=tuple(map(str, targets)),
        arch_list=None,
    )
    return "ok", plan, judgement.findings()
