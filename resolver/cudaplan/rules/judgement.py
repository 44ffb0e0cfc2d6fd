"""What the issues of a stack add up to: the support of each way, a status, and findings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Finding, GpuSupport, Status, Support, Way
from cudaplan.model.details import OnlyPtx
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.rules.driver import driver_ranges
from cudaplan.rules.messages import to_finding

BEST_FIRST: tuple[Status, ...] = ("ok", "limited", "unknown", "impossible")
_WORST_FIRST: dict[Support, int] = {"no": 0, "unknown": 1, "slow": 2, "yes": 3}
_GRAVEST_FIRST = {"error": 0, "warning": 1, "note": 2}


class Judgement(NamedTuple):
    """What the rules say of a stack.

    `torch_pinned`, where a method takes it, says that the user asked for this release of torch. Only then is a
    torch that reaches a GPU through PTX alone worth offering.
    """

    stack: Stack
    catalog: Catalog
    issues: tuple[Issue, ...]
    supports: dict[Capability, dict[Way, Support]]

    def support(self, device: Capability) -> dict[Way, Support]:
        return self.supports[device].copy()

    def status(self, torch_pinned: bool = True) -> Status:
        eager = {support["eager"] for support in self.supports.values()}
        if not eager and not self.stack.uses_torch:
            eager = {_before_issues(self.stack)["eager"]}
        if "no" in eager or ("slow" in eager and not torch_pinned):
            return "impossible"
        if "unknown" in eager:
            return "unknown"
        works = all(support[way] == "yes" for support in self.supports.values() for way in self.stack.needs)
        return "ok" if works else "limited"

    def shortfall(self) -> tuple[bool, int, int]:
        """Orders `limited` stacks: whether it relies on PTX, and how many needed ways fail or are in doubt."""
        supports = self.supports.values()
        needed = [support[way] for support in supports for way in self.stack.needs]
        return (
            any(s["eager"] == "slow" for s in supports),
            needed.count("no"),
            len(needed) - needed.count("yes"),
        )

    def blockers(self, torch_pinned: bool = True) -> list[Issue]:
        """The issues that make a needed way fail; those that hold for every GPU come first."""
        failing = [
            issue
            for issue in self.issues
            if issue.severity(self.stack.needs) == "error" or (not torch_pinned and _is_torch_on_ptx(issue))
        ]
        failing.sort(key=lambda issue: (issue.device is not None, issue.device))
        return [
            issue._replace(code="torch_missing_arch", outcome="no") if _is_torch_on_ptx(issue) else issue
            for issue in failing
        ]

    def findings(self, issues: Iterable[Issue] | None = None) -> tuple[Finding, ...]:
        """These issues, or all, in words and the gravest first. What several GPUs share is one finding."""
        gpus, issues = self.stack.gpus, tuple(self.issues if issues is None else issues)
        if any(issue.optional for issue in issues):
            issues = _one_warning_each(issues)
        everyone = tuple(dict.fromkeys([gpu.name for gpu in gpus]))
        findings = [
            # Packages that cannot be installed together are no matter of any GPU.
            to_finding(issue, self.stack, self.catalog, () if issue.code == "no_such_build" else everyone)
            for issue in issues
            if not issue.device
        ]
        merged = {(finding.code, finding.message, finding.affects): finding for finding in findings}
        for gpu in gpus:
            for issue in issues:
                if issue.device == gpu.capability:
                    finding = to_finding(issue, self.stack, self.catalog, (gpu.name,))
                    key = (finding.code, finding.message, finding.affects)
                    earlier = merged.setdefault(key, finding)
                    if gpu.name not in earlier.gpus:
                        merged[key] = replace(earlier, gpus=(*earlier.gpus, gpu.name))
        return tuple(sorted(merged.values(), key=lambda finding: _GRAVEST_FIRST[finding.severity]))

    def gpus(self) -> tuple[GpuSupport, ...]:
        return tuple(
            GpuSupport(
                name=gpu.name,
                capability=str(gpu.capability),
                min_driver=str(first) if first else None,
                last_driver=str(last) if last else None,
                support=self.support(gpu.capability),
            )
            for gpu, first, last in driver_ranges(self.stack, self.catalog)
        )


def _one_warning_each(issues: tuple[Issue, ...]) -> tuple[Issue, ...]:
    """One reason is enough for an optional part not to load."""
    first = {issue.component: issue.details for issue in reversed(issues) if issue.optional}
    return tuple(issue for issue in issues if not issue.optional or issue.details == first[issue.component])


def _is_torch_on_ptx(issue: Issue) -> bool:
    return issue.component == "torch" and isinstance(issue.details, OnlyPtx)


def supports_of(stack: Stack, issues: Iterable[Issue]) -> dict[Capability, dict[Way, Support]]:
    known = _before_issues(stack)
    supports = {gpu.capability: known.copy() for gpu in stack.gpus}
    for issue in issues:
        if issue.outcome == "yes":
            continue
        for support in (supports[issue.device],) if issue.device else supports.values():
            for way in issue.affects:
                if _WORST_FIRST[issue.outcome] < _WORST_FIRST[support[way]]:
                    support[way] = issue.outcome
    return supports


def _before_issues(stack: Stack) -> dict[Way, Support]:
    """A way counts as working only where the facts that its rules need are known."""
    torch = stack.torch_build
    if not stack.uses_torch:
        has_code = any(one.artifact and one.artifact.targets for one in stack.components.values())
        return {**dict.fromkeys(WAYS, "unknown"), "eager": "yes" if has_code else "unknown"}
    known = torch.version and torch.cuda
    return {
        "eager": "unknown" if torch.targets is None else "yes",
        "jit": "yes" if torch.version and (torch.nvrtc or torch.cuda) else "unknown",
        "extensions": "yes" if (stack.arch_list and known) or stack.extensions else "unknown",
        "compile": "yes" if known else "unknown",
    }
