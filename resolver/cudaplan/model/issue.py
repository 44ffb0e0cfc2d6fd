"""What a single rule reports. It holds facts; `rules.messages` puts them into words."""

from typing import NamedTuple

from cudaplan.model.answer import Severity, Support, Way
from cudaplan.model.details import Details
from cudaplan.model.hardware import Capability


class Issue(NamedTuple):
    code: str
    outcome: Support
    """What it leaves of the ways that it affects."""
    affects: tuple[Way, ...]
    details: Details
    component: str | None = None
    """The package at fault; none where it is the host or the toolchain."""
    device: Capability | None = None
    """None where it holds for every GPU."""
    source: str | None = None
    risky: bool = False
    """Nothing is known to fail, but it deserves a warning."""
    optional: bool = False
    """It would be a failure, but lies in a part that the stack runs without."""

    def in_optional_part(self) -> "Issue":
        return self._replace(outcome="yes", risky=True, optional=True) if self.outcome != "yes" else self

    def severity(self, needs: frozenset[Way]) -> Severity:
        if needs.isdisjoint(self.affects):
            return "note"
        if self.outcome == "no":
            return "error"
        return "warning" if self.risky or self.outcome != "yes" else "note"
