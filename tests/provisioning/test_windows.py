"""The Windows scripts, as far as Linux can run them: cmd under Wine, and PowerShell 7 with stand-ins."""

import os
import subprocess
import sys

import pytest

from cudaplan.errors import FileRefusedError
from tests.provisioning.test_updating import INSTALLED, check_updates
from tests.support.nvidia_smi import K80, RTX_3090, T4

PLAN = {"gpus": ("RTX 3090",), "torch": "2.4.1+cu121", "python": "3.11"}
OLD_PLAN = {"query": "K80 torch 2.0"}
REFUSALS = [
    (PLAN, [T4], {}, "The plan is for capability 8.6 on driver 525 or newer"),
    (PLAN, [RTX_3090, T4], {}, "7.5"),
    (PLAN, [T4, RTX_3090], {}, "7.5"),
    (PLAN, [RTX_3090], {"driver": "516.94"}, "on driver 516.94"),
    (PLAN, [], {}, "lists no GPU"),
    (OLD_PLAN, [K80], {"driver": "536.23"}, "on driver 536.23"),
    (OLD_PLAN, [K80], {"driver": "474.30", "old": True}, "Python 3.11 is needed"),
]


def test_each_system_gets_only_its_own_scripts(site):
    with pytest.raises(FileRefusedError, match="for Linux"):
        site.script("cmd", query="T4", os="linux")
    with pytest.raises(FileRefusedError, match="for Windows"):
        site.script("sh", query="T4", os="windows")


def test_every_line_of_a_cmd_script_ends_as_cmd_needs_and_fits_its_limit(site):
    lines = site.script("cmd", query="K80, GTX 1080, T4, RTX 3090").split("\r\n")
    assert not any("\n" in line or len(line) > 8191 for line in lines)
    labels = {line[1:] for line in lines if line.startswith(":")}
    assert {line.rpartition("goto ")[2] for line in lines if "goto " in line} <= labels


@pytest.fixture(scope="module")
def pwsh(from_conda_forge):
    return from_conda_forge("powershell") / "bin" / "pwsh"


@pytest.fixture
def powershell(site, machine, pwsh):
    def run(fields, **variables):
        (machine.folder / "install.ps1").write_text(site.script("powershell", **fields))
        quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off", "NO_COLOR": "1"}
        quiet |= {"DOTNET_ROOT": str(pwsh.parent.parent / "lib" / "dotnet"), "HOME": str(machine.folder)}
        quiet["PATH"] = machine.environment["PATH"] + os.pathsep + str(pwsh.parent)
        command = "try { ./install.ps1 } catch { [Console]::Error.WriteLine($_.Exception.Message); exit 1 }"
        quiet["CUDA_HOME"] = ""
        return machine.run(pwsh, "-NoProfile", "-NonInteractive", "-Command", command, **quiet | variables)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("fields", "cards", "options", "said"), REFUSALS)
def test_powershell_refuses_the_wrong_machine(machine, powershell, fields, cards, options, said):
    machine.has(*cards, **options)
    done = powershell(fields, PYTHON="false")
    assert (done.returncode, machine.prefix.exists()) == (1, False)
    assert said in done.stderr


@pytest.mark.slow
def test_powershell_checks_the_toolkit_that_torch_would_take(machine, powershell):
    machine.has(RTX_3090, driver="560.94")
    fields, home = PLAN | {"needs": ("extensions",)}, machine.folder / "cuda"
    for name in ("bin/nvcc.exe", "include/cuda_runtime.h", "lib/x64/cudart.lib"):
        assert "would not find the CUDA 12.1" in powershell(fields, PYTHON="true", CUDA_PATH=str(home)).stderr
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text("#!/bin/sh\necho 'release 12.1, V12.1.105'\n")
        (home / name).chmod(0o755)
    assert "cl.exe is not on PATH" in powershell(fields, PYTHON="true", CUDA_PATH=str(home)).stderr


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_powershell_installs_twice_into_a_venv(machine, powershell):
    machine.has(RTX_3090, driver="560.94")
    # A `py` whose venv is real, with links where Windows has its files.
    machine.tool(
        "py",
        f'shift; "{sys.executable}" "$@" || exit; [ "$2" = venv ] || exit 0; cd "$3"; mkdir Scripts Lib\n'
        "ln -s ../bin/python Scripts/python.exe; ln -s ../bin/pip Scripts/pip.exe\n"
        'ln -s "$PWD"/lib/*/site-packages Lib/',
    )
    fields = PLAN | {"python": "{}.{}".format(*sys.version_info)}
    assert (
        "pip failed" in powershell(fields | {"packages": ("absent",)}, PYTHON="", CUDAPLAN_ENV="other").stderr
    )
    for _ in range(2):
        done = powershell(fields, PYTHON="")
        assert done.returncode == 0, done.stdout + done.stderr
    report = "import os, torch; print(torch.MARK, os.environ['TORCH_CUDA_ARCH_LIST'])"
    assert machine.run(machine.prefix / "bin" / "python", "-c", report).stdout == "cu121 8.6+PTX\n"
    assert "something other than this plan" in powershell(fields, PYTHON="", CUDAPLAN_ENV="other").stderr
    python = machine.prefix / "bin" / "python"
    check_updates(
        machine,
        lambda more, **variables: powershell(fields | more, PYTHON="", **variables),
        lambda: machine.run(python, "-c", INSTALLED).stdout.split(),
    )


