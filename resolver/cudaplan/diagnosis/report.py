"""Write up a diagnosis: the verdict, the lines that show it, what was read and what is missing."""

from collections.abc import Iterator
from dataclasses import replace

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.assembly import Setup
from cudaplan.diagnosis.cause import DEPENDS, THE_LINE, Explanation, Reasoning
from cudaplan.diagnosis.remedy.case import Case
from cudaplan.diagnosis.remedy.choose import smallest
from cudaplan.diagnosis.replan import replan
from cudaplan.diagnosis.result import BuiltExtension, Diagnosis, Missing, Quote, Remedy, StackSeen, Verdict
from cudaplan.diagnosis.tables import Question, rows
from cudaplan.model.answer import Finding, GpuSupport, Request
from cudaplan.model.stack import Stack
from cudaplan.resolution import Resolver
from cudaplan.rules import judge

# The facts that each finding's rule rests on.
_RESTS_ON = {
    "torch_missing_arch": ("gpu", "torch"),
    "extension_missing_arch": ("gpu", "torch", "extension", "arch_list"),
    "arch_list_not_set": ("gpu", "arch_list"),
    "arch_list_syntax": ("gpu", "arch_list"),
    "torch_unknown_arch": ("gpu", "torch", "arch_list"),
    "nvcc_unsupported_arch": ("gpu", "torch", "nvcc", "arch_list"),
    "cuda_mismatch": ("torch", "nvcc"),
    "host_compiler_unsupported": ("nvcc", "compiler"),
    "driver_too_old": ("gpu", "torch", "driver"),
    "driver_dropped_gpu": ("gpu", "driver"),
    "ptx_too_new": ("gpu", "torch", "driver", "nvcc"),
}
_TORCHS_OWN = " The targets that torch lists are its own, and say nothing of an extension's."
_USUAL = ("gpu", "torch")
_GRAVEST_FIRST = {"error": 0, "warning": 1, "note": 2}
_SHOWS = {
    "driver": "the driver",
    "nvcc": "the toolkit",
    "arch_list": "the arch list",
    "gcc": "the compiler",
    "msvc": "the compiler",
    "visual_studio": "the compiler",
}


def write_up(setup: Setup, given: Request, resolver: Resolver) -> Diagnosis:
    catalog = resolver.catalog
    reasoning = Reasoning(setup, catalog)
    explanations = reasoning.explanations()
    cause = explanations[0] if explanations else None
    stack, stacks = setup.stack, setup.stacks
    if cause and cause.guess:
        stack, stacks = cause.guess.stack, [cause.guess.stack]
        setup = setup._replace(assumed=setup.assumed | cause.guess.assumed)
    if cause:
        stack = stack._replace(needs=stack.needs | {cause.finding.affects[0]})
    findings = _findings(explanations, reasoning, stack)
    seen = _seen(setup, stack, stacks, findings, catalog)
    if cause is None:
        return _without_cause(reasoning, findings, seen, given, resolver)

    plan = None
    # With the driver at fault and unknown, any plan could need a newer one still.
    is_blind = not stack.driver and cause.finding.code in ("driver_too_old", "ptx_too_new")
    # The rules do not see a fault that one GPU has with one CUDA, so their plan would keep it.
    if not is_blind and not (cause.symptom and cause.symptom.error.fault):
        builds = setup.compiles or cause.finding.affects == ("extensions",)
        plan = replan(setup, stack, given, resolver, builds=builds)
    fix = smallest(Case(cause, setup, stack, plan, catalog), findings)
    is_mistakable = (
        cause.finding.code == "extension_missing_arch" and setup.torch.stated.torch_build.targets is not None
    )
    rests_on = _RESTS_ON.get(cause.finding.code, _USUAL)
    return Diagnosis(
        verdict="fault",
        cause=cause.finding.code,
        confirmed=cause.confirmed or _is_proved(cause),
        summary=cause.finding.message + _TORCHS_OWN * is_mistakable,
        findings=(replace(cause.finding, fix=fix.summary), *findings[1:]),
        evidence=_evidence(setup, explanations, rests_on),
        fix=fix,
        stack=seen,
        missing=tuple(
            _missing(setup, ("gpu",) if cause.confirmed and not cause.from_line else ("gpu", *rests_on))
        ),
        plan=plan,
        rules=catalog.version,
    )


