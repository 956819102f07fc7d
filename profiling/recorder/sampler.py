"""Stack samples, taken by a thread: a timer's signal would belong to the script.

A thread sees the others only when it holds the interpreter lock, and they give that up soonest
in calls that release it. So the sampler shortens the interpreter's switch interval, and weighs a
late sample by all the turns that it stands for.
"""

from __future__ import annotations

import dis
import gc
import linecache
import os
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from itertools import takewhile
from types import CodeType, FrameType
from typing import TypeVar

from . import places, system
from .files import THREAD_NAME, Journal

# A short job needs its thousand samples soon. A long one needs them cheap: each takes 0.3 ms.
EARLY_PERIOD_US, LATE_PERIOD_US, EARLY_FOR_US = 20_000, 80_000, 20_000_000
SWITCH_INTERVAL_S = 0.0001
MAX_FRAMES = 50_000
MAX_DEPTH = 200
SOURCE_MARGIN_LINES = 3
MAX_SOURCE_CHARACTERS = 300
_ADAPT_EVERY_US = 500_000
# Threads compete if all but the busiest use this much. Where that is unknown, if they are many.
_RIVALS_CORES, _RIVALS_FROM_THREADS = 0.25, 5
_PARALLEL_LIBRARIES = (
    ("torch.nn.parallel.distributed", "DDP"),
    ("torch.distributed.fsdp._fully_shard", "FSDP2"),
    ("torch.distributed._composable.fsdp", "FSDP2"),
    ("torch.distributed.fsdp", "FSDP"),
)

Stack = list[tuple[FrameType, int]]  # from the innermost frame, each with its instruction's offset
Stacks = dict[int, Stack]
StateT = TypeVar("StateT")


class Node:
    """A stack: its innermost frame, and what follows from all of its frames."""

    __slots__ = ("children", "id", "in_dataset", "is_waiting", "own_line", "place", "settled")

    def __init__(self) -> None:
        self.id = -1
        self.children: dict[tuple[int, int], Node] = {}
        self.place = places.UNMARKED
        self.settled: int | None = None
        self.own_line: tuple[str, int] | None = None
        self.in_dataset = self.is_waiting = False


class StackTree:
    """Numbers the stacks of one process, and writes each frame once."""

    def __init__(self, journal: Journal, keeps_source: bool, top: CodeType | None = None) -> None:
        self.parallel_library: str | None = None
        self._journal = journal
        self._keeps_source = keeps_source
        self._top = top  # what lies above it in a forked worker is the parent's stack
        self._root = Node()
        self._nodes = 0
        self._codes: dict[int, CodeType] = {}  # held, so that their `id` stays theirs
        self._code_ids: dict[tuple[str, str, str], int] = {}
        self._frame_ids: dict[tuple[int, int, int], int] = {}
        self._sampled_lines: set[tuple[str, int] | None] = {None}
        self._wanted_source: deque[tuple[str, int]] = deque()
        self._written_source: set[tuple[str, int]] = set()

    def node_of(self, stack: Stack) -> Node:
        if self._top is not None:
            stack = list(takewhile(lambda entry: entry[0].f_code is not self._top, stack))
        node = self._root
        new_codes: list[list[object]] = []
        new_frames: list[list[int]] = []
        for frame, offset in reversed(stack[-MAX_DEPTH:]):
            key = id(frame.f_code), offset
            child = node.children.get(key)
            if child is None:
                if self._nodes >= MAX_FRAMES:
                    break
                child = node.children[key] = self._grow(node, frame, offset, new_codes, new_frames)
            node = child
        for event, rows in (("codes", new_codes), ("frames", new_frames)):
            if rows:
                self._journal.define(event, pid=os.getpid(), rows=rows)
        return node

    def keep_source(self, node: Node) -> None:
        if self._keeps_source and node.own_line not in self._sampled_lines and node.own_line:
            self._sampled_lines.add(node.own_line)
            self._wanted_source.append(node.own_line)

    def write_source(self) -> None:
        """Reads files, so it is for the journal's thread."""
        while self._wanted_source:
            file, line = self._wanted_source.popleft()
            rows = []
            for near in range(line - SOURCE_MARGIN_LINES, line + SOURCE_MARGIN_LINES + 1):
                if (file, near) not in self._written_source:
                    self._written_source.add((file, near))
                    if text := linecache.getline(file, near):
                        rows.append([near, text.rstrip()[:MAX_SOURCE_CHARACTERS]])
            if rows:
                self._journal.define("source", file=file, rows=rows)

    def _grow(
        self,
        parent: Node,
        frame: FrameType,
        offset: int,
        codes: list[list[object]],
        frames: list[list[int]],
    ) -> Node:
        code, node = frame.f_code, Node()
        file, function, module = code.co_filename, code.co_name, places.module_of(frame)
        line = _line_number(code, offset)
        self._nodes += 1
        self._codes[id(code)] = code
        node.id, node.place, node.own_line = parent.id, parent.place, parent.own_line
        node.in_dataset = parent.in_dataset or places.is_dataset_code(file, module, function)
        node.is_waiting = places.is_waiting(module)
        if places.is_recorders(file):
            return node
        own = places.is_own(file, module)
        node.place = places.place_within(parent.place, module, function, own)
        if own:
            node.own_line = file, line
        if self.parallel_library is None:
            names = (name for prefix, name in _PARALLEL_LIBRARIES if module.startswith(prefix))
            self.parallel_library = next(names, None)
        if (file, function, module) not in self._code_ids:
            codes.append([len(self._code_ids), file, function, module, own])
            self._code_ids[file, function, module] = len(self._code_ids)
        place_in_tree = parent.id, self._code_ids[file, function, module], line
        if place_in_tree not in self._frame_ids:
            frames.append([len(self._frame_ids), *place_in_tree])
            self._frame_ids[place_in_tree] = len(self._frame_ids)
        node.id = self._frame_ids[place_in_tree]
        return node


