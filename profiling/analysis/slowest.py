"""The slowest steps of a model, and the long gaps that a ranking by duration cannot see."""

from dataclasses import dataclass

import numpy as np

from ..model import Ints
from .ranking import top_rows
from .steps import Cause, Steps

# Against the median step: a slow step stands out from here, and a gap is long from here.
_STANDS_OUT = 0.1
_LONG_GAP = 0.5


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
    return _described(steps, rows, steps.duration_ms[rows] - steps.median_duration_ms)


def long_gaps(steps: Steps, count: int = 5) -> list[SlowStep]:
    """Steps after a pause far longer than is usual between this model's steps."""
    if steps.gap_ms is None or len(steps) < 3:
        return []
    excess_ms = steps.gap_ms - np.median(steps.gap_ms[1:])
    rows = top_rows(excess_ms, count)[: 4 * count]
    rows = rows[excess_ms[rows] > _LONG_GAP * steps.median_duration_ms]
    return _described(steps, rows, excess_ms[rows])


def _described(steps: Steps, rows: Ints, excess_ms: np.ndarray) -> list[SlowStep]:
    causes = list(steps.parts)
    growth_ms = np.array([steps.parts[c][rows] - steps.median_parts_ms[c] for c in causes])
    found = []
    for position, row in enumerate(rows):
        cause = None
        if causes:
            grown_ms = growth_ms[:, position]
            if grown_ms.max() <= 0:
                grown_ms = np.array([steps.parts[c][row] for c in causes])
            # Growth in the unmeasured time has no known cause.
            if grown_ms.max() > 0 and grown_ms.max() >= excess_ms[position] / (len(causes) + 1):
                cause = causes[int(grown_ms.argmax())]
        found.append(
            SlowStep(
                model=steps.model,
                iteration=int(steps.numbers[row]),
                duration_ms=float(steps.duration_ms[row]),
                gap_ms=None if steps.gap_ms is None else float(steps.gap_ms[row]),
                excess_ms=float(excess_ms[position]),
                cause=cause,
                stands_out=bool(excess_ms[position] > _STANDS_OUT * steps.median_duration_ms),
            )
        )
    return found
