"""Tell which installed package a file or a folder belongs to, from the `.dist-info` folders beside it."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from cudaplan.model.versions import normalised


class Distribution(NamedTuple):
    name: str
    """Normalised."""
    version: Version

    @staticmethod
    def of(folder: str) -> "Distribution | None":
        """From a name such as `vllm-0.8.5.dist-info`."""
        with suppress(InvalidVersion):
            if match := re.fullmatch(r"([^-]+)-([^-]+)\.dist-info", folder):
                return Distribution(normalised(match[1]), Version(match[2]))
        return None


class Owners:
    """Looks only for the `wanted` packages, and reads each one's RECORD once."""

    def __init__(self, wanted: Callable[[str], bool]) -> None:
        self._wanted = wanted
        self._sites: dict[Path, dict[str, Distribution]] = {}

    def of(self, path: str) -> Distribution | None:
        """The package that installed this file, or something in this folder."""
        place = Path(os.path.abspath(path))
        # An unpacked wheel has its own `.dist-info` inside.
        infos = list(place.glob("*.dist-info")) if place.is_dir() else []
        if infos:
            return Distribution.of(infos[0].name) if len(infos) == 1 else None
        owners = (self._files(site).get(place.relative_to(site).as_posix()) for site in place.parents)
        return next(filter(None, owners), None)

    def _files(self, site: Path) -> dict[str, Distribution]:
        if site not in self._sites:
            files = self._sites[site] = {}
            with suppress(OSError):
                for info in sorted(site.glob("*.dist-info")):
                    if (found := Distribution.of(info.name)) and self._wanted(found.name):
                        files |= dict.fromkeys(_recorded(info), found)
        return self._sites[site]


def _recorded(info: Path) -> set[str]:
    """A package's files, and the folders that hold them."""
    record = info / "RECORD"
    lines = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
    paths = {line.rsplit(",", 2)[0].strip('"') for line in lines}
    folders = {path.rpartition("/")[0] for path in paths}
    return paths | folders
