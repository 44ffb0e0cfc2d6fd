"""Slurm, through sbatch, squeue and scancel."""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan_service.launcher.scheduler import WorkerSpec, named_gpus
from cudaplan_service.processes import scrubbed
from cudaplan_service.settings import PREFIX, Settings

_TIMEOUT_SECONDS = 120
# These would hide jobs from squeue and scancel, and a job that is not seen is submitted again.
_FILTERS = ("SQUEUE_", "SCANCEL_")
# sbatch reads options from variables too, and from those of a job that the launcher itself runs in. Only those
# that say where a job may run are kept: others block sbatch, hide the job, or keep the settings from the worker.
_OPTION_VARIABLES = ("SBATCH_", "SLURM_MEM_PER_", "SLURM_EXPORT_ENV")
_SITE_DEFAULTS = {
    f"SBATCH_{name}" for name in ("ACCOUNT", "CONSTRAINT", "PARTITION", "QOS", "RESERVATION", "WCKEY")
}
_BAD_OPTION = re.compile(r"(--clusters?|--wait|--array)(=.*)?|-[MWa].*")


class Slurm:
    def __init__(self, name: str, settings: Settings, secret: str) -> None:
        self._slurm, self._limits = settings.jobs.slurm, settings.jobs.launcher
        self.gpus = named_gpus(self._slurm.gpus, "jobs.slurm.gpus", settings.catalog())
        for gres in self.gpus:
            if not re.fullmatch(r"[\w.-]*", gres, re.ASCII):
                raise InputError(f"Bad setting jobs.slurm.gpus: {shown(gres)} is not a GRES type.")
        if not self.gpus and not self._limits.cpu_jobs:
            raise InputError('Say which GPU each GRES type is, in [jobs.slurm]: gpus = { a100 = "A100" }.')
        if option := next(filter(_BAD_OPTION.fullmatch, self._slurm.options), None):
            raise InputError(
                f"Bad setting jobs.slurm.options: with {shown(option)}, the launcher cannot follow its jobs."
            )
        self._prefix = f"cudaplan-{name}-"
        self._logs = Path(settings.home, "slurm").absolute()
        self._keep_seconds = settings.jobs.keep_days * 86400
        self._environ = _inherited(secret)

    def active(self) -> dict[str, str]:
        listing = self._run("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%j|%i|%T|%R")
        found = {}
        for line in listing.splitlines():
            if row := re.fullmatch(rf"{self._prefix}([0-9a-f]{{16}})\|(.*?)\|(.*?)\|(.*)", line.strip()):
                found[row[1]] = f"Slurm job {row[2]} is {row[3].lower()} {row[4]}".strip()
        return found

    def start(self, spec: WorkerSpec) -> None:
        self._remove_old_logs()
        self._run("sbatch", *self.options(spec), stdin=self.script(spec))

    def stop(self, launch: str) -> None:
        self._run("scancel", f"--user={os.getuid()}", f"--name={self._prefix}{launch}")

    def options(self, spec: WorkerSpec) -> list[str]:
        slurm, limits = self._slurm, self._limits
        options = [
            f"--time={limits.minutes}",
            "--export=ALL",
            f"--output={str(self._logs).replace('%', '%%')}/%j.log",
            f"--chdir={self._logs}",
        ]
        # Slurm refuses two ways of asking for the same thing.
        if not any(option.startswith("--cpus-per-gpu") for option in slurm.options):
            options.append(f"--cpus-per-task={limits.cpus}")
        if limits.memory_gb and not any(option.startswith("--mem-per-") for option in slurm.options):
            options.append(f"--mem={limits.memory_gb}G")
        if partition := slurm.partitions.get(spec.gpu or "", slurm.partition):
            options.append(f"--partition={partition}")
        if slurm.account:
            options.append(f"--account={slurm.account}")
        if spec.gpu is not None:
            options.append(f"--gres=gpu:{spec.gpu}:1" if spec.gpu else "--gres=gpu:1")
        # The last of an option wins. The server counts the attempts, and the name is how the job is found.
        return [*options, *slurm.options, "--no-requeue", f"--job-name={self._prefix}{spec.launch}"]

    def script(self, spec: WorkerSpec) -> str:
        """The token is the worker's stdin: Slurm shows a job's script only to its owner."""
        program = self._slurm.command or (sys.executable, "-P", "-m", "cudaplan_service")
        command = shlex.join([*program, *spec.arguments, "--token-file", "-"])
        return f"#!/bin/sh\nexec {command} <<'TOKEN'\n{spec.token}\nTOKEN\n"

    def _remove_old_logs(self) -> None:
        self._logs.mkdir(parents=True, exist_ok=True)
        for path in self._logs.glob("*.log"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - self._keep_seconds:
                    path.unlink()

    def _run(self, *command: str, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                text=True,
                errors="replace",
                env=self._environ,
                timeout=_TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise InputError(
                f"{command[0]} is not on PATH: run the launcher on a Slurm submit host."
            ) from None
        except subprocess.TimeoutExpired:
            raise OutsideError(f"{command[0]} did not answer in {_TIMEOUT_SECONDS} s.") from None
        if done.returncode:
            raise OutsideError(
                " ".join(done.stderr.split()) or f"{command[0]} exited with {done.returncode}."
            )
        return done.stdout


def _inherited(secret: str) -> dict[str, str]:
    """Slurm hands sbatch's variables to the job. The worker needs the settings, but none of their secrets."""
    withheld = (f"{PREFIX}JOBS__TOKEN", f"{PREFIX}JOBS__DATABASE")
    own = {
        name: value
        for name, value in os.environ.items()
        if name.startswith((PREFIX, "SLURM_")) and not name.startswith(withheld)
    }
    variables = scrubbed(os.environ, [secret]) | own
    return {
        name: value
        for name, value in variables.items()
        if name in _SITE_DEFAULTS or not name.startswith(_FILTERS + _OPTION_VARIABLES)
    }
