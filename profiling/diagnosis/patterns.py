"""When time is lost. A pattern describes a loss; it changes neither its cause nor its cost."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from ..analysis.steps import Activity, Cause, median
from ..model import Device, Flags, Floats, Ints, column
from . import thresholds
from .changes import Change, find_change
from .periods import Period, find_period, find_stalls

Pattern = Literal[
    "steady",
    "periodic",
    "epoch_start",
    "spikes",
    "drift",
    "shift",
    "warm_up",
    "cold_start",
    "rotating",
    "stage_imbalance",
]


@dataclass(frozen=True, kw_only=True)
class Shape:
    pattern: Pattern | None  # None with too few steps to tell
    steps: Ints = field(repr=False)  # iteration numbers
    period: int | None = None
    from_step: int | None = None
    to_step: int | None = None
    usual_ms: float = 0.0  # the cause's time outside the pattern, or where a change begins
    affected_ms: float = 0.0  # its time in an affected step, or where a change ends
    marked: bool = False  # the profile marks these steps, so the pattern is no guess


@dataclass(frozen=True, kw_only=True, eq=False)
class Series:
    """One activity's time for one cause in each step, and what else is known of those steps."""

    activity: Activity
    cause: Cause
    time_ms: Floats
    numbers: Ints
    step_ms: float  # the median step
    wall_ms: float
    device: Device  # whose facts apply
    epoch_starts: Flags | None = None
    warm_up: int = 0  # steps before the series
    has_tail: bool = False
    is_work: bool = False  # only its excess is lost

    @cached_property
    def period(self) -> Period | None:
        marked = self.activity != "training"
        numbers = self.numbers
        if marked and self.has_tail:  # what follows the last step stands where the next would
            numbers = np.r_[numbers[:-1], numbers[-1] + 1]
        return find_period(self.time_ms, 0 if marked else self.step_ms, numbers, marked=marked)

    @cached_property
    def change(self) -> Change | None:
        if len(self.time_ms) < thresholds.STEPS_FOR_A_PATTERN or self.activity != "training":
            return None
        if self.is_work:
            return find_change(self.time_ms, thresholds.WORK_CHANGE_OF_STEP * self.step_ms)
        round_steps = 1 if self.period is None else self.period.steps
        change = find_change(self.time_ms, thresholds.CHANGE_OF_STEP * self.step_ms, round_steps)
        return None if change is None or _queue_ran_dry(self, change) else change


def excess_ms(series: Series) -> Floats:
    """Each step's time beyond the usual level, where that is more than jitter."""
    time_ms, change = series.time_ms, series.change
    lost_ms = np.zeros(len(time_ms))
    if len(time_ms) < thresholds.STEPS_FOR_A_PATTERN:
        return lost_ms
    level = np.ones(len(time_ms), dtype=bool)
    if change is not None:
        inside = slice(change.first, change.end)
        level[inside] = False
        # Work that only ever gets quicker has lost nothing that a change could win back.
        if change.lasts or change.first > 0:
            lost_ms[inside] = time_ms[inside] - change.base_ms
        else:
            lost_ms[inside] = _stall_ms(time_ms[inside], series.step_ms)
    if level.any():
        lost_ms[level] = _stall_ms(time_ms[level], series.step_ms)
    return lost_ms


def describe(series: Series, lost_ms: Floats) -> Shape:
    """The first pattern that holds half of the lost time."""
    if len(lost_ms) >= thresholds.STEPS_FOR_A_PATTERN:
        for candidate in (_epoch_starts, _level_change, _regular_stalls, _rare_stalls):
            found = candidate(series)
            if found is not None and 2 * found[1] >= lost_ms.sum():
                return found[0]
    affected = np.flatnonzero(_affected(lost_ms, series.step_ms))
    uneven = len(affected) < len(lost_ms) < thresholds.STEPS_FOR_A_PATTERN
    return Shape(
        pattern=None if uneven else "steady",
        steps=series.numbers[affected],
        affected_ms=float(lost_ms[affected].mean()) if len(affected) else 0.0,
    )


_Candidate = tuple[Shape, float] | None  # with the time that it accounts for


def _epoch_starts(series: Series) -> _Candidate:
    marks, time_ms = series.epoch_starts, series.time_ms
    if (series.activity, series.cause) != ("training", "input"):
        return None
    if marks is None or not 0 < marks.mean() < 0.5:
        return None
    starts = np.flatnonzero(marks)
    # The new epoch's first fetch falls in the marked step or the next.
    rows = np.union1d(starts, np.minimum(starts + 1, len(time_ms) - 1))
    others_ms = np.delete(time_ms, rows)
    if not len(others_ms):
        return None
    high_ms = np.quantile(others_ms, 0.95) + thresholds.STALL_OF_STEP * series.step_ms
    rows = rows[time_ms[rows] > high_ms]
    if len(rows) < max(thresholds.MOSTLY * len(starts) - 1, 1):
        return None
    period = find_period(marks.astype(np.float64), 0, series.numbers, marked=True)
    return _in_rows(series, rows, "epoch_start", period, marked=True)


