"""The remedy for a project's own files: the edits that `port` makes to them."""

from cudaplan.diagnosis.remedy.case import Case
from cudaplan.diagnosis.result import Remedy
from cudaplan.errors import InputError
from cudaplan.model.answer import Plan, ProjectText, Request
from cudaplan.porting import Change, port


def edited(case: Case) -> tuple[Remedy, Plan | None] | None:
    """Only where the rules fault what the files install, and an edit mends it."""
    documents, stack = case.setup.clues.documents, case.stack
    files = {one.name or one.kind: one.project.files[0] for one in documents if one.project}
    sources = case.setup.sources(("torch", "package"), case.finding.package)
    is_of_the_files = any(clue.place and clue.place.document.project for clue, _ in sources)
    if not (is_of_the_files and case.cause.prediction and "eager" in case.finding.affects):
        return None
    request = Request(
        gpus=tuple(gpu.capability.sm for gpu in case.setup.gpus.here),
        driver=str(stack.driver) if stack.driver else None,
        glibc=str(stack.glibc) if stack.glibc else None,
        python=case.given.python,
        os=stack.os,
        machine=stack.machine,
        sources=case.given.sources,
        project=tuple(ProjectText(name=name, text=file.text) for name, file in files.items()),
    )
    try:
        ported = port(request, case.resolver)
    except InputError:
        return None
    if ported.status != "ok" or not ported.changed:
        return None
    first = next(file for file in ported.files if file.changed)
    before = set(files[first.name].text.splitlines())
    lines = tuple(line for line in first.text.splitlines() if line.strip() and line not in before)
    summary = " ".join((*map(_in_words, ported.changes), "`cudaplan port` makes these edits."))
    return Remedy(summary=summary, syntax=files[first.name].format, lines=lines), ported.plan


def _in_words(change: Change) -> str:
    if change.before and change.after:
        return f"Change `{change.before}` to `{change.after}`."
    return f"Remove `{change.before}`." if change.before else f"Add `{change.after}`."
