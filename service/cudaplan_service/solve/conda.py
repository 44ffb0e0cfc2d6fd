"""Solve and install with conda and conda-libmamba-solver."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rattler import IndexJson

from cudaplan.credentials import without_credentials
from cudaplan.errors import OutsideError
from cudaplan_service.processes import Finished
from cudaplan_service.solve.conflicts import conda_summary
from cudaplan_service.solve.errors import UnsolvableError, last_lines
from cudaplan_service.solve.result import TargetMachine
from cudaplan_service.solve.workspace import Workspace

# An older conda may not read SHA-256 in an explicit file.
OLDEST = (24, 11)
_SUBDIRS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("windows", "x86_64"): "win-64",
    ("windows", "aarch64"): "win-arm64",
}
_NO_SOLUTION = re.compile(
    r"Unsatisfiable|PackagesNotFound|ResolvePackageNotFound|InvalidMatchSpec|InvalidSpec"
)


@dataclass(frozen=True, kw_only=True)
class CondaPackage:
    name: str
    version: str
    build: str
    url: str
    checksum: str
    size: int | None
    for_python: bool
    """Whether it is a Python library, which pip would see as installed."""


def explicit_file(packages: Sequence[CondaPackage], target: TargetMachine) -> str:
    lines = [f"# platform: {_SUBDIRS[target.os, target.machine]}", "@EXPLICIT"]
    return "".join(f"{line}\n" for line in lines + [f"{item.url}#{item.checksum}" for item in packages])


def _records_in(cache: Path, stem: str) -> Iterator[dict[str, Any]]:
    """A cached package's record: from its unpacked folder, or from its archive."""
    record = {}
    with suppress(OSError, ValueError):
        record = json.loads((cache / stem / "info" / "repodata_record.json").read_bytes())
    if record.get("sha256"):
        yield record
    for archive in filter(Path.is_file, (cache / f"{stem}.conda", cache / f"{stem}.tar.bz2")):
        index = IndexJson.from_package_archive(archive)
        with archive.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        name, version, build = stem.rsplit("-", 2)
        identity = {"name": name, "version": version, "build": build, "depends": index.depends}
        yield identity | {"fn": archive.name, "sha256": digest, "size": archive.stat().st_size}
    # When conda unpacks an archive that it finds in a cache, it records only the MD5.
    if record.get("md5"):
        yield record


