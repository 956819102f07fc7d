"""Stalls in a series, and the one rule for whether they come back at a period."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..model import Flags, Floats, Ints
from . import thresholds

_SAMPLE_STEPS = 20_000
_MAD_TO_DEVIATION = 1.4826
_CANDIDATES = 8
_MOST_STEPS_PER_STALL = 32  # up to which a table by step is quicker than a search


@dataclass(frozen=True)
class Stalls:
    """Steps far above the usual level. Neighbouring long steps are one stall."""

    usual_ms: float
    rows: Ints  # every long step
    stall_of_row: Ints
    peak_rows: Ints  # per stall, its longest step
    excess_ms: Floats  # per stall


@dataclass(frozen=True)
class Period:
    steps: int
    rows: Ints  # of the stalls that keep to it
    exact: bool  # to within a step, as epochs and counters are; a timer is not
    throughout: bool  # or else in less than half of the series


def find_stalls(time_ms: Floats, step_ms: float) -> Stalls:
    sample_ms = time_ms
    if len(time_ms) > _SAMPLE_STEPS:  # not every k-th step, which could fall in with a period
        sample_ms = time_ms[np.random.default_rng(0).integers(len(time_ms), size=_SAMPLE_STEPS)]
    # Just under the median, so that a stall in every second step still stands out.
    usual_ms = float(np.quantile(sample_ms, 0.45, method="lower"))
    spread_ms = _MAD_TO_DEVIATION * np.quantile(np.abs(sample_ms - usual_ms), 0.45, method="lower")
    margin_ms = max(thresholds.STALL_DEVIATIONS * spread_ms, thresholds.STALL_OF_STEP * step_ms)
    rows = np.flatnonzero(time_ms > usual_ms + margin_ms)
    begins, long_ms = np.diff(rows, prepend=-2) > 1, time_ms[rows]
    stall_of_row = np.cumsum(begins) - 1
    peak_ms = np.maximum.reduceat(long_ms, np.flatnonzero(begins))
    peaks = np.flatnonzero(long_ms == peak_ms[stall_of_row])
    peaks = peaks[np.diff(stall_of_row[peaks], prepend=-1) > 0]
    excess_ms = np.bincount(stall_of_row, weights=long_ms - usual_ms)
    return Stalls(usual_ms, rows, stall_of_row, rows[peaks], excess_ms.astype(np.float64))


def find_period(
    time_ms: Floats, step_ms: float, numbers: Ints | None = None, *, marked: bool = False
) -> Period | None:
    """The shortest distance at which most of the large stalls are followed by another.

    `numbers` names the steps where some are missing. Stalls that the profile has `marked` are
    no chance, so two of them give a period.
    """
    stalls = find_stalls(time_ms, step_ms / 2)
    if len(stalls.peak_rows) < 2:
        return None
    # One freak stall must not make all the others look small.
    ordered_ms = np.sort(stalls.excess_ms)
    tall_ms = min(ordered_ms[-thresholds.REPEATS :][0], np.quantile(ordered_ms, 0.9))
    large = np.flatnonzero(stalls.excess_ms >= tall_ms / 3)
    steps = np.arange(len(time_ms)) if numbers is None else numbers
    at = steps[stalls.peak_rows[large]]
    if len(at) < 2 or (np.diff(at) <= 0).any():
        return None
    # The job's own start is the third repeat of two stalls in line with it.
    if len(at) == 2 and not marked and (numbers is None or 2 * at[0] - at[1] not in (0, 1)):
        return None

    distances = np.concatenate([at[skip:] - at[:-skip] for skip in (1, 2, 3)])
    values, counts = np.unique(distances, return_counts=True)
    usual = int(np.quantile(np.diff(at), 0.5, method="lower"))
    candidates = sorted({usual, *values[np.argsort(-counts, kind="stable")[:_CANDIDATES]].tolist()})
    excess_ms, first_from = stalls.excess_ms[large], _finder(at)
    # Slack is of the stalls' own spacing: of a long period it would catch any dense series.
    for slack in dict.fromkeys((0, 1 if usual >= 8 else 0, round(thresholds.PERIOD_SLACK * usual))):
        for period in candidates:
            on_time = _keeping_to(at, first_from(at + period - slack), excess_ms, period, slack)
            if on_time is None:
                continue
            kept = at[on_time]
            if len(kept) == 2 and not marked and steps[-1] >= kept[-1] + period:
                return None  # a third was due
            if slack:
                period = int(np.quantile(np.diff(kept), 0.5, method="lower"))
            places = (kept[-1] - kept[0]) / period + 1
            throughout = len(kept) >= thresholds.MOSTLY * places and 2 * places * period > len(
                steps
            )
            rows = stalls.rows[np.isin(stalls.stall_of_row, large[on_time])]
            return Period(period, rows, slack <= 1, bool(throughout))
    return None


def _finder(at: Ints) -> Callable[[Ints], Ints]:
    """Gives the first stall from each step on, or else the last one."""
    if at[-1] - at[0] > _MOST_STEPS_PER_STALL * len(at):
        return lambda steps: np.searchsorted(at, steps).clip(max=len(at) - 1)
    by_step = np.repeat(np.arange(len(at)), np.diff(at, prepend=at[0] - 1))
    return lambda steps: by_step.take(steps - at[0], mode="clip")


def _keeping_to(
    at: Ints, following: Ints, excess_ms: Floats, period: int, slack: int
) -> Flags | None:
    """The stalls that are one period from another, if that holds for most of their time."""
    apart = at[following] - at
    linked = (apart >= max(period - slack, 1)) & (apart <= period + slack)
    could_be = slice(np.searchsorted(at, at[-1] - period + slack, "right"))
    # A period that fits in only a few times is found among any stalls.
    if period < 2 or np.count_nonzero(linked) < min(thresholds.REPEATS, len(at)) - 1:
        return None
    if at[-1] - at[0] + 2 * slack < min(len(at) - 1, 2) * period:
        return None
    if (excess_ms * linked).sum() < thresholds.PERIOD_LINKED * excess_ms[could_be].sum():
        return None
    on_time = linked.copy()
    on_time[following[linked]] = True
    holds = excess_ms[on_time].sum() >= thresholds.PERIOD_LINKED * excess_ms.sum()
    return on_time if holds else None
