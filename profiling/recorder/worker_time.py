"""Where a loader's workers are, and how their time divides: in threads, and inside a process."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from . import sampler, system
from .files import THREAD_NAME, UNKNOWN, Journal, Rows
from .sampler import Sampler, Stacks
from .stack_tree import Stack, StackTree

HANG_US = 1_000_000
WRITE_EVERY_S = 0.5
EXIT_WAIT_S = 1.0
_EARLY_REPORT_US, _LATE_REPORT_US = 950_000, 5_000_000
_NOTABLE_MEMORY_GROWTH = 1.1
_FEEDER_NAME = "QueueFeederThread"
_SENDING_MODULES = ("multiprocessing.queues", "multiprocessing.resource_sharer")


class Reports:
    """The spans that totals are written for: short at first, as are the sampler's periods."""

    def __init__(self, start_us: int = 0) -> None:
        self._start_us = start_us

    def due(self, now_us: int, at_once: bool) -> dict[str, int] | None:
        every_us = _EARLY_REPORT_US if now_us < sampler.EARLY_FOR_US else _LATE_REPORT_US
        if not at_once and now_us - self._start_us < every_us:
            return None
        span, self._start_us = {"start_us": self._start_us, "end_us": now_us}, now_us
        return span


class _Watched:
    """One thread that works for a loader. Its busy time is sampled."""

    def __init__(self, thread: threading.Thread, loader: int, worker: int | None) -> None:
        self.thread, self.loader, self.worker = thread, loader, worker
        self.is_helper = worker is None
        self.busy_us = self.cpu_us = 0
        self.reported = (0, 0, 0)  # busy, running and queued
        self.stuck: tuple[int, int] | None = None  # in which frame, since when


class WorkerThreads:
    """The threads that loaders have started in this process."""

    def __init__(self, journal: Journal, tree: StackTree) -> None:
        self._journal, self._tree = journal, tree
        self._watched: list[_Watched] = []
        self._rows: dict[tuple[int, int], Rows] = {}
        self._first_spare: dict[int, int] = {}

    def watch(self, thread: threading.Thread, loader: int, worker: int | None, spare: int) -> None:
        """A helper, whose `worker` is None, gets a number from `spare` on if it runs a dataset."""
        self._first_spare[loader] = spare
        self._watched.append(_Watched(thread, loader, worker))

    def idents(self) -> list[int]:
        return [one.thread.ident or 0 for one in self._watched]

    def sample(self, stacks: Stacks, at_us: int, weight_us: int) -> None:
        for one in self._watched[:]:
            stack = stacks.get(one.thread.ident or 0)
            if stack is None or not one.thread.is_alive():
                continue
            cpu_us = system.thread_cpu_us(one.thread.native_id or 0)
            ran_us = UNKNOWN if cpu_us is None else min(cpu_us - one.cpu_us, weight_us)
            one.cpu_us = cpu_us or 0
            node = self._tree.node_of(stack)
            # The user's own prefetching thread rests in a queue, below the user's own frames.
            works = node.in_dataset and not (node.is_waiting and one.is_helper)
            if not works and (one.worker is None or node.is_waiting or ran_us < weight_us / 2):
                one.stuck = None
                continue
            if one.worker is None:
                one.worker = self._spare_number(one.loader)
            one.busy_us += weight_us
            if one.stuck is None or one.stuck[0] != node.id or ran_us > weight_us / 2:
                one.stuck = node.id, at_us
            self._tree.keep_source(node)
            self.rows_of(one.loader, one.worker).add([at_us, weight_us, node.id, ran_us])

    def rows_of(self, loader: int, worker: int) -> Rows:
        if (loader, worker) not in self._rows:
            who = {"pid": os.getpid(), "loader": loader, "worker": worker}
            self._rows[loader, worker] = self._journal.rows("worker_samples", 4, **who)
        return self._rows[loader, worker]

    def report(self, span: dict[str, int]) -> None:
        for (loader, worker), times in self.take_times(span).items():
            who = {"pid": os.getpid(), "loader": loader, "worker": worker}
            self._journal.add("worker_time", **who, **span, **times)

    def take_times(self, span: dict[str, int]) -> dict[tuple[int, int], dict[str, Any]]:
        """By loader and worker. A helper counts only where no real worker has its number."""
        totals: dict[tuple[int, int], dict[str, Any]] = {}
        real = {(one.loader, one.worker) for one in self._watched[:] if not one.is_helper}
        for one in self._watched[:]:
            if not one.thread.is_alive() and one.thread.ident is not None:
                self._watched.remove(one)
            schedule = system.schedule_us(one.thread.native_id or 0)
            before = one.reported
            one.reported = (one.busy_us, *(schedule or (max(one.cpu_us, before[1]), before[2])))
            if one.worker is None or (one.is_helper and (one.loader, one.worker) in real):
                continue
            busy_us, running_us, queued_us = (a - b for a, b in zip(one.reported, before))
            times = totals.setdefault((one.loader, one.worker), Counter())
            times["threads_counted"] += 1
            times["busy_us"] += max(busy_us, running_us + queued_us)
            times["running_us"] += running_us
            if schedule is not None or before[2]:
                times["queued_us"] += queued_us
            stuck = one.stuck
            if stuck is not None and span["end_us"] - stuck[1] >= HANG_US:
                times["frame"], times["busy_since_us"] = stuck
        return totals

    def _spare_number(self, loader: int) -> int:
        taken = {one.worker for one in self._watched if one.loader == loader}
        number = self._first_spare[loader]
        while number in taken and not IN_PROCESS:
            number += 1
        return number


