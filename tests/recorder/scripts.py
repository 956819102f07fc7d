"""Runs training scripts in processes of their own, as the recorder keeps state per process."""

import json
import os
import subprocess
import sys
import textwrap

from profiling import find_runs, open_run
from tests.support import ROOT

# Set this to try the recorder on another Python, such as the oldest that it supports.
PYTHON = os.environ.get("STALLSCOPE_TEST_RECORDER_PYTHON", sys.executable)
RECORD = (sys.executable, "-m", "profiling", "record")

PRELUDE = """\
import os, sys, time
from profiling import record
from profiling.recorder import session
folder = sys.argv[1]
flush = lambda: session.current().flush()
"""

# As much of PyTorch's loader as the recorder looks at.
MOCK_LOADER = """\
class Queue:
    def qsize(self):
        return 3

class _BaseDataLoaderIter:
    def __init__(self, batches):
        self.batches = iter(batches)
        self._data_queue = Queue()
        self._task_info = {0: (0,), 1: (1, "parked"), 2: (0, "parked")}
    def __iter__(self):
        return self
    def __next__(self):
        return next(self.batches)

class DataLoader:
    num_workers, prefetch_factor, persistent_workers, pin_memory = 4, 2, False, True
    def __init__(self, dataset):
        self.dataset = dataset
    def __len__(self):
        return len(self.dataset)
    def __iter__(self):
        return _BaseDataLoaderIter(self.dataset)
"""


def environment(**variables):
    """Without the variables of any launcher that the tests themselves run under."""
    kept = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH")
    return {name: os.environ[name] for name in kept if name in os.environ} | variables


def start(tmp_path, code, **variables):
    script = tmp_path / "train.py"
    text = PRELUDE + MOCK_LOADER + textwrap.dedent(code)
    if not script.exists() or script.read_text() != text:
        script.write_text(text)
    return subprocess.Popen(
        [PYTHON, "-W", "error", script, tmp_path / "out"],
        env=environment(PYTHONPATH=str(ROOT), **variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Its stdout, and its lines of stderr."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors.splitlines()


def train(tmp_path, code, **variables):
    """Runs a script that must give no warning, and returns its stdout."""
    output, warnings = finish(start(tmp_path, code, **variables))
    assert warnings == []
    return output


def runs(tmp_path):
    return {source.name: open_run(source) for source in find_runs(tmp_path / "out")}


def only_device(tmp_path):
    (run,) = runs(tmp_path).values()
    (device,) = run.devices
    return device


def side_lines(tmp_path):
    (path,) = (tmp_path / "out").rglob("*.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]
