"""One thread that takes stack samples. It uses no signal and no timer of the job's.

A thread sees the others only when it holds the interpreter lock, and they give that up soonest in
calls that release it, which would so be over-counted. The interpreter's switch interval is
therefore short while a sample is due, and the script's own in between.
"""

from __future__ import annotations

import random
import sys
import threading
import time
from collections.abc import Mapping
from types import FrameType
from typing import Any, Protocol

from . import system
from .files import THREAD_NAME, start_thread
from .stack_tree import without_collection

if sys.platform != "win32":
    import resource

SUSPENDED_FROM_US = 1_000_000
_SHORTEST_SWITCH_US = 20
_TIMER_SLACK_US = 50  # Linux adds this to each sleep
_USUAL_WAKES = 3  # of a sample: from its sleep, to ask for the lock, and to take it
_WAKES_PER_WAIT, _REMEMBERED_WAITS = 4, 16
_RIVALS_EVERY_US, _QUEUEING_EVERY_US = 500_000, 8_000_000
# Threads compete if all but the busiest use this much. Where that is unknown, if they are many.
_RIVALS_CORES, _RIVALS_FROM_THREADS = 0.25, 5

Frames = Mapping[int, FrameType]  # each thread's innermost


class Subject(Protocol):
    """What is sampled. Moments are on `time.perf_counter_ns`."""

    def period_us(self, now_ns: int) -> int | None:
        """The time until the next sample. None ends the sampling."""

    def look(self, frames: Frames) -> Any:
        """It must be quick: the job soon asks for the lock again, and moves on."""

    def take(self, seen: Any, at_ns: int, weight_us: int) -> None: ...

    def note_suspension(self, start_ns: int, end_ns: int) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Clock:
    """Time as the sampling thread meets it. Tests put in their own."""

    def now_us(self) -> int:
        return time.perf_counter_ns() // 1000

    def sleep_until(self, due_us: int) -> None:
        time.sleep(max(0, due_us - self.now_us()) / 1e6)

    def wake_ups(self) -> int:
        """How often this thread has slept. 0 where the system does not count that."""
        if sys.platform == "win32":
            return 0
        scope = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
        return resource.getrusage(scope).ru_nvcsw

    def queued_us(self) -> int:
        """How long this thread has queued for a core."""
        return system.own_queued_us() or 0


class SwitchInterval:
    """As short as is cheap. Threads that compete for the lock would pay for every switch.

    And a thread that waits for the lock wakes once in each interval. That is in vain while the
    holder is in one long call or queues for a core, so the interval grows with the waits.

    An interval that the script sets stays. Ours are no round numbers, so that one is still known
    when the script has saved it and puts it back.
    """

    def __init__(self) -> None:
        self.usual_us = round(1e6 * sys.getswitchinterval())
        self._cpu_us: dict[int, int] = {}
        self._checked_us = 0
        self._mean_wait_us = 0.0
        self._has_rivals = False

    def note_wait(self, waited_us: int, now_us: int) -> None:
        waited_us = min(waited_us, 2 * _WAKES_PER_WAIT * self.usual_us)  # so one is soon forgotten
        self._mean_wait_us += (waited_us - self._mean_wait_us) / _REMEMBERED_WAITS
        if now_us - self._checked_us >= _RIVALS_EVERY_US:
            self._has_rivals = self._threads_compete(now_us - self._checked_us)
            self._checked_us = now_us

    def shorten(self) -> None:
        cheap_us = max(_SHORTEST_SWITCH_US, int(self._mean_wait_us / _WAKES_PER_WAIT))
        cheap_us = round(cheap_us, -1) + 7
        self._set(self.usual_us if self._has_rivals else min(cheap_us, self.usual_us))

    def restore(self) -> None:
        self._set(self.usual_us)

    def _threads_compete(self, elapsed_us: int) -> bool:
        ids = [one.native_id or 0 for one in threading.enumerate() if one.name != THREAD_NAME]
        before = self._cpu_us
        self._cpu_us = {one: us for one in ids if (us := system.thread_cpu_us(one)) is not None}
        if not self._cpu_us:
            return len(ids) >= _RIVALS_FROM_THREADS
        used_us = sorted(us - before.get(one, us) for one, us in self._cpu_us.items())
        return sum(used_us[:-1]) >= _RIVALS_CORES * elapsed_us

    def _set(self, wanted_us: int) -> None:
        now_us = round(1e6 * sys.getswitchinterval())
        is_ours = _SHORTEST_SWITCH_US < now_us < self.usual_us and now_us % 10
        if now_us != wanted_us and (is_ours or now_us == self.usual_us):
            sys.setswitchinterval((wanted_us + 0.1) / 1e6)  # it rounds down to microseconds


