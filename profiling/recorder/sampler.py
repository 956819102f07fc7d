"""Takes stack samples, without favouring the calls that release the interpreter lock.

A thread sees the others only when it holds that lock, and they give it up soonest in such calls.
So the sampling thread shortens the interpreter's switch interval, which is enough for stretches of
some milliseconds. While the main thread computes, a timer has it take its own samples, which are
right however quickly it alternates; the thread's samples then only say how much they weigh.
"""

from __future__ import annotations

import dis
import gc
import operator
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeVar

from . import system
from .cpu_timer import CPU_TIMER, HANDLER_CODE
from .files import THREAD_NAME, Journal
from .stack_tree import Stack, stack_of

# A short job needs its thousand samples soon. A long one needs them cheap: each takes 0.3 ms.
EARLY_PERIOD_US, LATE_PERIOD_US, EARLY_FOR_US = 20_000, 100_000, 20_000_000
# The timer's are far cheaper, as no thread has to wake for them.
_EARLY_TICK_US, _LATE_TICK_US = 5_000, 50_000
_SHORTEST_SWITCH_US = 100
_ADAPT_EVERY_US = 500_000
_WAKES_PER_WAIT, _REMEMBERED_WAITS = 4, 16
# Threads compete if all but the busiest use this much. Where that is unknown, if they are many.
_RIVALS_CORES, _RIVALS_FROM_THREADS = 0.25, 5
_MOSTLY_BLOCKED, _SELDOM_RUNS, _MAX_OWED_TURNS = 0.98, 3, 20
_MAX_COUNTED_CALLS, _MAX_LONG_CALLS, _STACKS_PER_LONG_CALL = 10_000, 200, 16
_BY_THREAD, _BY_TIMER = 0, 1
_AWAIT_TIMER_US, _MAX_TICKS = 300_000, 128
_OPERATORS = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "STORE_SUBSCR")
_CALL = operator.methodcaller("__call__")

Stacks = dict[int, Stack]
StateT = TypeVar("StateT")


class _Turn(NamedTuple):
    """What the thread saw, at some moment of the period that it stands for."""

    stack: Stack
    state: Any
    at_us: int
    from_us: int
    until_us: int


