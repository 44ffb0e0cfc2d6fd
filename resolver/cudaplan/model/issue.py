"""What a single rule reports, before the needs of the stack give it a severity."""

from typing import NamedTuple

from packaging.version import Version

from cudaplan.model.answer import Finding, Severity, Support, Way


class Issue(NamedTuple):
    code: str
    outcome: Support
    """What it leaves of the ways that it affects."""
    affects: tuple[Way, ...]
    message: str
    fix: str | None = None
    source: str | None = None
    risky: bool = False
    """Nothing is known to fail, but it deserves a warning."""
    ptx_of: Version | None = None
    """The CUDA whose PTX the driver would have to compile."""

    def severity(self, needs: frozenset[Way]) -> Severity:
        if needs.isdisjoint(self.affects):
            return "note"
        if self.outcome == "no":
            return "error"
        return "warning" if self.risky or self.outcome != "yes" else "note"

    def as_finding(self, needs: frozenset[Way], gpus: tuple[str, ...]) -> Finding:
        return Finding(
            code=self.code,
            severity=self.severity(needs),
            affects=self.affects,
            gpus=gpus,
            message=self.message,
            fix=self.fix,
            source=self.source,
        )
