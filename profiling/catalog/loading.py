"""Reads a run's parts in parallel: in threads, and in processes once the work proves long."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from typing import TypeVar

from ..readers.contract import Part, Reading, ReadOptions
from .identity import part_key
from .parquet import is_cached
from .parts import read_through_cache
from .processes import ReaderProcess

T = TypeVar("T")

_MOST_WORKERS = 8
# A process takes about a second to start, so it needs several seconds of work to pay.
_WORTH_A_PROCESS_S = 3.0
_WORTH_A_PROCESS_BYTES = 400 * 2**20
_TIME_TO_JUDGE_S = 0.5


def read_parts(parts: Sequence[Part], options: ReadOptions) -> list[Reading]:
    """One reading per part. `options.on_progress` gets the share of all bytes, from any thread."""
    job = _Job(parts, options)
    for _ in range(min(len(parts), worker_count()) - 1):
        in_background(job.assist)
    try:
        while job.read_next(read_through_cache):
            pass
        return [outcome.result() for outcome in job.outcomes]
    finally:
        job.pending.clear()  # after Ctrl+C, no further part is begun


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not hold up a process that was told to stop."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class _Job:
    def __init__(self, parts: Sequence[Part], options: ReadOptions) -> None:
        self._parts = parts
        self._options = options
        self._sizes = [part.size + 1 for part in parts]
        self._total_size = sum(self._sizes)
        self._read_sizes = [0.0] * len(parts)
        self._started = time.monotonic()
        # Largest first, so that no worker is left with a large part at the end.
        self.pending = deque(sorted(range(len(parts)), key=self._sizes.__getitem__, reverse=True))
        self.outcomes: list[Future[Reading]] = [Future() for _ in parts]

    def read_next(self, read: Callable[[Part, ReadOptions], Reading]) -> bool:
        """False once no part is left."""
        try:
            index = self.pending.popleft()
        except IndexError:
            return False
        options = replace(self._options, on_progress=lambda share: self._report(index, share))
        try:
            reading = read(self._parts[index], options)
            self._report(index, 1.0)
        except BaseException as error:
            self.outcomes[index].set_exception(error)
            raise
        self.outcomes[index].set_result(reading)
        return True

    def assist(self) -> None:
        while not self._process_would_pay():
            if not self.read_next(read_through_cache):
                return
        with suppress(OSError), closing(ReaderProcess()) as process:
            while process.is_alive and self.read_next(process.read):
                pass

    def _process_would_pay(self) -> bool:
        if not (pending := self.pending.copy()):
            return False
        spent_s, share = time.monotonic() - self._started, self._share_read()
        is_long = spent_s > _TIME_TO_JUDGE_S and spent_s * (1 - share) > _WORTH_A_PROCESS_S * share
        is_large = sum(map(self._sizes.__getitem__, pending)) > _WORTH_A_PROCESS_BYTES
        return (
            (is_long or is_large)
            and not self._options.follow  # how far each file was read is known only here
            and not is_cached(part_key(self._parts[pending[0]], self._options.fetch_label))
        )

    def _share_read(self) -> float:
        return sum(self._read_sizes) / self._total_size

    def _report(self, index: int, share: float) -> None:
        self._read_sizes[index] = self._sizes[index] * min(share, 1.0)
        if self._options.on_progress is not None:
            self._options.on_progress(self._share_read())
