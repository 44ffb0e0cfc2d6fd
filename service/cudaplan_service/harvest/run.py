"""One harvest, from a source's name to its tables."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
from packaging.specifiers import SpecifierSet

from cudaplan.catalog import SHIPPED, Catalog
from cudaplan.catalog.lint import row_problems
from cudaplan.catalog.records import Source
from cudaplan.catalog.site import load_site
from cudaplan.errors import InputError, OutsideError, shown
from cudaplan.model.hardware import Machine, Os
from cudaplan_service.harvest import addresses, nvrtc
from cudaplan_service.harvest.bench import Bench
from cudaplan_service.harvest.conda_builds import harvest_channel
from cudaplan_service.harvest.report import Crop, Remark, Report, describe, disagreements
from cudaplan_service.harvest.scope import Scope
from cudaplan_service.harvest.store import store
from cudaplan_service.harvest.transport import Patience, Transport, public
from cudaplan_service.harvest.wheels import harvest_index


@dataclass(frozen=True, kw_only=True)
class Order:
    """What to harvest, and where to."""

    source: str
    out: Path
    cache: Path
    index: str | None = None
    channels: tuple[str, ...] = ()
    """The channel to harvest, then any that supply its dependencies."""
    mirrors: dict[str, str] = field(default_factory=dict)
    """Addresses from cudaplan's settings, by source."""
    torch: SpecifierSet | None = None
    os: Os | None = None
    machine: Machine | None = None
    nvrtc: bool = False
    again: bool = False
    jobs: int = 4
    patience: Patience = field(default_factory=Patience)


def harvest(order: Order, say: Callable[[str], None] = lambda text: None) -> Report:
    """The tables are written last, so a harvest that is cut short changes none of them."""
    if order.nvrtc:
        nvrtc.require_linux()
    try:
        order.cache.mkdir(parents=True, exist_ok=True)
        catalog = _catalog(order.out)
        source = _source(order, catalog)
        order.out.mkdir(parents=True, exist_ok=True)
        bench = Bench(Transport(order.patience, say), order.cache, jobs=order.jobs, again=order.again)
        scope = Scope(
            source=source.name,
            catalog=catalog,
            bench=bench,
            torch=order.torch,
            os=order.os,
            machine=order.machine,
        )
        crop = (
            _from_index(order, source, scope)
            if source.kind == "wheel"
            else _from_channel(order, source, scope)
        )
        _withhold_unusable(crop, catalog, source)
        new_source = source if crop.builds and source.name not in catalog.source else None
        with filelock.FileLock(order.cache / "tables.lock"):
            rows = store(crop, order.out, source.name, new_source)
    except OSError as error:
        raise OutsideError(f"{error.filename or 'the harvest failed'}: {error.strerror or error}") from None
    return Report(
        source=source.name,
        rows=rows,
        fetched=bench.fetched,
        disagreements=tuple(dict.fromkeys(disagreements(crop, catalog))),
        skipped=tuple(crop.skipped),
        failed=tuple(sorted(set(bench.failed))),
    )


def _catalog(out: Path) -> Catalog:
    return load_site(out) if out.exists() and not out.samefile(SHIPPED) else Catalog()


def _source(order: Order, catalog: Catalog) -> Source:
    """The source by that name, or a new one at the address given."""
    if order.index and order.channels:
        raise InputError("give --index or --channel, not both")
    if known := catalog.source.get(order.source):
        if order.index if known.kind == "conda" else order.channels:
            option = "--channel" if known.kind == "conda" else "--index"
            raise InputError(f"{known.name} is read with {option}; give a new source a name of its own")
        return known
    if not (order.index or order.channels):
        raise InputError(
            f"the source {shown(order.source)} is not known; for a new one, give --index or --channel",
            field="source",
            candidates=catalog.source,
        )
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", order.source):
        raise InputError(f"name the source with a-z, 0-9 and hyphens, not {shown(public(order.source))}")
    source = Source(
        name=order.source,
        kind="wheel" if order.index else "conda",
        title=order.source,
        address=public(_index_address(order.index) if order.index else _channel_name(order.channels[0])),
        reference="cudaplan harvest",
        evidence="measured",
    )
    for problem in row_problems(source, catalog):
        raise InputError(f"plans could not use this source: {problem}")
    return source


def _index_address(index: str) -> str:
    if "://" in index:
        return index.rstrip("/")
    if not Path(index).is_dir():
        raise InputError(f"{shown(index)} is neither an address nor a folder", field="index")
    return Path(index).resolve().as_uri()


def _channel_name(channel: str) -> str:
    """As a plan names it: a bare name stays one, so that each user's own conda settings apply."""
    return channel.rstrip("/") if re.match(r"\w", channel) else addresses.conda_channel(channel)


def _from_index(order: Order, source: Source, scope: Scope) -> Crop:
    given = order.index or order.mirrors.get(source.name) or source.address or addresses.pip_index()
    address = scope.bench.transport.admit(_index_address(given))
    scope.bench.transport.say(f"reading {public(address)}")
    crop = harvest_index(scope, address)
    crop.nvrtc = nvrtc.on_index(scope, address) if order.nvrtc else []
    return crop


def _from_channel(order: Order, source: Source, scope: Scope) -> Crop:
    names = order.channels or (order.mirrors.get(source.name) or source.address,)
    places = [
        scope.bench.transport.admit(addresses.conda_channel(order.mirrors.get(name, name))) for name in names
    ]
    scope.bench.transport.say(f"reading {public(places[0])}")
    crop = harvest_channel(scope, places, tuple(public(_channel_name(name)) for name in names[1:]))
    crop.nvrtc = nvrtc.on_channel(scope, places) if order.nvrtc else []
    return crop


def _withhold_unusable(crop: Crop, catalog: Catalog, source: Source) -> None:
    """A row that would fail on load, such as one for a CUDA that the facts lack, would stop every command."""
    planned = catalog.with_rows(sources=[source])

    def usable(row: Any, subject: str) -> bool:
        problems = list(row_problems(row, planned))
        crop.skipped += (Remark(subject=subject, message=problem) for problem in dict.fromkeys(problems))
        return not problems

    crop.builds = [row for row in crop.builds if usable(row, describe(row))]
    planned = planned.with_rows(builds=crop.builds)
    kept = {Catalog.builds.key(row) for row in crop.builds}
    crop.companions = [
        row for row in crop.companions if Catalog.builds.key(row) in kept and usable(row, row.filename)
    ]
    crop.arch_entries = [row for row in crop.arch_entries if usable(row, f"torch {row.torch}'s arch list")]
    crop.nvrtc = [row for row in crop.nvrtc if usable(row, f"NVRTC {row.version}")]
