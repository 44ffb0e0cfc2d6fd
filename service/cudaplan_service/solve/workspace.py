"""What the solvers share: a scratch folder, the caches, the mirrors, and tools fetched from conda-forge."""

import hashlib
import json
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import filelock
from pydantic import TypeAdapter

from cudaplan import __version__
from cudaplan.errors import OutsideError
from cudaplan.resolution.mirrors import Mirrors
from cudaplan_service.processes import Finished, Log, Runner, scrubbed
from cudaplan_service.settings import Settings
from cudaplan_service.solve.errors import FetchError, last_lines, require_space

Solution = TypeVar("Solution")

_CLAIM = ".claim"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Another machine's folder is left until it is far older than any run.
_FOREIGN_SECONDS = 3 * 86400


def cache_folder(settings: Settings) -> Path:
    return Path(settings.verify.cache or Path(settings.home, "cache")).expanduser().absolute()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed afterwards. Those that killed processes left are removed first."""
    parent.mkdir(parents=True, exist_ok=True)
    # A folder is in use while its claim is locked. The gate keeps a sweep from seeing one not yet claimed.
    with filelock.FileLock(parent / ".gate"):
        folder = Path(tempfile.mkdtemp(prefix=_own_prefix(), dir=parent))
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


def _own_prefix() -> str:
    """Names this running kernel: on BeeGFS, or Lustre with localflock, no other one sees its locks."""
    boot = _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname()
    return f"run-{hashlib.sha256(boot.encode()).hexdigest()[:8]}-"


def _is_abandoned(folder: Path) -> bool:
    try:
        if (
            not folder.name.startswith(_own_prefix())
            and time.time() - folder.stat().st_mtime < _FOREIGN_SECONDS
        ):
            return False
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
    on_step: Callable[[str], None] | None = None

    @property
    def cache(self) -> Path:
        return cache_folder(self.settings)

    @property
    def mirrors(self) -> Mirrors:
        return self.settings.resolver.mirrors

    def step(self, text: str) -> None:
        """Log one of the few lines that tell a person what is going on."""
        self.runner.log.write(text)
        if self.on_step:
            self.on_step(self.runner.log.clean(text))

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

    def cached(self, inputs: object, kind: type[Solution], solve: Callable[[], Solution]) -> Solution:
        """What `solve` gave for the same inputs, while that is fresh. A failure is never cached."""
        text = json.dumps([__version__, inputs], default=_plain, sort_keys=True)
        path = self.cache / "solutions" / f"{hashlib.sha256(text.encode()).hexdigest()}.json"
        lifetime = self.settings.verify.solution_hours * 3600
        adapter = TypeAdapter(kind)
        with suppress(OSError, ValueError):
            if not self.refresh and time.time() - path.stat().st_mtime < lifetime:
                solution = adapter.validate_json(path.read_bytes())
                self.step("Using the cached solution")
                return solution
        solution = solve()
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in path.parent.iterdir():
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > lifetime + 3600:
                    old.unlink()
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(adapter.dump_json(solution))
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
            raise FetchError(f"Could not fetch {specs[0]} from conda-forge: {last_lines(finished.output)}")


@contextmanager
def open_workspace(
    settings: Settings,
    *,
    secrets: Sequence[str] = (),
    progress: Callable[[str], None] | None = None,
    cancel: threading.Event | None = None,
) -> Iterator[Workspace]:
    """A workspace for one solve, under its time limit."""
    log = Log(settings.verify.log_characters, secrets, progress)
    runner = Runner(log, settings.verify.solve_seconds, scrubbed(os.environ, secrets), cancel)
    try:
        with scratch_folder(cache_folder(settings) / "work") as scratch:
            yield Workspace(settings=settings, scratch=scratch, runner=runner)
    except OSError as error:
        raise OutsideError(f"Cannot work in {cache_folder(settings)}: {error}") from error


def _plain(value: object) -> object:
    return vars(value) if is_dataclass(value) else str(value)


def _netrc_lines(mirrors: Mirrors) -> Iterator[str]:
    for address in (mirrors.pypi, mirrors.pytorch_index, *mirrors.conda_channels.values()):
        parts = urlsplit(address or "")
        if parts.username:
            login, password = (_netrc_word(word) for word in (parts.username, parts.password or ""))
            yield f"machine {parts.hostname} login {login} password {password}\n"


def _netrc_word(quoted: str) -> str:
    return '"' + unquote(quoted).replace("\\", "\\\\").replace('"', '\\"') + '"'
