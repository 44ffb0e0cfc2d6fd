"""Known faults of particular builds, and the pins that avoid some of them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Fault
from cudaplan.model import details
from cudaplan.model.hardware import Capability
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Stack
from cudaplan.model.versions import matches, overlap


@lru_cache(maxsize=512)
def _of_release(torch: Version, catalog: Catalog) -> list[Fault]:
    return [fault for fault in catalog.faults if matches(fault.torch, torch)]


def faults_of(stack: Stack, catalog: Catalog) -> Iterator[Fault]:
    """The faults that the stack's build has; whether its glibc or GPU brings one out is not asked here."""
    for fault in _of_release(stack.torch, catalog) if stack.torch else ():
        if (
            (not fault.cuda or (stack.cuda and matches(fault.cuda, stack.cuda)))
            and (not fault.sources or stack.torch_build.source in fault.sources)
            and (not fault.os or fault.os == (stack.os or "linux"))
            and (not fault.with_package or fault.with_package in stack.components)
        ):
            yield fault


def known_faults(stack: Stack, device: Capability | None, catalog: Catalog) -> Iterator[Issue]:
    """The faults tied to this device, or with no device those that are tied to none."""
    for fault in faults_of(stack, catalog):
        if fault.capability != device:
            continue
        found = details.KnownFault(fault.id, fault.problem, fault.fix, fault.pin)
        issue = Issue("known_fault", "no", (fault.affects,), found, "torch", device, fault.reference)
        if fault.pin:
            name, allowed = _split(fault.pin)
            if name in stack.components and not overlap(stack.components[name].allowed, allowed):
                yield issue._replace(component=name)
            elif fault.affects in stack.needs:
                yield issue._replace(outcome="yes")
        elif fault.partial or (fault.glibc and not stack.glibc):
            yield issue._replace(outcome="yes", risky=True)
        elif not stack.glibc or matches(fault.glibc, stack.glibc):
            yield issue


@lru_cache(maxsize=64)
def _split(pin: str) -> tuple[str, SpecifierSet]:
    name = re.split(r"[<>=!~]", pin, maxsplit=1)[0]
    return name, SpecifierSet(pin[len(name) :])


def trap_pins(stack: Stack, catalog: Catalog) -> dict[str, SpecifierSet]:
    """The bounds on other packages that keep torch's known faults away from the needed ways."""
    return dict(
        _split(fault.pin) for fault in faults_of(stack, catalog) if fault.pin and fault.affects in stack.needs
    )
