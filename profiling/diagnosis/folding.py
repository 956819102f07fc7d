"""Joins the patterns of one wait that are really one loss, with one cure."""

from dataclasses import replace

import numpy as np

from . import thresholds
from .losses import Shape


def folded(shapes: list[Shape], least_ms: float) -> list[Shape]:
    """Where all the time is lost, scraps too small for a finding go to the largest shape."""
    climbing = [s for s in shapes if s.pattern in ("drift", "shift") and s.lost_ms >= least_ms]
    if not shapes:
        return []
    main = climbing[0] if climbing else max(shapes, key=lambda shape: shape.lost_ms)
    apart, lost_ms = [], main.lost_ms
    for shape in shapes:
        if shape is main:
            continue
        # The wait that a climb starts from is the same wait, and so is a period's remainder.
        same_wait = (climbing and shape.pattern == "steady") or (
            _is_bursts(main) and (shape.pattern == "steady" or shape.period == main.period)
        )
        # A stretch that less than doubles a steady wait is that wait varying, with the same cure.
        swell = (
            main.pattern == "steady"
            and shape.pattern in ("cold_start", "steady")
            and shape.affected_ms < thresholds.STRETCH_OVER_STEADY * shape.usual_ms
        )
        if shape.lost_ms < least_ms or same_wait or swell or _bursts_within(shape, main):
            lost_ms += shape.lost_ms
        else:
            apart.append(shape)
    return [replace(main, lost_ms=lost_ms), *apart]


def _is_bursts(shape: Shape) -> bool:
    return (
        shape.pattern == "periodic"
        and not shape.marked
        and (shape.period or 0) <= thresholds.LONGEST_WORKER_PERIOD
    )


def _bursts_within(shape: Shape, change: Shape) -> bool:
    """Workers that fall short for a part of the run deliver in bursts during that part."""
    # Levels are fitted once, so a second change is a stretch of bursts.
    if change.from_step is None or not (_is_bursts(shape) or shape.from_step is not None):
        return False
    return bool(np.isin(shape.steps, change.steps).mean() >= thresholds.PERIOD_COVERAGE)
