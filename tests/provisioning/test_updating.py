"""A script brings an earlier plan's environment up to its own, and a failure leaves that one as it was."""

import shutil
import sys

import pytest

from tests.provisioning.test_sh import PLAN, add_conda_packages
from tests.support.nvidia_smi import RTX_3090

INSTALLED = (
    "import importlib.metadata as m; "
    "print(*sorted(d.name + d.version for d in m.distributions() if d.name in ('extra', 'other')))"
)


def check_updates(machine, install, installed):
    """For any shell. `install(more)` runs the script of the installed plan with these fields added."""

    def update(*packages, **more):
        done = install({"packages": packages, **more}, CUDAPLAN_UPDATE="1")
        assert not list(machine.folder.glob("my env.cudaplan-backup*"))
        return done.returncode, done.stdout + done.stderr

    torch = next(machine.prefix.rglob("site-packages/torch/__init__.py"))
    (machine.prefix / "mine.txt").write_text("mine")
    refused = install({"packages": ("extra==1.0",)})
    assert "CUDAPLAN_UPDATE=1 updates it" in refused.stdout + refused.stderr

    first = torch.stat()
    code, said = update("extra==1.0", "other")
    assert (code, installed()) == (0, ["extra1.0", "other1.0"]), said
    assert (torch.stat().st_ino, torch.stat().st_mtime) == (first.st_ino, first.st_mtime)

    # This one has uninstalled both packages by the time that it fails.
    code, said = update("extra==2.0", "absent")
    assert (code, "the earlier environment is back" in said, installed()) == (
        1,
        True,
        ["extra1.0", "other1.0"],
    )
    code, said = update("extra==2.0")
    assert (code, installed()) == (0, ["extra2.0"]), said
    assert (machine.prefix / "mine.txt").exists()

    # An environment of release 1.0.0 has no record, and is made anew as one for another torch is.
    (machine.prefix / ".cudaplan-parts").unlink()
    code, said = update("absent")
    assert (code, installed()) == (1, ["extra2.0"]), said
    code, said = update("other")
    assert (code, "made anew" in said, installed()) == (0, True, ["other1.0"]), said
    assert (machine.folder / "my env.previous" / "mine.txt").exists()


@pytest.mark.slow
def test_sh_updates_a_real_venv(site, machine):
    machine.has(RTX_3090)
    assert machine.sh(site.script(**PLAN)).returncode == 0
    check_updates(
        machine,
        lambda more, **variables: machine.sh(site.script(**PLAN | more), **variables),
        lambda: machine.run(machine.prefix / "bin" / "python", "-c", INSTALLED).stdout.split(),
    )


@pytest.mark.parametrize(
    ("change", "anew", "uninstalled"),
    [
        ({"packages": ("extra", "other")}, False, []),
        ({"packages": ()}, False, ["extra"]),
        ({"gpus": ("RTX 3090", "T4")}, False, []),
        ({"torch": "2.4.1+cu121", "sources": ("pytorch-index",)}, True, []),
    ],
)
def test_only_another_torch_or_python_makes_it_anew(site, machine, pip_calls, change, anew, uninstalled):
    machine.has(RTX_3090)
    fields = PLAN | {"packages": ("extra",)}
    assert machine.sh(site.script(**fields)).returncode == 0
    done = machine.sh(site.script(**fields | change), CUDAPLAN_UPDATE="1")
    assert (done.returncode, "made anew" in done.stderr) == (0, anew), done.stderr
    assert [line.split()[-1] for line in pip_calls().splitlines() if "uninstall" in line] == uninstalled


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_an_update_that_is_cut_off_is_undone(site, machine, pip_calls, signal):
    machine.has(RTX_3090)
    first = site.script(**PLAN)
    assert machine.sh(first).returncode == 0
    variables = machine.prefix / "bin" / "cudaplan-variables.sh"
    before = variables.read_text()
    # The environment's Python stands for a pip that the script is waiting for when the signal comes.
    (machine.prefix / "bin" / "python").write_text(f'#!/bin/sh\n[ -z "$CUT" ] || kill -{signal} $PPID\n')
    done = machine.sh(site.script(**PLAN | {"gpus": ("RTX 3090", "T4")}), CUDAPLAN_UPDATE="1", CUT="1")
    assert done.returncode != 0
    if signal == "KILL":
        assert variables.read_text() != before
        done = machine.sh(first)
    assert "the earlier environment is back" in done.stderr
    assert variables.read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["conda", "micromamba"])
def test_environment_yml_keeps_the_users_own_channels_out(site, machine, program, from_conda_forge, tool):
    conda = program("micromamba") if tool == "micromamba" else from_conda_forge("conda") / "bin" / "conda"
    address = site.settings.mirrors.pypi.removesuffix("/simple")
    version = "{}.{}".format(*sys.version_info)
    python = b'#!/bin/sh\necho "$*" >>"$(dirname "$0")/../calls"\n'
    for channel, patch in (("conda-forge", 0), ("own", 9)):
        add_conda_packages(
            site.folder / channel,
            [
                ("python", f"{version}.{patch}", "0", {"bin/python": python}),
                ("pip", f"25.{patch}", "0", {"bin/pip": b"#"}),
            ],
        )
    (machine.folder / ".condarc").write_text(
        f"channel_alias: {address}\nchannels: [own]\ndefault_channels: [{address}/own]\nchannel_priority: disabled\n"
    )
    text = site.script("environment.yml", **PLAN, name="lab")
    (machine.folder / "environment.yml").write_text(text)
    variables = {"HOME": str(machine.folder), "CONDARC": str(machine.folder / ".condarc")}
    variables |= {"CONDA_CHANNEL_ALIAS": address, "CONDA_PKGS_DIRS": str(machine.folder / "packages")}
    variables |= {"MAMBA_ROOT_PREFIX": str(machine.folder / "mamba"), "CONDA_ALWAYS_YES": "true"}
    advised = next(line for line in text.splitlines() if line.startswith("# conda create")).split()[2:]
    for words in (["env", "create", "--file", "environment.yml"], advised):
        prefix = machine.folder / "made"
        done = machine.run(conda, *words, "--yes", "--prefix", prefix, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        assert sorted(path.stem for path in prefix.glob("conda-meta/*.json")) == [
            "pip-25.0-0",
            f"python-{version}.0-0",
        ]
        assert "pip install" in (prefix / "calls").read_text()
        shutil.rmtree(prefix)
