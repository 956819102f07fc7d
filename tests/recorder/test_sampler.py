"""The sampling thread, on a clock that the tests set. benchmarks/recorder_bias.py has its bias."""

import gc
import sys
import threading
from collections import Counter

import pytest

from profiling.recorder import pace, sampler, start_up
from profiling.recorder.pace import THIN_PERIOD_US
from profiling.recorder.stack_tree import stack_of

SECOND_US = 10**6


class Job:
    """Both the clock and the subject. `held` maps a moment to a delay, wake-ups and queueing."""

    def __init__(self, period_us, until_us, held=None):
        self.period, self.until_us, self.held = period_us, until_us, dict(held or {})
        self.at_us, self.woken, self.queued = 0, 1, 0
        self.samples, self.suspensions, self.intervals_s = [], [], Counter()

    def now_us(self):
        return self.at_us

    def sleep_until(self, due_us):
        self.intervals_s[sys.getswitchinterval()] += max(0, due_us - self.at_us)
        self.at_us, self.woken = max(self.at_us, due_us), self.woken + 1
        for from_us in [moment for moment in self.held if moment <= self.at_us]:
            delay_us, wake_ups, queued_us = self.held.pop(from_us)
            self.queued += queued_us
            self.at_us, self.woken = self.at_us + delay_us, self.woken + wake_ups

    def wake_ups(self):
        return self.woken

    def queued_us(self):
        return self.queued

    def period_us(self, now_ns):
        return self.period if self.at_us < self.until_us else None

    def look(self, frames):
        return sys.getswitchinterval()

    def take(self, interval_s, at_ns, weight_us):
        self.samples.append((at_ns // 1000, weight_us, interval_s))

    def note_suspension(self, start_ns, end_ns):
        self.suspensions.append((start_ns // 1000, end_ns // 1000))

    def fail(self, error):
        raise error

    def run(self):
        sampler.Sampler(self, self).run()
        return self

    def sampled_us(self):
        return sum(weight_us for _, weight_us, _ in self.samples)


@pytest.fixture(autouse=True)
def interval(monkeypatch):
    monkeypatch.setattr(sampler, "SWITCH_INTERVAL", sampler.SwitchInterval())
    monkeypatch.setattr(sampler.SWITCH_INTERVAL, "_threads_compete", lambda elapsed_us: False)
    yield sampler.SWITCH_INTERVAL
    sys.setswitchinterval(0.005)


def test_a_rhythm_as_long_as_the_period_cannot_hide():
    job = Job(10_000, 40 * SECOND_US).run()

    in_first_fifth_us = sum(weight for at_us, weight, _ in job.samples if at_us % 10_000 < 2000)
    assert job.sampled_us() == pytest.approx(40 * SECOND_US, abs=10_000)
    assert in_first_fifth_us / job.sampled_us() == pytest.approx(0.2, abs=0.04)


def test_between_thin_samples_the_switch_interval_is_the_scripts():
    job = Job(THIN_PERIOD_US, 60 * SECOND_US).run()

    assert max(interval_s for *_, interval_s in job.samples) < 0.0001
    assert job.intervals_s[0.005] / job.intervals_s.total() > 0.9
    assert sys.getswitchinterval() == 0.005


@pytest.mark.parametrize(("wake_ups", "queued_us"), [(800, 0), (2, 3 * SECOND_US)])
def test_a_long_call_that_keeps_the_lock_or_a_crowded_core_is_no_suspension(wake_ups, queued_us):
    job = Job(10_000, 10 * SECOND_US, held={SECOND_US: (4 * SECOND_US, wake_ups, queued_us)}).run()

    assert job.suspensions == []
    assert max(weight for _, weight, _ in job.samples) == pytest.approx(4 * SECOND_US, abs=20_000)


def test_a_suspension_is_told_and_charged_to_no_line():
    job = Job(10_000, 10 * SECOND_US, held={SECOND_US: (4 * SECOND_US, 2, 0)}).run()

    (suspension,) = job.suspensions
    assert suspension == pytest.approx((SECOND_US, 5 * SECOND_US), abs=20_000)
    assert job.sampled_us() == pytest.approx(6 * SECOND_US, abs=30_000)


@pytest.mark.parametrize(("wake_ups", "is_short"), [(2, True), (60, False)])
def test_the_switch_interval_grows_only_if_waiting_for_the_lock_costs_wake_ups(wake_ups, is_short):
    held = dict.fromkeys(range(0, SECOND_US, 10000), (4000, wake_ups, 0))

    job = Job(10_000, SECOND_US, held).run()

    assert (job.samples[-1][2] < 0.0001) == is_short


def test_the_switch_interval_follows_the_waits_up_to_the_usual_one(interval):
    intervals_s = []
    for waited_us in (40, 4000, 1_000_000, 40):
        for _ in range(300):
            interval.note_wait(waited_us, 0)
        interval.shorten()
        intervals_s.append(sys.getswitchinterval())

    assert intervals_s == pytest.approx([0.00002, 0.001, 0.005, 0.00002], abs=1e-5)


def test_the_scripts_switch_interval_stays_until_it_puts_back_the_one_that_it_found(interval):
    seen = set()
    for waited_us in range(0, 20_000, 40):
        interval.note_wait(waited_us, 0)
        interval.shorten()
        found = sys.getswitchinterval()
        sys.setswitchinterval(0.001)
        interval.shorten()
        own = sys.getswitchinterval()
        sys.setswitchinterval(found)
        interval.restore()
        seen.add((own, sys.getswitchinterval()))

    assert seen == {(0.001, 0.005)}


def dense_seconds(beats_at, fetching_since=lambda second: None):
    """Of two minutes, of which the first ten seconds are dense anyway."""
    follower, seconds = pace.Pace(10 * SECOND_US), []
    for second in range(120):
        period_us = follower.period_us(second * SECOND_US, beats_at(second), fetching_since(second))
        seconds += [second] if period_us < pace.THIN_PERIOD_US else []
    assert seconds[:10] == list(range(10))
    return seconds[10:]


def test_a_steady_job_is_sampled_thinly():
    assert dense_seconds(lambda second: 20 * second) == []


def test_a_change_of_pace_gets_a_burst():
    assert dense_seconds(lambda second: 20 * second - 15 * max(0, second - 50)) == [52, 53, 54]


def test_an_overdue_fetch_gets_bursts_that_grow_rare():
    seconds = dense_seconds(
        lambda second: 20 * min(second, 20), lambda second: min(second, 20) * SECOND_US
    )

    assert seconds == [21, 22, 23, 36, 37, 38, 51, 52, 53]


def test_settled_workers_take_half_as_many_samples_together_as_the_loop():
    loop, worker = (pace.Pace(0, workers=count).period_us(10**9, 0, None) for count in (1, 12))

    assert worker == 24 * loop


def test_a_long_start_up_keeps_few_samples_that_add_up_and_stay_spread():
    early = start_up.StartUp(0)
    for number in range(100_000):
        early.add_sample(["first half" if number < 50_000 else "second half"], number, 1000)

    times_us = Counter()
    for _, weight_us, (where,) in early.samples:
        times_us[where] += weight_us
    assert len(early.samples) < start_up.MAX_SAMPLES
    assert list(times_us.values()) == pytest.approx([50 * SECOND_US] * 2, rel=0.01)


def test_no_collection_begins_amid_the_walk_of_another_threads_stack():
    """One would let go of the lock, and Python 3.11 would then read a frame that is gone."""
    has_arrived, may_leave, begun_in = threading.Event(), threading.Event(), []

    def descend(depth):
        return descend(depth - 1) if depth else (has_arrived.set(), may_leave.wait())

    def note(phase, _):
        begun_in.extend([sys._getframe(1).f_code.co_name] * (phase == "start"))

    thread = threading.Thread(target=descend, args=[50])
    thread.start(), has_arrived.wait()
    frame, thresholds = sys._current_frames()[thread.ident], gc.get_threshold()
    gc.callbacks.append(note), gc.set_threshold(1)
    try:
        stack = stack_of(frame)
    finally:
        gc.callbacks.remove(note), gc.set_threshold(*thresholds), may_leave.set()

    assert [code.co_name for code, _, _ in stack].count("descend") == 51
    assert begun_in.count("stack_of") < 10  # for its own few objects, and none for the frames
    assert gc.isenabled()
