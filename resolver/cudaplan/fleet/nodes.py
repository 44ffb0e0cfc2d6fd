"""Look an inventory's rows up in the facts, and join those of each host into a node."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, shown
from cudaplan.fleet.hostlist import expand
from cudaplan.fleet.inventory.rows import Card, Hardware, Inventory, Row
from cudaplan.fleet.limits import DEFAULT_LIMITS, Limits
from cudaplan.fleet.result import LeftOut
from cudaplan.model.hardware import Gpu, Machine, Os
from cudaplan.model.stack import Stack
from cudaplan.model.versions import Driver
from cudaplan.request.names import find_gpu, match_gpu
from cudaplan.request.query import glibc_of, read_query

MAX_HOST_LENGTH = 253
# Suggesting names is slow, and a file with more unknown GPUs than this has its columns mixed up.
_MAX_UNKNOWN_NAMES = 200
_MACHINES: dict[str, Machine] = {
    "x86_64": "x86_64",
    "x86-64": "x86_64",
    "x64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
}


class Equipment(NamedTuple):
    """What a node has. Nodes with the same are planned together."""

    gpus: frozenset[Gpu]
    driver: Driver | None
    os: Os | None
    machine: Machine | None
    glibc: Version | None = None


class Node(NamedTuple):
    name: str
    line: int
    equipment: Equipment
    labels: Mapping[str, str]


class Nodes(NamedTuple):
    readable: list[Node]
    unreadable: list[LeftOut]
    without_gpu: list[LeftOut]
    notes: list[str]


class _Fault(NamedTuple):
    reason: str
    fix: str | None = None


def nodes_of(inventory: Inventory, given: Stack, catalog: Catalog, limits: Limits = DEFAULT_LIMITS) -> Nodes:
    """`given` supplies the driver, OS and processor of the nodes whose rows do not."""
    reader = _Reader(inventory, catalog)
    nodes = Nodes([], [], [], reader.notes)
    by_host: dict[str, tuple[str, dict[Hardware, Row]]] = {}
    listed = characters = 0
    for row in inventory.rows:
        try:
            hosts = _hosts(row)
        except ValueError as error:
            hosts = []
            nodes.unreadable.append(
                LeftOut(node=None, line=row.line, reason=row.hardware.problem or f"{error}.")
            )
        listed += len(hosts)
        characters += sum(len(host) for host in hosts if host.lower() not in by_host)
        limits.check(
            characters, limits.name_characters, "characters of host names, with its ranges written out"
        )
        for host in hosts:
            by_host.setdefault(host.lower(), (host, {}))[1].setdefault(row.hardware, row)
        limits.check(max(len(by_host) + len(nodes.unreadable), listed // 16), limits.nodes, "nodes")
    joined: dict[tuple[Hardware, ...], Equipment | _Fault] = {}
    for host, rows in by_host.values():
        key, first = tuple(rows), next(iter(rows.values()))
        found = joined.get(key) or joined.setdefault(key, _joined(list(map(reader.read, key)), given))
        if isinstance(found, _Fault):
            # One GPU that is not understood leaves out the whole node: a plan for the rest could fail there.
            faults = [(row.line, f) for h, row in rows.items() if isinstance(f := reader.read(h), _Fault)]
            for line, (reason, fix) in faults or [(first.line, found)]:
                nodes.unreadable.append(LeftOut(node=host, line=line, reason=reason, fix=fix))
        elif found.gpus:
            nodes.readable.append(Node(host, first.line, found, first.labels))
        else:
            nodes.without_gpu.append(LeftOut(node=host, line=first.line, reason="It lists no GPU."))
    return nodes


def _hosts(row: Row) -> list[str]:
    if not row.hosts:
        raise ValueError("It names no host; if it goes on from the row above, repeat the host")
    # The length is checked before a list is expanded, too: each name in it would carry the long text.
    if len(row.hosts) > MAX_HOST_LENGTH and any(
        len(name) > MAX_HOST_LENGTH for name in re.sub(r"\[[0-9,-]*\]", "#########", row.hosts).split(",")
    ):
        raise ValueError(f"The host's name is over {MAX_HOST_LENGTH} characters")
    if not row.hosts.isprintable():
        raise ValueError(f"The host's name {shown(row.hosts)} holds control characters")
    return expand(row.hosts)


def _joined(parts: list[Equipment | _Fault], given: Stack) -> Equipment | _Fault:
    rows = [part for part in parts if isinstance(part, Equipment)]
    if len(rows) < len(parts):
        return next(part for part in parts if isinstance(part, _Fault))
    gpus = frozenset(gpu for row in rows for gpu in row.gpus)
    drivers = {row.driver for row in rows if row.driver}
    systems = {row.os for row in rows if row.os}
    machines = {row.machine for row in rows if row.machine} | {gpu.machine for gpu in gpus if gpu.machine}
    for what, values in (("drivers", drivers), ("systems", systems), ("processors", machines)):
        if len(values) > 1:
            return _Fault(f"It is listed with different {what}: {', '.join(sorted(map(str, values)))}.")
    return Equipment(
        gpus,
        next(iter(drivers), given.driver),
        next(iter(systems), given.os),
        next(iter(machines), given.machine),
        None if given.glibc else min((row.glibc for row in rows if row.glibc), default=None),
    )


def _system(text: str) -> Os | None:
    """Linux has too many names to list, so any system is Linux unless it is known not to be."""
    text = text.lower()
    if not text or re.search(r"\bmac ?os|\bos ?x|darwin|bsd|esxi|solaris", text):
        return None
    return "windows" if re.search(r"\b(?:win|w1[01]\b)", text) and "wsl" not in text else "linux"


class _Reader:
    def __init__(self, inventory: Inventory, catalog: Catalog) -> None:
        self.format, self.catalog = inventory.format, catalog
        self.notes = list(inventory.notes)
        self._read: dict[Hardware, Equipment | _Fault] = {}
        self._cards: dict[Card, tuple[Gpu, ...] | _Fault] = {}
        self._unknown = 0

    def read(self, hardware: Hardware) -> Equipment | _Fault:
        return self._read.get(hardware) or self._read.setdefault(hardware, self._equipment(hardware))

    def _equipment(self, hardware: Hardware) -> Equipment | _Fault:
        if hardware.problem:
            return _Fault(hardware.problem)
        gpus: set[Gpu] = set()
        for card in hardware.cards:
            found = self._cards.get(card) or self._cards.setdefault(card, self._gpus(card))
            if isinstance(found, _Fault):
                return found
            gpus.update(found)
        if not gpus:
            return Equipment(frozenset(), None, None, None)
        if re.fullmatch(r"[0-9. ]+", hardware.os):
            return _Fault(
                f"{shown(hardware.os)} names no system.", "Write it as `Ubuntu 22.04` or `Windows 11`."
            )
        machine, system = _MACHINES.get(hardware.machine.lower()), _system(hardware.os)
        if (hardware.machine and not machine) or (hardware.os and not system):
            return _Fault(
                f"The facts do not cover {shown(hardware.os if machine else hardware.machine or hardware.os)}."
            )
        try:
            driver = Driver.parse(hardware.driver[:80]) if hardware.driver else None
        except ValueError as error:
            return _Fault(f"{error}.", "If a spreadsheet changed it, format the column as text.")
        glibc = glibc_of(hardware.os, self.catalog) if hardware.os else None
        return Equipment(frozenset(gpus), driver, system, machine, Version(glibc) if glibc else None)

    def _gpus(self, card: Card) -> tuple[Gpu, ...] | _Fault:
        """The capability, then the PCI id, is surer than the name, which may stand for several chips."""
        named, by_id = self._named(card.name), self._match(card.pci_id)
        try:
            sure = find_gpu(card.capability, self.catalog) if card.capability else by_id
            if sure:
                agreeing = (gpu for gpu in (*named, by_id) if gpu and gpu.capability == sure.capability)
                if len(named) > 1:
                    return (*named, next(agreeing, sure))
                if named and named[0].capability != sure.capability:
                    self.notes.append(
                        f"{shown(card.name)} is listed with capability {sure.capability}, and the facts say "
                        f"{named[0].capability}. The inventory's was used."
                    )
                return (next(agreeing, sure),)
            if found := named or tuple(dict.fromkeys(self._hinted(card))):
                return found
            if not card.name and not card.pci_id:
                return self._untyped()
            self._unknown += 1
            if self._unknown > _MAX_UNKNOWN_NAMES:
                return _Fault(f"{shown(card.name or card.pci_id)} is not a known GPU.")
            return (find_gpu(card.name or card.pci_id, self.catalog),)
        except InputError as error:
            return _Fault(
                str(error), f"Did you mean {' or '.join(error.candidates[:3])}?" if error.candidates else None
            )

    def _match(self, text: str) -> Gpu | None:
        with suppress(InputError):
            return match_gpu(text, self.catalog)
        return None

    def _named(self, text: str) -> tuple[Gpu, ...]:
        """A cell may name several, as in `2x A100 + T4`."""
        if gpu := self._match(text):
            return (gpu,)
        if text and self._unknown <= _MAX_UNKNOWN_NAMES:
            with suppress(InputError):
                fields = read_query(text.replace("|", ","), self.catalog)
                if fields.keys() == {"gpus"}:
                    return tuple(find_gpu(name, self.catalog) for name in fields["gpus"])
        return ()

    def _hinted(self, card: Card) -> Iterator[Gpu]:
        for hint in card.hints:
            # A bare number or word among Slurm's features is as likely to be a CPU or a rack.
            if re.search(r"[a-z].*[0-9]|[0-9].*[a-z]", hint[:80].lower()) and (gpu := self._match(hint)):
                kind = "feature" if self.format == "slurm" else "instance type"
                note = f"Where nothing else names the GPU, the {kind} {shown(hint)} was read as {gpu.name}."
                self.notes.append(note)
                yield gpu

    def _untyped(self) -> _Fault:
        if self.format == "kubernetes":
            return _Fault("It has GPUs, but no label names them.", "Install NVIDIA's GPU feature discovery.")
        return _Fault(
            "It has GPUs, but neither its GRES type nor a feature names them.",
            "Give the GRES a type, or list the nodes with nvidia-smi.",
        )
