import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from cudaplan import InputError, Request
from cudaplan_service.settings import load_settings
from tests.support.releases import holds

RELEASES = Path(__file__).with_name("releases")


def load(tmp_path, text=None, **variables):
    if text is not None:
        (tmp_path / "settings.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings({"CUDAPLAN_HOME": str(tmp_path), **variables})


def test_variables_win_over_the_file(tmp_path):
    settings = load(
        tmp_path,
        '[server]\nport = 9000\nthreads = 3\n[mirrors]\npypi = "https://me:secret@mirror.example/simple"\n',
        CUDAPLAN_SERVER__PORT="9001",
        CUDAPLAN_SOURCES="pytorch-index, conda-forge",
        CUDAPLAN_MIRRORS__CONDA_CHANNELS='{"conda-forge": "https://mirror.example/cf"}',
        CUDAPLAN_PORT="tcp://what-kubernetes-injects",
    )
    assert (settings.server.port, settings.server.threads) == (9001, 3)
    plan = settings.resolver.resolve(Request(query="A100 torch 2.4")).plan
    assert (plan.source, plan.index_url) == ("pytorch-index", "https://mirror.example/simple")


@pytest.mark.parametrize("release", sorted(path.stem for path in RELEASES.glob("*.toml")))
def test_the_settings_of_each_release_read_as_they_did(release, tmp_path):
    """The JSON beside each file is what that release made of it, alone and with some variables."""
    for then in json.loads((RELEASES / f"{release}.json").read_text()):
        settings = load(tmp_path, (RELEASES / f"{release}.toml").read_text(), **then["variables"])
        assert holds(asdict(settings), then["settings"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    assert load(tmp_path, "[server]\r\nport = 9000\r\n".encode(encoding)).server.port == 9000


@pytest.mark.parametrize(
    ("text", "variables", "says"),
    [
        ("[server]\nprot = 1", {}, "server.prot is not a setting"),
        ("[server]\nport = 'many'", {}, "server.port"),
        ("[server]\nport = 70000", {}, "port must be"),
        ("server = 3", {}, "server"),
        ("[server", {}, "not TOML"),
        ("sources = ['pipy']", {}, "sources"),
        ("[mirrors]\npypi = 'https://me:secret@host/$(id)'", {}, "mirrors.pypi"),
        (None, {"CUDAPLAN_SERVER__PROT": "1"}, "CUDAPLAN_SERVER__PROT"),
        (None, {"CUDAPLAN_SERVER__PORT__X": "1"}, "CUDAPLAN_SERVER__PORT__X"),
        (None, {"CUDAPLAN_SERVR__PORT": "1"}, "CUDAPLAN_SERVR__PORT"),
        (None, {"CUDAPLAN_JOBS__SLURM__GPUS": "a100"}, "must be a JSON object"),
        (None, {"CUDAPLAN_JOBS__SLURM__GPUS__A100": "A100"}, "not a setting"),
        (None, {"CUDAPLAN_JOBS__SLURM": "x", "CUDAPLAN_JOBS__SLURM__ACCOUNT": "a"}, "jobs.slurm"),
        ("[server]\npath_prefix = 'plan'", {}, "path_prefix"),
        ("[verify]\nrun_seconds = 0", {}, "run_seconds"),
        (None, {"CUDAPLAN_SETTINGS": "no-such-file"}, "cannot be read"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, variables, says):
    with pytest.raises(InputError, match=says) as error:
        load(tmp_path, text, **variables).catalog()
    assert "secret" not in str(error.value)


def test_a_plain_resolve_loads_no_heavy_library():
    script = (
        "import sys\nfrom cudaplan_service.cli import cli\n"
        "try: cli(['RTX 3090 + torch 1.7'])\nfinally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "1.7.1+cu110" in done.stdout
    assert not {"flask", "sqlalchemy", "pydantic", "requests", "rich", "bs4"} & set(done.stderr.split())


def test_a_mistyped_command_is_pointed_out(run):
    result = run("buidls")
    assert (result.exit_code, "cudaplan builds" in result.stderr) == (2, True)
