"""Solve and install with uv."""

import os
import re
import sys
import tomllib
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging import pylock
from packaging.version import Version
from uv import find_uv_bin

from cudaplan.credentials import redact_addresses, without_credentials
from cudaplan.errors import InputError, OutsideError
from cudaplan.model.answer import Plan
from cudaplan.resolution.commands import index_lines
from cudaplan_service.processes import Finished
from cudaplan_service.solve.errors import UnsolvableError, last_lines, outside_fault
from cudaplan_service.solve.result import TargetMachine
from cudaplan_service.solve.uv_settings import for_uv
from cudaplan_service.solve.workspace import Workspace

# The glibc 2.x for which uv has a platform name.
_MANYLINUX = (17, 28, *range(31, 41))
# Each would make uv install something other than the plan, or somewhere else.
_DROPPED = (
    "UV_TORCH_BACKEND",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_OVERRIDE",
    "UV_REQUIRE_HASHES",
    "VIRTUAL_ENV",
)


@dataclass(frozen=True, kw_only=True)
class PipPackage:
    name: str
    version: str
    hashes: Sequence[str]
    """Of the files that suit the target. Empty for a repository, whose `url` names a commit."""
    url: str | None
    """Set where the requirement named an address."""
    files: Sequence[str]
    size: int | None

    @property
    def requirement(self) -> str:
        if self.url:
            return f"{self.name} @ {self.url}"
        # `==2.13.0` would also accept a 2.13.0+cpu that lies on the machine, and then fail on its hash.
        exact = self.name.startswith("torch") and "+" not in self.version
        return f"{self.name}{'===' if exact else '=='}{self.version}"


def hashed_file(packages: Sequence[PipPackage], plan: Plan) -> str:
    pins = [" \\\n    --hash=".join([package.requirement, *package.hashes]) for package in packages]
    return "".join(f"{line}\n" for line in index_lines(plan) + pins)


def _platform(target: TargetMachine) -> str:
    if target.glibc is None:
        return f"{target.machine}-pc-windows-msvc"
    usable = [minor for minor in _MANYLINUX if minor <= Version(target.glibc).minor]
    if not usable:
        raise InputError(f"uv cannot solve for a glibc older than 2.{_MANYLINUX[0]}.", field="glibc")
    return f"{target.machine}-manylinux_2_{usable[-1]}"


