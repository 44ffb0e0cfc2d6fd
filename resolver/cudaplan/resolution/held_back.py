"""Why a package's newest release was passed over, and that none of its releases fits."""

from collections.abc import Iterator

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Finding
from cudaplan.model.stack import Component
from cudaplan.request.question import Question
from cudaplan.resolution.candidates import Candidate, selector_for
from cudaplan.resolution.choice import nearest_candidate
from cudaplan.resolution.pinning import repinned, with_package
from cudaplan.rules.messages import to_finding


def passed_over(question: Question, chosen: Candidate, catalog: Catalog) -> Iterator[Finding]:
    selector, taken = selector_for(question, catalog), dict(chosen.request.chosen)
    if not selector or question.oldest:
        return
    for wanted in selector.wanted:
        own, options = taken[wanted.name], (option.component for option in selector.options(wanted))
        known = [one for one in options if one.artifact]
        latest = max((one.version for one in known if one.version), default=None)
        if own.version and latest and latest > own.version:
            variants = [(one, *selector.faults(one)) for one in known if one.version == latest]
            newest, faults, stack = min(variants, key=lambda variant: len(variant[1]))
            if faults:
                why = to_finding(faults[0], stack, catalog).message
            else:
                why = _why_not(_pinning(question, wanted.name, newest), newest.name, catalog)
            if own.artifact and newest.recipe and not own.recipe:
                why = "It would have to be built from source."
            message = f"{wanted.name} is {own.version}, not {newest.version}. {why}"
            yield Finding(code="held_back", severity="note", message=message, package=own.name)
        # A package that was named earlier keeps its release.
        question = _pinning(question, wanted.name, own)


def own_faults(question: Question, nearest: Candidate, catalog: Catalog) -> Iterator[Finding]:
    """What stops the packages on this machine, whichever torch they would have."""
    selector = selector_for(question, catalog)
    for _, component in nearest.request.chosen:
        if selector and not component.required_by and selector.trouble(component):
            issues, stack = selector.faults(component)
            judgement = nearest.judgement._replace(stack=stack._replace(gpus=question.stack.gpus))
            yield from judgement.findings(issue for issue in issues if issue.device)
            yield from judgement.findings(issue for issue in issues if not issue.device)


def no_release_fits(question: Question, nearest: Candidate, catalog: Catalog) -> Iterator[Finding]:
    """The other findings speak of one release, which must not read as if another might do."""
    selector, taken = selector_for(question, catalog), dict(nearest.request.chosen)
    blamed = {issue.component for issue in nearest.judgement.blockers()}
    for wanted in selector.wanted if selector and nearest.status == "impossible" else ():
        options = [option.component for option in selector.options(wanted)] if selector else []
        versions = sorted({one.version for one in options if one.version})
        followed = {one.name for one in taken.values() if one.required_by == wanted.name}
        if len(versions) > 1 and blamed & {taken[wanted.name].name, *followed}:
            message = (
                f"None of the {len(versions)} releases of {wanted.name} from {versions[0]} to {versions[-1]} fits "
                f"the request; {taken[wanted.name].version} stands for them here."
            )
            yield Finding(
                code="no_such_build",
                severity="error",
                affects=("eager",),
                message=message,
                package=wanted.name,
            )


def _pinning(question: Question, name: str, component: Component) -> Question:
    package = next(one for one in (*question.packages, *question.extension_packages) if one.name == name)
    version = component.version if component.artifact else None
    return with_package(question, repinned(package, version)) if version else question


def _why_not(question: Question, name: str, catalog: Catalog) -> str:
    nearest = nearest_candidate(question, catalog)
    if not nearest:
        return "No torch that fits the request goes with it."
    judgement = nearest.judgement
    doubts = (
        issue
        for issue in judgement.issues
        if issue.outcome != "yes" and judgement.stack.needs & {*issue.affects}
    )
    # What stops the package itself says more than what stops the torch that it would bring.
    blockers = sorted(judgement.blockers(False), key=lambda issue: issue.component != name)
    issue = next(iter((*blockers, *doubts)), None)
    return (
        to_finding(issue, judgement.stack, catalog).message
        if issue
        else "It does not fit the other packages."
    )
