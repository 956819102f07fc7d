"""Tells loaders that are all too slow from one straggler's."""

import numpy as np

from ..model import Flags
from . import thresholds
from .lockstep import Lockstep
from .patterns import find_shapes
from .series import make_series
from .starvation import queue_fill


def all_loaders_fall_short(lockstep: Lockstep) -> bool:
    """Loaders that are all too slow take turns at waiting: the others prefetch meanwhile."""
    cluster = lockstep.cluster
    queued = all(d.facts.uses_worker_processes or d.batches is not None for d in cluster.devices)
    if not queued or "input" not in lockstep.parts or len(cluster.stage_rows) > 1:
        return False
    lag_ms = lockstep.over_peers(lockstep.parts["input"]).clip(0).sum(axis=1)
    taking_turns = lag_ms >= thresholds.TURN_SHARE * lockstep.span_ms.sum()
    if not taking_turns.any():
        return False
    # If half of the ranks are never short, those that are may be one slow host's.
    if (taking_turns | _nearly_as_late(lockstep) | _low_on_batches(lockstep)).mean() <= 0.5:
        return False
    longest_ms = lockstep.parts["input"].max(axis=0).astype(np.float64)
    series = make_series(
        "input",
        longest_ms,
        lockstep.span_ms,
        lockstep.numbers,
        cluster.devices[0],
        cluster.steps[0],
    )
    shapes = find_shapes(series)
    return bool(shapes) and max(shapes, key=lambda shape: shape.lost_ms).pattern != "spikes"


def _nearly_as_late(lockstep: Lockstep) -> Flags:
    """Per device, whether it often waits beside the latest. A straggler's peers do not."""
    wait_ms = lockstep.parts["input"][:, 1:]
    longest_ms = wait_ms.max(axis=0)
    margin_ms = thresholds.STRAGGLER_OF_STEP * lockstep.step_ms
    beside = wait_ms > np.maximum(thresholds.BESIDE_OF_LONGEST * longest_ms, margin_ms)
    # What all wait for is an epoch's start or a slow hand-over, and says nothing of their supply.
    uneven = (longest_ms > margin_ms) & (
        wait_ms.min(axis=0) < thresholds.BESIDE_OF_LONGEST * longest_ms
    )
    stall_ms = longest_ms * uneven
    return np.asarray(beside @ stall_ms > thresholds.BESIDE_STALLS * stall_ms.sum())


def _low_on_batches(lockstep: Lockstep) -> Flags:
    """Per device, whether its queue mostly stays low. A straggler's peers fill theirs."""
    fills = (
        # In sink mode the host's queue stays low until the accelerator's is full.
        None if device.facts.sink_mode else queue_fill(device, steps)
        for device, steps in zip(lockstep.cluster.devices, lockstep.cluster.steps, strict=True)
    )
    return np.array(
        [fill is not None and (fill < 0.5).mean() > thresholds.LOW_QUEUE_STEPS for fill in fills]
    )