class Conda:
    """The user's conda, with its channel settings, proxies and certificates; or else cudaplan's own."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def _environ(self, **variables: str) -> dict[str, str]:
        dropped = ("CONDA_OVERRIDE_", "CONDA_SUBDIR", "CONDA_DRY_RUN", "PYTHONPATH", "PYTHONHOME")
        kept = {
            name: value
            for name, value in self.workspace.runner.environ.items()
            if not name.startswith(dropped)
        }
        quiet = {
            "CONDA_NUMBER_CHANNEL_NOTICES": "0",
            "CONDA_NOTIFY_OUTDATED_CONDA": "false",
            "CONDA_REPORT_ERRORS": "false",
            "CONDA_REGISTER_ENVS": "false",
            "PYTHONNOUSERSITE": "1",
            "PYTHONUNBUFFERED": "1",
        }
        return kept | quiet | variables

    def _json(self, command: Sequence[str | Path], env: dict[str, str]) -> tuple[dict[str, Any], Finished]:
        path = self.workspace.scratch / "conda.json"
        finished = self.workspace.run_with_logins([*command, "--json"], env, stdout=path)
        text = path.read_text(encoding="utf-8", errors="replace")
        path.unlink()
        # Plugins and activation hooks may print before conda does.
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(text, text.index("{"))[0], finished
        return {}, finished

    @cached_property
    def _found(self) -> tuple[str, list[str]]:
        """The program, and the package caches that it already has."""
        environ = self.workspace.runner.environ
        chosen = self.workspace.settings.verify.conda
        why = "There is no conda here"
        if program := chosen or environ.get("CONDA_EXE") or shutil.which("conda", path=environ.get("PATH")):
            info: dict[str, Any] = {}
            if shutil.which(program):
                info, _ = self._json([program, "info"], self._environ(CONDA_SOLVER="libmamba"))
            version = tuple(map(int, re.findall(r"[0-9]+", str(info.get("conda_version")))[:2]))
            if version >= OLDEST and info.get("solver", {}).get("name") == "libmamba":
                return program, info.get("pkgs_dirs", [])
            why = f"{program} is not conda {OLDEST[0]}.{OLDEST[1]} or newer with conda-libmamba-solver"
            if chosen:
                raise OutsideError(f"{why}, and the setting verify.conda names it.")
        prefix = self.workspace.tool("conda", ("conda", "conda-libmamba-solver"), why)
        program = str(prefix / ("Scripts/conda.exe" if os.name == "nt" else "bin/conda"))
        # It reads the user's .condarc too.
        info, _ = self._json([program, "info"], self._environ())
        return program, info.get("pkgs_dirs", [])

    @property
    def program(self) -> str:
        return self._found[0]

    def solve(
        self, specs: Sequence[str], channels: Sequence[str], target: TargetMachine
    ) -> list[CondaPackage]:
        """The packages, in the order in which they are installed."""
        alias = self.workspace.runner.environ.get("CONDA_CHANNEL_ALIAS", "")
        inputs = ("conda", specs, channels, target, without_credentials(alias))
        return self.workspace.cached(
            inputs, list[CondaPackage], lambda: list(self._solve(specs, channels, target))
        )

    def _solve(
        self, specs: Sequence[str], channels: Sequence[str], target: TargetMachine
    ) -> Iterator[CondaPackage]:
        subdir = _SUBDIRS[target.os, target.machine]
        system = {"CONDA_OVERRIDE_WIN": "10"}
        if target.glibc:
            system = {"CONDA_OVERRIDE_GLIBC": target.glibc, "CONDA_OVERRIDE_LINUX": "5.10"}
        env = self._environ(
            CONDA_SUBDIR=subdir,
            CONDA_OVERRIDE_CUDA=target.cuda,
            # The baseline: the host's own processor may have instructions that the target's lacks.
            CONDA_OVERRIDE_ARCHSPEC=target.machine,
            # conda gives addresses only for what it would download, so this cache never holds a package.
            CONDA_PKGS_DIRS=str(self.workspace.cache / "conda-listings"),
            **system,
        )
        command = [
            self.program,
            "create",
            "--dry-run",
            "--solver",
            "libmamba",
            *self._where("unmade", channels),
        ]
        self.workspace.step(f"Solving with conda-libmamba-solver for {subdir}: {' '.join(specs)}")
        with self.workspace.runner.holding(
            self.workspace.cache / "conda-listings.lock", "conda's channel listings"
        ):
            answer, finished = self._json([*command, *specs], env)
        if finished.status or "actions" not in answer:
            words = self.workspace.runner.log.clean(
                answer.get("message") or answer.get("error") or ""
            ).strip()
            self.workspace.runner.log.write(words)
            if _NO_SOLUTION.search(answer.get("exception_name", "")):
                details = words[:32_000].partition("\n\nTo search for alternate")[0]
                raise UnsolvableError(conda_summary(details), details)
            raise OutsideError(
                f"conda could not solve: {words.partition(chr(10))[0] or last_lines(finished.output)}"
            )
        records = {record["name"]: record for record in answer["actions"].get("FETCH", ())}
        for linked in answer["actions"]["LINK"]:
            record = records.get(linked["name"]) or self._cached_record(linked)
            if not (checksum := record.get("sha256") or record.get("md5")):
                raise OutsideError(f"conda gave no address and checksum for {linked['name']}.")
            yield CondaPackage(
                name=record["name"],
                version=record["version"],
                build=record["build"],
                url=without_credentials(record["url"]),
                checksum=checksum,
                size=record.get("size"),
                for_python=any(re.match(r"python( |$)", need) for need in record.get("depends", ())),
            )

    def _cached_record(self, linked: dict[str, Any]) -> dict[str, Any]:
        """conda adds the `pkgs_dirs` of .condarc to the empty cache, and leaves what they hold out of FETCH."""
        stem = linked["dist_name"]
        for cache in self._found[1]:
            for record in _records_in(Path(cache), stem):
                # The cached address may be that of another cache or mirror.
                return record | {"url": f"{linked['base_url']}/{linked['platform']}/{record['fn']}"}
        return {}

    def _where(self, prefix: str | Path, channels: Sequence[str]) -> list[str]:
        # Without --override-channels, conda may add `defaults`, which has terms of service of its own.
        named = [word for channel in channels for word in ("--channel", channel)]
        return [
            "--prefix",
            str(self.workspace.scratch / prefix),
            "--no-default-packages",
            "--override-channels",
            *named,
        ]

    def is_cached(self, explicit_line: str) -> bool:
        name = re.sub(r"(\.conda|\.tar\.bz2)(#.*)?$", "", explicit_line.rpartition("/")[2])
        return any(Path(cache, name).is_dir() for cache in (str(self._packages), *self._found[1]))

    @property
    def _packages(self) -> Path:
        return self.workspace.cache / "conda-packages"

    def install(self, explicit: Path, prefix: Path, channels: Sequence[str]) -> Finished:
        # New packages go to cudaplan's cache, so that an install that is cut short cannot damage the user's.
        env = self._environ(CONDA_PKGS_DIRS=",".join([str(self._packages), *self._found[1]]))
        command = [self.program, "create", "--yes", "--quiet", *self._where(prefix, channels)]
        with self.workspace.runner.holding(
            self.workspace.cache / "conda-packages.lock", "conda's package cache"
        ):
            self._packages.mkdir(exist_ok=True)
            (self._packages / "urls.txt").touch()
            # conda writes this record last, and would take a half-unpacked package without it for a whole one.
            for folder in self._packages.glob("*-*-*/"):
                if not (folder / "info" / "repodata_record.json").exists():
                    shutil.rmtree(folder, ignore_errors=True)
            return self.workspace.run_with_logins([*command, "--file", explicit], env)