SWITCH_INTERVAL = SwitchInterval()


class Sampler:
    def __init__(self, subject: Subject, clock: Clock | None = None) -> None:
        self._subject, self._clock = subject, clock or Clock()
        self._jitter = random.Random()  # its own, so that the script's random numbers stay the same

    def start(self) -> None:
        start_thread(self.run)

    def run(self) -> None:
        try:
            self._sample()
        except Exception as error:
            self._subject.fail(error)
        SWITCH_INTERVAL.restore()

    def _sample(self) -> None:
        """One sample in each period, at random, so that no rhythm of the job can hide.

        A late one stands for all the periods that it has missed.
        """
        clock, subject = self._clock, self._subject
        covered_us = clock.now_us()
        suspensions, wake_ups = _Suspensions(clock), clock.wake_ups()
        while (period_us := subject.period_us(1000 * covered_us)) is not None:
            due_us = covered_us + int(self._jitter.random() * period_us)
            self._wait_until(due_us, period_us)
            seen, at_us = _looked_at(subject), clock.now_us()
            earlier, wake_ups = wake_ups, clock.wake_ups()
            if wake_ups and suspensions.stood_still(due_us, at_us, wake_ups - earlier):
                subject.note_suspension(1000 * due_us, 1000 * at_us)
                covered_us = at_us
                continue
            waited_us = at_us - due_us
            if wake_ups:  # time in which it did not wake has cost the job nothing
                round_us = round(1e6 * sys.getswitchinterval()) + _TIMER_SLACK_US
                waited_us = min(waited_us, max(0, wake_ups - earlier - _USUAL_WAKES) * round_us)
            SWITCH_INTERVAL.note_wait(waited_us, at_us)
            weight_us = ((at_us - covered_us) // period_us + 1) * period_us
            covered_us += weight_us
            subject.take(seen, 1000 * at_us, weight_us)

    def _wait_until(self, due_us: int, period_us: int) -> None:
        # Only a holder of the lock can shorten the interval, and getting it takes a usual one.
        lead_us = SWITCH_INTERVAL.usual_us + 1000
        if period_us > 2 * lead_us and due_us - lead_us > self._clock.now_us():
            SWITCH_INTERVAL.restore()
            self._clock.sleep_until(due_us - lead_us)
        SWITCH_INTERVAL.shorten()
        self._clock.sleep_until(due_us)


class _Suspensions:
    """Tells why a sample is late.

    A thread that waits for the lock wakes in every switch interval to ask for it, and one on a
    crowded machine queues for a core. One whose process stands still does neither.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queued_us, self._queueing_read_us = clock.queued_us(), clock.now_us()

    def stood_still(self, due_us: int, at_us: int, wake_ups: int) -> bool:
        late_us = at_us - due_us
        if late_us < SUSPENDED_FROM_US and at_us - self._queueing_read_us < _QUEUEING_EVERY_US:
            return False
        queued_us, self._queued_us = self._queued_us, self._clock.queued_us()
        self._queueing_read_us = at_us
        unexplained_us = late_us - (self._queued_us - queued_us)
        if unexplained_us < max(SUSPENDED_FROM_US, late_us / 2):
            return False
        interval_us = max(1e6 * sys.getswitchinterval(), SWITCH_INTERVAL.usual_us)
        return wake_ups < unexplained_us / interval_us / 4


def _looked_at(subject: Subject) -> Any:
    frames = without_collection(sys._current_frames)
    try:
        return subject.look(frames)
    finally:
        frames.clear()  # it holds this frame, which holds it
