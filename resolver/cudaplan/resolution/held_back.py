"""Why a package's newest release was passed over, and that none of its releases fits."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Finding
from cudaplan.model.stack import Component
from cudaplan.request.question import Question
from cudaplan.resolution.candidates import Candidate, selector_for
from cudaplan.resolution.choice import nearest_candidate
from cudaplan.resolution.pinning import repinned, with_package
from cudaplan.rules.messages import to_finding

if TYPE_CHECKING:
    from cudaplan.resolution.selection import Selector


def passed_over(question: Question, chosen: Candidate, catalog: Catalog) -> Iterator[Finding]:
    selector, taken = selector_for(question, catalog), dict(chosen.request.chosen)
    if not selector or question.oldest:
        return
    for wanted in selector.wanted:
        own, options = taken[wanted.name], (option.component for option in selector.options(wanted))
        known = [one for one in options if one.artifact]
        later = sorted(
            {one.version for one in known if one.version and own.version and one.version > own.version}
        )
        if later:
            # What stops the newest may be a fault of its own, so the next release tells where the limit lies.
            reasons: dict[str, str] = {}
            for version in dict.fromkeys((later[-1], later[0])):
                variants = [one for one in known if one.version == version]
                reasons.setdefault(*_reason(question, wanted.name, own, variants, selector))
            message = f"{wanted.name} is {own.version}, not {later[-1]}. {' '.join(reasons.values())}"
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


def _reason(
    question: Question, name: str, own: Component, variants: list[Component], selector: "Selector"
) -> tuple[str, str]:
    """The code and the message of what stops one release."""
    catalog = selector.catalog
    other, faults, stack = min(
        ((one, *selector.faults(one)) for one in variants), key=lambda found: len(found[1])
    )
    if other.recipe and not own.recipe:
        return "source", "It would have to be built from source."
    if not faults and (nearest := nearest_candidate(_pinning(question, name, other), catalog)):
        judgement, stack = nearest.judgement, nearest.judgement.stack
        # What stops the package itself says more than what stops the torch that it would bring.
        faults = sorted(judgement.blockers(False), key=lambda issue: issue.component != other.name)
        faults += (
            one for one in judgement.issues if one.outcome != "yes" and stack.needs.intersection(one.affects)
        )
    if not faults:
        return "", "It does not fit the rest of the request."
    return faults[0].code, to_finding(faults[0], stack, catalog).message


def published_elsewhere(nearest: Candidate, catalog: Catalog) -> Iterator[Finding]:
    """A package's makers may have another build, which matters where only its CUDA or platform is at fault."""
    mendable = {"runtime_conflict", "driver_too_old", "no_such_build"}
    if nearest.request.os == "windows":
        # PyPI has Windows wheels of only some releases, so the one for this torch may be among the others.
        mendable.add("torch_mismatch")
    blamed = {issue.component for issue in nearest.judgement.blockers() if issue.code in mendable}
    for name, component in nearest.request.chosen:
        known = catalog.package.get(name)
        if (
            known
            and known.elsewhere
            and blamed
            & {component.name, *(one.name for _, one in nearest.request.chosen if one.required_by == name)}
        ):
            yield Finding(
                code="not_judged",
                severity="note",
                message=f"Only PyPI's wheels of {name} were judged; there are others on {known.elsewhere}.",
                fix=f"`cudaplan harvest --package {name} --find-links URL` measures those.",
                package=name,
            )
