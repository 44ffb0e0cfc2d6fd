"""How a job asks Slurm or Kubernetes for a group's nodes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cudaplan.fleet.hostlist import compress, summary
from cudaplan.fleet.inventory.kubernetes import (
    DRIVER_LABELS,
    HOST_LABEL,
    INSTANCE_LABEL,
    MACHINE_LABEL,
    PRODUCT_LABELS,
)
from cudaplan.fleet.inventory.rows import Format
from cudaplan.fleet.nodes import Node
from cudaplan.fleet.result import MatchExpression, Selector
from cudaplan.resolution.commands import quote

_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")

Labels = Mapping[str, str]


def selector(nodes: Sequence[Node], all_hosts: Mapping[str, Labels], format: Format) -> Selector:
    """`all_hosts` holds each host that has a GPU or may have one, served or not."""
    own = {node.name for node in nodes}
    others = {name: labels for name, labels in all_hosts.items() if name not in own}
    return Selector(
        slurm=_slurm(own, list(others)) if format != "kubernetes" else None,
        kubernetes=_kubernetes(nodes, list(others.values())) if format != "slurm" else None,
    )


def host_notes(hosts: Iterable[str], format: Format) -> Iterator[str]:
    """What the selectors cannot do with these names, and which names might have been meant as several."""
    names = [name for name in hosts if not re.search(r"(^| )line [0-9]+$", name)]
    if odd := [name for name in names if not _PLAIN.fullmatch(name)]:
        yield (
            f"No scheduler has a host named {summary(odd)}. Each such name was read as one node: its group has no "
            "selector by name, and no --exclude lists it."
        )
    spans = (
        re.fullmatch(r"[A-Za-z][A-Za-z_-]*([0-9]{1,9})-([0-9]{1,9})", name) for name in names if "-" in name
    )
    ranges = [span[0] for span in spans if span and int(span[1]) < int(span[2])]
    # Where many names have this form, the numbers are a rack and a slot.
    if format in ("table", "json") and 0 < len(ranges) <= 10:
        yield f"Each of {', '.join(ranges)} was read as one host. Write a range of hosts as gpu[05-08]."


def _slurm(own: set[str], others: list[str]) -> str | None:
    if not all(map(_PLAIN.fullmatch, own)):
        return None
    # `--nodelist` would ask for every one of the nodes at once, and a GRES type says nothing of drivers.
    excluded = compress(filter(_PLAIN.fullmatch, others))
    return "--gres=gpu:1" + (f" --exclude={quote(excluded, 'sh')}" if excluded else "")


def _kubernetes(nodes: Sequence[Node], others: list[Labels]) -> tuple[MatchExpression, ...] | None:
    """Labels that new nodes will have too, where they tell the group from all others; else the hosts' names."""
    for keys in _label_sets():
        if not all(key in nodes[0].labels for key in keys):
            continue
        values = {key: {node.labels.get(key, "") for node in nodes} for key in keys}
        matched = others
        for key in keys:
            matched = [labels for labels in matched if labels.get(key) in values[key]]
        if not matched and all(_PLAIN.fullmatch(value) for key in keys for value in values[key]):
            return tuple(MatchExpression(key=key, values=tuple(sorted(values[key]))) for key in keys)
    names = tuple(node.labels.get(HOST_LABEL, node.name) for node in nodes)
    return (MatchExpression(key=HOST_LABEL, values=names),) if all(map(_PLAIN.fullmatch, names)) else None


def _label_sets() -> Iterator[tuple[str, ...]]:
    for product in (*PRODUCT_LABELS, INSTANCE_LABEL):
        # The driver is named wherever it is known: a new node with an older one must not match.
        for driver in (*((label,) for label in DRIVER_LABELS), ()):
            yield product, *driver
            yield product, *driver, MACHINE_LABEL
