"""Match a name to products by whole tokens, in any order and never by substring."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, shown
from cudaplan.model.hardware import Capability, Gpu

_TOKEN = re.compile(r"\d+(?=ti\b)|[^\W_]+")
_MEMORY = re.compile(r"\d{1,3}gi?b?")
# People say these of any card for servers or workstations, but of no GeForce or Jetson.
_PROFESSIONAL = frozenset(("tesla", "quadro"))


class AmbiguousGpuError(InputError):
    """The name fits GPUs of more than one compute capability."""

    capabilities: tuple[Capability, ...] = ()


class _Entry(NamedTuple):
    gpu: Gpu
    tokens: frozenset[str]
    context: frozenset[str]
    """Its architecture and chip, which a name may add."""


def one_gpu(text: str, found: list[Gpu]) -> Gpu | None:
    """The GPU that all of `found` agree on, under the part of the name that they share."""
    if not found:
        return None
    found = sorted(set(found), key=lambda gpu: (len(gpu.name), gpu.name, gpu.capability))
    examples = {gpu.capability: gpu for gpu in reversed(found)}
    if len(examples) > 1:
        fits = "; ".join(f"{gpu.name} is {capability}" for capability, gpu in sorted(examples.items()))
        names = [gpu.name for _, gpu in sorted(examples.items())]
        if len({name.removeprefix("NVIDIA ") for name in names}) < len(names):
            names = [capability.sm for capability in sorted(examples)]
        error = AmbiguousGpuError(
            f"{shown(text)} fits more than one compute capability: {fits}. "
            "Give the full name, the capability or the PCI id.",
            field="gpus",
            candidates=names,
        )
        error.capabilities = tuple(sorted(examples))
        raise error
    if len(found) == 1:
        return found[0]
    shared = set.intersection(*(set(_TOKEN.findall(gpu.name.lower())) for gpu in found)) | {"nvidia", "tesla"}
    words = [word for word in re.split(r"[ -]", found[0].name) if shared >= set(_TOKEN.findall(word.lower()))]
    says_enough = any(map(str.isdigit, "".join(words))) or " ".join(words).lower() == text.lower()
    name = " ".join(words) if says_enough else found[0].name
    machines = {gpu.machine for gpu in found}
    return Gpu(name, found[0].capability, machines.pop() if len(machines) == 1 else None)


class NameIndex:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.role = {row.word: row.role for row in catalog.name_words}
        self._names = [(row.name.lower(), row) for row in catalog.gpus]
        spelled = [name for name, _ in self._names] + [row.alias.lower() for row in catalog.aliases]
        self.vocabulary = set(_TOKEN.findall(" ".join(spelled))) | self.role.keys()
        self._aliases = [(self._telling(self._words(row.alias.lower())), row.gpu) for row in catalog.aliases]

    def named(self, name: str) -> list[Gpu]:
        return [Gpu(row.name, row.capability, row.machine) for row in self.catalog.gpus if row.name == name]

    def is_other_vendor(self, name: str) -> bool:
        words = self._tokens(name) | set(re.findall(r"[a-z]+", name))
        return any(self.role.get(word) == "other-vendor" for word in words)

    def is_padding(self, text: str) -> bool:
        """Whether the text is only words that go with any GPU, as in `NVIDIA GPU` or `24 GB VRAM`."""
        return not re.search(r"[^\w\s:=()-]", text) and all(map(_MEMORY.fullmatch, self._tokens(text)))

    def leads(self, word: str) -> bool:
        """Whether the word may start a name, and so belongs to the one after it rather than the one before."""
        return self.role.get(word) in ("series", "model") or word in _PROFESSIONAL

    def products(self, name: str) -> list[Gpu]:
        """The products that `name` can mean: those that it names in full, else those that it names in part."""
        if name.endswith("..."):
            return self._truncated(name[:-3])
        words = self._spelled_out(name)
        tokens = set(words)
        # A model that is named twice is two GPUs, as in `Titan RTX Titan V`.
        twice = {token for token in tokens if words.count(token) > 1 and self._is_model(token)}
        telling = self._telling(tokens)
        if aliased := [gpu for alias, gpu in self._aliases if alias == telling and not twice]:
            return [gpu for product in aliased for gpu in self.named(product)]
        entries = [
            entry
            for token in tokens
            for entry in self._with_model(token)
            if all(entry.gpu.name.lower().count(word) > 1 for word in twice)
        ]
        if exact := [entry.gpu for entry in entries if entry.tokens - {"geforce"} == tokens - {"geforce"}]:
            return exact
        if "laptop" in tokens:
            # An old laptop part is the desktop's number with an M, and may be of another capability.
            for number in filter(str.isdigit, tokens):
                entries += [e._replace(tokens=e.tokens | {number}) for e in self._with_model(f"{number}m")]
        details = {token for token in tokens if self._is_detail(token)}
        series = {token for token in tokens if self.role.get(token) == "series"}
        core = tokens - details - series
        # People mix up GTX and RTX, or leave them out; a GeForce's number is unique without.
        # But `RTX 580` is more likely an RX 580 or an RTX 5080 than a GTX 580.
        by_number = any(token.isdigit() and (len(token) > 3 or "rtx" not in series) for token in core)
        fitting = [
            entry
            for entry in entries
            if core <= entry.tokens | entry.context
            and (series - {"geforce"} <= entry.tokens or (by_number and self._is_numbered_geforce(entry)))
            and (series or not (tokens & _PROFESSIONAL and entry.tokens & {"geforce", "jetson"}))
        ]
        for detail in sorted(details | (series & {"geforce"})):
            fitting = [entry for entry in fitting if detail in entry.tokens] or fitting
        whole = [
            entry
            for entry in fitting
            if self._is_numbered_geforce(entry)
            and all(t in tokens or self.role.get(t) == "series" for t in entry.tokens)
        ]
        return [entry.gpu for entry in (whole if whole and "laptop" not in tokens else fitting)]

    def virtual(self, name: str) -> list[Gpu]:
        """A vGPU: a stem, and a profile such as `-4Q` or `-1-5CME`."""
        match = re.fullmatch(r"(.+?)(?:[-_]\d)?[-_]\d{1,3}(?:[abcq](?:me|gfx)?)?", name)
        if not match:
            return []
        stem = self._tokens(match[1]) - {"grid"}
        return [
            Gpu(row.stem + name[match.end(1) :].upper(), row.capability, row.machine)
            for row in self.catalog.vgpus
            if self._tokens(row.stem.lower()) - {"grid"} == stem
        ]

    def by_family(self, name: str) -> list[Gpu]:
        """A chip or an architecture, named alone."""
        tokens = self._tokens(name)
        chips = {row.capability for row in self.catalog.gpus if {row.chip.lower()} == tokens}
        return [
            Gpu(row.capability.sm, row.capability)
            for row in self.catalog.capabilities
            if row.capability in chips or (tokens and tokens <= set(row.architecture.lower().split()))
        ]

    def similar(self, name: str) -> list[str]:
        """Empty where no product's name is like it."""
        from difflib import get_close_matches

        brands = re.compile(r"nvidia |geforce |tesla ")
        spelled = {brands.sub("", lowered): row.name for lowered, row in self._names}
        return [spelled[short] for short in get_close_matches(brands.sub("", name[:100]), spelled, 5, 0.5)]

    def _with_model(self, token: str) -> list[_Entry]:
        """The products whose model this token is: the first number in the name, or a word such as `titan`."""
        if token not in self.vocabulary or not self._is_model(token):
            return []
        entries = []
        for name, row in self._names:
            if token in name:
                tokens = self._words(name)
                is_model = token in tokens and (
                    token in self.role or token == next(filter(self._is_number, tokens))
                )
                if is_model:
                    architecture = self.catalog.architecture[row.capability].architecture
                    context = frozenset((*architecture.lower().split(), row.chip.lower()))
                    entries.append(
                        _Entry(Gpu(row.name, row.capability, row.machine), frozenset(tokens), context)
                    )
        return entries

    def _is_model(self, token: str) -> bool:
        return self.role.get(token) == "model" or self._is_number(token)

    def _is_number(self, token: str) -> bool:
        return not token.isalpha() and not self._is_detail(token) and token not in self.role

    def _is_detail(self, token: str) -> bool:
        return self.role.get(token) in ("detail", "laptop") or bool(_MEMORY.fullmatch(token))

    def _is_numbered_geforce(self, entry: _Entry) -> bool:
        return "geforce" in entry.tokens and any(map(self._is_number, entry.tokens))

    def _telling(self, tokens: Iterable[str]) -> set[str]:
        """What an alias is compared by: all but the series, the brand and the memory."""
        named = (t for t in tokens if self.role.get(t) != "series" and not _MEMORY.fullmatch(t))
        return set(named) - _PROFESSIONAL

    def _words(self, name: str) -> list[str]:
        """The tokens of a name that is spelled right, in order and with one word for a laptop."""
        words = _TOKEN.findall(name.replace("max-q", "maxq"))
        return ["laptop" if role == "laptop" else w for w in words if (role := self.role.get(w)) != "noise"]

    def _tokens(self, name: str) -> set[str]:
        return set(self._spelled_out(name))

    def _spelled_out(self, name: str) -> list[str]:
        """The tokens of a name whose spaces may be missing or misplaced."""
        name = re.sub(
            r"(?<=\d) gi?b\b|\b(?:[a-z]|mx)[ _-]\d\d+\b|\d{3}[ _-]mx?\b|max[ _-]q", self._rejoined, name
        )
        parts = (part for token in _TOKEN.findall(name) for part in self._unglue(token) or [token])
        return self._words(" ".join(parts))

    def _rejoined(self, match: re.Match[str]) -> str:
        """`A 100`, `960 M`, `Max Q` and the end of `80 GB` as one token each."""
        joined = "".join(filter(str.isalnum, match[0]))
        return "gb" if joined in ("gb", "gib") else joined if joined in self.vocabulary else match[0]

    def _unglue(self, token: str, parts: int = 4) -> list[str]:
        """Split `rtx4090` or `5090d` into known tokens, but never inside a number; empty where that fails."""
        if token in self.vocabulary or _MEMORY.fullmatch(token):
            return [token]
        for cut in range(min(len(token) - 1, 12), 1, -1) if parts > 1 else ():
            head, tail = token[:cut], token[cut:]
            if head not in self.vocabulary or (head[-1].isdigit() and tail[0].isdigit()):
                continue
            if (not head.isalpha() or head in self.role) and (rest := self._unglue(tail, parts - 1)):
                return [head, *rest]
        return []

    def _truncated(self, start: str) -> list[Gpu]:
        """nvidia-smi's table cuts long names short."""
        start = start.removeprefix("nvidia").lstrip()
        return [
            Gpu(row.name, row.capability, row.machine)
            for name, row in self._names
            if start and name.removeprefix("nvidia ").startswith(start)
        ]


@lru_cache(maxsize=8)
def name_index(catalog: Catalog) -> NameIndex:
    return NameIndex(catalog)