IN_PROCESS: list[WorkerProcess] = []  # this process, if it is a worker


class Assignment(NamedTuple):
    """What a worker process needs to know. It travels as a plain tuple."""

    path: str
    origin_ns: int
    started_ns: int
    loader: int
    worker: int
    workers: int
    kind: str | None
    keeps_source: bool


class WorkerProcess:
    """Records the process that it is made in, into its rank's file."""

    def __init__(self, assignment: Assignment, top: CodeType) -> None:
        origin_ns = assignment.origin_ns
        if sys.platform != "linux":  # where each process may count from its own start
            origin_ns = time.perf_counter_ns() - (time.time_ns() - assignment.started_ns)
        # The rank has the same disk, and gives the one warning.
        self._journal = Journal(origin_ns, lambda error: None)
        self._tree = StackTree(self._journal, assignment.keeps_source, top)
        self._threads = WorkerThreads(self._journal, self._tree)
        self._assignment = assignment
        self._who = {"pid": os.getpid(), "loader": assignment.loader, "worker": assignment.worker}
        self._main = threading.current_thread()
        self._reports = Reports(self._journal.now_us())
        self._totals: Counter[str] = Counter()
        self._reported: Counter[str] = Counter(read_bytes=system.read_bytes() or 0)
        self._schedules: dict[int, tuple[int, int]] = {}
        self._feeder: threading.Thread | None = None
        self._senders: list[threading.Thread] = []  # the feeder, and what passes on shared memory
        self._batch_began: tuple[int, int, int | None] | None = None  # wall, running and queued
        self._frame = self._memory_bytes = 0
        self._times_batches = assignment.kind == "DataLoader" and self._time_batches()
        if not self._times_batches:
            self.watch(self._main, is_worker=False)
        self._journal.define("process", **self._who, at_us=self._journal.now_us())
        # However many workers there are, together they take as many samples as four.
        thinning = max(1, assignment.workers // 4)
        callbacks = self._look, self._take_sample, self._other_idents, self._take_others
        self._sampler = Sampler(self._journal, *callbacks, thinning)
        self._journal.start(lambda: Path(assignment.path), self._report, WRITE_EVERY_S)
        self._sampler.start(with_timer=self._times_batches)

    def watch(self, thread: threading.Thread, is_worker: bool) -> None:
        target = getattr(thread, "_target", None)
        if getattr(target, "__module__", None) in _SENDING_MODULES:
            self._senders.append(thread)
            self._feeder = self._feeder or (thread if thread.name == _FEEDER_NAME else None)
        elif not self._times_batches:
            loader, worker = self._assignment.loader, self._assignment.worker
            self._threads.watch(thread, loader, worker if is_worker else None, worker)

    def finish(self) -> None:
        self._journal.close(EXIT_WAIT_S)

    def _time_batches(self) -> bool:
        """A DataLoader's worker does all its work in one method, so it needs no estimate."""
        module = sys.modules.get("torch.utils.data._utils.fetch")
        names = ("_MapDatasetFetcher", "_IterableDatasetFetcher")
        fetchers = [getattr(module, name) for name in names if hasattr(module, name)]
        for fetcher in fetchers:
            fetcher.fetch = self._timed(fetcher.fetch)
        return bool(fetchers)

    def _timed(self, fetch: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(fetch)
        def timed_fetch(*arguments: Any, **options: Any) -> object:
            if self._batch_began is not None:  # a loader inside the dataset
                return fetch(*arguments, **options)
            queued_us = system.own_queued_us()
            began = self._journal.now_us(), system.own_cpu_ns() // 1000, queued_us
            self._batch_began = began
            try:
                batch = fetch(*arguments, **options)
                self._totals["batches"] += 1
                return batch
            finally:
                ended = self._journal.now_us(), system.own_cpu_ns() // 1000, system.own_queued_us()
                times = _times_between(began, ended)
                self._batch_began = None
                self._totals.update(times)

        return timed_fetch

    def _look(self) -> tuple[int, bool]:
        return self._main.ident or 0, self._batch_began is not None

    def _take_sample(self, stack: Stack, in_batch: bool, at_us: int, weight_us: int) -> None:
        if in_batch:
            node = self._tree.node_of(stack)
            self._frame = node.id
            self._tree.keep_source(node)
            rows = self._threads.rows_of(self._assignment.loader, self._assignment.worker)
            rows.add([at_us, weight_us, node.id, UNKNOWN])

    def _other_idents(self) -> list[int]:
        return self._threads.idents() + ([] if self._feeder is None else [self._feeder.ident or 0])

    def _take_others(self, stacks: Stacks, at_us: int, weight_us: int) -> None:
        self._threads.sample(stacks, at_us, weight_us)
        stack = stacks.get(self._feeder.ident or 0) if self._feeder is not None else None
        if stack is not None and stack[0][0].co_name != "wait":
            self._totals["sending_us"] += weight_us

    def _report(self) -> None:
        if not self._journal.is_open:
            self._sampler.hand_over(self._journal.now_us())
        self._tree.write_source()
        memory_bytes = system.memory_bytes()
        has_grown = (memory_bytes or 0) > self._memory_bytes * _NOTABLE_MEMORY_GROWTH
        span = self._reports.due(self._journal.now_us(), has_grown or not self._journal.is_open)
        if span is None:
            return
        self._memory_bytes = memory_bytes or 0
        totals, began = self._totals.copy(), self._batch_began
        totals["read_bytes"] = system.read_bytes() or 0
        stuck = {}
        if began is not None:  # the batch at hand counts as far as it has come
            native_id = self._main.native_id or 0
            queued_us = (system.schedule_us(native_id) or (None, None))[1]
            now = span["end_us"], system.thread_cpu_us(native_id) or began[1], queued_us
            totals.update(_times_between(began, now))
            if span["end_us"] - began[0] >= HANG_US:
                stuck = {"busy_since_us": began[0], "frame": self._frame}
        times: dict[str, Any] = {"busy_us": 0, "running_us": 0}
        if system.schedule_us(self._main.native_id or 0) is not None:
            times["queued_us"] = 0
        times.update({key: max(0, value - self._reported[key]) for key, value in totals.items()})
        self._reported |= totals
        times.update(self._other_threads())
        for sampled in self._threads.take_times(span).values():
            times.update(sampled)
        if memory_bytes is None:
            del times["read_bytes"]
        keys = {**self._who, **span, **times, **stuck, "memory_bytes": memory_bytes}
        self._journal.add("worker_time", **keys)

    def _other_threads(self) -> dict[str, int]:
        """The feeder's time, and that of the threads which the dataset or its libraries started."""
        ours = {thread.native_id for thread in threading.enumerate() if thread.name == THREAD_NAME}
        senders = {thread.native_id for thread in self._senders[:]}
        before, self._schedules = self._schedules, {}
        times: Counter[str] = Counter()
        for native_id in {*system.thread_ids()} - ours - {self._main.native_id}:
            with suppress(TypeError):  # it has just ended
                running_us, queued_us = system.schedule_us(native_id)  # type: ignore[misc]
                self._schedules[native_id] = running_us, queued_us
                running_us -= before.get(native_id, (0, 0))[0]
                queued_us -= before.get(native_id, (0, 0))[1]
                if native_id in senders:
                    times["sending_running_us"] += running_us
                elif self._times_batches and running_us > 1000:
                    times.update(other_running_us=running_us, other_queued_us=queued_us, threads=1)
        return {"threads": 0, **times} if self._schedules else {}


def _times_between(
    began: tuple[int, int, int | None], ended: tuple[int, int, int | None]
) -> dict[str, int]:
    times = {"busy_us": ended[0] - began[0], "running_us": ended[1] - began[1]}
    if began[2] is not None and ended[2] is not None:
        times["queued_us"] = ended[2] - began[2]
    return times
