"""Spikes in a series, and whether they come back at a fixed period."""

from dataclasses import dataclass

import numpy as np

from ..model import Flags, Floats, Ints
from . import thresholds

_SAMPLE_STEPS = 20_000
_LONGEST_LAG = 64
_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class Spikes:
    """Stalls far above the usual level. Neighbouring long steps are one stall."""

    usual_ms: float
    rows: Ints  # every long step
    stall_of_row: Ints
    peak_rows: Ints  # per stall, its longest step
    excess_ms: Floats  # per stall

    def rows_of(self, stalls: Flags) -> Ints:
        return self.rows[stalls[self.stall_of_row]]


def find_spikes(time_ms: Floats, step_ms: float) -> Spikes:
    sample_ms = time_ms if len(time_ms) <= _SAMPLE_STEPS else _sample(time_ms)
    # Just under the median, so that a stall in every second step still stands out.
    usual_ms = float(np.quantile(sample_ms, 0.45, method="lower"))
    spread_ms = _MAD_TO_DEVIATION * np.quantile(np.abs(sample_ms - usual_ms), 0.45, method="lower")
    margin_ms = max(thresholds.SPIKE_DEVIATIONS * spread_ms, thresholds.SPIKE_OF_STEP * step_ms)
    rows = np.flatnonzero(time_ms > usual_ms + margin_ms)
    stall_of_row = np.cumsum(np.diff(rows, prepend=-2) > 1) - 1
    longest_first = np.lexsort((-time_ms[rows], stall_of_row))
    peaks = longest_first[np.diff(stall_of_row[longest_first], prepend=-1) > 0]
    excess_ms = np.bincount(stall_of_row, weights=time_ms[rows] - usual_ms)
    return Spikes(usual_ms, rows, stall_of_row, rows[peaks], excess_ms.astype(np.float64))


def find_period(spikes: Spikes, numbers: Ints) -> tuple[int, Flags] | None:
    """The period in steps, and which stalls keep to it."""
    if len(spikes.peak_rows) < thresholds.REPEATS_FOR_A_PERIOD:
        return None
    at = numbers[spikes.peak_rows]
    third_longest_ms = np.sort(spikes.excess_ms)[-thresholds.REPEATS_FOR_A_PERIOD]
    large = spikes.excess_ms >= min(third_longest_ms, np.quantile(spikes.excess_ms, 0.9)) / 3
    return _exact_period(at, large, spikes.excess_ms, numbers) or _rough_period(at, large, numbers)


def burst_period(time_ms: Floats) -> int | None:
    """A short period from autocorrelation, which survives the jitter that moves the phase."""
    time_ms = time_ms[-_SAMPLE_STEPS:]
    count = len(time_ms)
    centred = np.minimum(time_ms, np.quantile(time_ms, 0.97))
    centred = centred - centred.mean()
    lags = np.arange(1, min(_LONGEST_LAG, count // (thresholds.REPEATS_FOR_A_PERIOD + 1)) + 1)
    if len(lags) < 2 or not centred.any():
        return None
    correlation = np.array([centred[:-lag] @ centred[lag:] for lag in lags]) / (centred @ centred)
    best = correlation[1:].max()
    if best < max(thresholds.PERIOD_CORRELATION, 3 / np.sqrt(count)):
        return None
    period = int(np.flatnonzero(correlation[1:] >= 0.8 * best)[0]) + 2
    # Slow swings correlate at every short lag, and a few spikes at whatever lies between them.
    has_dip = correlation[: period - 1].min() < best / 3
    repeats = int((centred > 0).sum()) >= max(count / period / 4, thresholds.LEVEL_LEAST_STEPS)
    return period if has_dip and repeats else None


def _sample(time_ms: Floats) -> Floats:
    # Not every k-th step, which could fall in with a period.
    return time_ms[np.random.default_rng(0).integers(len(time_ms), size=_SAMPLE_STEPS)]


def _exact_period(
    at: Ints, large: Flags, excess_ms: Floats, numbers: Ints
) -> tuple[int, Flags] | None:
    distances = np.concatenate([at[large][skip:] - at[large][:-skip] for skip in (1, 2, 3)])
    periods, counts = np.unique(distances[distances > 1], return_counts=True)
    best: tuple[int, Flags] | None = None
    for period in periods[np.argsort(-counts, kind="stable")[:6]].tolist():
        phases, hits = np.unique(at[large] % period, return_counts=True)
        phase = phases[hits.argmax()]
        on_time = at % period == phase
        repeats = int(on_time.sum())
        if repeats < thresholds.REPEATS_FOR_A_PERIOD or (best and repeats <= best[1].sum()):
            continue
        # The first epoch's stall may lie before the first step.
        if repeats < thresholds.PERIOD_COVERAGE * (numbers[1:] % period == phase).sum():
            continue
        # Among many scattered stalls a few line up by chance: few must carry most of the cost.
        needed = {3: 0.6, 4: 0.45}.get(repeats, 0.25)
        if excess_ms[on_time].sum() >= needed * excess_ms.sum():
            best = (period, on_time)
    return best


def _rough_period(at: Ints, large: Flags, numbers: Ints) -> tuple[int, Flags] | None:
    """For pauses on a timer, and for a phase that slips."""
    distances = np.diff(at[large])
    if len(distances) < thresholds.REPEATS_FOR_A_PERIOD:
        return None
    period = int(np.round(np.median(distances)))
    on_time = np.abs(distances - period) <= round(thresholds.PERIOD_SLACK * period)
    covers_run = large.sum() * period >= thresholds.PERIOD_COVERAGE * len(numbers)
    return (period, large) if on_time.mean() >= thresholds.PERIOD_COVERAGE and covers_run else None
