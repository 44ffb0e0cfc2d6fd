"""The exact minimum set cover.

A build serves a range of GPU generations and of drivers, so few different remainders ever come up,
and caching each one's best cover keeps the search small.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Generic, NamedTuple, TypeVar

Member = TypeVar("Member", bound=Hashable)
Rank = tuple[int, ...]


class Option(NamedTuple, Generic[Member]):
    members: frozenset[Member]
    rank: Rank
    """Lower is better."""


def minimum_cover(options: Sequence[Option[Member]], weights: Mapping[Member, int]) -> list[Option[Member]]:
    """The fewest options that hold every member which any option holds, the best rank first.

    Among equally small covers, the best worst rank wins, then the next worst, then the greatest total weight.
    """
    weight = {option: sum(weights[member] for member in option.members) for option in options}
    holders = {member: [option for option in options if member in option.members] for member in weights}
    rarest_first = sorted(filter(holders.get, holders), key=lambda member: len(holders[member]))

    def cost(chosen: tuple[Option[Member], ...]) -> tuple[int, list[Rank], int]:
        return len(chosen), sorted((o.rank for o in chosen), reverse=True), -sum(weight[o] for o in chosen)

    @cache
    def cover(remaining: frozenset[Member]) -> tuple[Option[Member], ...]:
        if not remaining:
            return ()
        # Some option must hold this member, so trying each of its holders misses no cover.
        member = next(member for member in rarest_first if member in remaining)
        return min(((option, *cover(remaining - option.members)) for option in holders[member]), key=cost)

    return sorted(cover(frozenset(rarest_first)), key=lambda option: option.rank)
