"""Tell the targets that a library supports from those that only some of its kernels have."""

from collections import Counter
from collections.abc import Mapping

from cudaplan.model.hardware import Target

Units = Mapping[frozenset[Target], int]
"""How many units (compiled source files) hold each set of targets."""


def general_targets(units: Units) -> tuple[Target, ...]:
    """The targets of the kernels that every GPU needs.

    Kernels for single GPUs may be the majority, as in vLLM, and a stray unit may hold targets that no other
    has. So of the sets in a tenth of the units, and in more than one, this takes the one that spans the most
    major capabilities, and then the commonest. The rule was fitted to the wheels that the facts cover.
    """
    total = sum(units.values())
    common = [targets for targets, count in units.items() if count > 1 and 10 * count >= total]
    if not common and (majority := majority_targets(units)):
        return majority

    def rank(targets: frozenset[Target]) -> tuple[int, int, list[Target]]:
        return len({target.capability.major for target in targets}), units[targets], sorted(targets)

    return tuple(sorted(max(common or units, key=rank, default=())))


def embedded_targets(section: Units, embedded: Units) -> tuple[Target, ...]:
    """Where most kernels lie among the constants, and have other targets than the rest: those."""
    if not section or sum(embedded.values()) <= sum(section.values()):
        return ()
    targets = general_targets(embedded)
    return () if targets == general_targets(section) else targets


def majority_targets(units: Units) -> tuple[Target, ...]:
    """Those in at least half of the units."""
    counts: Counter[Target] = Counter()
    for targets, count in units.items():
        counts.update(dict.fromkeys(targets, count))
    total = sum(units.values())
    return tuple(sorted(target for target, count in counts.items() if 2 * count >= total))
