"""Slurm's and pdsh's short form for many hosts: `gpu[01-04,07],login`."""

import re
from collections.abc import Iterable
from itertools import product
from math import prod
from string import digits

from cudaplan.errors import shown

MAX_NODES = 200_000
_RANGES = r"[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*"
_WRITTEN_RANGE = re.compile(
    r"(?<![\w.-])([a-zA-Z](?:[\w.-]{0,60}?[a-zA-Z_.-])??)([0-9]{1,9})(\.[a-zA-Z][\w.]{0,100}\w)?"
    r" ?(?:[-–—~]|\.\.\.?| to ) ?\1([0-9]{1,9})(?(3)\3)(?![\w.-])"
)


def split_outside_brackets(text: str) -> list[str]:
    """Split at the commas that are in neither `[…]` nor `(…)`."""
    return re.findall(r"(?:\[[^\[\]]*\]|\([^()]*\)|[^,])+", text)


def as_host_list(text: str) -> str:
    """Slurm's form of what people write: `gpu05-gpu08`, `gpu{05..08}`, `gpu[05:08]`, `gpu09 gpu10`."""
    if text.isalnum() or len(text) > 5000:
        return text
    text = re.sub(r"[\[{]([0-9]+)(?::|\.\.)([0-9]+)[\]}]", r"[\1-\2]", text)
    text = _WRITTEN_RANGE.sub(
        lambda m: f"{m[1]}[{m[2]}-{m[4]}]{m[3] or ''}" if int(m[2]) < int(m[4]) else m[0], text
    )
    parts = re.split(r"(?:[\s;/+&]|\band\b)+", text)
    # `Lab PC 3` is one name.
    several = len(parts) > 1 and all(
        re.fullmatch(r"(?=.*[0-9])(?=.*[a-zA-Z.])[\w.,\[\]-]+", part) for part in parts
    )
    return ",".join(part.strip(",") for part in parts) if several else text


def expand(text: str) -> list[str]:
    """Every host. Raises ValueError for a broken list."""
    if "[" not in text and "," not in text:
        return [text]
    hosts: list[str] = []
    for item in split_outside_brackets(text):
        parts = re.split(rf"\[({_RANGES})\]", item.strip())
        spans = [[_span(span) for span in part.split(",")] for part in parts[1::2]]
        if re.search(r"[\[\]]", "".join(parts[::2])) or not all(n for ranges in spans for n, _ in ranges):
            raise ValueError(f"{shown(text)} is not a whole host list such as gpu[01-04]")
        if len(hosts) + prod(sum(len(numbers) for numbers, _ in ranges) for ranges in spans) > MAX_NODES:
            raise ValueError(f"{shown(text)} stands for over {MAX_NODES:,} hosts")
        choices = [[part] for part in parts]
        choices[1::2] = [[f"{n:0{width}}" for numbers, width in ranges for n in numbers] for ranges in spans]
        hosts += filter(None, map("".join, product(*choices)))
    if not hosts:
        raise ValueError(f"{shown(text)} names no host")
    return hosts


def _span(text: str) -> tuple[range, int]:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1), len(first)


def compress(hosts: Iterable[str]) -> str:
    plain: list[str] = []
    numbered: dict[tuple[str, int], list[int]] = {}
    for host in hosts:
        prefix = host.rstrip(digits)
        if 0 < (width := len(host) - len(prefix)) <= 9:
            numbered.setdefault((prefix, width), []).append(int(host[-width:]))
        else:
            plain.append(host)
    spans: dict[str, list[str]] = {}
    for (prefix, width), numbers in sorted(numbered.items()):
        present = set(numbers)
        firsts, lasts = (sorted(n for n in present if n + step not in present) for step in (-1, 1))
        spans.setdefault(prefix, []).extend(
            str(first).zfill(width) + ("" if first == last else "-" + str(last).zfill(width))
            for first, last in zip(firsts, lasts, strict=True)
        )
    listed = (
        prefix + runs[0] if len(runs) == 1 and "-" not in runs[0] else f"{prefix}[{','.join(runs)}]"
        for prefix, runs in spans.items()
    )
    return ",".join(sorted([*plain, *listed]))


def summary(hosts: Iterable[str], limit: int = 70) -> str:
    """The hosts for a sentence, cut short where they are many."""
    names = list(hosts)
    text = compress(names)
    if len(text) <= limit:
        return text
    start = text[:limit].rpartition(",")[0] or text[:limit]
    return f"{start},…{']' * (start.count('[') > start.count(']'))} ({len(names):,} in all)"
