"""Peels the patterns off one series, so that no time is counted twice.

A finder takes the series and the time that is left of it. It returns the shape that it found and
what is left without that shape, or None.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..model import Floats, Ints
from . import thresholds
from .folding import folded
from .levels import find_burst_stretch, find_level_change
from .losses import Pattern, Series, Shape
from .recurrence import burst_period, find_period, find_spikes

Found = tuple[Shape, Floats] | None


def find_evaluation(series: Series, left_ms: Floats) -> Found:
    if series.evaluation_ms is None or not (series.evaluation_ms > 0).any():
        return None
    rows = np.flatnonzero(series.evaluation_ms > 0)
    own_ms = np.minimum(series.evaluation_ms, left_ms)
    period = _usual_distance(series.numbers[rows])
    shape = Shape(
        pattern="periodic" if period else "spikes",
        lost_ms=float(own_ms.sum()),
        steps=series.numbers[rows],
        period=period,
        affected_ms=float(own_ms[rows].mean()),
        marked="evaluation",
    )
    return shape, left_ms - own_ms


def find_marked_epoch_starts(series: Series, left_ms: Floats) -> Found:
    if series.epoch_starts is None or not 0 < series.epoch_starts.mean() < 0.5:
        return None
    starts = np.flatnonzero(series.epoch_starts)
    # The new epoch's first fetch falls in the marked step or the next.
    rows = np.union1d(starts, np.minimum(starts + 1, len(left_ms) - 1))
    others_ms = np.delete(left_ms, rows)
    if not len(others_ms):
        return None
    high_ms = np.quantile(others_ms, 0.95) * 1.2 + thresholds.SPIKE_OF_STEP * series.step_ms
    rows = rows[left_ms[rows] > high_ms]
    if len(rows) < thresholds.PERIOD_COVERAGE * len(starts) - 1 or not len(rows):
        return None
    period = _usual_distance(series.numbers[starts])
    shape, rest_ms = _cut(series, left_ms, rows, float(np.median(others_ms)), "epoch_start")
    return replace(shape, period=period, marked="epoch"), rest_ms


def find_regular_stalls(series: Series, left_ms: Floats) -> Found:
    spikes = find_spikes(left_ms, series.step_ms)
    found = find_period(spikes, series.numbers)
    if found is None:
        return None
    period, stalls = found
    # Of jittery bursts some line up at a multiple of their period, and tower over no others.
    ordinary = not stalls.all() and (
        spikes.excess_ms[stalls].mean() < 3 * spikes.excess_ms[~stalls].mean()
    )
    if series.cause == "input" and ordinary and (burst_period(left_ms) or period) < period:
        return None
    # Epochs are equally long, give or take the step in which a fetch falls.
    offsets = np.diff(series.numbers[spikes.peak_rows[stalls]]) % period
    even = np.mean(np.minimum(offsets, period - offsets) <= 1) >= thresholds.PERIOD_COVERAGE
    pattern: Pattern = "epoch_start" if even and looks_like_epochs(series, period) else "periodic"
    shape, rest_ms = _cut(series, left_ms, spikes.rows_of(stalls), spikes.usual_ms, pattern)
    per_stall_ms = spikes.usual_ms + float(spikes.excess_ms[stalls].mean())
    return replace(shape, period=period, affected_ms=per_stall_ms), rest_ms


def find_worker_bursts(series: Series, left_ms: Floats) -> Found:
    """Too few workers finish together, so one step in N waits and the others hardly do."""
    if series.cause != "input" or series.device.facts.uses_worker_processes is False:
        return None
    mean_ms = float(left_ms.mean())
    if np.quantile(left_ms, 0.25) > mean_ms / 3 or (period := burst_period(left_ms)) is None:
        return None
    rows = np.flatnonzero(left_ms > mean_ms)
    shape = Shape(
        pattern="epoch_start" if looks_like_epochs(series, period) else "periodic",
        lost_ms=float(left_ms.sum()),
        steps=series.numbers[rows],
        period=period,
        affected_ms=mean_ms * period,
    )
    return shape, np.zeros_like(left_ms)


def find_three_epochs(series: Series, left_ms: Floats) -> Found:
    """A job's first step opens an epoch too, so two stalls in line with it make three repeats."""
    if series.cause != "input":
        return None
    spikes = find_spikes(left_ms, series.step_ms)
    large = spikes.excess_ms >= spikes.excess_ms.max(initial=0) / 3
    if large.sum() != 2:
        return None
    second, third = series.numbers[spikes.peak_rows[large]].tolist()
    period = third - second
    # Steps count from 0 or from 1.
    in_line = second - period in (0, 1) and series.numbers[-1] < third + period
    if not in_line or not looks_like_epochs(series, period):
        return None
    shape, rest_ms = _cut(series, left_ms, spikes.rows_of(large), spikes.usual_ms, "epoch_start")
    return replace(shape, period=period), rest_ms


