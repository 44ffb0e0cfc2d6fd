"""Turn the GPUs that a text mentions into the GPUs that it is about."""

import re
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.clues import TRUST, Clue, Clues
from cudaplan.model.hardware import Capability, Gpu
from cudaplan.request.names import AmbiguousGpuError, gpu_of_capability, match_gpu

_MOST_WORDS = 8


class Gpus(NamedTuple):
    all: tuple[Gpu, ...]
    elsewhere: frozenset[str]
    """The names of those that the text places on another machine, or says work."""
    built_on: tuple[Capability, ...]
    clues: dict[str, Clue]
    unclear: dict[str, tuple[Capability, ...]]
    """Names that fit several capabilities."""

    @property
    def here(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.all if gpu.name not in self.elsewhere)


def find_gpus(clues: Clues, given: tuple[Gpu, ...], catalog: Catalog) -> Gpus:
    """GPUs in the request are the ones to judge; else those that a tool lists; else those that a person names."""
    mentions: list[tuple[Gpu, Clue]] = []
    unclear = {}
    for clue in [*clues.all("gpu"), *(clue for clue in clues.all("capability") if "gpu" not in clue.facts)]:
        try:
            if gpu := _gpu_of(clue, catalog):
                mentions.append((gpu, clue))
        except AmbiguousGpuError as error:
            unclear[" ".join(clue.facts["gpu"].split()[:5])] = error.capabilities
    if not (mentions or unclear or given) and (name := clues.value("generation")):
        unclear[name.title()] = tuple(
            known
            for known, row in catalog.architecture.items()
            if name in row.architecture.lower() and not row.jetson
        )
    mentions.sort(key=lambda mention: (mention[0].name.startswith("sm_"), -TRUST[mention[1].rank]))
    listed = {gpu.capability for gpu, clue in mentions if clue.rank != "prose"}
    away = {gpu.capability for gpu, clue in mentions if clue.facts.get("role")}
    failing = {gpu.capability for gpu in given} or listed or {gpu.capability for gpu, _ in mentions} - away

    found = {gpu.name: gpu for gpu in given}
    shown: dict[str, Clue] = {}
    named_by = {gpu.capability: "given" for gpu in given}
    for gpu, clue in mentions:
        # One card has many spellings, so only a tool may name two of one capability.
        is_new = gpu.capability not in named_by
        if is_new or (named_by[gpu.capability] == clue.rank == "tool" and _is_other_card(gpu, found)):
            named_by[gpu.capability] = clue.rank
            found[gpu.name], shown[gpu.name] = gpu, clue
    built_on = {gpu.capability for gpu, clue in mentions if clue.facts.get("role") == "built"}
    return Gpus(
        all=tuple(
            sorted(found.values(), key=lambda gpu: (gpu.capability not in failing, gpu.capability, gpu.name))
        ),
        elsewhere=frozenset(name for name, gpu in found.items() if failing and gpu.capability not in failing),
        built_on=tuple(sorted(built_on)) if failing and not failing & built_on else (),
        clues=shown,
        unclear=unclear,
    )


def _is_other_card(gpu: Gpu, found: dict[str, Gpu]) -> bool:
    return not gpu.name.startswith("sm_") and not any(gpu.name in name or name in gpu.name for name in found)


def _gpu_of(clue: Clue, catalog: Catalog) -> Gpu | None:
    if "capability" not in clue.facts:
        return _named(clue.facts["gpu"], catalog)
    digits = re.sub(r"\D", "", clue.facts["capability"])
    stated = gpu_of_capability(Capability(int(digits[:-1]), int(digits[-1])), catalog)
    try:
        named = _named(clue.facts.get("gpu", ""), catalog)
    except AmbiguousGpuError:
        named = None
    if stated and not (named and named.capability == stated.capability):
        # What the driver said of the device is surer than any table of names.
        return stated._replace(name=" ".join(clue.facts.get("gpu", stated.name).split()))
    return named


def _named(text: str, catalog: Catalog) -> Gpu | None:
    """The longest start of `text` that is a name: where line breaks were lost, other words follow it."""
    words = re.sub(r"(?i)^rt ?(?=\d)", "RTX ", text.partition("  ")[0]).split()[:_MOST_WORDS]
    if cut := next((place for place, word in enumerate(words, 1) if word.endswith("...")), None):
        return match_gpu(" ".join(words[:cut]), catalog)
    for count in range(len(words), 0, -1):
        name = " ".join(words[:count]).rstrip(".(")
        if gpu := match_gpu(name, catalog) or match_gpu(
            re.sub(r"(?<=\d{4})s$|(?<=\d)(?:Nvidia|GPU)$", "", name), catalog
        ):
            return gpu
    return None
