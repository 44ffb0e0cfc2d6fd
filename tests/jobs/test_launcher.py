"""The launcher's bookkeeping, against a scheduler that is a dictionary. The real ones are in the slow tests."""

import subprocess
import threading
from contextlib import ExitStack, closing

import pytest

from cudaplan.errors import InputError, OutsideError
from cudaplan_service.launcher.loop import Launcher
from cudaplan_service.launcher.scheduler import WorkerSpec
from cudaplan_service.launcher.slurm import Slurm
from cudaplan_service.settings import Settings, load_settings
from cudaplan_service.settings.jobs import JobSettings, LauncherSettings, SlurmSettings
from tests.jobs.rig import ASKED, offer, until
from tests.jobs.stand_in import calls

GPUS = '{"t4": "T4", "a10": "A10", "rtx3090": "RTX 3090"}'


class Desk:
    def __init__(self):
        self.queue, self.started, self.fault = {}, [], None

    def active(self):
        return dict.fromkeys(self.queue, "pending (Resources)")

    def start(self, spec):
        if self.fault:
            raise OutsideError(self.fault)
        self.queue[spec.launch] = spec
        self.started.append(spec)

    def stop(self, launch):
        del self.queue[launch]


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def make_launcher(desk):
    def make(service, **own):
        variables = {f"CUDAPLAN_JOBS__LAUNCHER__{name.upper()}": str(value) for name, value in own.items()}
        settings = load_settings(service.variables | variables | {"CUDAPLAN_JOBS__SLURM__GPUS": GPUS})
        launcher = Launcher("slurm", service.url, service.tokens["launch"], settings, threading.Event())
        desk.gpus, launcher._scheduler = launcher._scheduler.gpus, desk
        return stack.enter_context(closing(launcher))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def served(service):
    with service.listening():
        yield service


def test_a_pending_job_neither_expires_nor_is_submitted_twice(served, make_launcher, desk):
    id, elsewhere, build = served.submit(), served.submit(gpus=["H100"]), served.submit(depth="build")
    for _ in range(3):
        # Each round is a new launcher's, as after a crash just when sbatch had returned.
        make_launcher(served).round()
    served.pass_time(10 * 86400)
    make_launcher(served).round()
    assert [spec.gpu for spec in desk.started] == ["rtx3090"]
    assert "pending (Resources)" in served.show(id)["summary"]
    assert [served.show(each)["state"] for each in (id, elsewhere, build)] == ["queued", "expired", "expired"]
    assert not served.claim(), "no other worker gets it meanwhile"

    served.cancel(id)
    make_launcher(served).round()
    assert desk.queue == {}


def test_a_one_shot_token_is_good_for_its_job_alone(served, make_launcher, desk):
    served.submit(gpus=["H100"])
    other, id = served.claim(offer("9.0")), served.submit()
    launcher = make_launcher(served)
    launcher.round()
    served.submit(depth="build")
    token = desk.started[0].token
    assert served.call("POST", "/v1/verifications", ASKED, token)[0] == 403
    assert served.call("POST", "/v1/work/launches", {}, token)[0] == served.finish(other, token)[0] == 403
    job = served.claim(token=token)
    assert job["id"] == served.show(id)["jobs"][0]["id"]
    second = {"worker": "w", "lease": "f" * 32, "offer": offer("8.6")}
    assert served.call("POST", "/v1/work/claims", second, token)[0] == 409
    assert served.finish(job, token)[0] == 200
    assert served.call("POST", "/v1/work/claims", second, token)[0] == 409
    launcher.round()
    assert len(desk.queue) == 1, "a worker that has finished is left to exit by itself"
    assert not any(token in str(row) for row in served.rows())


def test_launches_that_come_to_nothing_are_counted(served, make_launcher, desk):
    id, launcher = served.submit(), make_launcher(served)
    launcher.round()
    desk.queue.clear()
    launcher.round()

    wrong_gpu = {"worker": "node7", "lease": "f" * 32, "offer": offer("7.5")}
    assert served.call("POST", "/v1/work/claims", wrong_gpu, desk.started[1].token)[0] == 409
    assert "was started on node7, with Stand-in GPU (7.5)" in served.show(id)["summary"]
    assert served.call("POST", "/v1/work/claims", wrong_gpu, desk.started[1].token)[0] == 401
    launcher.round()

    served.claim(token=desk.started[2].token)
    served.pass_time(61)
    launcher.round()
    assert (served.show(id)["verdict"], len(desk.started), desk.queue) == ("inconclusive", 3, {})


def test_a_refusal_by_the_scheduler_is_shown_and_tried_again(lab, make_launcher, desk):
    ids, launcher = [lab.submit(force=True) for _ in range(3)], make_launcher(lab, max_jobs=2)
    desk.fault = "sbatch: error: Invalid account"
    for _ in range(5):
        launcher.round()
    assert "Invalid account" in lab.show(ids[0])["summary"]
    desk.fault = None
    launcher.round()
    assert len(desk.started) == 2


