"""What the rules predict for the stacks that a text may mean, less what the text has seen to be otherwise."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.assembly import Setup
from cudaplan.model import details
from cudaplan.model.answer import Finding
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack
from cudaplan.rules import judge

OF_TORCH = (None, "torch", "triton")
"""The `package` of a finding about the machine, or about torch and what it brings."""

_DEPENDS = "It depends on the build: "
_KEEP_TORCH_FROM_STARTING = (details.DriverBelowCuda, details.DriverBeforeGpu, details.DriverAfterGpu)


class Prediction(NamedTuple):
    finding: Finding
    issue: Issue | None = None
    in_doubt: bool = False
    """Whether only some of the builds that the text may mean have it."""

    @property
    def is_error(self) -> bool:
        return self.finding.severity == "error"

    @property
    def fault(self) -> details.KnownFault | None:
        found = self.issue.details if self.issue else None
        return found if isinstance(found, details.KnownFault) else None

    def but(self, **changes: object) -> "Prediction":
        return self._replace(finding=replace(self.finding, **changes))  # type: ignore[arg-type]


def predict(
    stack: Stack, setup: Setup, catalog: Catalog, codes: Container[str] | None = None
) -> list[Prediction]:
    """With `codes`, only those findings are put into words."""
    judgement = judge(stack, catalog)
    merged: dict[tuple[object, ...], Prediction] = {}
    for issue in _as_observed(judgement.issues, setup):
        for finding in judgement.findings([issue]) if codes is None or issue.code in codes else ():
            key = (finding.code, finding.message, finding.affects)
            earlier = merged.setdefault(key, Prediction(finding, issue))
            merged[key] = earlier.but(gpus=tuple(dict.fromkeys((*earlier.finding.gpus, *finding.gpus))))
    return list(merged.values())


def _as_observed(issues: Iterable[Issue], setup: Setup) -> Iterator[Issue]:
    is_installed, has_started = not setup.torch.is_to_install, setup.clues.best("sees_gpu")
    for issue in issues:
        found = issue.details
        # It is there, so the Python in the text is another environment's.
        if is_installed and isinstance(found, details.PythonNotBuilt):
            continue
        if has_started and isinstance(found, _KEEP_TORCH_FROM_STARTING) and issue.affects == WAYS:
            continue
        is_mismatch = is_installed and isinstance(found, details.CompanionDiffers)
        yield issue._replace(code="torch_mismatch") if is_mismatch else issue


def agreed(stacks: list[Stack], setup: Setup, catalog: Catalog) -> list[Prediction]:
    """What holds whichever of these stacks it is. An error of only some of them is a warning."""
    each = [predict(stack, setup, catalog) for stack in stacks]
    troubles = [{key for one in found for key in _troubles(one.finding)} for found in each]
    kept: dict[object, Prediction] = {}
    for one in sorted((one for found in each for one in found), key=lambda one: not one.is_error):
        own = _troubles(one.finding)
        key = (own, one.finding.message if len(stacks) == 1 else None)
        if all(not found.isdisjoint(own) for found in troubles):
            kept.setdefault(key, one)
        elif one.is_error:
            doubted = one.but(severity="warning", message=_DEPENDS + one.finding.message)
            kept.setdefault(key, doubted._replace(in_doubt=True))
    return [_placed(one, setup) for one in (*kept.values(), *absent_build(setup))]


def absent_build(setup: Setup) -> Iterator[Prediction]:
    if message := setup.torch.absent:
        fix = "Change the pin or the index to one of those."
        yield Prediction(
            Finding(
                code="no_such_build",
                severity="error",
                affects=WAYS,
                message=message,
                fix=fix,
                package="torch",
            )
        )


def _troubles(finding: Finding) -> frozenset[tuple[object, ...]]:
    """A build that has only PTX for a GPU and one that has nothing agree that machine code is lacking."""
    lacks_code = finding.code == "ptx_fallback" and finding.package == "torch"
    code = "torch_missing_arch" if lacks_code else finding.code
    return frozenset(
        (code, finding.package, finding.severity == "note", gpu) for gpu in finding.gpus or ("",)
    )


def is_elsewhere(finding: Finding, setup: Setup) -> bool:
    return bool(finding.gpus) and setup.gpus.elsewhere.issuperset(finding.gpus)


def _placed(prediction: Prediction, setup: Setup) -> Prediction:
    """A fault of another machine, or of a toolchain that builds nothing, is a warning."""
    finding = prediction.finding
    of_the_toolchain = finding.affects == ("extensions",) and not (
        finding.code in ("extension_missing_arch", "ptx_too_new")
        or (setup.torch.stated.arch_list and "arch" in finding.code)
    )
    is_idle = of_the_toolchain and not setup.compiles
    if prediction.is_error and (is_idle or is_elsewhere(finding, setup)):
        return prediction.but(severity="warning")
    return prediction