def _is_proved(cause: Explanation) -> bool:
    """Whether the line proves what the rules found only in assumed facts."""
    error = cause.symptom.error if cause.symptom and not cause.from_line else None
    return bool(error and error.proves and error.otherwise == cause.finding.code)


def _without_cause(
    reasoning: Reasoning, findings: list[Finding], seen: StackSeen, given: Request, resolver: Resolver
) -> Diagnosis:
    setup = reasoning.setup
    weights = ("fault", "unrelated", "hint", "exception", "other")
    symptom = next((s for weight in weights for s in reasoning.of_weight(weight)), None)
    weight = symptom.error.weight if symptom else None
    stack = setup.stack
    judged = [gpu for gpu in seen.gpus if gpu.name not in setup.gpus.elsewhere]
    is_clean = bool(judged) and all(gpu.support[way] == "yes" for gpu in judged for way in ("eager", "jit"))
    is_clean &= not any(
        finding.severity == "error"
        or (
            finding.severity == "warning"
            and (finding.code == "not_known" or finding.message.startswith(DEPENDS))
        )
        for finding in findings
    )
    verdict: Verdict = "unknown"
    if symptom and weight == "unrelated":
        verdict, summary = "unrelated", f"This is not a compatibility fault. {symptom.error.meaning}"
    elif symptom and weight in ("fault", "hint"):
        reason = "The rules find no fault in what was read." if is_clean else "The text does not show why."
        summary = f"{symptom.error.meaning} {reason}"
    elif is_clean:
        verdict, summary = "clean", "No compatibility fault was found in what was read."
        summary += f" {symptom.error.meaning}" if symptom else ""
    elif any(finding.severity == "error" for finding in findings):
        summary = "The rules find a fault, but it does not explain the trouble that the text reports."
    elif any(gpu.support["eager"] == "slow" for gpu in judged):
        summary = "This torch reaches the GPU only through PTX, so it is slow to start and may still fail."
    elif setup.is_foreign:
        summary = "This is not an NVIDIA setup, and cudaplan knows only CUDA."
    else:
        summary = "No fault was found, but too little is known to rule one out."
    asked = ("gpu", "torch", "driver", *(("nvcc", "compiler") if "extensions" in stack.needs else ()))
    missing = () if verdict == "unrelated" else tuple(_missing(setup, asked))
    if weight == "fault" and symptom:
        # Something is surely wrong, though it cannot be named: a script must not take that for success.
        message = symptom.error.meaning
        findings.insert(
            0, Finding(code="not_known", severity="error", affects=(symptom.error.way,), message=message)
        )
    # The fix of a line with `otherwise` is for that cause, which has been ruled out here.
    advice = symptom.error.fix if symptom and not symptom.error.otherwise else None
    return Diagnosis(
        verdict=verdict,
        cause=None,
        summary=summary,
        findings=tuple(findings),
        evidence=(symptom.place.quote("the error"),) if symptom else (),
        fix=Remedy(summary=advice, syntax="sh") if advice else None,
        stack=seen,
        missing=missing,
        plan=replan(setup, stack, given, resolver, builds=setup.compiles) if verdict == "unknown" else None,
        rules=resolver.catalog.version,
    )


def _findings(explanations: list[Explanation], reasoning: Reasoning, stack: Stack) -> list[Finding]:
    """One for each explained error, then whatever else the rules say of a way that is in use."""
    explained: dict[str, Finding] = {}
    for explanation in explanations:
        explained.setdefault(explanation.finding.code, explanation.finding)
    further = [
        finding
        for finding in (reasoning.of_likely_builds() if explanations else reasoning.findings)
        if not stack.needs.isdisjoint(finding.affects)
        and not _is_beside_the_point(finding, reasoning.setup)
        and not (
            (same := explained.get(finding.code))
            and (finding.severity != "error" or same.message == finding.message or same.source == THE_LINE)
        )
    ]
    return [*explained.values(), *sorted(further, key=lambda finding: _GRAVEST_FIRST[finding.severity])]


def _is_beside_the_point(finding: Finding, setup: Setup) -> bool:
    """Warn about a missing pin, such as `numpy<2`, only for a file that is not installed yet."""
    if finding.code == "arch_list_ignored":
        return any(symptom.entry is not None for symptom in setup.clues.symptoms)
    if finding.code != "known_fault" or finding.severity == "error":
        return False
    is_pinned = any(f" {name}<" in (finding.fix or "") for name in setup.torch.stated.components)
    return is_pinned or not any(document.kind for document in setup.clues.documents)


