"""What a long recording's minutes tell: where the pace fell, and which steps stand for the rest."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ..analysis.steps import StepRange
from ..model import Floats, Ints, Outline, SlowStretch
from . import thresholds

_COMPARED = ("wait_ms", "longest_wait_ms", "evaluation_ms", "checkpoint_ms", "compile_ms")
_Interruption = Literal["checkpoint", "evaluation"]
_LEAST_SHARES: dict[_Interruption, float] = {
    "checkpoint": thresholds.FINDING_SHARE,
    "evaluation": thresholds.OVERHEAD_SHARE,
}


class RareLoss(NamedTuple):
    activity: _Interruption
    share: float  # of the whole run's time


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


def rare_losses(minutes: pd.DataFrame) -> list[RareLoss]:
    """Saving and evaluating, where they cost as much as a finding would. The costliest first."""
    minutes, losses = after_warm_up(minutes), []
    for activity, least_share in _LEAST_SHARES.items():
        time_ms = minutes[f"{activity}_ms"]
        share = float(time_ms.sum() / (minutes["span_ms"] - minutes["paused_ms"]).sum())
        if share >= least_share:
            losses.append(RareLoss(activity, share))
    return sorted(losses, key=lambda loss: -loss.share)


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
    return minutes.iloc[1:] if len(minutes) > 1 and minutes.index[0] == 0 else minutes


def unread_ms(outline: Outline, totals_ms: pd.Series, numbers: Ints, read_ms: Floats) -> float:
    """What to add to each step that was read, so that their mean is the whole run's.

    `totals_ms` is that time in each minute. It is tallied more coarsely, so only its change counts.
    """
    whole = after_warm_up(outline.minutes)
    read = after_warm_up(minutes_with(outline.minutes, outline.steps_read))
    whole_mean_ms, read_mean_ms = (
        totals_ms[own.index].sum() / own["steps"].sum() for own in (whole, read)
    )
    is_known = ~np.isnan(read_ms)
    is_tallied = is_known & (numbers >= steps_of(read)[0])
    if not is_tallied.any():
        return 0.0
    first_minute_ms = read_ms[is_tallied].mean() - read_ms[is_known].mean()
    return float(whole_mean_ms - read_mean_ms + first_minute_ms)


def minutes_with(minutes: pd.DataFrame, steps: StepRange, around: int = 0) -> pd.DataFrame:
    """Steps that are not yet counted lie with the last minute."""
    first, last = np.searchsorted(minutes["last_step"], steps).clip(max=len(minutes) - 1).tolist()
    return minutes.iloc[max(first - around, 0) : last + around + 1]


def steps_of(minutes: pd.DataFrame) -> StepRange:
    last_steps = minutes["last_step"]
    return int(last_steps.iloc[0] - minutes["steps"].iloc[0]) + 1, int(last_steps.iloc[-1])