class SwitchInterval:
    """Short, except while threads compete for the lock: they would pay for every switch."""

    def __init__(self) -> None:
        self._scripts_s = self._set_s = sys.getswitchinterval()
        self._cpu_us: dict[int, int] = {}
        self._checked_s = 0.0

    def adapt(self) -> None:
        now_s = time.monotonic()
        elapsed_us = 1e6 * (now_s - self._checked_s)
        if elapsed_us < _ADAPT_EVERY_US:
            return
        ids = [one.native_id or 0 for one in threading.enumerate() if one.name != THREAD_NAME]
        before, self._checked_s = self._cpu_us, now_s
        self._cpu_us = {one: us for one in ids if (us := system.thread_cpu_us(one)) is not None}
        if self._cpu_us:
            used_us = sorted(us - before.get(one, us) for one, us in self._cpu_us.items())
            self._set(sum(used_us[:-1]) < _RIVALS_CORES * elapsed_us)
        else:
            self._set(len(ids) < _RIVALS_FROM_THREADS)

    def restore(self) -> None:
        self._checked_s = 0.0
        self._set(False)

    def _set(self, short: bool) -> None:
        if sys.getswitchinterval() != self._set_s:
            self._scripts_s = self._set_s = sys.getswitchinterval()
        wanted_s = min(SWITCH_INTERVAL_S, self._scripts_s) if short else self._scripts_s
        if abs(wanted_s - self._set_s) > 2e-6:
            sys.setswitchinterval(wanted_s + 1e-7)  # it rounds down to microseconds
            self._set_s = sys.getswitchinterval()


SWITCH_INTERVAL = SwitchInterval()


def start_sampling(
    journal: Journal,
    look: Callable[[], tuple[Collection[int], StateT]],
    take: Callable[[Stacks, StateT, int, int], None],
    late_period_us: int = LATE_PERIOD_US,
) -> None:
    """Calls `take(stacks, state, at_us, weight_us)` until the journal closes.

    `look` gives the threads to sample and their state. It must be quick: they soon ask for the
    lock again, and what is read after they have moved on belongs to another moment.
    """

    def sample() -> None:
        turns = _turns(journal.now_us(), late_period_us)
        due_us, period_us = next(turns)
        while journal.is_open:
            time.sleep(max(0, due_us - journal.now_us()) / 1e6)
            threads, state = look()
            stacks = _snapshot(threads) if threads else {}
            at_us, weight_us = journal.now_us(), 0
            while due_us <= at_us:
                weight_us += period_us
                due_us, period_us = next(turns)
            if not stacks:
                SWITCH_INTERVAL.restore()
            elif weight_us and journal.is_open:
                SWITCH_INTERVAL.adapt()
                take(stacks, state, at_us, weight_us)
            del stacks  # frames keep the job's variables alive

    def run() -> None:
        try:
            sample()
        except Exception as error:
            journal.fail(error)
        SWITCH_INTERVAL.restore()

    threading.Thread(target=run, name=THREAD_NAME, daemon=True).start()


def _turns(start_us: int, late_period_us: int) -> Iterator[tuple[int, int]]:
    """A moment in each period, and its length. At random, so that no rhythm of the job can hide."""
    jitter = random.Random()  # its own, so that the script's random numbers stay the same
    while True:
        period_us = EARLY_PERIOD_US if start_us < EARLY_FOR_US else late_period_us
        yield start_us + int(jitter.random() * period_us), period_us
        start_us += period_us


def _snapshot(threads: Collection[int]) -> Stacks:
    # Before Python 3.12, a collection that begins inside this call can deadlock.
    pauses_collection = sys.version_info < (3, 12) and gc.isenabled()
    if pauses_collection:
        gc.disable()
    frames = sys._current_frames()
    if pauses_collection:
        gc.enable()
    stacks: Stacks = {}
    for ident in threads:
        frame, stack = frames.get(ident), []
        while frame is not None:
            stack.append((frame, frame.f_lasti))
            frame = frame.f_back
        if stack:
            stacks[ident] = stack
    frames.clear()  # it holds this frame, which holds it
    return stacks


def _line_number(code: CodeType, offset: int) -> int:
    starts = [line for start, line in dis.findlinestarts(code) if start <= offset and line]
    return starts[-1] if starts else code.co_firstlineno