def _evidence(setup: Setup, explanations: list[Explanation], rests_on: tuple[str, ...]) -> tuple[Quote, ...]:
    quotes = [
        explanation.symptom.place.quote("the error" if explanation is explanations[0] else "a further error")
        for explanation in explanations[:4]
        if explanation.symptom
    ]
    clues = [(clue, "the GPU") for clue in setup.gpus.clues.values() if "gpu" in rests_on]
    for clue in setup.torch.clues if "torch" in rests_on else ():
        shows = "torch" if clue is setup.torch.clues[0] else "torch's CUDA"
        clues.append((clue, "torch's own targets" if "targets" in clue.facts else shows))
    for fact, clue in setup.shown.items():
        if fact.startswith("extension ") and "extension" in rests_on:
            clues.append((clue, "the extension's targets"))
        elif fact in _SHOWS and (fact in rests_on or _SHOWS[fact].removeprefix("the ") in rests_on):
            clues.append((clue, _SHOWS[fact]))
    quotes += [clue.place.quote(shows) for clue, shows in clues[:16] if clue.place]
    merged: dict[tuple[str, int, str], Quote] = {}
    for quote in quotes:
        first = merged.setdefault((quote.file, quote.line, quote.text), quote)
        if quote.shows not in first.shows:
            merged[quote.file, quote.line, quote.text] = replace(first, shows=f"{first.shows}, {quote.shows}")
    return tuple(merged.values())


def _missing(setup: Setup, facts: tuple[str, ...]) -> Iterator[Missing]:
    stack = setup.stack
    known = {
        "gpu": stack.gpus,
        "torch": stack.torch_build.cpu_only
        or (stack.torch and stack.torch_build.targets and not {"cuda", "torch"} & setup.assumed.keys()),
        "driver": stack.driver,
        "nvcc": stack.nvcc and "nvcc" not in setup.assumed,
        "compiler": stack.compiler,
        "extension": stack.extensions,
    }
    questions = {row.fact: row for row in rows(Question)}
    for fact in dict.fromkeys(facts):
        if fact in known and not known[fact]:
            row = questions["msvc" if fact == "compiler" and stack.os == "windows" else fact]
            why = row.why
            if fact == "gpu" and setup.gpus.unclear:
                why = f"{next(iter(setup.gpus.unclear))} fits GPUs of more than one compute capability."
            yield Missing(fact=fact, why=why, command=row.command)


def _support(stacks: list[Stack], findings: list[Finding], catalog: Catalog) -> Iterator[GpuSupport]:
    """A way counts as working only with every likely build, and where no error line says otherwise."""
    for first, *others in zip(*(judge(stack, catalog).gpus() for stack in stacks), strict=True):
        support = {
            way: value if all(other.support[way] == value for other in others) else "unknown"
            for way, value in first.support.items()
        }
        for finding in findings:
            if finding.severity == "error" and first.name in finding.gpus:
                support |= dict.fromkeys(finding.affects, "no")
        yield replace(first, support=support)


def _seen(
    setup: Setup, stack: Stack, stacks: list[Stack], findings: list[Finding], catalog: Catalog
) -> StackSeen:
    def text(value: object) -> str | None:
        return None if value is None else str(value)

    return StackSeen(
        gpus=tuple(_support(stacks, findings, catalog)),
        os=stack.os,
        machine=stack.machine,
        driver=text(stack.driver),
        driver_cuda=text(setup.driver_cuda),
        nvcc=text(stack.nvcc),
        torch=text(stack.torch),
        cuda=text(stack.cuda),
        cpu_only=stack.torch_build.cpu_only,
        source=stack.torch_build.source,
        targets=tuple(map(str, stack.torch_build.targets)) if stack.torch_build.targets else None,
        extensions=tuple(
            BuiltExtension(name=e.name, targets=tuple(map(str, e.targets or ()))) for e in stack.extensions
        ),
        arch_list=stack.arch_list,
        compiler=f"{stack.compiler.kind} {stack.compiler.version}" if stack.compiler else None,
        python=text(stack.python),
        glibc=text(stack.glibc),
        assumed=setup.assumed,
    )
