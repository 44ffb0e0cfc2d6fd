"""Measure files in parallel and cache each result, so that an interrupted harvest resumes."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from cudaplan.binaries import BinaryError
from cudaplan_service.harvest.measure import Measurement, measure
from cudaplan_service.harvest.report import Remark
from cudaplan_service.harvest.store import replace_file
from cudaplan_service.harvest.transport import RefusedError, Transport, UnreachableError, public

# Raise this when a measurement's meaning changes, so that cached ones are not used.
_CACHE_VERSION = 1
_MOST_CONNECTION_FAILURES = 3


@dataclass(frozen=True, kw_only=True)
class PublishedFile:
    """A published file."""

    project: str
    filename: str
    url: str
    sha256: str = ""
    released: str = ""
    """The upload date, where the index states it."""
    requires_python: str = ""


class Measurements:
    def __init__(self, transport: Transport, cache: Path, *, jobs: int, again: bool) -> None:
        self.transport = transport
        self.cache = cache
        self.jobs = jobs
        self.again = again
        self.fetched: set[PublishedFile] = set()
        self.failed: list[Remark] = []

    def measure(self, packages: Iterable[PublishedFile]) -> dict[PublishedFile, Measurement]:
        def method(file: IO[bytes], package: PublishedFile) -> Any:
            return dataclasses.asdict(measure(file, package.filename, package.project))

        return {package: Measurement(**data) for package, data in self.run("build", method, packages).items()}

    def run(
        self,
        kind: str,
        method: Callable[[IO[bytes], PublishedFile], Any],
        packages: Iterable[PublishedFile],
        *,
        part: str = "",
        counted: bool = True,
    ) -> dict[PublishedFile, Any]:
        """Apply `method` to each file that has no cached result. A file that fails is left out, and noted.

        `part` tells the progress report what is read. A look at a small part of a file
        that is measured otherwise is not `counted` in `fetched`.
        """
        wanted = list(dict.fromkeys(packages))
        results = {package: data for package in wanted if (data := self._cached(kind, package)) is not None}
        missing = [package for package in wanted if package not in results]
        unreachable = 0
        with ThreadPoolExecutor(self.jobs) as pool:
            futures = {pool.submit(self._apply, kind, method, package): package for package in missing}
            try:
                for count, future in enumerate(as_completed(futures), 1):
                    package = futures[future]
                    try:
                        results[package] = future.result()
                        self.fetched.update([package] * counted)
                        unreachable, outcome = 0, "read"
                    except (BinaryError, RefusedError, UnreachableError) as error:
                        unreachable += isinstance(error, UnreachableError)
                        if unreachable >= _MOST_CONNECTION_FAILURES:
                            raise
                        reason = error.reason if isinstance(error, BinaryError) else str(error)
                        self.failed.append(Remark(subject=package.filename, message=reason))
                        outcome = "failed"
                    self.transport.progress(f"[{count}/{len(missing)}] {outcome} {part}{package.filename}")
            except BaseException:
                self.transport.stopped.set()
                pool.shutdown(cancel_futures=True)
                raise
        return {package: results[package] for package in wanted if package in results}

    def is_cached(self, kind: str, package: PublishedFile) -> bool:
        return not self.again and self._path(kind, package).exists()

    def _apply(
        self, kind: str, method: Callable[[IO[bytes], PublishedFile], Any], package: PublishedFile
    ) -> Any:
        with self.transport.open(package.url, package.sha256) as file:
            data = method(file, package)
        replace_file(self._path(kind, package), json.dumps({"filename": package.filename, "data": data}))
        return data

    def _cached(self, kind: str, package: PublishedFile) -> Any:
        try:
            return None if self.again else json.loads(self._path(kind, package).read_bytes())["data"]
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def _path(self, kind: str, package: PublishedFile) -> Path:
        # Indexes never change a published file, so its address will do where no digest is listed.
        identity = f"{_CACHE_VERSION} {kind} {package.sha256 or public(package.url)}"
        return self.cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
