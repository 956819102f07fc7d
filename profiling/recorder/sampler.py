"""Takes stack samples, without favouring the calls that release the interpreter lock.

A thread sees the others only when it holds that lock, and they give it up soonest in such calls.
So the sampling thread shortens the interpreter's switch interval, which is enough for stretches of
some milliseconds. While the main thread computes, a timer has it take its own samples, which are
right however quickly it alternates; the thread's samples then only say how much they weigh.
"""

from __future__ import annotations

import gc
import operator
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, TypeVar

from . import system
from .cpu_timer import CPU_TIMER
from .files import THREAD_NAME, Journal
from .stack_tree import Stack, stack_of

# A short job needs its thousand samples soon. A long one needs them cheap: each takes 0.3 ms.
EARLY_PERIOD_US, LATE_PERIOD_US, EARLY_FOR_US = 20_000, 100_000, 20_000_000
SWITCH_INTERVAL_S = 0.0001
_ADAPT_EVERY_US = 500_000
# Threads compete if all but the busiest use this much. Where that is unknown, if they are many.
_RIVALS_CORES, _RIVALS_FROM_THREADS = 0.25, 5
_MOSTLY_BLOCKED, _SELDOM_RUNS, _MAX_COUNTED_CALLS = 0.8, 3, 10_000
_BY_THREAD, _BY_TIMER = 0, 1
# The timer fires at the scheduler's next tick. Any later, it has waited for a long call.
_MAX_TIMER_DELAY_US = 10_000
_AWAIT_TIMER_US = 300_000
_CALL = operator.methodcaller("__call__")

Stacks = dict[int, Stack]
StateT = TypeVar("StateT")


class _Tick:
    """What the timer's handler saw. Without a stack, the thread's samples since the last stand."""

    def __init__(
        self, due_us: int, at_us: int, stack: Stack, state: Any, blocked_share: float
    ) -> None:
        self.due_us, self.at_us, self.stack, self.state = due_us, at_us, stack, state
        self.blocked_share = blocked_share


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


