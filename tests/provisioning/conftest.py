"""A site whose every mirror is on loopback, and a machine with a stand-in nvidia-smi."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from cudaplan.catalog import shipped
from cudaplan.catalog.records import Build
from cudaplan.catalog.tables import write_table
from cudaplan.model.answer import Request
from cudaplan.model.versions import Python
from cudaplan.render import render, resolve_for
from cudaplan_service.api import create_app
from cudaplan_service.settings import Settings, load_settings
from tests.support import nvidia_smi
from tests.support.live_app import live
from tests.support.wheels import add_wheel, isolated_environment, serving


class Site(NamedTuple):
    folder: Path
    settings: Settings
    url: str

    def script(self, format="sh", **fields):
        resolver = self.settings.resolver
        return render(resolve_for(Request(**fields), format, resolver), format, resolver)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    add_wheel(folder / "simple", "torch", "2.4.1", mark="pypi")
    add_wheel(folder / "simple", "torch", "2.4.1+cpu", mark="the trap")
    add_wheel(folder / "whl" / "cu121", "torch", "2.4.1+cu121", mark="cu121")
    for name, version in (("extra", "1.0"), ("extra", "2.0"), ("other", "1.0")):
        add_wheel(folder / "simple", name, version, mark=version)
    # The stand-in wheel runs on the Python of these tests, which may be newer than the real one's.
    real = next(
        b for b in shipped().builds if (b.version, b.source, b.machine) == ("2.4.1", "pypi", "x86_64")
    )
    stand_in = real.but(pythons=tuple(sorted({*real.pythons, Python(*sys.version_info[:2])})))
    (folder / "facts").mkdir()
    (folder / "facts" / "builds.csv").write_text(write_table(Build, [stand_in]))
    with serving(folder) as address:
        channels = {name: f"{address}/{name}" for name in ("conda-forge", "pytorch", "nvidia", "defaults")}
        settings = load_settings(
            {
                "CUDAPLAN_HOME": str(folder / "home"),
                "CUDAPLAN_SITE_DATA": str(folder / "facts"),
                "CUDAPLAN_MIRRORS__PYPI": f"{address}/simple",
                "CUDAPLAN_MIRRORS__PYTORCH_INDEX": f"{address}/whl",
                "CUDAPLAN_MIRRORS__CONDA_CHANNELS": json.dumps(channels),
            }
        )
        with live(create_app(settings)) as url:
            yield Site(folder, settings, url)


class Machine:
    def __init__(self, folder):
        self.folder, self.tools, self.prefix = folder, folder / "tools", folder / "my env"
        self.tools.mkdir()
        self.environment = isolated_environment(folder) | {
            "PATH": f"{self.tools}{os.pathsep}{os.environ['PATH']}",
            "PYTHON": sys.executable,
            "CUDAPLAN_ENV": str(self.prefix),
        }

    def has(self, *cards, driver="535.104.05", **options):
        nvidia_smi.write(self.tools, cards, driver, **options)

    def tool(self, name, body):
        (self.tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.tools / name).chmod(0o755)
        return str(self.tools / name)

    def run(self, *command, input="", **variables):
        environment = {name: value for name, value in (self.environment | variables).items() if value}
        return subprocess.run(
            command,
            input=input,
            env=environment,
            cwd=self.folder,
            text=True,
            capture_output=True,
            errors="replace",
        )

    def sh(self, script, **variables):
        return self.run(shutil.which("sh"), input=script, **variables)


@pytest.fixture
def machine(tmp_path):
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        pytest.skip("the scripts under test are for Linux on x86_64")
    return Machine(tmp_path)


@pytest.fixture(scope="session")
def program():
    """The path of a program that the test needs; without it, the test is skipped."""
    places = os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))
    return lambda name: shutil.which(name, path=places) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def from_conda_forge(program, tmp_path_factory):
    def create(*words):
        prefix = tmp_path_factory.mktemp("conda-forge") / "env"
        command = [
            program("micromamba"),
            "create",
            "-yq",
            "-p",
            prefix,
            "--override-channels",
            "-c",
            "conda-forge",
        ]
        subprocess.run([*command, *words], check=True)
        return prefix

    return create


@pytest.fixture
def pip_calls(machine):
    """A Python whose venv only records its calls: a real one takes seconds, and test_sh.py has that."""
    machine.environment["PYTHON"] = machine.tool(
        "recording-python",
        f'case $0 in */bin/python) echo "$TORCH_CUDA_ARCH_LIST $*" >>"{machine.folder}/calls"; exit ;; esac\n'
        f'[ "$2" = venv ] || exec "{sys.executable}" -IS "$@"\n'
        'mkdir "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/pip" && touch "$3/bin/activate"',
    )
    return lambda: (machine.folder / "calls").read_text()