class Uv:
    def __init__(self, workspace: Workspace, plan: Plan) -> None:
        self.workspace, self.plan = workspace, plan
        self._variables, self._flags = for_uv(workspace.runner.environ, plan.index_url)

    def run(
        self, *arguments: str | Path, env: Mapping[str, str] | None = None, stdout: Path | None = None
    ) -> Finished:
        given = self.workspace.runner.environ if env is None else env
        environ = {name: value for name, value in given.items() if name not in _DROPPED} | self._variables
        environ.setdefault("UV_CACHE_DIR", str(self.workspace.cache / "uv"))
        environ |= {
            "UV_SYSTEM_CERTS": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_NO_WRAP": "1",
            "NO_COLOR": "1",
        }
        flags = self._flags if arguments[0] == "pip" else []
        return self.workspace.run_with_logins([find_uv_bin(), *arguments, *flags], environ, stdout)

    def find_python(self, version: str) -> Path | None:
        """A CPython of this version that is already on the machine."""
        found = self.workspace.scratch / "python.txt"
        command = ["python", "find", "--no-project", "--system", f"cpython@{version}"]
        # Asked in silence first: finding none is no error, and must not read as one in the log.
        if self.run(*command, "-qq").status or self.run(*command, stdout=found).status:
            return None
        return Path(os.fsdecode(found.read_bytes().strip()))

    def _interpreter(self, python: str) -> list[str | Path]:
        if not python.endswith("t"):
            return ["--python", sys.executable, "--python-version", python]
        # uv takes the free-threaded ABI only from a real interpreter.
        if found := self.find_python(python):
            return ["--python", found]
        specs = (f"python={python[:-1]}", "python-freethreading")
        prefix = self.workspace.tool(f"python-{python}", specs, f"There is no Python {python} here")
        return ["--python", prefix]

    def solve(
        self, target: TargetMachine, provided: Mapping[str, str], pinned: Mapping[str, str]
    ) -> list[PipPackage]:
        """Solve the plan's requirements beside conda's packages, which are left out of the solution.

        `provided` ones are taken as they are, with no dependencies; `pinned` ones are looked up at that version.
        """
        plan = self.plan
        settings = sorted(
            (name, redact_addresses(value))
            for name, value in (self.workspace.runner.environ | self._variables).items()
            if name.startswith("UV_") and not name.endswith("_PASSWORD")
        )
        inputs = (
            "uv",
            plan.requirements,
            index_lines(plan),
            target,
            provided,
            pinned,
            settings,
            self._flags,
        )

        def solve() -> list[dict[str, Any]]:
            stubs = [
                f"{name} @ {self._stub_wheel(name, version).as_uri()}" for name, version in provided.items()
            ]
            constraints = self.workspace.scratch / "constraints.txt"
            constraints.write_text("".join(f"{name}=={version}\n" for name, version in pinned.items()))
            lines = [*index_lines(plan), *plan.requirements, *stubs]
            self.workspace.runner.log.write(
                f"Solving with uv for {_platform(target)}: {' '.join(plan.requirements)}"
            )
            options: list[str | Path] = [
                *["--constraints", constraints.name] * bool(pinned),
            ]
            try:
                # Wheels first: the newest release may have only source for this Python or glibc.
                packages = self._compile(lines, target, *options, "--no-build")
            except UnsolvableError as error:
                if (
                    not self.workspace.allow_sdists
                    or "building from source is disabled" not in str(error).lower()
                ):
                    raise
                packages = self._compile(lines, target, *options)
            return [vars(_read(item)) for item in packages if item.name not in {*provided, *pinned}]

        return [
            PipPackage(**item)
            for item in self.workspace.cached((*inputs, self.workspace.allow_sdists), solve)
        ]

    def pin_sources(self, target: TargetMachine) -> list[str]:
        """The extension packages at one version or commit each. Their dependencies are known only once built."""
        lines = [*index_lines(self.plan), *self.plan.extension_packages]

        def solve() -> list[dict[str, Any]]:
            return [
                vars(_read(item))
                for item in self._compile(lines, target, "--no-deps", "--no-binary", ":all:")
            ]

        return [
            PipPackage(**item).requirement
            for item in self.workspace.cached(("sources", lines, target), solve)
        ]

    def _compile(
        self, lines: Sequence[str], target: TargetMachine, *options: str | Path
    ) -> Sequence[pylock.Package]:
        wanted, solution = (
            self.workspace.scratch / "requirements.in",
            self.workspace.scratch / "solution.toml",
        )
        wanted.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        command = [
            "pip",
            "compile",
            wanted.name,
            "--format",
            "pylock.toml",
            "--no-header",
            "--generate-hashes",
        ]
        where = [*self._interpreter(target.python), "--python-platform", _platform(target)]
        finished = self.run(
            *command, *options, *where, *["--refresh"] * self.workspace.refresh, stdout=solution
        )
        if finished.status == 0:
            try:
                return pylock.Pylock.from_dict(tomllib.loads(solution.read_text(encoding="utf-8"))).packages
            except pylock.PylockValidationError as error:
                raise OutsideError(f"uv's solution is not a valid lock: {error}") from None
        if fault := outside_fault(finished.output):
            raise OutsideError(f"uv could not solve: {fault} ({last_lines(finished.output, 1)})")
        if re.search(
            r"No solution found|Failed to (download and )?build|source is disabled", finished.output
        ):
            raise UnsolvableError(finished.output[-8000:])
        raise OutsideError(f"uv could not solve: {last_lines(finished.output)}")

    def _stub_wheel(self, name: str, version: str) -> Path:
        """An empty wheel, so that uv checks what others ask of conda's torch, and brings no torch of its own."""
        stem = f"{name.replace('-', '_')}-{version}"
        path = self.workspace.scratch / f"{stem}-py3-none-any.whl"
        members = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "".join(f"{stem}.dist-info/{member},,\n" for member in ("METADATA", "WHEEL", "RECORD")),
        }
        with zipfile.ZipFile(path, "w") as wheel:
            for member, text in members.items():
                wheel.writestr(f"{stem}.dist-info/{member}", text)
        return path


def _read(package: pylock.Package) -> PipPackage:
    named: Sequence[pylock.PackageWheel | pylock.PackageSdist]
    files: Sequence[pylock.PackageWheel | pylock.PackageSdist | pylock.PackageArchive]
    named = package.wheels or ([package.sdist] if package.sdist else [])
    files = named or ([package.archive] if package.archive else [])
    place = package.vcs or package.archive
    url = place.url if place else None
    if vcs := package.vcs:
        url = f"{vcs.type}+{url}@{vcs.commit_id}"
    if place and url and place.subdirectory:
        url += f"#subdirectory={place.subdirectory}"
    return PipPackage(
        name=package.name,
        version=str(package.version or ""),
        hashes=sorted({f"sha256:{file.hashes['sha256']}" for file in files if "sha256" in file.hashes}),
        url=url and without_credentials(url, conda_token=False),
        files=[file.filename for file in named],
        size=max((file.size for file in files if file.size), default=None),
    )
