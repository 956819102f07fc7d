"""Slow first steps. They are reported apart, and left out of everything that follows."""

import numpy as np

from ..analysis.steps import Cause, Steps
from ..model import Device
from . import thresholds
from .losses import Shape
from .patterns import find_marked_epoch_starts, find_regular_stalls
from .series import loss_part, make_series

_LATER_STEPS = 1000


def warm_up_steps(device: Device, steps: Steps) -> int:
    """How many of the first steps are warm-up."""
    if len(steps) < thresholds.STEPS_FOR_A_VERDICT:
        return 0
    longest = int(thresholds.WARM_UP_MOST_OF_RUN * len(steps))
    most = min(thresholds.WARM_UP_MOST_STEPS, longest)
    later_ms = steps.span_ms[most : most + _LATER_STEPS]
    median_ms = float(np.median(later_ms))
    if steps.span_ms[0] <= thresholds.WARM_UP_OVER_MEDIAN * median_ms:
        return 0
    # Against the steps just after, too: a slow first epoch is no warm-up.
    high_ms = max(np.quantile(later_ms, 0.9), np.quantile(later_ms[: 2 * most], 0.75))
    limit_ms = max(
        thresholds.WARM_UP_OVER_MEDIAN * median_ms, thresholds.WARM_UP_OVER_P90 * high_ms
    )
    # One that runs a few steps over must not leave them behind as stalls.
    count = int(np.argmin(np.r_[steps.span_ms[: min(2 * most, longest)] > limit_ms, False]))
    excess_ms = float((steps.span_ms[:count] - median_ms).sum())
    if excess_ms < thresholds.WARM_UP_SHARE * steps.wall_ms or _comes_back(device, steps, count):
        return 0
    # A loader starts within its first batches. Waiting step after step is a cold start.
    cold = count >= thresholds.LEVEL_LEAST_STEPS and _grown_most(steps, count) == "input"
    return 0 if cold else count


def warm_up_shape(steps: Steps, count: int) -> tuple[Cause, Shape]:
    usual_ms = float(np.median(steps.span_ms[count:]))
    return _grown_most(steps, count), Shape(
        pattern="warm_up",
        lost_ms=float((steps.span_ms[:count] - usual_ms).sum()),
        steps=steps.numbers[:count],
        from_step=int(steps.numbers[0]),
        to_step=int(steps.numbers[count - 1]),
        usual_ms=usual_ms,
        affected_ms=float(steps.span_ms[:count].mean()),
    )


def _grown_most(steps: Steps, count: int) -> Cause:
    growth_ms = {
        cause: float(part[:count].mean() - np.median(part[count : count + _LATER_STEPS]))
        for cause, part in steps.parts.items()
    }
    return max(growth_ms, key=lambda cause: growth_ms[cause], default="compute")


def _comes_back(device: Device, steps: Steps, count: int) -> bool:
    """Whether the slow start is merely the first of a recurring stall."""
    cause = _grown_most(steps, count)
    time_ms = loss_part(device, steps, cause)
    if time_ms is None:
        return False
    series = make_series(cause, time_ms, steps.span_ms, steps.numbers, device, steps)
    found = find_marked_epoch_starts(series, time_ms) or find_regular_stalls(series, time_ms)
    if found is None or found[0].steps[0] != steps.numbers[0]:
        return False
    later_ms = time_ms[count:][np.isin(steps.numbers[count:], found[0].steps)]
    # Prefetching hides a part of every epoch's stall but the first.
    times = 5 if found[0].pattern == "epoch_start" else 2
    return len(later_ms) > 0 and bool(steps.span_ms[0] - series.step_ms < times * later_ms.max())
