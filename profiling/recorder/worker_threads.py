"""The threads that work beside the loop: where they are, and how their time divides."""

from __future__ import annotations

import os
import threading
from collections import Counter
from typing import Any

from . import system
from .files import THREAD_NAME, UNKNOWN
from .journal import Journal, Rows
from .sampler import Frames
from .stack_tree import Stack, StackTree, stack_of

HANG_US = 1_000_000
# A thread of no loader is watched once it has used this much of a core between two looks.
_BUSY_SHARE, _BUSY_FROM_US = 0.02, 5000

Stacks = dict[int, Stack]


class _Watched:
    """One thread. Its busy time is sampled."""

    def __init__(self, thread: threading.Thread, loader: int, worker: int | None) -> None:
        self.thread, self.loader, self.worker = thread, loader, worker
        self.is_helper = worker is None
        native_id = thread.native_id  # None until it has started
        self.busy_us, self.cpu_us = 0, (native_id and system.thread_cpu_us(native_id)) or 0
        schedule = native_id and system.schedule_us(native_id)
        self.reported = (0, *(schedule or (self.cpu_us, 0)))  # busy, running and queued
        self.stuck: tuple[int, int] | None = None  # in which frame, since when


class WorkerThreads:
    def __init__(self, journal: Journal, tree: StackTree, is_worker: bool = False) -> None:
        self._journal, self._tree = journal, tree
        self._is_worker = is_worker  # whose threads all share its number
        self._watched: dict[threading.Thread, _Watched] = {}
        self._rows: dict[tuple[int, int], Rows] = {}
        self._first_spare: dict[int, int] = {}
        self._others_cpu_us: dict[threading.Thread, int] = {}
        self._others_at_us = journal.now_us()

    def watch(self, thread: threading.Thread, loader: int, worker: int | None, spare: int) -> None:
        """A helper, whose `worker` is None, gets a number from `spare` on if it runs a dataset."""
        self._first_spare[loader] = spare
        self._watched[thread] = _Watched(thread, loader, worker)

    def watch_others(self, loop: threading.Thread) -> None:
        """Adds the threads that belong to no loader, and use the CPU."""
        now_us, before = self._journal.now_us(), self._others_cpu_us
        least_us = max(_BUSY_FROM_US, _BUSY_SHARE * (now_us - self._others_at_us))
        self._others_cpu_us, self._others_at_us = {}, now_us
        self._watched.pop(loop, None)
        for thread in threading.enumerate():
            if thread is loop or thread.name == THREAD_NAME or thread in self._watched:
                continue
            cpu_us = thread.native_id and system.thread_cpu_us(thread.native_id)
            if cpu_us:
                self._others_cpu_us[thread] = cpu_us
                if cpu_us - before.get(thread, cpu_us) >= least_us:
                    self._first_spare[UNKNOWN] = 0
                    self._watched.setdefault(thread, _Watched(thread, UNKNOWN, None))

    def look(self, frames: Frames) -> Stacks:
        idents = [thread.ident for thread in list(self._watched)]
        return {one: stack_of(frames[one]) for one in idents if one is not None and one in frames}

    def take(self, stacks: Stacks, at_us: int, weight_us: int) -> None:
        alive = set(threading.enumerate()) if stacks else ()
        for one in list(self._watched.values()):
            stack = stacks.get(one.thread.ident or 0)
            if stack is None or one.thread not in alive:  # another may have its `ident` by now
                continue
            cpu_us = system.thread_cpu_us(one.thread.native_id or 0)
            ran_us = UNKNOWN if cpu_us is None else min(cpu_us - one.cpu_us, weight_us)
            one.cpu_us = cpu_us or 0
            node = self._tree.node_of(stack)
            # The user's own prefetching thread rests in a queue, below the user's own frames.
            works = node.in_dataset and not (node.is_waiting and one.is_helper)
            if not works and (node.is_waiting or ran_us < weight_us / 2):
                one.stuck = None
                continue
            if one.worker is None:
                one.worker = self._spare_number(one.loader)
            one.busy_us += weight_us
            if one.stuck is None or one.stuck[0] != node.id or ran_us > weight_us / 2:
                one.stuck = node.id, at_us
            self.rows_of(one.loader, one.worker).add([at_us, weight_us, node.id, ran_us, node.site])

    def rows_of(self, loader: int, worker: int) -> Rows:
        if (loader, worker) not in self._rows:
            who = {"pid": os.getpid(), "loader": loader, "worker": worker}
            self._rows[loader, worker] = self._journal.rows("worker_samples", 5, **who)
        return self._rows[loader, worker]

    def report(self, span: dict[str, int]) -> None:
        for (loader, worker), times in self.take_times(span).items():
            who = {"pid": os.getpid(), "loader": loader, "worker": worker}
            self._journal.add("worker_time", **who, **span, **times)

    def take_times(self, span: dict[str, int]) -> dict[tuple[int, int], dict[str, Any]]:
        """By loader and worker. A helper counts only where no real worker has its number."""
        totals: dict[tuple[int, int], dict[str, Any]] = {}
        watched, alive = list(self._watched.values()), set(threading.enumerate())
        real = {(one.loader, one.worker) for one in watched if not one.is_helper}
        for one in watched:
            if one.thread not in alive and one.thread.ident is not None:
                self._watched.pop(one.thread, None)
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
        alive = set(threading.enumerate())
        watched = [one for one in list(self._watched.values()) if one.thread in alive]
        taken = {one.worker for one in watched if one.loader == loader}
        number = self._first_spare[loader]
        while number in taken and not self._is_worker:
            number += 1
        return number