class _Tick(NamedTuple):
    """What the timer's handler saw. Without a stack, the thread's samples of its span stand."""

    stack: Stack
    state: Any
    at_us: int
    from_us: int
    until_us: int
    blocked_share: float
    queued_share: float
    held_up_us: int  # by a call that had to end before the handler could run

    def unblocked_us(self, from_us: int, until_us: int) -> float:
        overlap_us = min(until_us, self.until_us) - max(from_us, self.from_us)
        return max(0, overlap_us) * (1 - self.blocked_share)

    def was_held_up_by(self, turn: _Turn) -> bool:
        # The timer is also late when the scheduler's ticks have found the thread blocked.
        if self.held_up_us <= self.blocked_share * (self.until_us - self.from_us):
            return False
        # The hold-up is only the end of a row of operators. Its start is in the timer's slack.
        slack_us = (CPU_TIMER.resolution_us + _EARLY_TICK_US) * _is_in_operator(turn.stack)
        on_core_us = (self.at_us - turn.at_us) * (1 - self.queued_share)
        return self.from_us < turn.at_us <= self.at_us and on_core_us <= self.held_up_us + slack_us

    def split(self, sights: list[tuple[Stack, Any]]) -> Iterator[_Tick]:
        span_us, count = self.until_us - self.from_us, len(sights)
        edges_us = [self.from_us + span_us * part // count for part in range(count + 1)]
        for (stack, state), from_us, until_us in zip(sights, edges_us, edges_us[1:]):
            yield self._replace(stack=stack, state=state, from_us=from_us, until_us=until_us)

    def tells_nothing(self) -> bool:
        return not self.stack or self.blocked_share > _MOSTLY_BLOCKED


class SwitchInterval:
    """As short as is cheap. Threads that compete for the lock would pay for every switch.

    And a thread that waits for the lock wakes once in each interval. That is in vain while the
    holder is in one long call or queues for a core, so the interval grows with the waits.

    An interval that the script sets stays. Ours are no round numbers, so that one is still known
    when the script has saved it and puts it back.
    """

    def __init__(self) -> None:
        self._usual_us = round(1e6 * sys.getswitchinterval())
        self._cpu_us: dict[int, int] = {}
        self._checked_s = self._mean_wait_us = 0.0
        self.has_rivals = False

    def adapt(self, waited_us: int) -> None:
        self._mean_wait_us += (waited_us - self._mean_wait_us) / _REMEMBERED_WAITS
        self._look_for_rivals()
        cheap_us = max(_SHORTEST_SWITCH_US, int(self._mean_wait_us / _WAKES_PER_WAIT))
        cheap_us = round(cheap_us, -1) + 7
        self._set(self._usual_us if self.has_rivals else min(cheap_us, self._usual_us))

    def restore(self) -> None:
        self._checked_s, self.has_rivals = 0.0, False
        self._set(self._usual_us)

    def _look_for_rivals(self) -> None:
        now_s = time.monotonic()
        elapsed_us = 1e6 * (now_s - self._checked_s)
        if elapsed_us < _ADAPT_EVERY_US:
            return
        ids = [one.native_id or 0 for one in threading.enumerate() if one.name != THREAD_NAME]
        before, self._checked_s = self._cpu_us, now_s
        self._cpu_us = {one: us for one in ids if (us := system.thread_cpu_us(one)) is not None}
        if self._cpu_us:
            used_us = sorted(us - before.get(one, us) for one, us in self._cpu_us.items())
            self.has_rivals = sum(used_us[:-1]) >= _RIVALS_CORES * elapsed_us
        else:
            self.has_rivals = len(ids) >= _RIVALS_FROM_THREADS

    def _set(self, wanted_us: int) -> None:
        now_us = round(1e6 * sys.getswitchinterval())
        is_ours = _SHORTEST_SWITCH_US < now_us < self._usual_us and now_us % 10
        if now_us != wanted_us and (is_ours or now_us == self._usual_us):
            sys.setswitchinterval((wanted_us + 0.1) / 1e6)  # it rounds down to microseconds


SWITCH_INTERVAL = SwitchInterval()


class Sampler(Generic[StateT]):
    """Samples one thread with its state, and any number of others, until the journal closes.

    `look` gives that thread and its state, or None while sampling rests. It must be quick: the job
    soon asks for the lock again, and what is read after that belongs to another moment.
    `thinning` multiplies the time between samples.
    """

    def __init__(
        self,
        journal: Journal,
        look: Callable[[], tuple[int, StateT] | None],
        take: Callable[[Stack, StateT, int, int], None],
        others: Callable[[], list[int]],
        take_others: Callable[[Stacks, int, int], None],
        thinning: int = 1,
    ) -> None:
        self._journal, self._thinning = journal, thinning
        self._look, self._take, self._others, self._take_others = look, take, others, take_others
        self._jitter = random.Random()  # its own, so that the script's random numbers stay the same
        self._timed_thread: int | None = None
        self._turns: deque[_Turn] = deque()  # they await the timer's
        self._new_ticks: deque[_Tick] = deque(maxlen=_MAX_TICKS)
        self._ticks: deque[_Tick] = deque(maxlen=_MAX_TICKS)
        self._long_calls: dict[object, deque[Stack]] = {}  # by where the handler runs after them
        self._seen: dict[object, list[float]] = {}
        self._blocked_owed_us = 0.0
        self._latest_us = 0
        self._last_tick = (0, 0, 0, 0)  # when, time running and queued, and the CPU time asked for
        self._ticked_until_us = 0
        self._lock = threading.Lock()

    def start(self, with_timer: bool) -> None:
        if with_timer and CPU_TIMER.start(self._on_timer, _EARLY_TICK_US):
            self._timed_thread = threading.get_ident()
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    def hand_over(self, until_us: int) -> None:
        """Passes on the turns for which the timer has spoken, and all that are older than this."""
        with self._lock:
            turns, ticks = self._turns, self._ticks
            while self._new_ticks:
                tick = self._new_ticks.popleft()
                for part in tick.split(self._sights_behind(tick)):
                    self._keep(part)
            ticked_until_us = ticks[-1].until_us if ticks else 0
            while turns and (turns[0].at_us <= until_us or turns[0].until_us <= ticked_until_us):
                self._settle(turns.popleft())

    def _keep(self, tick: _Tick) -> None:
        span_us = tick.until_us - tick.from_us
        self._count(tick.stack, _BY_TIMER, (1 - tick.blocked_share) * span_us)
        if not tick.tells_nothing():
            # A thread that wakes queues for a core inside the call that blocked it.
            waking_share = min(tick.queued_share, tick.blocked_share)
            self._blocked_owed_us += (tick.blocked_share + waking_share) * span_us
        self._ticks.append(tick)

    def _sights_behind(self, tick: _Tick) -> list[tuple[Stack, Any]]:
        """After long operators, such as `a @ b`, the handler runs only at the next call.

        The thread has seen which they were, this time or the last times that the handler ran there.
        Each stack comes with its own state, since a late tick may span the end of a fetch.
        """
        if len(self._long_calls) > _MAX_LONG_CALLS:
            self._long_calls.clear()
        by_thread, by_timer = self._count(tick.stack, _BY_TIMER, 0)
        if tick.held_up_us <= 0 and by_timer <= _SELDOM_RUNS * by_thread:
            return [(tick.stack, tick.state)]
        place = tuple((id(code), offset) for code, offset, _ in tick.stack)
        seen = [(turn.stack, turn.state) for turn in self._turns if tick.was_held_up_by(turn)]
        if place and seen:
            known = self._long_calls.setdefault(place, deque(maxlen=_STACKS_PER_LONG_CALL))
            known.extend(stack for stack, state in seen if state == tick.state)
            return seen
        return [(self._jitter.choice(self._long_calls.get(place) or [tick.stack]), tick.state)]

    def _settle(self, turn: _Turn) -> None:
        ticks, weight_us = self._ticks, turn.until_us - turn.from_us
        while ticks and ticks[0].until_us < turn.from_us:
            ticks.popleft()
        own = next((tick for tick in ticks if tick.from_us < turn.at_us <= tick.until_us), None)
        if own is None or self._stands(turn.stack, weight_us, own):
            self._pass_on(turn.stack, turn.state, turn.at_us, weight_us)
            return
        parts = [
            (tick, part_us)
            for tick in (ticks if self._keeps_every_tick(turn.at_us) else [own])
            if not tick.tells_nothing()
            and (part_us := tick.unblocked_us(turn.from_us, turn.until_us))
        ]
        total_us = sum(part_us for _, part_us in parts)
        for tick, part_us in parts:
            self._pass_on(tick.stack, tick.state, tick.at_us, round(weight_us * part_us / total_us))

    def _pass_on(self, stack: Stack, state: StateT, at_us: int, weight_us: int) -> None:
        self._latest_us = max(self._latest_us, at_us)  # the two kinds overtake each other a little
        self._take(stack, state, self._latest_us, weight_us)

    def _stands(self, stack: Stack, weight_us: int, tick: _Tick) -> bool:
        """Whether the thread's sample is kept. The timer cannot see a thread that is blocked.

        So a call that the timer hardly ever meets keeps as much time as was spent blocked.
        """
        by_thread, by_timer = self._count(stack, _BY_THREAD, weight_us)
        if tick.tells_nothing():
            return True
        owed_us = min(self._blocked_owed_us, _MAX_OWED_TURNS * weight_us)
        stands = by_thread > _SELDOM_RUNS * by_timer and owed_us >= weight_us / 2
        self._blocked_owed_us = owed_us - weight_us * stands
        return stands

    def _count(self, stack: Stack, by: int, time_us: float) -> list[float]:
        if len(self._seen) > _MAX_COUNTED_CALLS:
            self._seen.clear()
        counts = self._seen.setdefault((id(stack[0][0]), stack[0][1]) if stack else None, [0, 0])
        counts[by] += time_us
        return counts

    def _period_us(self, at_us: int) -> int:
        return self._thinning * (EARLY_PERIOD_US if at_us < EARLY_FOR_US else LATE_PERIOD_US)

    def _keeps_every_tick(self, at_us: int) -> bool:
        """Many workers have enough samples between them, and a tick yields the lock to rivals."""
        return at_us < EARLY_FOR_US and self._thinning == 1 and not SWITCH_INTERVAL.has_rivals

    def _on_timer(self, frame: FrameType) -> int:
        """What this raised would be raised in the job, at whichever line it had come to."""
        try:
            return self._tick(frame) if self._journal.is_open else 0
        except RecursionError:  # the job is close to its limit
            return _LATE_TICK_US
        except Exception as error:
            self._journal.fail(error)
            return 0

    def _tick(self, frame: FrameType) -> int:
        seen, at_us = self._look(), self._journal.now_us()
        running_us, queued_us = system.own_cpu_ns() // 1000, system.own_queued_us() or 0
        from_us, ran_us, had_queued_us, asked_us = self._last_tick
        ran_us, span_us = running_us - ran_us, max(1, at_us - from_us)
        queued_share = (queued_us - had_queued_us) / span_us
        shares = max(0, 1 - ran_us / span_us - queued_share), queued_share
        late_us = max(0, ran_us - asked_us)
        stack, state = [], None
        if seen is not None and seen[0] == self._timed_thread and asked_us:
            stack, state = stack_of(frame), seen[1]
        # The ticks keep their own beat. If a long call restarted it, what follows would be missed.
        gap_us = _EARLY_TICK_US if self._keeps_every_tick(at_us) else _LATE_TICK_US
        gap_us = int(gap_us * (0.5 + self._jitter.random()))
        held_up_us, usual_us = late_us - CPU_TIMER.resolution_us, CPU_TIMER.resolution_us // 2
        begun_us = late_us if held_up_us <= 0 else (late_us - usual_us) % gap_us + usual_us
        # Turns that could not wait for this tick stood for its span's start. This evens that out.
        until_us = at_us if span_us > _AWAIT_TIMER_US else at_us - begun_us
        span, self._ticked_until_us = (self._ticked_until_us, until_us), until_us
        self._new_ticks.append(_Tick(stack, state, at_us, *span, *shares, held_up_us))
        asked_us = max(1, gap_us - begun_us)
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
            waited_us = at_us - due_us
            # One turn in each period, at random, so that no rhythm of the job can hide. A late
            # sample stands for all the turns that it has missed.
            while due_us <= at_us:
                weight_us += period_us
                start_us, period_us = start_us + period_us, self._period_us(start_us)
                due_us = start_us + int(self._jitter.random() * period_us)
            if seen is None:
                SWITCH_INTERVAL.restore()
            elif weight_us and journal.is_open:
                SWITCH_INTERVAL.adapt(waited_us)
                with self._lock:
                    if seen[0] in stacks:
                        stack, from_us = _interrupted(stacks[seen[0]]), start_us - weight_us
                        self._turns.append(_Turn(stack, seen[1], at_us, from_us, start_us))
                    self._take_others(stacks, at_us, weight_us)
                self.hand_over(at_us - _AWAIT_TIMER_US * (seen[0] == self._timed_thread))


def _is_in_operator(stack: Stack) -> bool:
    return bool(stack) and dis.opname[stack[0][0].co_code[stack[0][1]]].startswith(_OPERATORS)


def _interrupted(stack: Stack) -> Stack:
    """Without the timer's handler, which would pass for a call that the timer never meets."""
    codes = [code for code, _, _ in stack]
    return stack[codes.index(HANDLER_CODE) + 1 :] if HANDLER_CODE in codes else stack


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
