"""What a long recording's minutes tell: where the pace fell, and which steps stand for the rest."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..analysis.steps import StepRange
from ..model import Floats, SlowStretch
from . import thresholds

_COMPARED = ("wait_ms", "longest_wait_ms", "evaluation_ms", "checkpoint_ms", "compile_ms")


def slow_margin_ms(step_ms: Floats, usual_ms: float) -> float:
    """By how much the steps of a window must exceed the usual to be slow."""
    wander_ms = 1.48 * float(np.median(np.abs(step_ms - usual_ms)))
    return max(thresholds.STALL_OF_STEP * usual_ms, thresholds.STALL_DEVIATIONS * wander_ms)


def slow_stretches(minutes: pd.DataFrame) -> list[SlowStretch]:
    """The costliest first. Only its steps tell whether one was a warm-up or a pause."""
    if minutes["span_ms"].sum() < thresholds.LONG_RUN_MS:
        return []
    steps, step_ms = minutes["steps"].to_numpy(), (minutes["training_ms"] / minutes["steps"])
    usual_ms = float(np.quantile(step_ms, 0.5, weights=steps, method="inverted_cdf"))
    margin_ms = slow_margin_ms(step_ms.to_numpy(), usual_ms)
    edges = np.flatnonzero(np.diff(step_ms > usual_ms + margin_ms, prepend=False, append=False))
    stretches = []
    for first, end in edges.reshape(-1, 2).tolist():
        own = minutes.iloc[first:end]
        stretches.append(
            SlowStretch(
                steps=steps_of(own),
                duration_ms=float(own["span_ms"].sum()),
                lost_ms=float(own["training_ms"].sum() - usual_ms * own["steps"].sum()),
                usual_step_ms=usual_ms,
                margin_ms=margin_ms,
            )
        )
    costly = [stretch for stretch in stretches if stretch.lost_ms >= thresholds.LEAST_INCIDENT_MS]
    return sorted(costly, key=lambda stretch: -stretch.lost_ms)


def typical_minutes(
    minutes: pd.DataFrame, most_weight: float, slow: Sequence[SlowStretch]
) -> pd.DataFrame:
    """As many in a row as can be read, whose pace and shares are nearest to those of the rest.

    They lie outside the slow stretches, which are counted by themselves.
    """
    is_ordinary = pd.Series(True, index=minutes.index)
    for stretch in slow:
        is_ordinary.loc[minutes_with(minutes, stretch.steps).index] = False
    longest_ordinary = int(is_ordinary.groupby((~is_ordinary).cumsum()).sum().max())
    count = max(min(int(most_weight / minutes["weight"].mean()), longest_ordinary), 1)
    if count >= len(minutes):
        return minutes
    sums = minutes[["span_ms", "steps", *_COMPARED]].rolling(count).sum().iloc[count - 1 :]
    whole = minutes[is_ordinary].sum()
    distance = np.abs(np.log(sums["span_ms"] / sums["steps"] * whole["steps"] / whole["span_ms"]))
    for name in _COMPARED:
        distance += np.abs(sums[name] / sums["span_ms"] - whole[name] / whole["span_ms"])
    penalty = ~minutes["has_stacks"] + 100 * ~is_ordinary
    first = int(np.argmin(distance + penalty.rolling(count).max().iloc[count - 1 :]))
    return minutes.iloc[first : first + count]


def after_warm_up(minutes: pd.DataFrame) -> pd.DataFrame:
    return minutes.iloc[1:] if len(minutes) > 1 else minutes


def training_step_ms(minutes: pd.DataFrame) -> float:
    return float((minutes["training_ms"] - minutes["compile_ms"]).sum() / minutes["steps"].sum())


def minutes_with(minutes: pd.DataFrame, steps: StepRange, around: int = 0) -> pd.DataFrame:
    """Steps that are not yet counted lie with the last minute."""
    first, last = np.searchsorted(minutes["last_step"], steps).clip(max=len(minutes) - 1).tolist()
    return minutes.iloc[max(first - around, 0) : last + around + 1]


def steps_of(minutes: pd.DataFrame) -> StepRange:
    last_steps = minutes["last_step"]
    return int(last_steps.iloc[0] - minutes["steps"].iloc[0]) + 1, int(last_steps.iloc[-1])
