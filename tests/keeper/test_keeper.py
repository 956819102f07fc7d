"""Real processes under the keeper, which watches them through the kernel or through Python."""

import os
import signal
import stat
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from profiling.errors import ProfileError
from profiling.keeper import processes, syscalls
from profiling.recorder.files import Options
from profiling.recorder.launch import recording_environment
from profiling.recorder.trial import undo
from profiling.tuning import kept
from tests.support import ROOT, require

pytestmark = pytest.mark.slow

HEAD = """
import os, pathlib, shutil, sqlite3, sys, time
trial = sys.modules["_stallscope_recorder.trial"]
def train(steps):
    for _ in range(steps):
        trial.ending.before_fetch(lambda: None)
        time.sleep(0.01)
"""


def snapshot(folder):
    def state(path):
        status = path.lstat()
        if path.is_symlink():
            return path.readlink()
        if path.is_dir():
            return status.st_mode
        return status.st_mode, status.st_mtime_ns, status.st_nlink, path.read_bytes()

    return {path: state(path) for path in folder.rglob("*")}


def wait_until(is_done):
    deadline_s = time.monotonic() + 180
    while not is_done():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


@pytest.fixture
def work(tmp_path, monkeypatch):
    work = tmp_path / "work"
    for name in ("model.pt", "train.log", "checkpoint-1/weights", "checkpoint-2/deep/weights"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(f"the trained {name}")
    (work / "latest").symlink_to("model.pt")
    (work / "best.pt").hardlink_to(work / "model.pt")
    for name in ("runs", "trial"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(work)
    return work


@pytest.fixture
def kernel():
    require(syscalls.can_watch(), "this kernel cannot report calls")


@pytest.fixture(params=["kernel", "python"])
def watcher(request, monkeypatch):
    if request.param == "kernel":
        request.getfixturevalue("kernel")
    else:
        monkeypatch.setattr(kept, "sees_every_program", lambda: False)


def start(work, python="", shell=None):
    top = work.parent
    (top / "job.py").write_text(HEAD + python)
    command = [sys.executable, str(top / "job.py")]
    if shell is not None:
        command = ["sh", "-c", shell.replace("JOB", " ".join(command))]
    environment = recording_environment(Options(top / "runs"))
    return kept.KeptCommand(command, environment, top / "trial", top / "runs" / "log")


def run(work, python="", shell=None):
    command = start(work, python, shell)
    wait_until(lambda: command.has_ended)
    return command.end()


def log_of(work):
    return (work.parent / "runs" / "log").read_text()


CHANGES = {
    "overwrite": "open('model.pt', 'w').write('new'); assert open('best.pt').read() == 'new'",
    "append": "open('train.log', 'a').write('more')",
    "edit through a link": "open('latest', 'r+').write('x'); os.truncate('train.log', 2)",
    "replace": "open('tmp', 'w').write('new'); os.replace('tmp', 'train.log')",
    "rotate": """
for number in (3, 4, 5):
    os.makedirs('tmp/deep'); open('tmp/deep/weights', 'w').write('new')
    os.rename('tmp', f'checkpoint-{number}')
    shutil.rmtree(f'checkpoint-{number - 2}')
""",
    "move, then change": """
os.mkdir('old'); os.rename('checkpoint-1', 'old/moved'); open('old/moved/weights', 'w')
os.mkdir('checkpoint-1'); open('checkpoint-1/weights', 'w').write('new'); shutil.rmtree('old')
""",
    "take the name of a new file": """
open('a', 'w'); os.remove('a'); os.rename('train.log', 'a'); open('a', 'w'); os.remove('a')
""",
    "links": """
os.remove('latest'); os.symlink('train.log', 'latest')
os.link('train.log', 'twin'); open('twin', 'w').write('new')
""",
    "give a changed file's name to another": """
open('train.log', 'w'); os.remove('train.log')
os.link('model.pt', 'train.log'); open('train.log', 'w')
""",
    "attributes": "os.chmod('model.pt', 0o400); os.utime('train.log', (1, 1))",
    "database": "sqlite3.connect('runs.db').execute('create table runs (loss)')",
    "calls that fail": """
for call, *names in [(os.rmdir, 'checkpoint-1'), (os.rename, 'checkpoint-1', 'checkpoint-2'),
                     (os.rename, 'none', 'model.pt'), (os.mkdir, 'checkpoint-1'),
                     (os.rename, 'model.pt', 'none/x'), (os.rmdir, 'model.pt')]:
    try: call(*names)
    except OSError: continue
    sys.exit(1)
""",
    "in a forked worker": "os.wait() if os.fork() else os.remove('model.pt')",
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_is_made_and_then_undone(work, watcher, change):
    before = snapshot(work)

    outcome = run(work, CHANGES[change])

    assert outcome.exit_code == 0, log_of(work)
    assert snapshot(work) == before
    assert [path.name for path in (work.parent / "runs").iterdir()] == ["log"]


def test_folders_keep_their_dates_by_which_checkpoints_are_rotated(work, watcher):
    folders = [work, *work.glob("checkpoint-*")]
    for day, folder in enumerate(folders, start=1):
        os.utime(folder, (86_400 * day,) * 2)

    run(work, CHANGES["rotate"])

    assert [folder.stat().st_mtime / 86_400 for folder in folders] == [1, 2, 3]


def test_what_native_libraries_save_is_undone(work, watcher):
    require(find_spec("torch") and find_spec("safetensors"), "PyTorch is not installed")
    before = snapshot(work)
    job = """
import torch, safetensors.torch
torch.save(torch.ones(2), 'model.pt'); assert torch.load('model.pt').sum() == 2
safetensors.torch.save_file({'a': torch.ones(2)}, 'train.log')
"""

    assert run(work, job).exit_code == 0, log_of(work)
    assert snapshot(work) == before


def test_a_cache_keeps_what_a_trial_adds_and_loses_nothing(work, watcher, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(work))
    monkeypatch.delenv("HF_DATASETS_CACHE", raising=False)
    for name in ("datasets/corpus/rows", "datasets/index"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("the only copy")
        os.utime(work / name, (1, 1))
    before = snapshot(work)
    job = """
shutil.rmtree('datasets/corpus'); open('datasets/index', 'w')
open('datasets/draft', 'w').write('rows'); os.rename('datasets/draft', 'datasets/new')
"""

    assert run(work, job).exit_code == 0, log_of(work)

    assert (work / "datasets/new").read_text() == "rows"
    (work / "datasets/new").unlink()
    assert snapshot(work) == before


@pytest.mark.parametrize("variable", ["HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_EXTENSIONS_DIR"])
def test_a_checkpoint_in_a_folder_that_is_also_a_cache_goes(work, monkeypatch, variable):
    monkeypatch.setenv(variable, str(work / "checkpoint-2"))
    before = snapshot(work)

    assert run(work, "open('checkpoint-2/new.pt', 'w')").exit_code == 0
    assert snapshot(work) == before


def test_undoing_deletes_no_file_that_was_moved_unseen(work, monkeypatch):
    monkeypatch.setattr(kept, "sees_every_program", lambda: False)
    os.utime("train.log", (1, 1))

    run(work, "os.mkdir('old'); os.system('mv train.log old; mkdir old/a; echo new > old/a/b')")

    assert [path.name for path in (work / "old").iterdir()] == ["train.log"]


def test_a_shells_own_changes_are_undone(work, kernel):
    before = snapshot(work)
    script = """set -e; rm -r checkpoint-2; mv checkpoint-1 old; cp train.log model.pt
        sed -i s/the/a/ train.log; echo seen > /dev/stdout; JOB 2>&1 | tee train.log > new.log"""

    assert run(work, "print('step')", script).exit_code == 0, log_of(work)
    assert snapshot(work) == before
    assert "seen" in log_of(work)


@pytest.mark.parametrize(
    ("job", "exit_code"),
    [
        ("train(3)", 0),
        ("train(3); 1 / 0", 1),
        ("try: train(10**9)\nfinally: print('published')", None),
    ],
)
def test_nothing_that_follows_training_runs(work, watcher, job, exit_code):
    command = start(work, job, "JOB; echo published")
    if exit_code is None:
        wait_until(lambda: any((work.parent / "trial").glob("loop-*")))
    else:
        wait_until(lambda: command.has_ended)

    assert command.end().exit_code == exit_code
    assert "published" not in log_of(work)


def test_a_step_before_training_does_not_end_the_trial(work, watcher):
    run(work, "train(int(sys.argv[1])); print('did', sys.argv[1])", "JOB 0; JOB 3; JOB 4")

    assert log_of(work) == "did 0\ndid 3\n"


def test_a_file_too_large_to_copy_stops_the_trial_before_it_is_changed(work, watcher):
    with (work / "data.bin").open("wb") as sparse:
        sparse.truncate(undo.MOST_COPIED_BYTES + 1)

    outcome = run(work, "open('data.bin', 'w')")

    assert f"{work / 'data.bin'} is too large" in outcome.refused
    assert (work / "data.bin").stat().st_size == undo.MOST_COPIED_BYTES + 1


def test_a_file_that_another_program_writes_stops_the_trial(work, kernel):
    with (work / "train.log").open("a"):
        outcome = run(work, "open('train.log', 'w')")

    assert outcome.refused == f"{work / 'train.log'} is being written by another program"


def test_a_job_that_clears_the_output_folder_is_stopped(work, watcher):
    earlier = work.parent / "runs" / "start-001" / "recording"
    earlier.parent.mkdir()
    earlier.write_text("steps")

    outcome = run(work, "shutil.rmtree('../runs/start-001'); shutil.rmtree('../runs')")

    assert "holds the tuning's own output" in outcome.refused
    assert earlier.read_text() == "steps"


def test_the_log_is_private_and_trackers_are_off(work, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    (work.parent / "wandb.py").write_text("def init(mode): print(mode)")
    job = """
import wandb
trial.patches()['wandb'](wandb); wandb.init(mode='online')
print(os.environ['WANDB_MODE'], os.environ['MLFLOW_TRACKING_URI'][:5])
"""

    run(work, job)

    assert log_of(work).split() == ["disabled", "disabled", "file:"]
    assert stat.S_IMODE((work.parent / "runs" / "log").stat().st_mode) == 0o600


MLFLOW = """
import os, sys
tracking, chosen = sys.modules[__name__], []
def set_tracking_uri(uri): chosen.append(uri)
def get_tracking_uri(): return chosen[-1] if chosen else os.environ['MLFLOW_TRACKING_URI']
class MlflowClient:
    def __init__(self, tracking_uri=None, registry_uri=None): self.tracking_uri = tracking_uri
"""


def test_a_script_cannot_name_its_own_mlflow_server(work):
    (work.parent / "mlflow.py").write_text(MLFLOW)
    job = """
os.environ['MLFLOW_TRACKING_URI'] = 'team'
import mlflow
mlflow.set_tracking_uri('team')
print(mlflow.get_tracking_uri()[:5], mlflow.MlflowClient('team').tracking_uri[:5])
"""

    run(work, job)

    assert log_of(work).split() == ["file:", "file:"]


def start_tuning(work):
    """The process of `tune`, once its trial has changed the model."""
    (work.parent / "job.py").write_text(HEAD + "open('model.pt', 'w').close(); train(10**9)")
    options = ["--yes", "--output", work.parent / "runs"]
    tuning = subprocess.Popen(
        [sys.executable, "-m", "profiling", "tune", *options, "--", sys.executable, "../job.py"],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )
    wait_until(lambda: not Path("model.pt").read_text())
    return tuning, psutil.Process(tuning.pid).children(recursive=True)


def test_the_files_come_back_when_tune_is_killed(work):
    before = snapshot(work)
    tuning, descendants = start_tuning(work)

    tuning.kill()
    tuning.wait()
    wait_until(lambda: not any(map(processes.is_running, descendants)))

    assert snapshot(work) == before


@pytest.mark.parametrize("is_trained_since", [False, True])
def test_after_both_are_killed_the_next_tuning_puts_back_all_but_newer_work(work, is_trained_since):
    before = snapshot(work)
    tuning, descendants = start_tuning(work)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in (tuning, *descendants):
            process.send_signal(number)
    tuning.wait()
    wait_until(lambda: not any(map(processes.is_running, descendants)))

    if is_trained_since:
        os.utime(next((work.parent / "runs").glob(".set-aside-*/heartbeat")), (1, 1))
        Path("model.pt").write_text("trained again")
        with pytest.raises(ProfileError, match=r"model\.pt has changed since"):
            kept.put_back_after_crash(work.parent / "runs")
        assert Path("model.pt").read_text() == "trained again"
    else:
        kept.put_back_after_crash(work.parent / "runs")
        assert snapshot(work) == before


TRAINER = """
import torch
from transformers import Trainer, TrainingArguments

class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).sum()}

arguments = TrainingArguments(
    ".", max_steps=9, save_steps=3, save_total_limit=2, report_to="none", use_cpu=True
)
Trainer(Net(2, 1), arguments, train_dataset=[{"x": torch.ones(2)}] * 99).train()
print("published")
"""


def test_trainer_rotates_no_earlier_checkpoint_away(work, watcher):
    require(find_spec("transformers"), "Transformers is not installed")
    before = snapshot(work)

    outcome = run(work, TRAINER)

    assert outcome.exit_code == 0, log_of(work)
    assert snapshot(work) == before
    assert "train_runtime" in log_of(work) and "published" not in log_of(work)


def test_a_job_without_a_known_loader_holds_its_wrapper_back_too(work):
    require(find_spec("torch"), "PyTorch is not installed")
    job = "import torch; torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 0.1).step()"

    assert run(work, job, "JOB; echo published").exit_code == 0
    assert "published" not in log_of(work)


def test_an_upload_to_the_hub_stops_the_trial(work, monkeypatch):
    require(find_spec("huggingface_hub"), "Hugging Face's hub is not installed")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    outcome = run(work, "import torch, huggingface_hub; huggingface_hub.upload_folder()")

    assert "Hugging Face's hub" in outcome.refused
