"""Find the one GPU that a name means, whatever a tool has put around it."""

import re
import unicodedata
from functools import lru_cache

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, nearest, shown
from cudaplan.model.hardware import Capability, Gpu
from cudaplan.request.names.clouds import instances, instances_like, split_provider
from cudaplan.request.names.index import NameIndex, name_index, one_gpu

MAX_NAME_LENGTH = 200

# What tools put around a name: labels, counts, UUIDs, sockets, PCI revisions and MIG profiles.
_WRAPPING = (
    r"^(?:[a-z0-9.]+/[a-z.-]*(?:product|accelerator|gpu-name|instance-type)\s*[=:]"
    r"|(?:--)?gres[=/]gpu[:/]|gpu\s*\d+\s*:|gpu:|gpu_\d{1,2}x_)\s*"
    r"|\((?:uuid:|s:|idx:|rev )[^)]*\)|\((?:r|tm)\)"
    r"|(?<![a-z0-9])(?:\d+c\.)?\d+g\.\d+gb(?:[+.-](?:me|gfx)(?:\.all)?)?(?![a-z0-9])"
    r"|^[1-9]\d{0,2}\s*[x*](?:\s+|(?=[a-z]\d|[a-z]{2}|\d{3}))"
    r"|(?:\s[x*]|\*)\s*\d{1,3}$(?<!tegra x\d)|(?<=\d)x\d{1,2}$"
    r"|(?<=\S )[(\[](?:[x*] ?\d{1,3}|\d{1,3} ?(?:x|gpus?|cards?|pcs)?)[)\]]$|(?<=\w)\((?:x\d{1,3}|\d{1,3}x)\)$"
    r"|(?<!10de)[:=]\d{1,3}(?=\(|$)"
)
_CAPABILITY = (
    r"(?:(?:compute[ _])?capability[ :=]*|cc[ :=_]*)?"
    r"\(?(?:(?:(?:sm|compute)[ _]?)?(\d\d?)(?:\.|, ?)(\d)|(?:sm|compute)[ _-]?(\d\d?)(\d))[af]?(?:\+ptx)?\)?"
)


def find_gpu(text: str, catalog: Catalog) -> Gpu:
    """The GPU that `text` names. Raises InputError, with candidates, rather than guess."""
    if len(text) > MAX_NAME_LENGTH:
        raise InputError(f"The GPU name {shown(text)} is over {MAX_NAME_LENGTH} characters.", field="gpus")
    if gpu := match_gpu(text, catalog):
        return gpu
    index, name = name_index(catalog), _bare(text)
    if index.is_other_vendor(name):
        raise InputError(f"{shown(text)} is not an NVIDIA GPU; cudaplan plans only for CUDA.", field="gpus")
    if re.fullmatch(r"[\d.]{1,4}|(?:sm|compute)_?\w+", name) and not re.fullmatch(r"\d{4}", name):
        known = [str(row.capability) for row in catalog.capabilities]
        message = f"{shown(text)} is not a known GPU or compute capability (written as 8.6 or sm_86)."
        raise InputError(message, field="gpus", candidates=nearest(name, known))
    raise InputError(
        f"{shown(text)} is not a known GPU. Give its name as nvidia-smi prints it, or its compute capability.",
        field="gpus",
        candidates=instances_like(name, index) or index.similar(name),
    )


@lru_cache(maxsize=4096)
def match_gpu(text: str, catalog: Catalog) -> Gpu | None:
    """Like `find_gpu`, but gives None for a text that names no GPU. An ambiguous name still raises."""
    index, name = name_index(catalog), _bare(text)
    if not name or len(text) > MAX_NAME_LENGTH:
        return None
    if match := re.fullmatch(_CAPABILITY, name):
        return gpu_of_capability(Capability(*map(int, filter(None, match.groups()))), catalog)
    return one_gpu(text, _fitting(name, index))


def _fitting(name: str, index: NameIndex) -> list[Gpu]:
    if "10de" in name or "0x" in name or "[" in name or "device" in name:
        from cudaplan.request.names.pci import on_the_bus

        if found := on_the_bus(name, index):
            return found
    provider, rest = split_provider(name, index)
    return (
        instances(provider, rest, index)
        or index.products(rest)
        or index.products(_respelled(rest))
        or index.virtual(rest)
        or index.by_family(rest)
    )


def _respelled(name: str) -> str:
    """Without a plural's `s`, and with the unit that `A100-80` leaves out."""
    return re.sub(
        r"(?<=\d|i)(?:'?s\b|([ _-](?:16|24|32|40|48|80|94|96|141))$)",
        lambda m: f"{m[1]}gb" if m[1] else "",
        name,
    )


def gpu_of_capability(capability: Capability, catalog: Catalog) -> Gpu | None:
    """A GPU known only by its capability; it implies a processor where every such product does."""
    known = catalog.architecture.get(capability)
    if known is None:
        return None
    machines = {product.machine for product in catalog.gpus if product.capability == known.capability}
    return Gpu(known.capability.sm, known.capability, machines.pop() if len(machines) == 1 else None)


def folded(text: str) -> str:
    """In lower case, with single spaces, plain forms of wide characters, and no trademark signs."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", re.sub("[®™]", " ", text)).replace("×", "x")
    return " ".join(text.casefold().split())


def _bare(text: str) -> str:
    name = " ".join(re.sub(_WRAPPING, " ", folded(text).strip("\"'")).split())
    # From the GTX 1050 on, laptop parts have no M in their names, but people add one.
    return re.sub(r"\b([1-5]0[5-9]0|16[56]0)m$", r"\1 laptop", name) if name.endswith("0m") else name
