"""Time and peak memory of a piece of work, in a fresh process each time."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from .places import ROOT, WORK
from .stopwatch import ANSWER

_MOST_REPEATS = 5
_REPEAT_WITHIN_S = 12
_POLL_S = 0.2


class WrongResult(Exception):
    """The work failed or gave a wrong answer, so its speed means nothing."""


def expect(is_right: object, problem: str) -> None:
    if not is_right:
        raise WrongResult(problem)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mb: float
    result: Any


def measure(probe: str, path: Path, cache: Path | None = None) -> Measurement:
    """One of probes.py. Without `cache`, each repeat starts with an empty one."""
    return repeated(lambda: measure_once(probe, path, cache))


def measure_once(probe: str, path: Path, cache: Path | None = None) -> Measurement:
    with scratch_folder() as empty:
        environment = {"STALLSCOPE_CACHE_DIR": str(cache or empty)}
        return _run(sys.executable, "probes", probe, path, environment)


def measure_command(checkout: Path, arguments: list[str | Path], cache: Path) -> Measurement:
    """A whole `stallscope` process, imports and exit included, whose output is JSON."""
    started = time.perf_counter()
    with (
        subprocess.Popen(
            [sys.executable, "-m", "profiling", *arguments],
            cwd=checkout,
            env=os.environ | {"STALLSCOPE_CACHE_DIR": str(cache)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
        watching_memory(process.pid) as peak_mb,
    ):
        output, errors = process.communicate()
        seconds = time.perf_counter() - started
        expect(process.returncode == 0, f"{arguments[0]} failed:\n{errors[-2000:]}")
        return Measurement(seconds, peak_mb(), json.loads(output))


def measure_peer(python: str | Path, probe: str, path: Path) -> Measurement:
    """One of peer_probes.py, with a home folder of its own for the logs that peers write."""
    with scratch_folder() as home:
        return repeated(lambda: _run(python, "peer_probes", probe, path, {"HOME": str(home)}))


def repeated(once: Callable[[], Measurement]) -> Measurement:
    """As many times as is cheap."""
    started, repeats = time.monotonic(), [once()]
    cost_s = time.monotonic() - started
    repeats += [once() for _ in range(1, min(int(_REPEAT_WITHIN_S / cost_s), _MOST_REPEATS))]
    return typical(repeats)


def typical(repeats: list[Measurement]) -> Measurement:
    """The median time and the highest peak."""
    expect(all(own.result == repeats[0].result for own in repeats), "repeats disagree")
    return Measurement(
        median(own.seconds for own in repeats),
        max(own.peak_mb for own in repeats),
        repeats[0].result,
    )


def uncached(folder: Path) -> Path:
    """The folder, with its files dropped from the system's file cache."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the data's disk: /tmp may be memory, where writing the cache would cost too little."""
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK, prefix="scratch-") as folder:
        yield Path(folder)


@contextmanager
def watching_memory(pid: int) -> Iterator[Callable[[], float]]:
    """Yields a function for the MB so far: the peaks of a process and its children, summed."""
    peaks_kib: dict[int, int] = {}
    stop, lock = threading.Event(), threading.Lock()

    def peak_mb() -> float:
        with lock, suppress(psutil.NoSuchProcess):
            for own in (pid, *(child.pid for child in psutil.Process(pid).children(True))):
                # Unlike ru_maxrss, this mark does not start from the parent's size.
                with suppress(OSError):
                    status = Path(f"/proc/{own}/status").read_text()
                    if found := re.search(r"VmHWM:\s+(\d+)", status):
                        peaks_kib[own] = int(found[1])
        return sum(peaks_kib.values()) * 1024 / 1e6

    def watch() -> None:
        while not stop.wait(_POLL_S):
            peak_mb()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak_mb
    finally:
        stop.set()


def _run(
    python: str | Path, module: str, probe: str, path: Path, environment: dict[str, str]
) -> Measurement:
    with (
        subprocess.Popen(
            [python, "-m", f"{__package__}.{module}", probe, path],
            cwd=ROOT,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process,
        watching_memory(process.pid) as peak_mb,
    ):
        assert process.stdout is not None
        output = []
        for line in process.stdout:
            if line.startswith(ANSWER):
                seconds, result = json.loads(line.removeprefix(ANSWER))
                return Measurement(seconds, peak_mb(), result)
            output.append(line)
    raise WrongResult(f"{probe} failed:\n{''.join(output[-20:])}")
