"""A process from its start to its end, under the command and with a mock torch."""

import os
import signal
import subprocess
import sys
import time

import pytest

from profiling import open_run
from profiling.diagnosis.differences import are_starts_of_one_job, is_rerun
from profiling.recorder.provenance import commit_at
from tests.recorder.scripts import Written, finish
from tests.support import ROOT

PRELUDE = """\
import os, signal, sys, threading, time
from torch.optim.optimizer import step
from torch.utils.data import DataLoader
"""


def wait_for_text(tmp_path, text):
    deadline = time.monotonic() + 60
    while not any(text in path.read_text() for path in tmp_path.glob("out/*/*.jsonl")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_start_up_is_sampled(record, tmp_path):
    finish(record(f"import time\ndef tokenise(): time.sleep(0.6)\ntokenise()\n{PRELUDE}step()"))

    written = Written(tmp_path)
    assert written.sampled()["tokenise", "host"] > 0
    assert written.rows("updates")[0][0] > 600_000
    assert written.header["owner"]
    assert written.facts["framework"] == "PyTorch"


def test_without_a_loader_the_steps_are_kept_and_a_warning_comes_early(record, tmp_path):
    code = "for n in range(40): step(), n == 20 and print('halfway', file=sys.stderr)"

    _, (warning, halfway) = finish(record(PRELUDE + code))

    assert ("--fetch NAME" in warning, halfway) == (True, "halfway")
    assert len(Written(tmp_path).rows("updates")) == 40


def test_a_launcher_and_its_helpers_make_no_file(record, tmp_path):
    code = f"""import subprocess, sys
subprocess.run([sys.executable, "-c", "import torch.utils.data"])
subprocess.run([sys.executable, "-c", {PRELUDE + "step()"!r}])
"""
    finish(record(code))

    assert len(Written(tmp_path).rows("updates")) == 1


@pytest.mark.parametrize(
    ("ending", "exit_code"),
    [
        ("sys.exit(3)", 3),
        ("sys.exit('no data')", 1),
        ("os._exit(4)", 4),
        ("try: sys.exit(3)\nexcept SystemExit: pass", None),
    ],
)
def test_the_exit_code_is_kept_where_it_is_known(record, tmp_path, ending, exit_code):
    process = record(f"{PRELUDE}step()\n{ending}")
    process.communicate(timeout=60)

    end = Written(tmp_path).log.end
    assert (end.reason, end.exit_code, end.error_type) == ("exit", exit_code, None)
    assert process.returncode == (exit_code or 0)


def test_an_errors_message_keeps_no_secret(record, tmp_path):
    code = "step()\nraise OSError('cannot read https://store/a?signature=s3cr3t')"
    record(PRELUDE + code).communicate(timeout=60)

    written = Written(tmp_path)
    assert written.log.end.error_message == "cannot read …"
    assert "s3cr3t" not in written.path.read_text()


def test_a_killed_job_is_told_from_one_that_still_runs(record, tmp_path):
    process = record(f"{PRELUDE}step()\ntime.sleep(600)")
    wait_for_text(tmp_path, '"updates"')
    assert Written(tmp_path).log.end is None

    process.kill()
    process.communicate(timeout=60)

    assert Written(tmp_path).log.end.reason == "killed"


def test_what_the_job_leaves_running_does_not_keep_its_output_open(record):
    code = """step()
if pid := os.fork():
    print(pid)
else:
    os.close(1), os.close(2), time.sleep(600)
"""
    output, _ = record(PRELUDE + code).communicate(timeout=60)

    os.kill(int(output), signal.SIGKILL)  # it raises if that process had to end first


def test_a_suspension_is_recorded_and_a_long_call_that_keeps_the_lock_is_none(record, tmp_path):
    code = """import ctypes
step()
ctypes.PyDLL(None).usleep(1_300_000)
time.sleep(0.3)
step()
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
time.sleep(0.3)
"""
    process = record(PRELUDE + code)
    process.stdout.readline()
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    time.sleep(1.3)
    process.send_signal(signal.SIGCONT)
    finish(process)

    written = Written(tmp_path)
    (suspension,) = written.events("suspended")
    assert suspension["end_us"] > written.rows("updates")[1][0] + 1_300_000


def test_after_its_seconds_the_recording_ends_and_the_job_goes_on_alone(record, tmp_path):
    code = """for batch in DataLoader(range(10**9)):
    step(), time.sleep(0.01)
    if threading.active_count() == 1:
        break
print(*DataLoader("ab"), sys.getswitchinterval())
"""
    assert finish(record(PRELUDE + code, "--seconds", "0.2")) == ("a b 0.005\n", [])

    written = Written(tmp_path)
    assert written.lines[-1]["reason"] == "seconds"
    assert len(written.loaders) == 1


def test_other_threads_are_workers_if_they_use_the_cpu_or_read_a_loader(record, tmp_path):
    code = """def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until: pass
def augment(): spin(1.5)
def decode(_): spin(0.3)
def idle(): time.sleep(600)
step()
threading.Thread(target=idle, daemon=True).start()
for thread in (
    threading.Thread(target=augment),
    threading.Thread(target=list, args=[DataLoader(map(decode, "a"))]),
):
    thread.start(), thread.join()
"""
    finish(record(PRELUDE + code))

    written = Written(tmp_path)
    samples = written.log["worker_samples"]
    seen = {
        (function, loader)
        for frame, loader in zip(samples["frame"], samples["loader"], strict=True)
        for function, _, own in written.stack(frame)
        if own and function != "spin"
    }
    assert seen == {("augment", -1), ("decode", 0)}
    assert written.worker_time(-1, 0)["running_us"] > 0


def test_the_commit_is_read_from_loose_and_packed_references_and_in_a_worktree(tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "First")
    (tmp_path / "src").mkdir()
    commits = [commit_at(tmp_path / "src")]
    git("worktree", "add", "-q", "other")
    git("pack-refs", "--all")

    commits += [commit_at(tmp_path), commit_at(tmp_path / "other")]
    assert commits == [git("rev-parse", "HEAD")] * 3


def test_starts_are_told_apart_by_their_code_their_settings_and_their_configuration(tmp_path):
    script, configuration = tmp_path / "train.py", tmp_path / "config.yaml"
    script.write_text("from profiling import record\nlist(record(range(9), 'out'))\n")

    def started(*arguments, **variables):
        environment = {"PYTHONPATH": ROOT, **variables}
        subprocess.run([sys.executable, script, *arguments], cwd=tmp_path, env=environment)
        return open_run(max((tmp_path / "out").iterdir()))

    first = started()
    assert is_rerun(first, started(MASTER_PORT="29501", HF_TOKEN="other"))
    assert not any(is_rerun(first, run) for run in (started("--amp"), started(MAX_TOKENS="8")))
    configuration.write_text("workers: 2")
    configured = started()
    assert (is_rerun(first, configured), are_starts_of_one_job(first, configured)) == (False, True)
    script.write_text(script.read_text() + "edited = True")
    assert not are_starts_of_one_job(configured, started())
