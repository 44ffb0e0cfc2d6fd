"""Which machine can run which job."""

from dataclasses import dataclass
from functools import lru_cache

from packaging.version import Version
from pydantic import TypeAdapter
from sqlalchemy import func, select

from cudaplan.catalog import Catalog
from cudaplan.model.versions import Driver
from cudaplan.rules.driver import reaches_branch
from cudaplan.rules.loading import glibc_suffices
from cudaplan_service.jobs.database import JobRow, Transaction
from cudaplan_service.jobs.messages import Offer
from cudaplan_service.jobs.schema import jobs, workers

_OFFERS = TypeAdapter(tuple[Offer, ...])


@dataclass(frozen=True, kw_only=True)
class MachineNeeds:
    """What a job needs of a machine. A lock is solved for any target, so it needs no platform."""

    os: str | None = None
    machine: str | None = None
    glibc: str | None = None
    glibc_below: str | None = None
    nvcc: str | None = None
    """A toolkit that the machine itself must have, because the plan does not bring it."""
    capability: str | None = None
    min_driver: int | None = None
    driver: int | None = None
    """The branch that the request names: a run on another would prove something else."""
    sdists: bool = False

    def __str__(self) -> str:
        parts = (
            self.capability and f"a GPU of capability {self.capability}",
            self.driver and f"a driver of the R{self.driver} branch",
            not self.driver and self.min_driver and f"driver {self.min_driver} or newer",
            self.os and f"{self.os} on {self.machine}",
            self.glibc and f"glibc {self.glibc} or newer",
            self.glibc_below and f"glibc older than {self.glibc_below}",
            self.nvcc and f"its own nvcc {self.nvcc}",
            self.sdists and "permission to build source distributions",
        )
        return ", ".join(part for part in parts if part) or "any worker"

    def met_by(self, offer: Offer, catalog: Catalog) -> bool:
        if self.sdists and not offer.sdists:
            return False
        if self.os and (self.os, self.machine) != (offer.os, offer.machine):
            return False
        glibc, floor, ceiling = (
            Version(v) if v else None for v in (offer.glibc, self.glibc, self.glibc_below)
        )
        if not glibc_suffices(glibc, floor) or (glibc and ceiling and glibc_suffices(glibc, ceiling)):
            return False
        if self.nvcc and offer.toolkits is not None and self.nvcc not in offer.toolkits:
            return False
        if not self.capability:
            return offer.cpu_jobs
        if all(gpu.capability != self.capability for gpu in offer.gpus):
            return False
        if not offer.driver:
            return not self.driver
        driver = Driver.parse(offer.driver)
        if self.driver:
            return catalog.branch(driver) == self.driver
        return reaches_branch(driver, self.min_driver, catalog)


_NEEDS = TypeAdapter(MachineNeeds)


@lru_cache(maxsize=1024)
def needs_of(text: str) -> MachineNeeds:
    return _NEEDS.validate_json(text)


def oldest_for(tx: Transaction, offers: tuple[Offer, ...], catalog: Catalog) -> JobRow | None:
    """The job that has waited longest, of those that one of `offers` can run and no launcher holds."""
    waiting = (jobs.c.state == "queued", jobs.c.launcher.is_(None))
    kinds = select(jobs.c.demands).where(*waiting).group_by(jobs.c.demands)
    for text in tx.connection.execute(kinds.order_by(func.min(jobs.c.created_at))).scalars().all():
        if any(needs_of(text).met_by(offer, catalog) for offer in offers):
            first = select(jobs).where(*waiting, jobs.c.demands == text).order_by(jobs.c.created_at)
            return tx.connection.execute(first.limit(1)).one()
    return None


def record_offers(tx: Transaction, name: str, offers: tuple[Offer, ...]) -> None:
    values = {"offers": _OFFERS.dump_json(offers).decode(), "seen_at": tx.now}
    if not tx.connection.execute(workers.update().where(workers.c.name == name).values(values)).rowcount:
        tx.connection.execute(workers.insert().values(name=name, **values))


def live_offers(tx: Transaction) -> list[Offer]:
    texts = select(workers.c.offers).where(workers.c.seen_at > tx.now - tx.settings.lease_seconds).distinct()
    return [offer for text in tx.connection.execute(texts).scalars() for offer in _OFFERS.validate_json(text)]
