"""Taking a finished batch from a worker process: the one rule for telling it from a stall."""

import numpy as np

from ..model import Flags, Floats
from . import thresholds


def is_hand_over(wait_ms: Floats, queue_fill: Floats | None = None) -> Flags:
    """Which fetches did not wait for a batch to be made. `queue_fill` is level ÷ capacity."""
    empty_ms, unknown_ms, full_ms = thresholds.LONGEST_HAND_OVER_MS
    if queue_fill is None:
        return wait_ms <= unknown_ms
    return wait_ms <= np.select(
        [queue_fill == 0, queue_fill >= 0.5], [empty_ms, full_ms], unknown_ms
    )


def hand_over_ms(wait_ms: Floats, queue_fill: Floats | None = None) -> Floats:
    """The part of each wait that more workers cannot remove. A stall ends in a hand-over too."""
    short = is_hand_over(wait_ms, queue_fill)
    usual_ms = float(np.median(wait_ms[short])) if short.any() else thresholds.USUAL_HAND_OVER_MS
    return np.where(short, wait_ms, np.minimum(usual_ms, wait_ms))
