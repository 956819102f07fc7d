"""The part of the input wait that is lost to a slow pipeline, and not a batch's hand-over."""

import numpy as np

from ..analysis.steps import Steps
from ..model import Device, Floats, column
from . import thresholds


def starved_ms(device: Device, steps: Steps) -> Floats | None:
    input_ms = steps.parts.get("input")
    if input_ms is None or steps.wait_ms is None or not device.facts.uses_worker_processes:
        return input_ms
    fetch_count = steps.column("fetch_count")
    fetches = 1.0 if fetch_count is None else np.fmax(fetch_count, 1)
    wait_ms = np.fmax(steps.wait_ms, input_ms)
    limit_ms: float | Floats = thresholds.HAND_OVER_AT_MOST_MS
    if (fill := queue_fill(device, steps)) is not None:
        limit_ms = np.select(
            [fill == 0, fill >= 0.5],
            [thresholds.HAND_OVER_MS, thresholds.HAND_OVER_WITH_FULL_QUEUE_MS],
            thresholds.HAND_OVER_AT_MOST_MS,
        )
    beyond_ms = np.minimum(input_ms, wait_ms - thresholds.HAND_OVER_MS * fetches)
    return np.where(wait_ms > limit_ms * fetches, beyond_ms, 0.0)


def queue_fill(device: Device, steps: Steps) -> Floats | None:
    """Level ÷ capacity before each step's fetch, where batches and steps are one to one."""
    level, capacity = column(device.batches, "level"), column(device.batches, "capacity")
    if level is None or capacity is None or len(level) != len(steps):
        return None
    return level / np.maximum(capacity, 1)
