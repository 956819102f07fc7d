"""The one rule for "is it a gain", and the measurement of a gain over several starts."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..analysis.estimates import Estimate

Outcome = Literal["faster", "slower", "no_clear_change"]

LEAST_GAIN = 1.03


def outcome_of(speedup: Estimate) -> Outcome:
    """A change counts if it is of 3% or more, and its whole interval lies on one side of 1."""
    if speedup.low is None or speedup.high is None:
        return "no_clear_change"
    if speedup.value >= LEAST_GAIN and speedup.low > 1:
        return "faster"
    return "slower" if speedup.value <= 1 / LEAST_GAIN and speedup.high < 1 else "no_clear_change"


def is_gain(speedup: Estimate) -> bool:
    return outcome_of(speedup) == "faster"


def speedup_over_starts(before_ms: Sequence[Estimate], after_ms: Sequence[Estimate]) -> Estimate:
    """From each start's time for the same work, with its own interval.

    With three starts or more, the interval comes from how the starts of one side differ. It is
    never narrower than what their steps allow.
    """
    from scipy.special import stdtrit  # only comparisons pay for this import

    sides = (before_ms, after_ms)
    logs = [np.log([start.value for start in side]) for side in sides]
    speedup = math.exp(logs[0].mean() - logs[1].mean())
    own = [_log_margin(start) / len(side) for side in sides for start in side]
    margins = [] if any(map(math.isnan, own)) else [math.hypot(*own)]
    if degrees := len(before_ms) + len(after_ms) - 2:
        variance = sum(float(((side - side.mean()) ** 2).sum()) for side in logs) / degrees
        error = math.sqrt(variance * (1 / len(before_ms) + 1 / len(after_ms)))
        # One degree of freedom would give a factor of 13, so that a third start hid any change.
        margins.append(float(stdtrit(max(degrees, 2), 0.975)) * error)
    if not margins:
        return Estimate(speedup)
    return Estimate(speedup, speedup * math.exp(-max(margins)), speedup * math.exp(max(margins)))


def _log_margin(time_ms: Estimate) -> float:
    return math.nan if time_ms.high is None else time_ms.high / time_ms.value - 1