def test_with_a_shared_folder_only_run_is_scheduled(lab, make_launcher, desk, run, tmp_path):
    broken, id = lab.submit(packages=["broken"]), lab.submit()
    launcher = make_launcher(lab, shared_folder=tmp_path / "shared folder")
    until(lambda: launcher.round() or desk.started)
    assert (lab.show(broken)["verdict"], lab.show(broken)["depth"]) == ("failed", "run")
    assert [stage["name"] for stage in lab.show(id)["stages"]] == [
        "solve",
        "install",
        "inspect",
        "jit",
        "build",
    ]
    (spec,) = desk.started
    assert run(*spec.arguments, "--token-file", "-", input=spec.token).exit_code == 0
    made = [(call["call"], call.get("depth"), bool(call["device"])) for call in calls(lab.home)]
    assert made == [("verify", "build", False)] * 2 + [("run_kept", None, True)]
    assert lab.show(id)["verdict"] == "verified"
    until(lambda: launcher.round() or not spec.prepared.exists())


def test_the_batch_script_keeps_text_as_text_and_the_token_off_the_command_line(tmp_path, monkeypatch):
    variables = {
        "CUDAPLAN_JOBS__SLURM__GPUS": GPUS,
        "CUDAPLAN_JOBS__SLURM__PARTITION": "gpu",
        "CUDAPLAN_JOBS__SLURM__PARTITIONS": '{"t4": "small"}',
        "CUDAPLAN_JOBS__SLURM__ACCOUNT": "lab",
        "CUDAPLAN_JOBS__SLURM__COMMAND": 'sh,-c,printf "%s\\n" "$@"; cat,-',
    }
    monkeypatch.setenv("CUDAPLAN_JOBS__TOKEN", "own")
    monkeypatch.setenv("CUDAPLAN_JOBS__DATABASE", "postgresql://u:p@h/d")
    slurm = Slurm("x", load_settings({"CUDAPLAN_HOME": str(tmp_path)} | variables), "own")
    spec = WorkerSpec(
        launch="0" * 16, gpu="t4", server="http://h", token="secret", prepared=tmp_path / "a 'b' $(c)"
    )
    assert {"--gres=gpu:t4:1", "--partition=small", "--account=lab"} <= set(slurm.options(spec))
    printed = subprocess.run(["sh", "-c", slurm.script(spec)], capture_output=True, text=True).stdout
    assert printed.splitlines() == [*spec.arguments, "--token-file", "-", "secret"]
    assert not {"CUDAPLAN_JOBS__TOKEN", "CUDAPLAN_JOBS__DATABASE"} & set(slurm._environ)


def slurm_with(options=(), **limits):
    own = SlurmSettings(gpus={"t4": "T4"}, options=options)
    return Slurm("x", Settings(jobs=JobSettings(slurm=own, launcher=LauncherSettings(**limits))), "own")


def test_of_sbatchs_own_variables_only_the_sites_defaults_reach_it(monkeypatch):
    kept = {"SBATCH_ACCOUNT", "SBATCH_QOS", "SLURM_CONF"}
    dropped = {"SBATCH_EXPORT", "SBATCH_CLUSTERS", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_MEM_PER_GPU"}
    for name in kept | dropped:
        monkeypatch.setenv(name, "1")
    assert (kept | dropped) & set(slurm_with()._environ) == kept


@pytest.mark.parametrize(
    ("options", "limits", "asked"),
    [
        ((), {}, {"--mem", "--cpus-per-task"}),
        (("--mem-per-gpu=8G",), {}, {"--mem-per-gpu", "--cpus-per-task"}),
        (("--mem-per-cpu", "2G", "--cpus-per-gpu=8"), {}, {"--mem-per-cpu", "--cpus-per-gpu"}),
        ((), {"memory_gb": 0}, {"--cpus-per-task"}),
    ],
)
def test_memory_and_processors_are_asked_for_in_one_way(options, limits, asked):
    spec = WorkerSpec(launch="0" * 16, gpu="t4", server="http://h", token="secret", prepared=None)
    sent = {option.partition("=")[0] for option in slurm_with(options, **limits).options(spec)}
    assert {option for option in sent if option.startswith(("--mem", "--cpus"))} == asked


@pytest.mark.parametrize("option", ["--wait", "-W", "--clusters=other", "-Mother", "--array=1-4"])
def test_an_option_that_hides_jobs_or_blocks_sbatch_is_refused(option):
    with pytest.raises(InputError, match=r"jobs\.slurm\.options"):
        slurm_with((option,))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "Name the scheduler"),
        ({"SLURM__GPUS": '{"x": "A1OO"}'}, "jobs.slurm.gpus"),
        ({"SLURM__GPUS": '{"a100:8": "A100"}'}, "not a GRES type"),
        ({"SLURM__GPUS": GPUS, "LAUNCHER__NAME": "My Cluster"}, "cannot name a launcher"),
        ({"SLURM__GPUS": GPUS, "LAUNCHER__DRIVER": "new"}, "not a driver version"),
        ({"SLURM__GPUS": GPUS, "LAUNCHER__SHARED_FOLDER": "here"}, "absolute path"),
        ({"KUBERNETES__IMAGE": "cudaplan"}, "`gpus"),
        ({"LEASE_SECONDS": "0"}, "lease_seconds must be above 0"),
    ],
)
def test_bad_settings_are_named(settings, said, run, monkeypatch):
    for name, value in (settings | {"TOKEN": "x"}).items():
        monkeypatch.setenv(f"CUDAPLAN_JOBS__{name}", value)
    result = run("launcher")
    assert (result.exit_code, said in result.stderr) == (2, True), result.stderr