class Sampler(Generic[StateT]):
    """Samples one thread with its state, and any number of others, until the journal closes.

    `look` gives that thread and its state, or None while sampling rests. It must be quick: the job
    soon asks for the lock again, and what is read after that belongs to another moment.
    """

    def __init__(
        self,
        journal: Journal,
        look: Callable[[], tuple[int, StateT] | None],
        take: Callable[[Stack, StateT, int, int], None],
        others: Callable[[], list[int]],
        take_others: Callable[[Stacks, int, int], None],
        late_period_us: int = LATE_PERIOD_US,
    ) -> None:
        self._journal, self._late_period_us = journal, late_period_us
        self._look, self._take, self._others, self._take_others = look, take, others, take_others
        self._jitter = random.Random()  # its own, so that the script's random numbers stay the same
        self._timed_thread: int | None = None
        self._turns: deque[tuple[Stack, StateT, int, int]] = deque()  # they await the timer's
        self._ticks: deque[_Tick] = deque(maxlen=64)
        self._seen: dict[object, list[int]] = {}
        self._blocked_owed_us = 0.0
        self._latest_us = 0
        self._last_tick = (0, 0, 0, 0)  # when, time running and queued, and the CPU time asked for
        self._lock = threading.Lock()

    def start(self, with_timer: bool) -> None:
        if with_timer and CPU_TIMER.start(self._on_timer, EARLY_PERIOD_US):
            self._timed_thread = threading.get_ident()
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    def hand_over(self, until_us: int) -> None:
        """Passes on the turns for which the timer has spoken, and all that are older than this."""
        with self._lock:
            turns = self._turns
            while self._ticks:
                tick = self._ticks.popleft()
                self._count(tick.stack, _BY_TIMER)
                weight_us = 0
                while turns and turns[0][2] <= tick.due_us:
                    turn = turns.popleft()
                    if self._stands(turn[0], turn[3], tick):
                        self._pass_on(*turn)
                    else:
                        weight_us += turn[3]
                if weight_us:
                    self._pass_on(tick.stack, tick.state, tick.at_us, weight_us)
            while turns and turns[0][2] <= until_us:
                self._pass_on(*turns.popleft())

    def _pass_on(self, stack: Stack, state: StateT, at_us: int, weight_us: int) -> None:
        self._latest_us = max(self._latest_us, at_us)  # the two kinds overtake each other a little
        self._take(stack, state, self._latest_us, weight_us)

    def _stands(self, stack: Stack, weight_us: int, tick: _Tick) -> bool:
        """Whether the thread's sample is kept. The timer cannot see a thread that is blocked.

        So a call that the timer hardly ever meets keeps as much time as was spent blocked.
        """
        by_thread, by_timer = self._count(stack, _BY_THREAD)
        if not tick.stack or tick.blocked_share > _MOSTLY_BLOCKED:
            return True
        owed_us = self._blocked_owed_us + tick.blocked_share * weight_us
        stands = by_thread > _SELDOM_RUNS * by_timer and owed_us >= weight_us / 2
        self._blocked_owed_us = min(owed_us - weight_us * stands, _SELDOM_RUNS * weight_us)
        return stands

    def _count(self, stack: Stack, by: int) -> list[int]:
        if len(self._seen) > _MAX_COUNTED_CALLS:
            self._seen.clear()
        counts = self._seen.setdefault((id(stack[0][0]), stack[0][1]) if stack else None, [0, 0])
        counts[by] += 1
        return counts

    def _period_us(self, at_us: int) -> int:
        return EARLY_PERIOD_US if at_us < EARLY_FOR_US else self._late_period_us

    def _on_timer(self, frame: FrameType) -> int:
        """What this raised would be raised in the job, at whichever line it had come to."""
        try:
            return self._tick(frame) if self._journal.is_open else 0
        except RecursionError:  # the job is close to its limit
            return EARLY_PERIOD_US
        except Exception as error:
            self._journal.fail(error)
            return 0

    def _tick(self, frame: FrameType) -> int:
        seen, at_us = self._look(), self._journal.now_us()
        running_us, queued_us = system.own_cpu_ns() // 1000, system.own_queued_us() or 0
        from_us, ran_us, had_queued_us, asked_us = self._last_tick
        ran_us, span_us = running_us - ran_us, at_us - from_us
        blocked_us = span_us - ran_us - (queued_us - had_queued_us)
        late_us = max(0, ran_us - asked_us)
        is_on_time = asked_us and late_us < _MAX_TIMER_DELAY_US and span_us < _AWAIT_TIMER_US
        asked_us = int(self._period_us(at_us) * (0.5 + 0.5 * self._jitter.random()))
        if seen is not None and seen[0] == self._timed_thread and is_on_time:
            # Counted from when it was due, or a call that delays the handler would weigh more.
            asked_us -= late_us
            blocked_share = max(0, blocked_us) / max(1, span_us)
            tick = _Tick(at_us - late_us, at_us, stack_of(frame), seen[1], blocked_share)
        else:
            tick = _Tick(at_us, at_us, [], None, 0)
        self._ticks.append(tick)
        asked_us = max(1, asked_us)
        self._last_tick = at_us, running_us, queued_us, asked_us
        return asked_us

    def _run(self) -> None:
        try:
            self._sample_until_closed()
        except Exception as error:
            self._journal.fail(error)
        SWITCH_INTERVAL.restore()

    def _sample_until_closed(self) -> None:
        journal = self._journal
        start_us = due_us = journal.now_us()
        period_us = 0
        while journal.is_open:
            time.sleep(max(0, due_us - journal.now_us()) / 1e6)
            seen = self._look()
            stacks = {} if seen is None else _snapshot([seen[0], *self._others()])
            at_us, weight_us = journal.now_us(), 0
            # One turn in each period, at random, so that no rhythm of the job can hide. A late
            # sample stands for all the turns that it has missed.
            while due_us <= at_us:
                weight_us += period_us
                start_us, period_us = start_us + period_us, self._period_us(start_us)
                due_us = start_us + int(self._jitter.random() * period_us)
            if seen is None:
                SWITCH_INTERVAL.restore()
            elif weight_us and journal.is_open:
                SWITCH_INTERVAL.adapt()
                if seen[0] in stacks:
                    self._turns.append((stacks[seen[0]], seen[1], at_us, weight_us))
                with self._lock:
                    self._take_others(stacks, at_us, weight_us)
                self.hand_over(at_us - _AWAIT_TIMER_US * (seen[0] == self._timed_thread))


def _snapshot(threads: list[int]) -> Stacks:
    # Before Python 3.12, a collection that begins inside this call can deadlock.
    frames: Any
    if sys.version_info < (3, 12) and gc.isenabled():
        # As one instruction, so that the job cannot fork, or turn collection off, in between.
        _, frames, _ = map(_CALL, (gc.disable, sys._current_frames, gc.enable))
    else:
        frames = sys._current_frames()
    stacks = {ident: stack_of(frames[ident]) for ident in threads if ident in frames}
    frames.clear()  # it holds this frame, which holds it
    return stacks
