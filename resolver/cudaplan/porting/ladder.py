"""The builds of torch to try for a project, the smallest change first."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from cudaplan.model.answer import Request
from cudaplan.model.versions import matches
from cudaplan.porting.installation import Installation, offered_builds, torch_indexes
from cudaplan.porting.probes import Probes
from cudaplan.projects.selection import Selection, local_of, pin_of


class Step(NamedTuple):
    request: Request
    """It names torch's release and source, and no packages."""
    may_move: bool
    """Whether other packages' pins may move with it."""
    is_as_written: bool = False
    """Whether it is the very build that the files install."""


def own_release(selection: Selection, written: Installation, as_of: str | None) -> Version:
    """The release that the files install; with `as_of`, the one that they would have installed on that day."""
    catalog, allowed = selection.catalog, selection.allowed("torch")
    dated = [
        b.torch for b in catalog.builds if as_of and "" < b.released <= as_of and matches(allowed, b.torch)
    ]
    pin = pin_of(allowed)
    today = written.torch or (Version(pin) if pin else max(catalog.releases))
    return min(today, max(dated, default=today))


class Ladder:
    def __init__(self, probes: Probes, written: Installation, own: Version) -> None:
        self.probes, self.written, self.own = probes, written, own
        self.selection, self.catalog = probes.selection, probes.catalog

    def steps(self) -> Iterator[Step]:
        """First the releases that the files allow, with every pin kept: as the files' own sources hold them, then
        any build. Then the same with pins moved. Then the other releases, and last of all other channels.
        """
        if not self.selection.torch:
            yield from (Step(self.probes.anything(), may_move, True) for may_move in (False, True))
            return
        releases = self._by_distance()
        inside = [release for release in releases if matches(self.selection.allowed("torch"), release)]
        offered, sources = offered_builds(self.selection), self._sources()
        for may_move in (False, True):
            for release in inside:
                if request := self.probes.of_build(offered.get(release)):
                    yield Step(request, may_move, offered[release] == self.written.build)
            yield from self._builds(inside, sources, may_move)
        outside = [release for release in releases if release not in inside]
        if "pypi" in sources and not self._can_name_an_index():
            yield from self._builds([release for release in outside if release > self.own], ["pypi"], True)
        yield from self._builds(outside, sources, True)
        if self.selection.torch.syntax == "conda" and not self.probes.packages.prebuilt:
            others = [name for name in self.probes.question.sources if name not in sources]
            yield from self._builds(releases, others, True)

    def _by_distance(self) -> list[Version]:
        """Later series come before earlier ones, which lack what the code may use. Within one, the last patch is first."""
        series = sorted({release.release[:2] for release in self.catalog.releases})
        start = sum(earlier < self.own.release[:2] for earlier in series)
        releases = (it for it in reversed(self.catalog.releases) if matches(self.probes.question.torch, it))
        steps = {release: series.index(release.release[:2]) - start for release in releases}
        return sorted(steps, key=lambda it: (it != self.own, steps[it] < 0, abs(steps[it])))

    def _builds(self, releases: list[Version], sources: list[str], may_move: bool) -> Iterator[Step]:
        """Of one source's builds, that for the CUDA which the files name comes first; then the resolver chooses."""
        torch = self.selection.entry("torch")
        local = local_of(torch) if torch else ""
        for release in releases:
            request = replace(self.probes.base, torch=f"=={release}")
            for source in sources if self.probes.probe(request) else ():
                place = (source, *self.selection.platform[:2])
                builds = [b for b in self.catalog.releases[release] if (b.source, b.os, b.machine) == place]
                # A wheel with no local version can be told from PyPI's only by its address.
                nameable = (b for b in builds if b.local or b.conda_build or source == "pypi")
                usable = [build for build in nameable if self.probes.of_build(build)]
                for group in filter(None, ([b for b in usable if local and b.local == local], usable)):
                    others = ",".join(f"!={build.cuda}" for build in builds if build not in group)
                    yield Step(replace(request, cuda=others or None, sources=(source,)), may_move)

    def _sources(self) -> list[str]:
        """The kind that the files use comes first."""
        torch, packages = self.selection.torch, self.probes.packages
        assert torch
        usable = [self.catalog.source[name] for name in self.probes.question.sources]
        wheels = [source.name for source in usable if source.kind == "wheel"]
        if torch.syntax != "conda":
            uses_index = bool(torch_indexes(self.selection)) or local_of(torch).startswith("cu")
            return sorted(wheels, key=lambda name: (name == "pypi") == uses_index)
        wheels.sort(key=lambda name: name != "pypi")
        if packages.prebuilt:
            return wheels
        # A wheel brings its own libraries, so it disturbs an old environment less than another channel's torch.
        # But conda's torch is there before pip builds anything, and conda's other packages can use it.
        keeps_conda = "extensions" in self.probes.base.needs or bool(packages.stranded)
        own = self.written.build.source if self.written.build else self._first_channel()
        channels = sorted((it.name for it in usable if it.kind == "conda"), key=lambda name: name != own)
        near = [name for name in channels if name == own or keeps_conda]
        return [*near, *wheels]

    def _first_channel(self) -> str | None:
        assert self.selection.torch
        listed = (index.url for index in self.selection.project.indexes if index.role == "channel")
        by_address = {row.address: row.name for row in self.catalog.sources if row.kind == "conda"}
        channels = (self.selection.torch.channel, *listed)
        return next((by_address[channel] for channel in channels if channel in by_address), None)

    def _can_name_an_index(self) -> bool:
        """pip reads no index from a pyproject.toml."""
        assert self.selection.torch
        file = self.selection.project.file(self.selection.torch.place.file)
        return file.format != "pyproject.toml" or file.tool != "pip"
