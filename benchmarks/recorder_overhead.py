"""What the recorder adds to a step in a hot loop, the work of its writing thread included.

    python -m benchmarks.recorder_overhead

A step is a fetch, with its samples counted, and the hook that an optimizer calls after an update.
The loader is a real one with 4 workers and a full queue, except that `next()` returns at once:
receiving a batch varies by far more than the few microseconds to be measured. Set
STALLSCOPE_TEST_TORCH_PYTHON if PyTorch is installed for another Python. For the peer, run this
file with `traceml run benchmarks/recorder_overhead.py --args traceml`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice, repeat
from pathlib import Path
from statistics import median
from typing import Any

TARGET_US = 10.0
STEPS = 100_000
PEER_STEPS = 250  # more would overflow its queue, and it would print a line per step
REPEATS = 7


def measure() -> dict[str, float | None]:
    """Microseconds per step. The loader's figures are None without PyTorch."""
    torch_python = os.environ.get("STALLSCOPE_TEST_TORCH_PYTHON", sys.executable)
    look = "import importlib.util as u; raise SystemExit(u.find_spec('torch') is None)"
    has_torch = subprocess.run([torch_python, "-c", look]).returncode == 0
    plain = _in_own_process(sys.executable, "plain")
    loader = _in_own_process(torch_python, "loader") if has_torch else dict.fromkeys(plain)
    return {
        "target_us": TARGET_US,
        **{f"plain_{name}": value for name, value in plain.items()},
        **{f"loader_{name}": value for name, value in loader.items()},
    }


def _in_own_process(python: str, case: str) -> dict[str, Any]:
    command = [python, "-m", "benchmarks.recorder_overhead", case]
    output = subprocess.check_output(command, cwd=Path(__file__).resolve().parent.parent)
    return dict(json.loads(output))


def _us_per_step(loop: Callable[[], object], steps: int) -> tuple[float, float]:
    """The median elapsed time, and the median CPU time of all threads."""
    timings = []
    for _ in range(REPEATS):
        elapsed_s, cpu_s = time.perf_counter(), time.process_time()
        loop()
        timings.append((time.perf_counter() - elapsed_s, time.process_time() - cpu_s))
    elapsed_us, cpu_us = (1e6 * median(column) / steps for column in zip(*timings, strict=True))
    return elapsed_us, cpu_us


def _added(bare: tuple[float, float], timed: tuple[float, float]) -> dict[str, float]:
    return {
        "bare_us": round(bare[0], 2),
        "added_us": round(timed[0] - bare[0], 2),
        "added_cpu_us": round(timed[1] - bare[1], 2),
    }


def _drain(batches: Iterable[object], steps: int) -> None:
    deque(islice(batches, steps), maxlen=0)


def _instant_loader() -> Any:
    import torch
    from torch.utils.data import DataLoader

    loader = DataLoader(range(10_000), 32, num_workers=4, persistent_workers=True)
    iterator = iter(loader)
    while iterator._data_queue.qsize() < 8:
        time.sleep(0.01)
    batch = [torch.zeros(32, 8), torch.zeros(32)]
    type(iterator).__next__ = lambda self: batch
    type(iterator)._reset = lambda self, loader: None  # keeps the queue full in each new epoch
    return loader


def _measure_recorder(iterable: Iterable[object]) -> dict[str, float]:
    from profiling import open_run
    from profiling.recorder import record, timing
    from profiling.recorder.session import STATE

    with tempfile.TemporaryDirectory() as folder:
        recorded = record(iterable, folder)

        def recorded_loop() -> None:
            deque(map(timing.note_update, islice(recorded, STEPS)), maxlen=0)
            STATE.flush()

        bare = _us_per_step(lambda: _drain(iterable, STEPS), STEPS)
        timed = _us_per_step(recorded_loop, STEPS)
        STATE.recordings.pop(Path(folder)).finish()
        run = open_run(folder)
    steps = run.outline.last_step if run.outline else len(run.tables["iterations"])
    if steps != STEPS * REPEATS:
        raise RuntimeError(f"{steps:,} of {STEPS * REPEATS:,} steps were written")
    return _added(bare, timed)


def _measure_traceml(loader: Any) -> dict[str, float]:
    import torch
    import traceml_ai

    model = torch.nn.Identity()

    def traced_loop() -> None:
        for _ in islice(loader, PEER_STEPS):
            with traceml_ai.trace_step(model):
                pass

    bare = _us_per_step(lambda: _drain(loader, PEER_STEPS), PEER_STEPS)
    traceml_ai.init(mode="auto")
    return _added(bare, _us_per_step(traced_loop, PEER_STEPS))


if __name__ == "__main__":
    cases: dict[str, Callable[[], object]] = {
        "all": measure,
        "plain": lambda: _measure_recorder(repeat(None)),
        "loader": lambda: _measure_recorder(_instant_loader()),
        "traceml": lambda: _measure_traceml(_instant_loader()),
    }
    print(json.dumps(cases[sys.argv[1] if sys.argv[1:] else "all"]()))
