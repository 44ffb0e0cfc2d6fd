"""Choose the finding that explains the text. The rules make the findings; error lines only select."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.diagnosis import guesses
from cudaplan.diagnosis.assembly import Setup
from cudaplan.diagnosis.clues import Symptom
from cudaplan.diagnosis.readers.extensions import called_from_torch, mentioned, raised_in, raised_in_torch
from cudaplan.diagnosis.tables import ErrorPattern
from cudaplan.model.answer import Finding
from cudaplan.model.artifact import Artifact
from cudaplan.model.details import KnownFault
from cudaplan.model.hardware import Target
from cudaplan.model.stack import WAYS, Component, Stack
from cudaplan.rules import check, judge, reach
from cudaplan.rules.archlist import accepted_entries
from cudaplan.rules.driver import supports_fully
from cudaplan.rules.toolchain import must_agree

DEPENDS = "It depends on the build: "
THE_LINE = "the error line"


class Explanation(NamedTuple):
    finding: Finding
    confirmed: bool
    """The error line proves it, or the rules found it in facts that the text states."""
    symptom: Symptom | None = None
    guess: guesses.Guess | None = None
    """What it holds for, where the text can be read in several ways."""

    @property
    def from_line(self) -> bool:
        return self.finding.source == THE_LINE

    @property
    def stops_torch(self) -> bool:
        return self.confirmed and not self.from_line and "eager" in self.finding.affects


class Reasoning:
    def __init__(self, setup: Setup, catalog: Catalog) -> None:
        self.setup, self.catalog = setup, catalog
        self.symptoms = sorted(_current(setup), key=lambda s: setup.clues.order(s.place), reverse=True)
        # A guess may help to explain an error, but is too little to raise an alarm with.
        stacks = setup.torch.stacks(setup.torch.possible) if setup.torch.guessed else []
        self.findings = [self._placed(finding) for finding in self._agreed(stacks or setup.stacks)]
        """What holds for the stack as it was read, whatever the error lines say."""

    def of_weight(self, *weights: str) -> list[Symptom]:
        """The latest first."""
        return [symptom for symptom in self.symptoms if symptom.error.weight in weights]

    def of_likely_builds(self) -> list[Finding]:
        """`findings`, less the doubts about builds that only a bare version number keeps possible."""
        likely = {f.message.removeprefix(DEPENDS) for f in self._agreed(self.setup.stacks)}
        return [
            finding
            for finding in self.findings
            if not finding.message.startswith(DEPENDS) or finding.message.removeprefix(DEPENDS) in likely
        ]

    def explanations(self) -> list[Explanation]:
        """The cause first: a torch that cannot start, else what explains the latest error."""
        found = [*filter(None, map(self._explain, self.of_weight("fault")))]
        # A guess at an extension gives way where torch says that it lacks the GPU itself.
        admitted = any(one.confirmed and one.finding.code == "torch_missing_arch" for one in found)
        found.sort(key=lambda one: (not one.stops_torch, admitted and one.from_line and not one.confirmed))
        if found or self.of_weight("fault", "unrelated"):
            return found
        found = [*filter(None, map(self._explain, self.of_weight("hint")))]
        found.sort(key=lambda one: one.from_line)
        # An error that nothing here knows is not explained by a fault in a way that it may never have used.
        unexplained = self.of_weight("hint", "exception", "other")
        in_use = [] if self.of_weight("hint", "exception") else self.of_weight("context")
        ways = {"eager", *(s.error.way for s in (*unexplained, *in_use))} if unexplained else set(WAYS)
        errors = [f for f in self.findings if f.severity == "error" and ways.intersection(f.affects)]
        # A known fault has an error line of its own.
        errors = [f for f in errors if not unexplained or f.code != "known_fault"]
        errors.sort(key=lambda finding: ("eager" not in finding.affects, -len(finding.affects)))
        found = found or [Explanation(finding, self._is_stated(finding)) for finding in errors[:1]]
        if found or self.of_weight("exception"):
            return found
        said = [*filter(None, map(self._explain, self.of_weight("complaint")))]
        return [one._replace(confirmed=False) for one in sorted(said, key=lambda one: one.from_line)[:1]]

    def _explain(self, symptom: Symptom) -> Explanation | None:
        error, torch = symptom.error, self.setup.torch
        if finding := self._select(
            self._agreed([self._tried(s, symptom) for s in self.setup.stacks]), symptom
        ):
            if symptom.entry == "":
                message = "TORCH_CUDA_ARCH_LIST has an empty entry: a doubled or trailing `;` or space."
                finding = replace(finding, message=message)
            # Where no nvcc is in sight, the build that failed may never have run one.
            is_vague = error.weight != "fault" and error.way == "extensions" and not self.setup.stack.nvcc
            return Explanation(finding, self._is_stated(finding) and not is_vague, symptom)
        clues = self.setup.clues
        if error.in_extension and (
            error.otherwise or clues.best("blamed") or raised_in(symptom.place, self.catalog) is not None
        ):
            return self._from_line(symptom, error.in_extension)
        suspect = bool(
            error.in_extension
            and not called_from_torch(symptom.place)
            and (clues.best("suspected") or mentioned(clues.documents, self.catalog))
        )
        # The error is a fact too: it rules out the builds that would not have raised it.
        builds = torch.likely if suspect else torch.possible
        for guess in (
            guesses.of_builds(self.setup, builds)
            if error.weight == "fault"
            else guesses.likeliest(self.setup, error, self.catalog)
        ):
            if finding := self._select(check(self._tried(guess.stack, symptom), self.catalog), symptom):
                return Explanation(finding, False, symptom, guess)
        if error.in_extension and error.weight == "fault":
            return self._by_elimination(symptom, suspect)
        if not error.otherwise:
            return None
        # A row for one GPU is there because the rules do not see its fault.
        is_doubtful = not error.fault and self._facts_speak_against(error.otherwise)
        if is_doubtful and not error.proves:
            return None
        found = self._from_line(symptom, error.otherwise)
        return (
            found._replace(confirmed=False) if is_doubtful and error.otherwise == "driver_too_old" else found
        )

    def _facts_speak_against(self, code: str) -> bool:
        stack = self.setup.stack
        if code == "driver_too_old" and stack.driver and stack.cuda:
            return supports_fully(stack.driver, stack.os, stack.cuda, self.catalog)
        built = (
            it.artifact for it in stack.components.values() if it.artifact and it.artifact.kind == "built"
        )
        if code == "cuda_mismatch" and stack.cuda and (cudas := [it.cuda for it in built if it.cuda]):
            return not any(must_agree(cuda, stack.cuda) for cuda in cudas)
        if code == "torch_missing_arch" and stack.torch_build.targets and self.setup.gpus.here:
            return all(
                reach(stack.torch_build.targets, gpu.capability, stack.cuda, self.catalog) == "yes"
                for gpu in self.setup.gpus.here
            )
        return code == "cpu_only_build" and stack.cuda is not None

    def _by_elimination(self, symptom: Symptom, suspect: bool) -> Explanation | None:
        """Some binary lacks code for the GPU, and no rule can say which."""
        setup, stack = self.setup, self.setup.stack
        if raised_in_torch(symptom.place) and not suspect:
            return self._blame_torch(
                symptom, "The error comes from one of torch's own kernels, so this build lacks the GPU."
            )
        if stack.gpus and (setup.torch.possible or stack.torch_build.targets):
            return self._from_line(symptom, symptom.error.in_extension, "torch itself has code for it.")
        unserved, cleared = guesses.odds(setup, suspect, self.catalog)
        if unserved:
            message = (
                f"Many builds of torch have no code for {unserved.sm}, and this is probably one of them."
            )
            return self._blame_torch(symptom, message)
        if suspect or cleared:
            return self._from_line(symptom, symptom.error.in_extension)
        if called_from_torch(symptom.place):
            message = (
                "The traceback ends in one of torch's own operations, so this build probably lacks the GPU."
            )
            return self._blame_torch(symptom, message)
        return None

    def _blame_torch(self, symptom: Symptom, message: str) -> Explanation:
        found = self._from_line(symptom, "torch_missing_arch")
        fix = "Install a build of torch with machine code for this GPU."
        return found._replace(finding=replace(found.finding, message=message, fix=fix))

    def _from_line(self, symptom: Symptom, code: str, more: str = "") -> Explanation:
        """The rules lack the facts to find it, but the line itself says what is wrong."""
        error = symptom.error
        in_extension = code == error.in_extension
        message = f"{error.meaning} It refused {symptom.entry}." if symptom.entry else error.meaning
        if in_extension and error.otherwise != code:
            message = f"An extension holds no code for this GPU. {more}".strip()
        finding = Finding(
            code=code,
            severity="error",
            affects=("extensions",) if in_extension else (error.way,),
            gpus=tuple(gpu.name for gpu in self.setup.gpus.here),
            message=message,
            fix=error.fix or None,
            source=THE_LINE,
        )
        return Explanation(finding, error.proves and code == error.otherwise, symptom)

    def _tried(self, stack: Stack, symptom: Symptom) -> Stack:
        """The stack as it was when the line was printed: the arch list may have been changed since."""
        stack = stack._replace(needs=frozenset(WAYS))
        flags = self.setup.clues.value("compiled_targets")
        if flags and symptom.error.in_extension and not stack.extensions and stack.arch_list is None:
            targets = tuple(map(Target.parse, flags.split()))
            stack = stack.adding(Component.of(Artifact("The extension", kind="built", targets=targets)))
        if symptom.entry is None:
            return stack
        entry = symptom.entry
        if (
            re.fullmatch(r"(?:sm|compute)_\d{2,3}[af]?", entry)
            and "arch_list_syntax" not in symptom.error.codes
        ):
            entry = Target.parse(entry).entry
        known = accepted_entries(stack.torch, self.catalog)
        # The line shows that the list was read, so it was torch's own build and no extension's of that age.
        stack = stack if not known or known.entries else stack.with_torch(version=None)
        return stack._replace(arch_list=entry or ";")

    def _agreed(self, stacks: list[Stack]) -> list[Finding]:
        """The findings that hold whichever of the likely builds it is; an error of only some is a warning."""
        each = [check(stack, self.catalog) for stack in stacks]
        troubles = [{key for finding in findings for key in _troubles(finding)} for findings in each]
        agreed: dict[object, Finding] = {}
        for finding in sorted(
            (f for findings in each for f in findings), key=lambda f: f.severity != "error"
        ):
            key = (_troubles(finding), finding.message if len(stacks) == 1 else None)
            if all(not found.isdisjoint(_troubles(finding)) for found in troubles):
                agreed.setdefault(key, finding)
            elif finding.severity == "error":
                message = DEPENDS + finding.message
                agreed.setdefault(key, replace(finding, severity="warning", message=message))
        if self.setup.torch.absent:
            fix = "Change the pin, the index or the Python to one of those."
            absent = Finding(
                code="no_such_build", severity="error", affects=WAYS, message=self.setup.torch.absent, fix=fix
            )
            agreed[None] = absent
        return list(agreed.values())

    def _select(self, findings: Iterable[Finding], symptom: Symptom) -> Finding | None:
        error = symptom.error
        usable = [
            finding
            for finding in findings
            if finding.code in error.codes
            and not finding.message.startswith(DEPENDS)
            and (
                finding.severity == "error"
                or (finding.severity == "warning" and _may_explain(finding, symptom))
            )
            and (error.weight == "fault" or not self._is_elsewhere(finding))
            and (finding.code != "known_fault" or error.way in finding.affects)
        ]
        chosen = min(usable, key=lambda f: (self._is_elsewhere(f), error.codes.index(f.code)), default=None)
        return replace(chosen, severity="error") if chosen and error.weight == "fault" else chosen

    def _is_elsewhere(self, finding: Finding) -> bool:
        return bool(finding.gpus) and self.setup.gpus.elsewhere.issuperset(finding.gpus)

    def _placed(self, finding: Finding) -> Finding:
        of_the_toolchain = finding.affects == ("extensions",) and not (
            finding.code in ("extension_missing_arch", "ptx_too_new")
            or (self.setup.torch.stated.arch_list and "arch" in finding.code)
        )
        is_idle = of_the_toolchain and not self.setup.compiles
        if finding.severity == "error" and (is_idle or self._is_elsewhere(finding)):
            return replace(finding, severity="warning")
        return finding

    def _is_stated(self, finding: Finding) -> bool:
        assumed = set(self.setup.assumed)
        if self.setup.torch.stated.torch_build.targets and finding.code == "torch_missing_arch":
            assumed &= {"targets"}
        return not (assumed if "eager" not in finding.affects else assumed - {"nvcc"})


def _current(setup: Setup) -> list[Symptom]:
    """An error that is said to be solved gives way to a new one. With no NVIDIA GPU, no driver is too old."""
    symptoms = [symptom for symptom in setup.clues.symptoms if _applies(symptom.error, setup)]
    if any(not s.solved and s.error.weight in ("fault", "unrelated") for s in symptoms):
        symptoms = [symptom for symptom in symptoms if not symptom.solved]
    if setup.is_foreign and not setup.stack.driver:
        symptoms = [symptom for symptom in symptoms if "driver_too_old" not in symptom.error.codes]
    return symptoms


def _applies(error: ErrorPattern, setup: Setup) -> bool:
    """A known fault's line counts only where the rules find that fault in a build that the text may mean."""
    if not error.fault:
        return True
    catalog, stack = setup.torch.catalog, setup.stack
    builds = setup.torch.possible or [b for b in catalog.builds if stack.cuda in (None, b.cuda)]
    return any(
        isinstance(issue.details, KnownFault) and issue.details.id == error.fault
        for candidate in setup.torch.stacks(builds)
        for issue in judge(candidate._replace(gpus=setup.gpus.here), catalog).issues
    )


def _troubles(finding: Finding) -> frozenset[tuple[str, str]]:
    """A build that has only PTX for a GPU and one that has nothing agree that machine code is lacking."""
    lacks_code = finding.code == "ptx_fallback" and "eager" in finding.affects
    code = "torch_missing_arch" if lacks_code else finding.code
    return frozenset((f"{code} {finding.severity == 'note'}", gpu) for gpu in finding.gpus or ("",))


def _may_explain(warning: Finding, symptom: Symptom) -> bool:
    return symptom.error.weight == "fault" or warning.code in ("ptx_fallback", "torch_missing_arch")
