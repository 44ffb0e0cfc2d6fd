import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from cudaplan.errors import OutsideError
from cudaplan_service.processes import CancelledError, Log, Runner, TimeLimitError, scrubbed, without_logins
from cudaplan_service.solve.workspace import scratch_folder

# A child in the group, and one that leaves it.
FAMILY = "sleep 300 & echo $!; setsid sleep 300 & echo $!; echo $$; wait"


def gone(pid):
    for _ in range(500):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_cancelling_ends_the_whole_tree(tmp_path):
    cancel, pids = threading.Event(), []

    def listen(line):
        pids.append(int(line))
        if len(pids) == 3:
            cancel.set()

    with pytest.raises(CancelledError):
        Runner(Log(listener=listen), 60, os.environ, cancel).run(["sh", "-c", FAMILY], cwd=tmp_path)
    assert [gone(pid) for pid in pids] == [True] * 3


def test_the_time_limit_ends_the_whole_tree(tmp_path):
    log = Log()
    with pytest.raises(TimeLimitError, match="1 s"):
        Runner(log, 1, os.environ).run(["sh", "-c", FAMILY], cwd=tmp_path)
    assert [gone(int(pid)) for pid in log.text.split()] == [True] * 3


def test_what_a_finished_command_leaves_running_is_ended(tmp_path):
    finished = Runner(Log(), 60, os.environ).run(["sh", "-c", "sleep 300 & echo $!; exit 7"], cwd=tmp_path)
    assert finished.status == 7 and gone(int(finished.output))


def test_a_killed_caller_takes_its_commands_with_it_and_its_folder_is_swept(tmp_path):
    program = """
import os, pathlib, sys
from cudaplan_service.processes import Log, Runner
from cudaplan_service.solve.workspace import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])) as folder:
    log = Log(listener=lambda line: print(line, folder, flush=True))
    Runner(log, 300, os.environ).run(["sh", "-c", "sleep 300 & echo $!; wait"], cwd=folder)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program, tmp_path], stdout=subprocess.PIPE, text=True
    ) as caller:
        pid, folder = caller.stdout.readline().split()
        with scratch_folder(tmp_path):
            assert os.path.exists(folder)
        caller.send_signal(signal.SIGKILL)
    assert gone(int(pid))
    with scratch_folder(tmp_path):
        assert not os.path.exists(folder)
    assert not list(tmp_path.glob("run-*"))


def test_another_machines_folder_is_left_alone_though_its_lock_cannot_be_seen(tmp_path):
    live, forgotten = tmp_path / "run-0123abcd-live", tmp_path / "run-0123abcd-forgotten"
    for folder in (live, forgotten):
        folder.mkdir()
        (folder / ".claim").touch()
    os.utime(forgotten, (0, 0))
    with scratch_folder(tmp_path):
        assert (live.exists(), forgotten.exists()) == (True, False)


def test_the_log_keeps_its_start_and_its_end(tmp_path):
    log = Log(2000)
    program = "import sys; [print(n) for n in range(5000)]; sys.stdout.buffer.write(b'x' * 300000 + b'\\n\\xff end')"
    Runner(log, 60, os.environ).run([sys.executable, "-c", program], cwd=tmp_path)
    assert len(log.text) < 2100
    assert log.text.startswith("0\n1\n") and log.text.endswith("\ufffd end") and "lines left out]" in log.text


def test_the_log_holds_no_credentials_and_no_terminal_codes():
    log = Log(secrets=["hunter2"])
    log.write("\x1b[31mGET https://me:p%40ss@host/t/ab-12345678/c hunter2\x1b[0m\x07")
    assert log.text == "GET https://host/c ***"


def test_tokens_never_reach_a_tool():
    kept = {"PATH": "/bin", "TOKENIZERS_PARALLELISM": "0", "UV_KEYRING_PROVIDER": "subprocess"}
    logins = {"UV_INDEX_LAB_PASSWORD": "p", "HTTPS_PROXY": "http://me:p@proxy"}
    tokens = {
        "CUDAPLAN_HOME": "/h",
        "HF_TOKEN": "t",
        "AWS_SECRET_ACCESS_KEY": "k",
        "SLURM_JWT": "j",
        "X": "a hunter2",
    }
    assert scrubbed(kept | logins | tokens, ["hunter2"]) == kept | logins
    assert without_logins(kept | logins) == kept | {"HTTPS_PROXY": "http://proxy"}


def test_a_missing_program_is_an_outside_fault(tmp_path):
    with pytest.raises(OutsideError, match="Could not start"):
        Runner(Log(), 60, {}).run([tmp_path / "absent"], cwd=tmp_path)


def test_a_wait_for_another_run_says_so_and_can_time_out(tmp_path):
    log = Log()
    with (
        Runner(Log(), 60, {}).holding(tmp_path / "lock", "the cache"),
        pytest.raises(TimeLimitError),
        Runner(log, 0.5, {}).holding(tmp_path / "lock", "the cache"),
    ):
        pass
    assert log.text == "Waiting for another cudaplan to finish with the cache"
