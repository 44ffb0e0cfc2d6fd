"""The machine that a plan is solved for. Nothing here looks at the host."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError
from cudaplan.model.answer import Plan, Request
from cudaplan.model.versions import Driver
from cudaplan_service.solve.result import TargetMachine

# That of RHEL 8, and the floor of today's wheels: what is solved for it runs on anything newer.
DEFAULT_GLIBC = Version("2.28")


def target_of(plan: Plan, request: Request, catalog: Catalog) -> TargetMachine:
    if plan.python is None:
        raise InputError(
            f"The facts do not say which Pythons torch {plan.torch} has: name one.", field="python"
        )
    floor = max([DEFAULT_GLIBC, *glibc_bounds(plan, ">=")])
    return TargetMachine(
        os=plan.os,
        machine=plan.machine,
        python=plan.python,
        cuda=_driver_cuda(request.driver, catalog) or plan.cuda,
        glibc=None if plan.os == "windows" else request.glibc or str(floor),
    )


def _driver_cuda(driver: str | None, catalog: Catalog) -> str | None:
    if driver is None:
        return None
    branch = catalog.branch(Driver.parse(driver))
    known = [row.cuda for row in catalog.drivers if row.cuda and row.branch <= branch]
    return str(max(known)) if known else None


def glibc_bounds(plan: Plan, operator: str) -> list[Version]:
    return [
        Version(bound.version)
        for prerequisite in plan.prerequisites
        if prerequisite.name == "glibc"
        for bound in SpecifierSet(prerequisite.specifier)
        if bound.operator == operator
    ]