def _level_change(series: Series) -> _Candidate:
    change = series.change
    if change is None:
        return None
    inside = slice(change.first, change.end)
    pattern: Pattern = "steady"
    if change.lasts:
        pattern = "drift" if change.ramp else "shift"
    elif change.first == 0 and change.end > thresholds.MOSTLY * len(series.time_ms):
        return None  # a few quick steps at the end do not make all the others a slow start
    elif series.cause == "input" and change.first <= _prefetched_steps(series):
        pattern = "cold_start"
    shape = Shape(
        pattern=pattern,
        steps=series.numbers[inside],
        from_step=int(series.numbers[change.first]),
        to_step=None if change.lasts else int(series.numbers[change.end - 1]),
        usual_ms=change.base_ms,
        affected_ms=change.top_ms if change.ramp else float(series.time_ms[inside].mean()),
    )
    if series.is_work and not change.lasts and change.first == 0:
        return None  # see `excess_ms`
    return shape, float((series.time_ms[inside] - change.base_ms).sum())


def _regular_stalls(series: Series) -> _Candidate:
    period = series.period
    if period is None or not (period.throughout or series.activity != "training"):
        return None
    if not period.exact and _waits_often(series):
        return None  # among many waits, a few long ones lie about evenly by chance
    pattern: Pattern = "epoch_start" if _may_be_epochs(series, period) else "periodic"
    return _in_rows(series, period.rows, pattern, period, marked=series.activity != "training")


def _rare_stalls(series: Series) -> _Candidate:
    marked = series.activity != "training"
    rows = find_stalls(series.time_ms, 0 if marked else series.step_ms).rows
    if _waits_often(series):  # only those far beyond the others are a matter of their own
        rows = rows[series.time_ms[rows] > 3 * np.quantile(series.time_ms, 0.95)]
    if not 0 < len(rows) < thresholds.RARE_STEPS * len(series.time_ms):
        return None
    return _in_rows(series, rows, "spikes", None, marked=marked)


def _in_rows(
    series: Series, rows: Ints, pattern: Pattern, period: Period | None, *, marked: bool
) -> _Candidate:
    others_ms = np.delete(series.time_ms, rows)
    usual_ms = median(others_ms) if len(others_ms) else 0.0
    shape = Shape(
        pattern=pattern,
        steps=series.numbers[rows],
        period=None if period is None else period.steps,
        usual_ms=usual_ms,
        affected_ms=float(series.time_ms[rows].mean()),
        marked=marked,
    )
    return shape, (shape.affected_ms - usual_ms) * len(rows)


def _affected(time_ms: Floats, step_ms: float) -> Flags:
    return time_ms > max(0.02 * step_ms, float(time_ms.mean()) / 5)


def _waits_often(series: Series) -> bool:
    """Workers that fall short make the loop wait at least once in a round of them."""
    if series.is_work or series.activity != "training":
        return False
    workers = series.device.facts.workers or 1
    often = min(thresholds.RARE_STEPS, thresholds.MOSTLY / workers)
    return bool(_affected(series.time_ms, series.step_ms).mean() >= often)


def _stall_ms(time_ms: Floats, step_ms: float) -> Floats:
    stalls, lost_ms = find_stalls(time_ms, step_ms), np.zeros(len(time_ms))
    lost_ms[stalls.rows] = time_ms[stalls.rows] - stalls.usual_ms
    return lost_ms


def _may_be_epochs(series: Series, period: Period) -> bool:
    """Only where epochs are not marked, and no workers that take turns could set the period."""
    if (series.activity, series.cause) != ("training", "input") or not period.exact:
        return False
    if series.epoch_starts is not None or series.device.facts.uses_worker_processes:
        return False
    return period.steps >= thresholds.SHORTEST_EPOCH_STEPS


def _has_queue(device: Device) -> bool:
    return device.facts.uses_worker_processes is not False or device.batches is not None


def _prefetched_steps(series: Series) -> int:
    """What was loaded before the first step delays a cold start's first wait."""
    return thresholds.USUAL_QUEUE_BATCHES if _has_queue(series.device) else 0


def _queue_ran_dry(series: Series, change: Change) -> bool:
    """A queue that filled before the first step hides a steady shortfall until it is used up."""
    device, first, top_ms = series.device, change.first, change.top_ms
    if series.cause != "input" or change.ramp or not change.lasts or not _has_queue(device):
        return False
    if change.base_ms > 0.1 * top_ms:
        return False
    capacity = column(device.batches, "capacity")
    batches = thresholds.USUAL_QUEUE_BATCHES if capacity is None else float(np.nanmax(capacity))
    other_ms = (series.wall_ms - float(series.time_ms.sum())) / len(series.time_ms)
    used_up = first * top_ms / (top_ms + other_ms)
    if series.warm_up:
        # Warm-up is time enough to fill every queue, those before the last one too.
        return used_up <= batches * (2 if device.operators is None else len(device.operators) + 1)
    return used_up <= batches and first <= max(
        (1 - thresholds.MOSTLY) * len(series.time_ms), batches
    )
