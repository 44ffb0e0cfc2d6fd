"""Measure the targets of each NVRTC that a source has. This alone, in a harvest, runs downloaded code."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from packaging.version import Version

from cudaplan.binaries import BinaryError
from cudaplan.binaries.archives import members, reading
from cudaplan.binaries.library import file_name
from cudaplan.catalog.records import Nvrtc
from cudaplan.errors import InputError
from cudaplan.model.hardware import Target
from cudaplan_service.harvest import channel, nvrtc_probe
from cudaplan_service.harvest.index import list_wheels
from cudaplan_service.harvest.measurements import PublishedFile
from cudaplan_service.harvest.scope import Scope
from cudaplan_service.processes import without_logins

_WHEELS = ("nvidia-cuda-nvrtc-cu11", "nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvrtc")
_CONDA_PACKAGES = ("cudatoolkit", "cuda-nvrtc")
_LIBRARY = re.compile(r"libnvrtc(-builtins)?(-[0-9a-f]+)?\.so[.0-9]*")
_PROBE_SECONDS = 600

Offer = tuple[Version, PublishedFile]


def require_linux() -> None:
    if sys.platform != "linux":
        raise InputError("NVRTC is measured by running it, which needs Linux", field="nvrtc")


def on_index(scope: Scope, address: str) -> list[Nvrtc]:
    def offers() -> Iterator[Offer]:
        # Old torch wheels carry NVRTCs that NVIDIA never published as wheels.
        bundled = {
            row.filename: row.cuda
            for row in scope.catalog.builds
            if row.source == scope.source and row.cuda < Version("11.2")
        }
        for project in ("torch", *_WHEELS):
            for wheel in list_wheels(scope.measurements.transport, address, project):
                version = bundled.get(wheel.package.filename) if project == "torch" else wheel.version
                if version and not version.is_prerelease and (wheel.os, wheel.machine) == _here():
                    yield version, wheel.package

    return _measure(scope, offers())


def on_channel(scope: Scope, addresses: Sequence[str]) -> list[Nvrtc]:
    subdirs = [name for name, place in channel.SUBDIRS.items() if place == _here()]
    return _measure(
        scope,
        (
            (version, channel.file_of(record, name))
            for listing in channel.listings(scope.measurements.transport, addresses[:1], subdirs)
            for name in _CONDA_PACKAGES
            for record in listing.records(name)
            if (version := channel.version_of(record))
        ),
    )


def _here() -> tuple[str, str]:
    return "linux", platform.machine()


def _measure(scope: Scope, offers: Iterator[Offer]) -> list[Nvrtc]:
    """The newest of each minor release, unless it was measured before."""
    known = {row.cuda.release[:2] for row in scope.catalog.nvrtc if row.evidence == "measured"}
    # A .conda file unpacks many times faster than a .tar.bz2.
    ranked = sorted(offers, key=lambda it: (it[1].filename.endswith(".conda"), it[0], it[1].filename))
    newest = {version.release[:2]: (version, package) for version, package in ranked}
    chosen = {
        package: version
        for minor, (version, package) in newest.items()
        if minor >= (7, 0) and (scope.measurements.again or minor not in known)
    }
    return [
        Nvrtc(
            cuda=Version(found["cuda"]),
            version=str(chosen[package]),
            targets=tuple(map(Target.parse, found["targets"])),
            reference=f"a kernel compiled for each target, with the library in {package.filename}",
            evidence="measured",
        )
        for package, found in scope.measurements.run("nvrtc", probe, chosen).items()
    ]


def probe(file: IO[bytes], package: PublishedFile) -> Any:
    """Unpack the library, and have it compile a kernel for every target in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        library = _unpack(file, package.filename, Path(folder))
        try:
            done = subprocess.run(
                [sys.executable, "-I", nvrtc_probe.__file__, library],
                env=without_logins(os.environ) | {"LD_LIBRARY_PATH": folder},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
            )
            found = json.loads(done.stdout)
        except subprocess.TimeoutExpired:
            raise BinaryError(package.filename, "its NVRTC did not answer in time") from None
        except ValueError:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].replace(folder, "")
            raise BinaryError(package.filename, f"its NVRTC does not run here: {reason}") from None
    if not found["targets"]:
        raise BinaryError(package.filename, "its NVRTC compiled for no target, so it does not work here")
    return found


def _unpack(file: IO[bytes], filename: str, folder: Path) -> Path:
    def wanted(name: str) -> bool:
        return bool(_LIBRARY.fullmatch(file_name(name))) and "/stubs/" not in name

    found: dict[bool, Path] = {}
    with reading(filename):
        for name, stream in members(file, filename, wanted):
            path = folder / file_name(name)
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy, 1 << 20)
            found["builtins" in path.name] = path
            if len(found) == 2:
                break
    if False not in found:
        raise BinaryError(filename, "it holds no NVRTC")
    # NVRTC opens its builtins by a shorter name, which a package has as a symbolic link.
    if builtins := found.get(True):
        name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", builtins.name)
        while ".so" in name:
            if not (folder / name).exists():
                (folder / name).symlink_to(builtins)
            name = name.rpartition(".")[0]
    return found[False]
