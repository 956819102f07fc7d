"""The slowest steps of a model, and the long gaps that a ranking by duration cannot see."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model import Floats, Ints
from .steps import Cause, Steps, median

# Against the median step: a slow step stands out from here, and a gap is long from here.
_STANDS_OUT = 0.1
_LONG_GAP = 0.5

_Parts = dict[Cause, Floats]
_Medians = dict[Cause, float]


@dataclass(frozen=True)
class SlowStep:
    model: int | None
    iteration: int
    duration_ms: float
    gap_ms: float | None
    excess_ms: float  # over the median
    cause: Cause | None  # the part that grew most; None where the profile splits nothing
    stands_out: bool
    held_up_by: int | None = None  # the device that this one waited for


def slowest_steps(steps: Steps, count: int = 5, most: int = 1000) -> list[SlowStep]:
    """The longest steps, by msprof's rule: ties at the cut are kept, up to `most` in all."""
    if not len(steps):
        return []
    rows = top_rows(steps.duration_ms, count)[:most]
    excess_ms = steps.duration_ms[rows] - steps.median_duration_ms
    return _described(steps, rows, excess_ms, *_parts_inside(steps))


def long_gaps(steps: Steps, count: int = 5) -> list[SlowStep]:
    """Steps after a pause far longer than is usual between this model's steps."""
    if steps.gap_ms is None or len(steps) < 3:
        return []
    excess_ms = steps.gap_ms - median(steps.gap_ms[1:])
    rows = top_rows(excess_ms, count)[: 4 * count]
    rows = rows[excess_ms[rows] > _LONG_GAP * steps.median_duration_ms]
    return _described(steps, rows, excess_ms[rows], steps.parts, steps.median_parts_ms)


def top_rows(durations: NDArray[Any], count: int = 5) -> Ints:
    """The rows with fewer than `count` strictly longer ones: longest first, ties in row order."""
    known = durations[~np.isnan(durations)] if durations.dtype.kind == "f" else durations
    if len(known) == 0 or count < 1:
        return np.empty(0, dtype=np.int64)
    position = max(len(known) - count, 0)
    rows = np.flatnonzero(durations >= np.partition(known, position)[position])
    return rows[np.argsort(-durations[rows], kind="stable")]


def _parts_inside(steps: Steps) -> tuple[_Parts, _Medians]:
    """Evaluating and saving lie between steps, so they are not why a step's duration is long."""
    if steps.column("evaluation_ms") is None and steps.column("checkpoint_ms") is None:
        return steps.parts, steps.median_parts_ms
    usual = steps.whole or steps
    return (
        {cause: steps.activity_parts["training", cause] for cause in steps.parts},
        {cause: median(usual.activity_parts["training", cause]) for cause in steps.parts},
    )


def _described(
    steps: Steps, rows: Ints, excess_ms: Floats, parts: _Parts, medians_ms: _Medians
) -> list[SlowStep]:
    return [
        SlowStep(
            model=steps.model,
            iteration=int(steps.numbers[row]),
            duration_ms=float(steps.duration_ms[row]),
            gap_ms=None if steps.gap_ms is None else float(steps.gap_ms[row]),
            excess_ms=over_ms,
            cause=_cause(parts, medians_ms, row, over_ms),
            stands_out=over_ms > _STANDS_OUT * steps.median_duration_ms,
        )
        for row, over_ms in zip(rows.tolist(), excess_ms.tolist(), strict=True)
    ]


def _cause(parts: _Parts, medians_ms: _Medians, row: int, excess_ms: float) -> Cause | None:
    """The part that grew most, or the largest in a step like any other."""
    time_ms = {cause: float(part[row]) for cause, part in parts.items()}
    grown_ms = {cause: own_ms - medians_ms[cause] for cause, own_ms in time_ms.items()}
    if excess_ms <= 0 and max(grown_ms.values(), default=0) <= 0:
        grown_ms = time_ms
    cause = max(grown_ms, key=lambda cause: grown_ms[cause], default=None)
    # Growth in the unmeasured time has no known cause.
    if cause is None or grown_ms[cause] <= max(excess_ms, 0) / (len(grown_ms) + 1):
        return None
    return cause
