"""`port --solve`: port by the facts, prove the result with a real solver, and port again with what it found."""

import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import date

from cudaplan.credentials import redact_addresses
from cudaplan.model.answer import Finding, Request
from cudaplan.model.versions import Python
from cudaplan.porting import Hints, Ported
from cudaplan.porting.pipeline import Outcome, port_each, summarise
from cudaplan.projects.findings import listed
from cudaplan.projects.target import allows
from cudaplan_service.settings import Settings
from cudaplan_service.solve.check import Attempt
from cudaplan_service.solve.mending import Mender


def port_and_solve(
    request: Request,
    settings: Settings,
    hints: Hints,
    progress: Callable[[str], None] = lambda text: None,
    cancel: threading.Event | None = None,
) -> Ported:
    """A fault of the network raises OutsideError. The build code of packages on an index may run."""
    whole, outcomes = port_each(request, settings.resolver, hints)
    proofs = [_Proof(request, settings, hints, number, progress, cancel) for number in range(len(outcomes))]
    proven = [proof.run(outcome) for proof, outcome in zip(proofs, outcomes, strict=True)]
    tried = [solved for _, solved in proven if solved is not None]
    solved = (all(tried) and len(tried) == len(proven)) if tried else None
    return replace(summarise(whole, [outcome for outcome, _ in proven]), solved=solved)


class _Proof:
    """Of one environment among the files."""

    def __init__(
        self,
        request: Request,
        settings: Settings,
        hints: Hints,
        number: int,
        progress: Callable[[str], None],
        cancel: threading.Event | None,
    ) -> None:
        self.request, self.settings, self.hints, self.number = request, settings, hints, number
        self.progress, self.cancel = progress, cancel
        self.asked = settings.resolver.understand(replace(request, project=(), installer="conda")).understood
        self.day = date.fromisoformat(self.asked.as_of) if self.asked.as_of else None

    def run(self, outcome: Outcome) -> tuple[Outcome, bool | None]:
        if outcome.plan is None or outcome.status == "impossible":
            return outcome, None
        self.progress("Looking up which pins have wheels")
        given = self._mender(outcome._replace(selection=outcome.given))
        outcome = self._port(wheels=tuple(given.wheel_rows()))
        outcome, attempt = self._solve(outcome)
        if not attempt.solved and (needs := self._mender(outcome).mend(attempt, self.day)):
            outcome = self._port(needs=tuple(needs))
            attempt = self._mender(outcome).solve(hold_to=self.day)
        if attempt.solved and self.day:
            outcome = self._port(needs=(*self.hints.needs, *self._mender(outcome).held(attempt, self.day)))
            self.progress("Solving the bounded files")
            attempt = self._mender(outcome).solve()
        return self._concluded(outcome, attempt)

    def _solve(self, outcome: Outcome) -> tuple[Outcome, Attempt]:
        """Where the files leave Python open, an older one is a smaller change than any pin's move."""
        assert outcome.plan
        self.progress(f"Solving for Python {outcome.plan.python}")
        attempt = self._mender(outcome).solve(hold_to=self.day)
        current = Python.parse(outcome.plan.python or "3.0")
        older = [it for it in outcome.pythons if it < current and allows(outcome.given.project, it)]
        for python in sorted(older, reverse=True)[:3] if not attempt.solved and not self.asked.python else ():
            self.progress(f"Solving for Python {python}")
            other = self._ported(replace(self.request, python=str(python)))
            is_same = other.plan and other.plan.torch == outcome.plan.torch and other.status == outcome.status
            if is_same and (again := self._mender(other).solve(hold_to=self.day)).solved:
                self.request = replace(self.request, python=str(python))
                return other, again
        return outcome, attempt

    def _concluded(self, outcome: Outcome, attempt: Attempt) -> tuple[Outcome, bool]:
        if not attempt.solved:
            unsolved = Finding(
                code="unsolved",
                severity="error",
                message=attempt.explanation or "The solver found no set of packages.",
                fix="Loosen or remove the pins that it names, and port again.",
            )
            return outcome._replace(status="impossible", findings=(unsolved, *outcome.findings)), False
        findings = [
            finding for finding in outcome.findings if finding.package or finding.code != "not_judged"
        ]
        findings += attempt.findings
        mender = self._mender(outcome)
        if others := sorted(mender.selection.named.keys() - mender.chosen):
            message = f"Not judged for the GPU: {listed(others)}."
            findings.append(Finding(code="not_judged", severity="note", message=message))
        if left_out := mender.left_out():
            message = (
                f"The solver was not given {listed(map(redact_addresses, left_out))}, nor what that requires."
            )
            findings.append(Finding(code="not_judged", severity="note", message=message))
        fails = any(finding.severity == "error" for finding in attempt.findings)
        return outcome._replace(
            status="impossible" if fails else outcome.status, findings=tuple(findings)
        ), True

    def _port(self, **hints: tuple[object, ...]) -> Outcome:
        self.hints = self.hints._replace(**hints)  # type: ignore[arg-type]
        return self._ported(self.request)

    def _ported(self, request: Request) -> Outcome:
        return port_each(request, self.settings.resolver, self.hints)[1][self.number]

    def _mender(self, outcome: Outcome) -> Mender:
        assert outcome.plan
        request = replace(self.asked, as_of=None, installer=outcome.plan.installer)
        return Mender(outcome.selection, request, outcome.plan, self.settings, self.progress, self.cancel)