@pytest.mark.slow
def test_powershell_gives_conda_its_arguments_whole(machine, powershell):
    machine.has(RTX_3090)
    record = 'printf "[%s]" "$@" >>"$HOME/calls"; echo >>"$HOME/calls"'
    conda = machine.tool("conda", f'{record}; [ "$1" != install ] || cp "$0" "$3/python.exe"')
    done = powershell(
        PLAN | {"installer": "conda", "sources": ("pytorch-index",), "packages": ("timm<2",)}, CONDA_EXE=conda
    )
    assert done.returncode == 0, done.stderr
    install, variables, pip, _ = (machine.folder / "calls").read_text().splitlines()
    assert install.startswith(f"[install][--prefix][{machine.prefix}][--yes]")
    assert variables.endswith("[TORCH_CUDA_ARCH_LIST=8.6+PTX]")
    assert pip.startswith("[-m][pip][install][torch==2.4.1+cu121][timm<2]")


@pytest.fixture(scope="module")
def wine(program, tmp_path_factory):
    variables = {
        "WINEPREFIX": str(tmp_path_factory.mktemp("wine")),
        "WINEDEBUG": "-all",
        # Wine would offer to download the first two. Its desktop and debugger would hold a pipe open for good.
        "WINEDLLOVERRIDES": "mscoree,mshtml,explorer.exe,winedbg.exe=",
    }
    environment = os.environ | variables
    subprocess.run([program("wineserver"), "-p"], env=environment, check=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment}
    subprocess.run([program("wine"), "winecfg", "-v", "win10"], check=True, **quiet)
    yield variables
    subprocess.run([program("wineserver"), "-k"], env=environment)


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture
def cmd(site, machine, wine, program):
    def run(fields, cards, driver="560.94", old=False, **variables):
        lines = ["@echo off", 'if "%~1"=="--query-gpu=pci.device_id,driver_version" goto ids']
        lines += ["exit /b 2"] if old else [f"echo {card.capability}, {driver}" for card in cards]
        lines += [
            f"exit /b {0 if cards else 6}",
            ":ids",
            *(f"echo {card.pci_id}, {driver}" for card in cards),
        ]
        (machine.tools / "nvidia-smi.cmd").write_text(
            "\r\n".join([*lines, f"exit /b {0 if cards else 6}", ""])
        )
        (machine.folder / "install.cmd").write_text(site.script("cmd", **fields), newline="")
        own = {
            "WINEPATH": windows_path(machine.tools),
            "CUDAPLAN_ENV": "my env",
            "PYTHON": "",
            "PIP_CACHE_DIR": "",
        }
        own["PIP_CONFIG_FILE"] = "nul"
        return machine.run(program("wine"), "cmd", "/c", "install.cmd", **wine | own | variables)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("fields", "cards", "options", "said"), REFUSALS)
def test_cmd_refuses_the_wrong_machine(machine, cmd, fields, cards, options, said):
    done = cmd(fields, cards, **options)
    assert said in done.stdout + done.stderr
    assert (done.returncode, machine.prefix.exists()) == (1, False)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_cmd_installs_twice_with_windows_python(machine, cmd, wine, program, from_conda_forge):
    # From 3.12, Python asks WMI for the platform, which Wine 8 cannot answer.
    python = windows_path(from_conda_forge("--platform", "win-64", "python=3.11") / "python.exe")
    for _ in range(2):
        done = cmd(PLAN, [RTX_3090], PYTHON=python)
        assert done.returncode == 0, done.stdout + done.stderr
    report = "import os, torch; print(torch.MARK, os.environ['TORCH_CUDA_ARCH_LIST'])"
    seen = machine.run(program("wine"), machine.prefix / "Scripts" / "python.exe", "-c", report, **wine)
    assert seen.stdout.split() == ["cu121", "8.6+PTX"]
    other = cmd(PLAN | {"packages": ("timm",)}, [RTX_3090], PYTHON=python)
    assert "something other than this plan" in other.stdout + other.stderr
    installed = (program("wine"), machine.prefix / "Scripts" / "python.exe", "-c", INSTALLED)
    check_updates(
        machine,
        lambda more, **variables: cmd(PLAN | more, [RTX_3090], PYTHON=python, **variables),
        lambda: machine.run(*installed, **wine).stdout.split(),
    )
