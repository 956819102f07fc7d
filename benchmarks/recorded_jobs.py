"""Real jobs for the recorder's rows. Each prints what it measured of itself, as JSON.

python -m benchmarks.recorded_jobs cost WORKERS [FOLDER]   recorded if it is given a folder
python -m benchmarks.recorded_jobs hour MINUTES            to be run under `stallscope record`
"""

import json
import os
import random
import string
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.fetch import _MapDatasetFetcher

WARM_UP_S, MEASURED_S, STACK_DEPTH = 12, 30, 30
SLOW_STORE, SLOW_LOG = (0.25, 0.30), (0.66, 0.70)  # in which part of the hour
_HOT_CALLS = 2000

_random = random.Random(0)
_PIECES = {*string.ascii_lowercase, *(a + b for a in string.ascii_lowercase for b in "aeiou")}
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=10)) for _ in range(800)]
# A call that allocates, such as `sum(range(n))`, varies by some 3% with the layout of the heap.
_NUMBERS = tuple(range(250)) * 1000
_EVENTS = json.dumps([{"at": [n / 7, n / 3]} for n in range(6000)])


def tokenise(words: list[str]) -> int:
    pieces = 0
    for word in words:
        while word:
            word = word[max(n for n in range(1, len(word) + 1) if word[:n] in _PIECES) :]
            pieces += 1
    return pieces


def recorders_cpu_s() -> float:
    own = (thread for thread in threading.enumerate() if thread.name == "stallscope")
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in own)


def _call_s(call: Callable[[], object]) -> float:
    began_s = time.thread_time()
    for _ in range(_HOT_CALLS):
        call()
    return (time.thread_time() - began_s) / _HOT_CALLS


class Events:
    """Partly Python, and partly one long call that keeps the interpreter lock."""

    handler_s = 0.0  # the recorder's, around each of a worker's batches

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> tuple[int, float, float, float]:
        max(_NUMBERS)
        tokenise(_WORDS)
        return os.getpid(), time.process_time(), recorders_cpu_s(), self.handler_s

    def time_handler(self, worker: int) -> None:
        fetcher = _MapDatasetFetcher(self, True, list, False)
        self.handler_s = _call_s(lambda: fetcher.fetch([]))


def cost(workers: int, folder: str | None) -> list[dict[str, float]]:
    """CPU time for a batch: bare, and then as the folder says. Run it on one core."""
    data = Events()
    loader = DataLoader(
        data, 4, num_workers=workers, collate_fn=list, worker_init_fn=data.time_handler
    )
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    print(flush=True)
    sys.stdin.readline()  # the jobs that share a core begin together
    bare = _timed(loader, optimizer, 2, MEASURED_S / 2)
    if folder is not None:
        from profiling.recorder import pace, rank_files, record

        pace.DENSE_AT_FIRST_US = pace.SETTLED_AFTER_US = 0
        pace.BURST_US //= 10  # as often within the measured time as within five minutes
        pace.SETTLED_BURSTS_APART_US //= 10
        # So that one segment is packed in the measured time, which is twice as often as usual.
        rank_files.FIRST_SEGMENT_US = 10**6 * (WARM_UP_S + MEASURED_S // 2)
        loader = record(loader, folder)
    return [bare, _timed(loader, optimizer, WARM_UP_S, MEASURED_S)]


def _timed(
    loader: DataLoader,
    optimizer: torch.optim.Optimizer,
    warm_up_s: float,
    measured_s: float,
    depth: int = STACK_DEPTH,
) -> dict[str, float]:
    if depth:  # as deep as a trainer's stack
        return _timed(loader, optimizer, warm_up_s, measured_s, depth - 1)
    first, latest, batches, began_s = {}, {}, 0, time.monotonic()
    for batch in loader:
        optimizer.step()
        if (age_s := time.monotonic() - began_s) > warm_up_s + measured_s:
            break
        if age_s > warm_up_s:
            pid, *times_s = batch[-1]
            batches += pid in first
            latest |= {os.getpid(): (time.process_time(), recorders_cpu_s(), 0), pid: times_s}
            first = latest | first
    cpu_s, threads_s = (sum(latest[p][n] - first[p][n] for p in first) / batches for n in (0, 1))
    handler_s = max(times_s[2] for times_s in latest.values())
    core_share = cpu_s * batches / measured_s
    return {
        "cpu_s": cpu_s,
        "threads_s": threads_s,
        "workers_handler_s": handler_s,
        "core_share": core_share,
    }


class Store:
    def __init__(self, is_slow: Callable[[], bool]) -> None:
        self._is_slow = is_slow

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> list[float]:
        time.sleep(0.9 if self._is_slow() else 0.3)  # the store's latency
        return [tokenise(_WORDS[:20]) / 100] * 64


def log_metrics(is_verbose: bool) -> None:
    for _ in range(12 if is_verbose else 0):
        json.loads(_EVENTS)  # the slow log


def hour(minutes: float) -> dict[str, object]:
    """20 steps a second and 8 workers, with two incidents. Sleeps stand for the accelerator."""
    began_s = time.monotonic()

    def is_in(part: tuple[float, float]) -> bool:
        return part[0] <= (time.monotonic() - began_s) / 60 / minutes < part[1]

    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 8)
    model.register_forward_hook(lambda *_: time.sleep(0.0485))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(Store(lambda: is_in(SLOW_STORE)), num_workers=8, collate_fn=list)
    memory_mb, cpu_s = [], []
    for batch in loader:
        optimizer.zero_grad()
        model(torch.tensor(batch)).square().mean().backward()
        optimizer.step()
        log_metrics(is_in(SLOW_LOG))
        if is_in(((len(memory_mb) + 1) / 10, 2)):
            memory_mb.append(_tree_memory_mb())
            cpu_s.append(recorders_cpu_s())
        if is_in((1, 2)):
            return {"memory_mb": memory_mb, "ranks_recorder_cpu_s": cpu_s}
    raise RuntimeError("the data ran out")


def _tree_memory_mb() -> float:
    """Resident, of this process and its workers."""
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    pages = sum(int(Path(f"/proc/{p}/statm").read_text().split()[1]) for p in ["self", *children])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1)


if __name__ == "__main__":
    job, size, *rest = sys.argv[1:]
    result = hour(float(size)) if job == "hour" else cost(int(size), next(iter(rest), None))
    print(json.dumps(result))
