"""Which catalogued builds of torch the text may mean. People rarely say, so there are often several."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.diagnosis.clues import TRUST, Clue, Clues
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import matches, parse_cuda

NO_CUDA_ON_PYPI = "pip takes torch from PyPI, whose wheel for this platform has no CUDA."


class Torch(NamedTuple):
    stated: Stack
    """The stack with only what the text states of torch."""
    wanted: SpecifierSet | None
    catalog: Catalog
    likely: tuple[Build, ...] = ()
    possible: tuple[Build, ...] = ()
    """The likely ones, and those that only an assumption rules out."""
    assumed: tuple[tuple[str, str], ...] = ()
    clues: tuple[Clue, ...] = ()
    conda: bool = False
    from_pypi: bool = False
    """Whether pip is said to have installed it, or lists it, with no index in sight."""
    guessed: bool = False
    """Whether `likely` rests on a CUDA version that may as well be the driver's or the toolkit's."""
    absent: str | None = None
    """Why what the text asks for cannot be installed."""
    is_to_install: bool = False
    """Whether a file or a command asks for it. If not, it is there already."""

    def stacks(self, builds: Iterable[Build]) -> list[Stack]:
        """A stack for each build that the rules could tell from the others. What the text states wins."""
        distinct = {}
        for build in builds:
            stack = self.stated.adding(Component.of(self.catalog.artifact(build)))
            if self.stated.torch_build.targets:
                stack = stack.with_torch(targets=self.stated.torch_build.targets, reference=None)
            distinct[build.torch, build.cuda, build.source, stack.torch_build.targets] = stack
        return list(distinct.values())


def find_torch(clues: Clues, stack: Stack, some_cuda: Version | None, catalog: Catalog) -> Torch:
    failing = clues.best("torch", lambda clue: clue.facts.get("role") != "works") or clues.best("torch")
    clue = max(
        filter(None, (failing, clues.best("range"))),
        # A pin says more than a range does, in whichever file it stands.
        key=lambda clue: (clue.rank == "given", "torch" in clue.facts, TRUST[clue.rank]),
        default=None,
    )
    facts = clue.facts if clue else {}
    version = facts.get("torch")
    # A local version or a source speaks only for the release that it was stated with.
    alike = [
        other for other in clues.all("torch") if version and _same_release(other.facts["torch"], version)
    ]
    version = max((other.facts["torch"] for other in alike), key=len, default=version)
    alike = [*filter(None, [clue]), *alike]
    variant = max(
        (
            other
            for name in ("cuda", "cpu")
            for other in clues.all(name)
            if other in alike or "torch" not in other.facts
        ),
        key=lambda other: (TRUST[other.rank], other is clue, clues.order(other.place)),
        default=None,
    )
    source = _source(alike, clues)
    installs = any("installs" in other.facts for other in alike) or _is_in_file(clue)
    variant = variant or _implied_variant(clues, source, clue)
    said = _variant_text(variant)
    cuda = parse_cuda(said) if said and said != "cpu" else None
    custom = any("custom" in other.facts for other in alike)
    wanted = _specifier(version, facts.get("range"))
    stated = stack.with_torch(
        version=Version(version) if version else None,
        cuda=cuda,
        cpu_only=said == "cpu",
        targets=_targets(clues.value("targets")),
    )
    shown = tuple(filter(None, (clue, variant, clues.best("targets"))))
    conda = source not in (None, "pypi") or clues.value("installer") == "conda"
    by_pip = source == "pypi" or bool(clues.best("unpinned"))
    sees_gpu = clues.best("sees_gpu")
    from_pypi = by_pip and not (variant or conda or custom or sees_gpu or clues.best("other_index"))
    torch = Torch(stated, wanted, catalog, clues=shown, conda=conda, from_pypi=from_pypi)
    if (
        wanted
        and not stated.torch_build.cpu_only
        and not custom
        and not clues.best("foreign", lambda c: c.rank != "prose")
    ):
        plain = installs and source == "pypi" and not variant and not clues.best("other_index")
        torch = _with_builds(torch, source, plain, some_cuda, catalog)
        if torch.stated.torch_build.cpu_only and sees_gpu:
            torch = Torch(stated, wanted, catalog, clues=shown, conda=conda)
        if installs and not torch.absent:
            torch = torch._replace(absent=_absent(torch, source, catalog))
    if (
        not clue
        and not variant
        and stack.os == "windows"
        and clues.best("unpinned")
        and not (conda or sees_gpu)
    ):
        torch = torch._replace(stated=stated.with_torch(cpu_only=True))
        torch = _assume(torch, "cpu_only", NO_CUDA_ON_PYPI)
    if any("nightly" in other.facts for other in alike) and torch.likely and not stated.torch_build.targets:
        torch = _assume(torch, "targets", "A nightly is taken to hold what its release does.")
    if not torch.possible and not stated.torch_build.targets and (span := clues.value("span")):
        lowest, highest = map(Capability.parse, re.findall(r"[\d.]+", span))
        inside = tuple(Target(False, known) for known in catalog.architecture if lowest <= known <= highest)
        torch = torch._replace(stated=stated.with_torch(targets=inside or None))
        torch = _assume(torch, "targets", "torch's warning gives only the lowest and the highest.")
    return torch._replace(is_to_install=installs or bool(clue and clue.rank == "given"))


def whose(cuda: Version, owner: str) -> str:
    return f"The text does not say whose CUDA {cuda} is; it is taken as {owner}'s."


def _assume(torch: Torch, field: str, why: str) -> Torch:
    return torch._replace(assumed=(*torch.assumed, (field, why)))


def _same_release(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _is_in_file(clue: Clue | None) -> bool:
    return bool(clue and clue.place and clue.place.document.kind)


def _source(alike: list[Clue], clues: Clues) -> str | None:
    """`pypi` stands for any wheel, and `conda` for any channel."""
    source = next((clue.facts["source"] for clue in alike if "source" in clue.facts), None)
    if source != "conda":
        return source
    if any("forge_build" in clue.facts for clue in alike):
        return "conda-forge"
    return (
        "pytorch-channel"
        if clues.value("channel") or any("channel_build" in c.facts for c in alike)
        else source
    )


def _implied_variant(clues: Clues, source: str | None, torch: Clue | None) -> Clue | None:
    """What stands beside a torch with no local version: its index, or the CUDA packages that it pulled in."""
    if torch and torch.facts.get("index") == "pypi":
        return None
    names = (
        ("wheel_cuda", "index")
        if source == "pypi"
        else ("conda_cuda",)
        if source
        else ("index", "conda_cuda")
    )
    return next(filter(None, (clues.best(name) for name in names)), None)


def _variant_text(clue: Clue | None) -> str | None:
    if clue is None or "cpu" in clue.facts:
        return "cpu" if clue else None
    return next(
        clue.facts[name] for name in ("cuda", "wheel_cuda", "index", "conda_cuda") if name in clue.facts
    )


def _specifier(version: str | None, bounds: str | None) -> SpecifierSet | None:
    if version:
        return SpecifierSet(f"=={version}" if version.count(".") > 1 else f"=={version}.*")
    try:
        return SpecifierSet(bounds) if bounds else None
    except InvalidSpecifier:
        return None


def _targets(text: str | None) -> tuple[Target, ...] | None:
    spelled = re.findall(r"(?<!arch=)(?:sm|compute)_\d{2,3}(?:[af](?![a-z]))?", text or "")
    return tuple(sorted(set(map(Target.parse, spelled)))) or None


def _with_builds(
    torch: Torch, source: str | None, plain: bool, some_cuda: Version | None, catalog: Catalog
) -> Torch:
    """`plain`: it is installed by pip with no index named, so it is PyPI's."""
    stated = torch.stated
    released = [
        b for release, builds in catalog.releases.items() if matches(torch.wanted, release) for b in builds
    ]
    here = [b for b in released if (b.os, b.machine) == (stated.os or "linux", stated.machine or "x86_64")]
    possible = [b for b in here if stated.cuda in (None, b.cuda)]
    has_local = any(
        clue.facts.get("cuda", "").startswith("cu") or "index" in clue.facts for clue in torch.clues
    )
    if has_local or plain:
        possible = [b for b in possible if catalog.source[b.source].kind == "wheel"]
    elif source not in (None, "pypi"):
        possible = [b for b in possible if source in (b.source, catalog.source[b.source].kind)]
    if stated.torch is None:
        # The installer takes the newest release that it finds for this Python.
        offered = released if plain else possible
        python = stated.python
        fitting = [b.torch for b in offered if not python or python in catalog.artifact(b).pythons]
        if not fitting:
            return torch
        possible = [b for b in possible if b.torch == max(fitting)]
        torch = torch._replace(stated=stated.with_torch(version=max(fitting)))
        torch = _assume(torch, "torch", "torch is not pinned, so the installer takes the newest that fits.")
    elif plain or _is_in_file(torch.clues[0]):
        possible = [b for b in possible if b.torch == max(other.torch for other in possible)]
    likely = possible

    def prefer(holds: Callable[[Build], bool], field: str, why: str) -> bool:
        nonlocal likely, torch
        kept = [build for build in likely if holds(build)]
        if kept and len(kept) < len(likely):
            likely, torch = kept, _assume(torch, field, why) if why else torch
        return bool(kept)

    if stated.torch_build.targets and prefer(
        lambda b: set(b.targets) == set(stated.torch_build.targets or ()), "cuda", ""
    ):
        possible = likely
    elif source == "pypi" and not stated.cuda:
        why = "" if plain else "A version with no local part is taken to be PyPI's wheel."
        if prefer(lambda b: b.source == "pypi", "cuda", why):
            possible = likely if plain and _is_in_file(torch.clues[0]) else possible
        elif plain and any(b.source == "pypi" for b in released):
            torch = torch._replace(stated=torch.stated.with_torch(cpu_only=True))
            return _assume(torch, "cpu_only", NO_CUDA_ON_PYPI)
    if some_cuda and not stated.cuda:
        torch = torch._replace(guessed=likely is possible)
        prefer(lambda b: b.cuda == some_cuda, "cuda", whose(some_cuda, "torch"))
    ordered = sorted(
        possible, key=lambda b: (b not in likely, b.source != "pypi", -catalog.source[b.source].rank)
    )
    return torch._replace(likely=tuple(ordered[: len(likely)]), possible=tuple(ordered))


def _absent(torch: Torch, source: str | None, catalog: Catalog) -> str | None:
    stated = torch.stated
    if stated.torch_build.cpu_only or stated.torch not in catalog.releases:
        return None
    if (
        not torch.possible
        and stated.cuda
        and source == "pypi"
        and any(name in clue.facts for clue in torch.clues for name in ("cuda", "index"))
    ):
        offered = sorted(
            {build.cuda for build in catalog.releases[stated.torch] if build.os == (stated.os or "linux")}
        )
        return f"torch {stated.torch} has no wheel for CUDA {stated.cuda}, only for {', '.join(map(str, offered))}."
    return None
