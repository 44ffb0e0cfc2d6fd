"""What the dynamic loader or torch's build would run into, where an installed environment was read."""

from collections.abc import Iterator

from cudaplan.model import linking
from cudaplan.model.answer import Support
from cudaplan.model.issue import Issue
from cudaplan.model.stack import WAYS, Stack


def observed_faults(stack: Stack) -> Iterator[Issue]:
    for fault in stack.observed:
        if isinstance(fault, linking.LoadFailure):
            affects = WAYS if fault.package == "torch" else ("eager",)
            outcome: Support = "no" if fault.essential else "yes"
            yield Issue(_code(fault), outcome, affects, fault, fault.package, risky=True)
        else:
            yield Issue("wrong_cuda_home", "no", ("extensions",), fault)


def _code(failure: linking.LoadFailure) -> str:
    match failure:
        case linking.UndefinedSymbols():
            return "torch_mismatch"
        case linking.ShadowedLibraries():
            return "library_shadowed"
        case linking.MissingVersion(version=version) if version.startswith("GLIBC_"):
            return "glibc_too_old"
        case linking.MissingVersion(version=version) if version.startswith(("GLIBCXX_", "CXXABI_")):
            return "libstdcxx_too_old"
    return "library_missing"
