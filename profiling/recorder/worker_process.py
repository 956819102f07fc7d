"""A loader's worker process: where it is, and how its time divides."""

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

from . import resources, system
from .files import DEFINED_FOR_US, THREAD_NAME, UNKNOWN
from .journal import Journal
from .library import LIBRARIES
from .mailbox import Sender
from .pace import Pace
from .sampler import Frames
from .stack_tree import Stack, StackTree, stack_of
from .start_up import StartUp
from .usage import Reports
from .worker_threads import HANG_US, Stacks, WorkerThreads

EXIT_WAIT_S = 1.0
_NOTABLE_MEMORY_GROWTH = 1.1
_FEEDER_NAME = "QueueFeederThread"
_SENDING_MODULES = ("multiprocessing.queues", "multiprocessing.resource_sharer")

# Whether it is at a batch, the stacks of its main thread and its feeder, and those of the others.
_Seen = tuple[bool, Stack, Stack, Stacks]


class Assignment(NamedTuple):
    """What a worker process needs to know. It travels as a plain tuple."""

    path: str
    origin_ns: int
    started_ns: int
    loader: int
    worker: int
    workers: int
    is_restart: bool
    times_batches: bool
    keeps_source: bool
    dense_until_us: int
    may_be_dense: bool
    stop_us: int | None


class WorkerProcess:
    """Records the process that it is made in, into its rank's mailbox."""

    def __init__(self, assignment: Assignment, top: CodeType, start_up: StartUp | None) -> None:
        origin_ns = assignment.origin_ns
        if sys.platform != "linux":  # where each process may count from its own start
            origin_ns = time.perf_counter_ns() - (time.time_ns() - assignment.started_ns)
        self.journal = Journal(origin_ns, lambda error: None)
        self._tree = StackTree(self.journal, assignment.keeps_source, top)
        self._threads = WorkerThreads(self.journal, self._tree, is_worker=True)
        self._rows = self._threads.rows_of(assignment.loader, assignment.worker)
        self._assignment = assignment
        self._who = {"pid": os.getpid(), "loader": assignment.loader, "worker": assignment.worker}
        self._main = threading.current_thread()
        self._reports = Reports(self.journal.now_us(), assignment.dense_until_us)
        self._pace = Pace(assignment.dense_until_us, assignment.may_be_dense, assignment.workers)
        self._resources = resources.ProcessResources(assignment.is_restart)
        self._totals: Counter[str] = Counter()
        self._reported: Counter[str] = Counter(read_bytes=system.read_bytes() or 0)
        self._schedules: dict[int, tuple[int, int]] = {}
        self._feeder: threading.Thread | None = None
        self._senders: list[threading.Thread] = []  # the feeder, and what passes on shared memory
        self._batch_began: tuple[int, int, int | None] | None = None  # wall, running and queued
        self._frame = self._memory_bytes = 0
        self._times_batches = assignment.times_batches and self._time_batches()
        if not self._times_batches:
            self.watch(self._main, is_worker=False)
        self.journal.define("process", **self._who, at_us=self.journal.now_us())
        # A spawned worker has imported the script and unpickled the dataset by now.
        self._start_up = [] if start_up is None else start_up.samples[:]
        self._start_up_rows = self.journal.rows("worker_samples", 5, **self._who)
        self._defined_us = self.journal.now_us()
        self.journal.start(lambda: Sender(Path(assignment.path)), self._report)

    def watch(self, thread: threading.Thread, is_worker: bool) -> None:
        target = getattr(thread, "_target", None)
        if getattr(target, "__module__", None) in _SENDING_MODULES:
            self._senders.append(thread)
            self._feeder = self._feeder or (thread if thread.name == _FEEDER_NAME else None)
        elif not self._times_batches:
            loader, worker = self._assignment.loader, self._assignment.worker
            self._threads.watch(thread, loader, worker if is_worker else None, worker)

    def finish(self) -> None:
        self.journal.close(EXIT_WAIT_S)

    def _time_batches(self) -> bool:
        """A worker that does all its work in one method needs no estimate."""
        fetchers = [kind for one in LIBRARIES if one.fetchers for kind in one.fetchers()]
        for fetcher in fetchers:
            fetcher.fetch = self._timed(fetcher.fetch)
        return bool(fetchers)

    def _timed(self, fetch: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(fetch)
        def timed_fetch(*arguments: Any, **options: Any) -> object:
            is_nested = self._batch_began is not None  # a loader inside the dataset
            if is_nested or not self.journal.is_open:
                return fetch(*arguments, **options)
            queued_us = system.own_queued_us()
            began = self.journal.now_us(), system.own_cpu_ns() // 1000, queued_us
            self._batch_began = began
            try:
                batch = fetch(*arguments, **options)
                self._totals["batches"] += 1
                return batch
            finally:
                ended = self.journal.now_us(), system.own_cpu_ns() // 1000, system.own_queued_us()
                times = _times_between(began, ended)
                self._batch_began = None
                self._totals.update(times)

        return timed_fetch

    def period_us(self, now_ns: int) -> int:
        began, now_us = self._batch_began, self.journal.moment_us(now_ns)
        return self._pace.period_us(now_us, self._totals["batches"], began and began[0])

    def look(self, frames: Frames) -> _Seen:
        in_batch, feeder = self._batch_began is not None, self._feeder
        main = stack_of(frames.get(self._main.ident or 0)) if self._times_batches else []
        sending = [] if feeder is None else stack_of(frames.get(feeder.ident or 0))
        return in_batch, main, sending, self._threads.look(frames)

    def take(self, seen: _Seen, at_ns: int, weight_us: int) -> None:
        in_batch, main, sending, others = seen
        at_us = self.journal.moment_us(at_ns)
        if main:
            node = self._tree.node_of(main)
            if in_batch:
                self._frame = node.id
            # Before its first batch it starts up, as by running `worker_init_fn`.
            if in_batch or (not self._totals["batches"] and not node.is_waiting):
                self._rows.add([at_us, weight_us, node.id, UNKNOWN, node.site])
        if sending and sending[0][0].co_name != "wait":
            node = self._tree.node_of(sending)
            self._totals["sending_us"] += weight_us
            self._rows.add([at_us, weight_us, node.id, UNKNOWN, node.site])
        self._threads.take(others, at_us, weight_us)

    def _report_start_up(self) -> None:
        samples, self._start_up = self._start_up, []
        for at_ns, weight_us, stack in samples:
            at_us, node = self.journal.moment_us(at_ns), self._tree.node_of(stack)
            self._start_up_rows.add([at_us, weight_us, node.id, UNKNOWN, node.site])

    def _report(self) -> float:
        now_us, stop_us = self.journal.now_us(), self._assignment.stop_us
        if stop_us is not None and now_us >= stop_us and self.journal.is_open:
            self.journal.close(0)
            return 0
        if now_us - self._defined_us >= DEFINED_FOR_US:
            self._defined_us = now_us
            self._tree.forget()
        self._report_start_up()
        self._tree.write_source()
        self._report_times()
        return self._pace.write_every_s(now_us)

    def _report_times(self) -> None:
        memory_bytes = system.memory_bytes()
        has_grown = (memory_bytes or 0) > self._memory_bytes * _NOTABLE_MEMORY_GROWTH
        span = self._reports.due(self.journal.now_us(), has_grown or not self.journal.is_open)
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
        in_use = {}
        if self.journal.is_open:  # the loop waits for this process to end
            in_use = self._resources.in_use(self._pace.is_settled(span["end_us"]))
        self.journal.add("worker_time", **keys, **in_use)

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
