"""Read a conda channel's listing, and solve against it."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from conda_package_streaming.package_streaming import zstd
from packaging.version import InvalidVersion, Version
from rattler import (
    BuildString,
    Channel,
    ChannelPriority,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    SparseRepoData,
    solve_with_sparse_repodata,
)
from rattler import Version as CondaVersion
from rattler.exceptions import SolverError

from cudaplan.model.hardware import Machine, Os
from cudaplan.model.versions import Python, parse_cuda
from cudaplan_service.harvest.measurements import PublishedFile
from cudaplan_service.harvest.transport import ForbiddenError, MissingError, RefusedError, Transport, public

SUBDIRS: dict[str, tuple[Os, Machine]] = {
    "linux-64": ("linux", "x86_64"),
    "linux-aarch64": ("linux", "aarch64"),
    "win-64": ("windows", "x86_64"),
}
CUDA_IN_BUILD = re.compile(r"cuda([0-9]{1,2}\.[0-9]|[0-9]{2,3})")


class UnsolvableError(Exception):
    """The message is the solver's reason, on one line."""


@dataclass(frozen=True)
class Listing:
    """What some channels offer for one platform. The first channel is the one that is harvested."""

    subdir: str
    indexes: Sequence[SparseRepoData]

    def records(self, name: str) -> list[RepoDataRecord]:
        return sorted(
            self.indexes[0].load_records(PackageName(name)), key=lambda record: record.file_name or ""
        )

    def solve(self, specs: Sequence[str], cuda: Version) -> dict[str, RepoDataRecord]:
        """Solve for an up-to-date machine with a driver for `cuda`."""
        system = (
            {"__win": "10"} if self.subdir == "win-64" else {"__unix": "0", "__linux": "6", "__glibc": "2.99"}
        )
        virtual = [
            GenericVirtualPackage(PackageName(name), CondaVersion(version), BuildString("0"))
            for name, version in (system | {"__cuda": f"{cuda.major}.99"}).items()
        ]
        solving = solve_with_sparse_repodata(
            [MatchSpec(spec) for spec in specs],
            self.indexes,
            virtual_packages=virtual,
            channel_priority=ChannelPriority.Disabled,
        )
        try:
            return {record.name.normalized: record for record in asyncio.run(solving)}
        except SolverError as error:
            missing = re.findall(r"([a-z_][\w.-]* [^\n]*?), for which no candidates were found", str(error))
            reason = f"the channel lacks {missing[0]}" if missing else "its dependencies conflict"
            raise UnsolvableError(reason) from None


def listings(transport: Transport, addresses: Sequence[str], subdirs: Sequence[str]) -> Iterator[Listing]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        refusals: dict[int, ForbiddenError] = {}
        readable: set[int] = set()

        def load(place: int, subdir: str) -> SparseRepoData | None:
            try:
                index = _load(transport, addresses[place], subdir, Path(scratch, f"{place}-{subdir}.json"))
            except ForbiddenError as error:
                # It means "no such platform" only if the channel serves another.
                refusals[place] = error
                transport.progress(f"passing over {error}")
                return None
            readable.update([place] if index else [])
            return index

        shared = [load(place, "noarch") for place in range(len(addresses))]
        found = False
        for subdir in subdirs:
            if own := load(0, subdir):
                found = True
                others = [load(place, subdir) for place in range(1, len(addresses))]
                for place in refusals.keys() - readable:
                    raise refusals[place]
                yield Listing(subdir, [own, *filter(None, others), *filter(None, shared)])
        if not found:
            missing = MissingError(f"{public(addresses[0])} has no repodata.json for {' or '.join(subdirs)}")
            raise refusals.get(0, missing)


def _load(transport: Transport, address: str, subdir: str, path: Path) -> SparseRepoData | None:
    base = f"{address.rstrip('/')}/"
    for name in ("repodata.json.zst", "repodata.json"):
        url = f"{base}{subdir}/{name}"
        try:
            with transport.open(url, whole=True) as file, path.open("wb") as copy:
                shutil.copyfileobj(zstd.open(file) if name.endswith(".zst") else file, copy, 1 << 20)
        except MissingError:
            continue
        except RefusedError:
            # The compressed listing is optional, and servers that lack it refuse it in several ways.
            if name.endswith(".zst"):
                continue
            raise
        except (zstd.ZstdError, EOFError):
            raise RefusedError(f"{public(url)} is corrupt") from None
        try:
            return SparseRepoData(Channel(base), subdir, path)
        except (OSError, ValueError):
            raise RefusedError(f"{public(url)} is not a channel's repodata") from None
    return None


def file_of(record: RepoDataRecord, project: str) -> PublishedFile:
    sha256 = record.sha256.hex() if record.sha256 else ""
    return PublishedFile(
        project=project, filename=record.file_name or "", url=record.url or "", sha256=sha256
    )


def version_of(record: RepoDataRecord) -> Version | None:
    try:
        return Version(str(record.version))
    except InvalidVersion:
        return None


def cuda_of(record: RepoDataRecord) -> Version | None:
    match = CUDA_IN_BUILD.search(str(record.build))
    try:
        return parse_cuda(match[1]) if match else None
    except ValueError:
        return None


def python_of(record: RepoDataRecord) -> Python | None:
    needs = sorted((need for need in record.depends if re.match(r"python(_abi)? ", need)), reverse=True)
    match = re.search(r"([23])\.([0-9]+)", needs[0]) if needs else None
    return Python(int(match[1]), int(match[2]), needs[0].endswith("t")) if match else None


def python_specs(python: Python) -> list[str]:
    return [f"python={python.number}", *["python_abi=*=*t"] * python.free_threaded]
