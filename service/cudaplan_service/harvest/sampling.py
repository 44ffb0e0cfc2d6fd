"""Choose which releases to read, so that every change is found without reading them all."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

Release = TypeVar("Release")


def midpoints(releases: Sequence[Release], read: Mapping[Release, object]) -> list[Release]:
    """The next to read: one in the middle of each gap whose two sides disagree."""
    return [gap[len(gap) // 2] for before, gap, after in gaps(releases, read) if read[before] != read[after]]


def gaps(
    releases: Sequence[Release], read: Collection[Release]
) -> Iterator[tuple[Release, Sequence[Release], Release]]:
    """Each run of unread releases, between the two that were read on either side."""
    places = [place for place, release in enumerate(releases) if release in read]
    for before, after in pairwise(places):
        if after - before > 1:
            yield releases[before], releases[before + 1 : after], releases[after]