def find_rare_spikes(series: Series, left_ms: Floats) -> Found:
    spikes = find_spikes(left_ms, series.step_ms)
    rows = spikes.rows
    if series.all_lost and _waiting(series, left_ms).mean() >= thresholds.STEADY_STEPS:
        # Among frequent waits, only those far beyond the others are a matter of their own.
        rows = rows[left_ms[rows] > 3 * np.quantile(left_ms, 0.9)]
    if not 0 < len(rows) < thresholds.STEADY_STEPS * len(left_ms):
        return None
    return _cut(series, left_ms, rows, spikes.usual_ms, "spikes")


def find_steady_loss(series: Series, left_ms: Floats) -> Found:
    if series.cause == "compute" and not series.all_lost:
        return None
    lost_ms = float(left_ms.sum())
    if not series.all_lost and lost_ms < thresholds.STEADY_OVERHEAD_SHARE * series.wall_ms:
        return None
    affected = _waiting(series, left_ms)
    pattern: Pattern | None = "steady"
    if len(left_ms) < thresholds.STEPS_FOR_A_PATTERN and left_ms.min() < left_ms.mean() / 3:
        pattern = None
    shape = Shape(
        pattern=pattern,
        lost_ms=lost_ms,
        steps=series.numbers[affected],
        affected_ms=float(left_ms[affected].mean()) if affected.any() else 0.0,
    )
    return shape, np.zeros_like(left_ms)


# Regular stalls come twice: a run can have a short period and a long one.
FINDERS: tuple[Callable[[Series, Floats], Found], ...] = (
    find_evaluation,
    find_marked_epoch_starts,
    find_level_change,
    find_burst_stretch,
    find_regular_stalls,
    find_regular_stalls,
    find_worker_bursts,
    find_three_epochs,
    find_rare_spikes,
    find_steady_loss,
)


def find_shapes(series: Series) -> list[Shape]:
    """The patterns that cost enough for a finding."""
    least_ms = thresholds.FINDING_SHARE * series.wall_ms
    left_ms = series.time_ms
    enough_steps = len(left_ms) >= thresholds.STEPS_FOR_A_PATTERN
    shapes: list[Shape] = []
    for finder in FINDERS if enough_steps else (find_steady_loss,):
        if left_ms.sum() < least_ms / 5:
            break
        if found := finder(series, left_ms):
            shapes.append(found[0])
            left_ms = found[1]
    if series.all_lost:
        shapes = folded(shapes, least_ms)
    return [shape for shape in shapes if shape.lost_ms >= least_ms]


def looks_like_epochs(series: Series, period: int) -> bool:
    """Where no mark tells, a long period in the wait is the epoch and a short one the workers."""
    facts = series.device.facts
    if series.cause != "input" or period == facts.workers:
        return False
    if series.epoch_starts is not None and (facts.workers is not None or series.epoch_starts.any()):
        return period == _usual_distance(series.numbers[series.epoch_starts])
    if facts.uses_worker_processes:
        return period > thresholds.LONGEST_WORKER_PERIOD
    return period >= thresholds.SHORTEST_EPOCH_STEPS


def _cut(
    series: Series, left_ms: Floats, rows: Ints, usual_ms: float, pattern: Pattern
) -> tuple[Shape, Floats]:
    shape = Shape(
        pattern=pattern,
        lost_ms=float((left_ms[rows] - usual_ms).sum()),
        steps=series.numbers[rows],
        usual_ms=usual_ms,
        affected_ms=float(left_ms[rows].mean()),
    )
    rest_ms = left_ms.copy()
    rest_ms[rows] = usual_ms
    return shape, rest_ms


def _waiting(series: Series, left_ms: Floats) -> np.ndarray:
    return left_ms > max(0.02 * series.step_ms, float(left_ms.mean()) / 5)


def _usual_distance(numbers: Ints) -> int | None:
    """Of steps that the profile marks. They are no chance, so two give a period."""
    if len(numbers) < 2:
        return None
    distances = np.diff(numbers)
    usual = int(np.quantile(distances, 0.5, method="lower"))
    regular = np.abs(distances - usual) <= thresholds.PERIOD_SLACK * usual
    return usual if usual > 1 and regular.mean() >= 0.6 else None
