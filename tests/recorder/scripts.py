"""Runs training scripts in processes of their own, as the recorder keeps state per process."""

import json
import os
import subprocess
import sys
import textwrap
from collections import Counter

from profiling import find_runs, open_run
from profiling.readers.recording.parsing import read_log
from profiling.readers.tree import File
from tests.support import ROOT, require

# Set this to try the recorder on another Python, such as the oldest that it supports.
PYTHON = os.environ.get("STALLSCOPE_TEST_RECORDER_PYTHON", sys.executable)
# Set this if the frameworks of .ci/frameworks.txt are installed for another Python.
TORCH_PYTHON = os.environ.get("STALLSCOPE_TEST_TORCH_PYTHON", sys.executable)
RECORD = (sys.executable, "-m", "profiling.recorder")

PLACES = ("loader", "model", "optimizer", "collective", "host", "checkpoint")

PRELUDE = """\
import os, sys, time
from profiling import record
from profiling.recorder import files, recording, session
folder = sys.argv[1]
flush = session.STATE.flush
"""

# As much of PyTorch's loader as the recorder looks at.
MOCK_LOADER = """\
class Queue:
    def qsize(self):
        return 3

class _BaseDataLoaderIter:
    __module__ = "torch.utils.data.dataloader"
    def __init__(self, batches):
        self.batches = iter(batches)
        self._data_queue = Queue()
        self._task_info = {0: (0,), 1: (1, "parked"), 2: (0, "parked")}
    def __iter__(self):
        return self
    def __next__(self):
        return next(self.batches)

class DataLoader:
    __module__ = "torch.utils.data.dataloader"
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


def require_modules(*names):
    look = f"import importlib.util as u; raise SystemExit(not all(map(u.find_spec, {names})))"
    found = subprocess.run([TORCH_PYTHON, "-c", look]).returncode == 0
    require(found, f"{', '.join(names)}: not installed; see .ci/frameworks.txt")


def record_command(tmp_path, *command, options=(), code=0, **variables):
    """Records a command that must give no warning, and returns its stdout."""
    variables["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    done = subprocess.run(
        [*RECORD, "--output", tmp_path / "out", *options, "--", *command],
        cwd=ROOT,
        env=environment(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", **variables),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == code, done.stderr
    assert "Stallscope warning" not in done.stderr, done.stderr
    return done.stdout


class Written:
    """One rank's file as it was written, and as `log`, with the places that the reader gives."""

    def __init__(self, tmp_path, rank=0):
        (self.path,) = (tmp_path / "out").glob(f"*/stallscope_recording_{rank}.jsonl")
        self.header, *self.lines = map(json.loads, self.path.read_text().splitlines())
        self.log = read_log(File.at(self.path))
        self.facts = {key: value for line in self.events("facts") for key, value in line.items()}
        self.loaders = list({line["id"]: line for line in self.events("loader")}.values())

    def events(self, event):
        return [line for line in self.lines if line["event"] == event]

    def rows(self, event):
        return [row for line in self.events(event) for row in line["rows"]]

    def fetches(self):
        """By loader, their number and their samples."""
        counts, samples = Counter(), Counter()
        for _, _, _, loader, _, batch_samples, *_ in self.rows("fetches"):
            counts[loader] += 1
            samples[loader] += max(0, batch_samples)
        return [(counts[loader], samples[loader]) for loader in sorted(counts)]

    def stack(self, frame):
        """The functions and lines of one of the log's frames, from the outside in."""
        frames, stack = list(self.log.frames), []
        while frame >= 0:
            frame, (_, function, _, own), line = frames[int(frame)]
            stack.append((function, line, own))
        return stack[::-1]

    def own_frame(self, frame):
        """The innermost function and line of the user's."""
        own = [(function, line) for function, line, own in self.stack(frame) if own]
        return own[-1] if own else (None, None)

    def sampled(self, event="samples"):
        """Microseconds by the user's innermost function, and by the place or the worker."""
        samples, times = self.log[event], Counter()
        if event == "samples":
            keys = [PLACES[place] for place in samples.ints("place")]
        else:
            keys = samples.ints("worker").tolist()
        for frame, key, weight_us in zip(samples["frame"], keys, samples["weight_us"], strict=True):
            times[self.own_frame(frame)[0], key] += weight_us
        return times

    def worker_time(self, loader, worker):
        times = Counter()
        for line in self.events("worker_time"):
            if (line["loader"], line["worker"]) == (loader, worker):
                times.update({k: v for k, v in line.items() if k.endswith(("_us", "batches"))})
        return times
