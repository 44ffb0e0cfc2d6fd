"""A real Slurm on one node, whose two GPUs are dummy devices. It needs root, and Debian's slurmctld and slurmd."""

import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.jobs.rig import STAND_IN, until
from tests.jobs.stand_in import calls
from tests.support import nvidia_smi

pytestmark = pytest.mark.slow

TOKEN = re.compile("cudaplan_[0-9a-f]{64}")
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
MailProg=/bin/true
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:t4:1,gpu:rtx3090:1
PartitionName=idle Nodes={host} Default=YES State=DOWN
PartitionName=gpu Nodes={host} State=UP
"""


def test_slurm_starts_the_worker_on_the_right_gpu(request, make_processes, tmp_path):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "unshare", "ip"))) or os.geteuid():
        pytest.skip("needs root, Slurm, unshare and ip")
    if os.environ.get("TEST_OWN_NETWORK"):
        # Slurm keeps sockets in its folder, and a socket's path must be short.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cluster:
            system = make_processes()
            scenario(system, start_slurm(system, Path(cluster)), tmp_path)
        return
    # This Slurm trusts everyone, so the test runs again where nobody can reach it, and nothing outlives it.
    script = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && "$@"'
    pytest_again = (
        sys.executable,
        "-m",
        "pytest",
        "-m",
        "slow",
        f"--basetemp={tmp_path}/t",
        request.node.nodeid,
    )
    done = subprocess.run(
        ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script, "-", *pytest_again],
        cwd=request.config.rootpath,
        env=os.environ | {"TEST_OWN_NETWORK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr


def start_slurm(system, folder):
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    for index in (0, 1):
        os.mknod(folder / f"nvidia{index}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
    (folder / "gres.conf").write_text(
        f"Name=gpu Type=t4 File={folder}/nvidia0\nName=gpu Type=rtx3090 File={folder}/nvidia1\n"
    )
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    system.variables["SLURM_CONF"] = str(folder / "slurm.conf")
    system.spawn("slurmctld", "-D")
    system.spawn("slurmd", "-D")

    def slurm(*command):
        return subprocess.run(
            command, env=os.environ | system.variables, capture_output=True, text=True
        ).stdout

    until(lambda: slurm("sinfo", "--noheader", "--partition=gpu", "--format=%t").strip() == "idle")
    return slurm


def scenario(system, slurm, folder):
    system.with_gpus(nvidia_smi.T4, nvidia_smi.RTX_3090)
    system.serve()
    settings = {
        "TOKEN": system.tokens["launch"],
        "SLURM__GPUS": '{"t4": "T4", "rtx3090": "RTX 3090"}',
        "SLURM__PARTITION": "gpu",
        "SLURM__ACCOUNT": "lab",
        "SLURM__COMMAND": ",".join(STAND_IN),
        "LAUNCHER__CPUS": "1",
        "SLURM__OPTIONS": "--mem-per-gpu=1G",
    }
    # A user's profile may set these. Each would break the launcher if it reached sbatch.
    profile = {"SBATCH_EXPORT": "NONE", "SBATCH_WAIT": "1", "SBATCH_CLUSTERS": "other"}

    def launcher(**more):
        variables = {f"CUDAPLAN_JOBS__{name}": value for name, value in (settings | more).items()}
        return system.spawn(*STAND_IN, "launcher", "--server", system.url, **variables, **profile)

    def queue():
        return sorted(
            slurm("squeue", "--noheader", "--format=%T %b")
            .replace("gres:", "")
            .replace("gres/", "")
            .splitlines()
        )

    (folder / "hold").touch()
    first, both = launcher(), system.submit(gpus=["T4", "RTX 3090"])
    until(lambda: len(calls(folder)) == 2)
    waiting = system.submit()
    until(lambda: "is pending" in system.show(waiting)["summary"])

    system.kill(first)
    second = launcher()
    also = system.submit(gpus=["T4"])
    until(lambda: "is pending" in system.show(also)["summary"])
    states = ("PENDING", "RUNNING")
    assert queue() == [f"{state} gpu:{kind}:1" for state in states for kind in ("rtx3090", "t4")]
    assert "Account=lab" in slurm("scontrol", "show", "job")
    visible = [slurm("scontrol", "show", "job"), system.log.read_text()]
    visible += [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    visible += [repr(psutil.Process(call["pid"]).environ()) for call in calls(folder)]

    system.cancel(waiting)
    system.cancel(also)
    until(lambda: len(queue()) == 2)
    (folder / "hold").unlink()
    shown = system.ended(both)
    ran = [(job["verdict"], job["lost_attempts"], job["report"]["gpus"][0]["name"]) for job in shown["jobs"]]
    assert ran == [("verified", 0, "Tesla T4"), ("verified", 0, "NVIDIA GeForce RTX 3090")]
    until(lambda: not queue())
    assert (
        sorted(slurm("squeue", "--noheader", "--states=all", "--format=%T").split())
        == ["CANCELLED"] * 2 + ["COMPLETED"] * 2
    )

    system.kill(second)
    launcher(LAUNCHER__SHARED_FOLDER=str(folder / "shared"))
    assert system.ended(system.submit(force=True))["verdict"] == "verified"
    made = [(call["call"], call["device"]) for call in calls(folder)[2:]]
    assert made == [("verify", None), ("run_kept", nvidia_smi.uuid_of(1))]

    visible += [path.read_text() for path in (folder / "slurm").glob("*.log")]
    assert len(list((folder / "slurm").glob("*.log"))) == 3
    assert not TOKEN.search("\n".join(visible))
