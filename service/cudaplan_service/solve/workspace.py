"""What the solvers share: a scratch folder, the caches, the mirrors, and tools fetched from conda-forge."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import filelock

from cudaplan.errors import OutsideError
from cudaplan.resolution.mirrors import Mirrors
from cudaplan_service.processes import Finished, Runner
from cudaplan_service.settings import Settings
from cudaplan_service.solve.errors import last_lines, require_space

_CLAIM = ".claim"


def cache_folder(settings: Settings) -> Path:
    return Path(settings.verify.cache or Path(settings.home, "cache")).expanduser().absolute()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed afterwards. Those that killed processes left are removed first."""
    parent.mkdir(parents=True, exist_ok=True)
    # A folder is in use while its claim is locked. The gate keeps a sweep from seeing one not yet claimed.
    with filelock.FileLock(parent / ".gate"):
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
        claim = filelock.FileLock(folder / _CLAIM)
        claim.acquire()
        abandoned = [other for other in parent.glob("run-*") if other != folder and _is_abandoned(other)]
    try:
        for other in abandoned:
            shutil.rmtree(other, ignore_errors=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        claim.release()
        # Windows keeps an open file, and so its folder.
        shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    try:
        with filelock.FileLock(folder / _CLAIM, timeout=0):
            return True
    except OSError:
        return False


@dataclass(kw_only=True)
class Workspace:
    settings: Settings
    scratch: Path
    runner: Runner
    allow_sdists: bool = False
    refresh: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def cache(self) -> Path:
        return cache_folder(self.settings)

    @property
    def mirrors(self) -> Mirrors:
        return self.settings.resolver.mirrors

    def note(self, text: str) -> None:
        self.runner.log.write(text)
        if text not in self.notes:
            self.notes.append(text)

    def run_with_logins(
        self, command: Sequence[str | Path], env: Mapping[str, str], stdout: Path | None = None
    ) -> Finished:
        """Run a tool that may use the network, with the logins of the mirrors.

        conda, uv and rattler all read a netrc. It lives in the private folder only while the tool runs.
        """
        netrc = self.scratch / "netrc"
        logins = "".join(_netrc_lines(Mirrors(**vars(self.settings.mirrors))))
        try:
            if logins:
                netrc.touch(0o600)
                netrc.write_text(logins, encoding="utf-8")
                env = {**env, "NETRC": str(netrc)}
            return self.runner.run(command, cwd=self.scratch, env=env, stdout=stdout)
        finally:
            netrc.unlink(missing_ok=True)

    def cached(self, inputs: object, solve: Callable[[], list[dict[str, Any]]]) -> list[dict[str, Any]]:
        """What `solve` gave for the same inputs, while that is fresh. A failure is never remembered."""
        key = hashlib.sha256(json.dumps(inputs, default=vars, sort_keys=True).encode()).hexdigest()
        path = self.cache / "solutions" / f"{key}.json"
        lifetime = self.settings.verify.solution_hours * 3600
        with suppress(OSError, ValueError):
            if not self.refresh and time.time() - path.stat().st_mtime < lifetime:
                solution: list[dict[str, Any]] = json.loads(path.read_bytes())
                self.runner.log.write("Using the cached solution")
                return solution
        solution = solve()
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in path.parent.iterdir():
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > lifetime + 3600:
                    old.unlink()
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False, encoding="utf-8") as file:
            json.dump(solution, file)
        os.replace(file.name, path)
        return solution

    def tool(self, name: str, specs: Sequence[str], why: str) -> Path:
        """The prefix of a tool from conda-forge, which is fetched the first time."""
        prefix = self.cache / "tools" / name
        done = prefix / ".complete"
        with self.runner.holding(prefix.with_name(f"{name}.lock"), name):
            # A conda prefix cannot be moved, so one that was must be fetched again.
            if not done.exists() or done.read_text(encoding="utf-8") != str(prefix):
                self.note(f"{why}: fetching {' and '.join(specs)} from conda-forge into {prefix}.")
                require_space(prefix.parent, 1)
                shutil.rmtree(prefix, ignore_errors=True)
                try:
                    self._fetch(prefix, specs)
                except BaseException:
                    shutil.rmtree(prefix, ignore_errors=True)
                    raise
                done.write_text(str(prefix), encoding="utf-8")
        return prefix

    def _fetch(self, prefix: Path, specs: Sequence[str]) -> None:
        program: list[str | Path] = [sys.executable, "-P", Path(__file__).with_name("bootstrap.py")]
        arguments = [
            self.mirrors.channel("conda-forge"),
            str(prefix),
            str(self.scratch / "bootstrap"),
            *specs,
        ]
        env = dict(self.runner.environ)
        if bundle := env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE"):
            env.setdefault("SSL_CERT_FILE", bundle)
        finished = self.run_with_logins([*program, *arguments], env)
        if finished.status:
            raise OutsideError(f"Could not fetch {specs[0]} from conda-forge: {last_lines(finished.output)}")


def _netrc_lines(mirrors: Mirrors) -> Iterator[str]:
    for address in (mirrors.pypi, mirrors.pytorch_index, *mirrors.conda_channels.values()):
        parts = urlsplit(address or "")
        if parts.username:
            login, password = (_netrc_word(word) for word in (parts.username, parts.password or ""))
            yield f"machine {parts.hostname} login {login} password {password}\n"


def _netrc_word(quoted: str) -> str:
    return '"' + unquote(quoted).replace("\\", "\\\\").replace('"', '\\"') + '"'
