"""A device's steps in one shape, whichever of msprof's files they come from."""

from dataclasses import dataclass

import numpy as np

from ...model import Ints
from ..sqlite import Columns
from ..text import without_repeats
from ..tree import File
from .columns import NO_MODEL, recorded, rows_of, select, step_keys, values_at
from .sources import Sources

NS_PER_MS = 1e6
PHASES = ("lead_ms", "forward_backward_ms", "refresh_ms")


@dataclass(frozen=True)
class Trace:
    """Sources keep different clocks, so all but `origin_us` is relative.

    `steps`, in time order: model, iteration, start_ms, duration_ms, gap_ms and PHASES.
    `get_next`: model, iteration, offset_ms (from its step's start), wait_ms.
    """

    steps: Columns
    origin_us: float  # the first step's start, on the source's clock
    get_next: Columns | None = None

    @property
    def keys(self) -> Ints:
        return step_keys(self.steps["model"], self.steps["iteration"])

    @property
    def has_phases(self) -> bool:
        return not np.isnan(self.steps["forward_backward_ms"]).all()

    def completed_by(self, other: "Trace") -> "Trace":
        """With the phases and get-next times that only the other source has."""
        steps = self.steps
        if not self.has_phases:
            rows = rows_of(self.keys, other.keys)
            steps = steps | {name: values_at(other.steps[name], rows) for name in PHASES}
        return Trace(steps, self.origin_us, self.get_next or other.get_next)


def make_trace(
    marks: Columns, get_next: Columns | None, ticks_per_ms: float, sources: Sources, file: File
) -> Trace | None:
    """From integer ticks, subtracted first so that equal durations stay equal. None if empty.

    `marks`: model, iteration, start, end, and where known forward_start and backward_end.
    `get_next`: model, iteration, start, end.
    """
    marks = _in_time_order(marks, sources, file)
    start, end = marks["start"], marks["end"]
    if len(start) == 0:
        return None
    unmarked = np.zeros_like(start)
    forward, backward = marks.get("forward_start", unmarked), marks.get("backward_end", unmarked)
    has_forward = (start <= forward) & (forward <= end)
    has_backward = (start <= backward) & (backward <= end)
    phases = (
        np.where(has_forward, forward - start, np.nan),
        recorded(np.where(has_forward & has_backward, backward - forward, 0)),
        np.where(has_backward, end - backward, np.nan),
    )
    steps = {
        "model": marks["model"],
        "iteration": marks["iteration"],
        "start_ms": (start - start[0]) / ticks_per_ms,
        "duration_ms": (end - start) / ticks_per_ms,
        "gap_ms": _idle_before(marks) / ticks_per_ms,
        **{name: ticks / ticks_per_ms for name, ticks in zip(PHASES, phases, strict=True)},
    }
    fetches = get_next and _fetches(_in_time_order(get_next, sources, file), marks, ticks_per_ms)
    return Trace(steps, float(start[0]) / ticks_per_ms * 1000, fetches)


def _in_time_order(spans: Columns, sources: Sources, file: File) -> Columns:
    spans = sources.keep(spans, (spans["start"] > 0) & (spans["end"] >= spans["start"]), file)
    spans = select(spans, np.argsort(spans["start"], kind="stable"))
    return without_repeats(file, sources.notices, spans, "start", "end", "model", "iteration")


def _idle_before(marks: Columns) -> Ints:
    """Since the last step ended. Time in another model's steps is theirs, and no idle time."""
    idle = np.zeros_like(marks["start"])
    overlay = marks["model"] == NO_MODEL
    for rows in (np.flatnonzero(overlay), np.flatnonzero(~overlay)):
        busy_until = np.maximum.accumulate(marks["end"][rows])
        idle[rows[1:]] = np.maximum(marks["start"][rows[1:]] - busy_until[:-1], 0)
    # The pause before a model's first step is compiling and loading, not training.
    idle[np.unique(marks["model"], return_index=True)[1]] = 0
    return idle


def _fetches(get_next: Columns, marks: Columns, ticks_per_ms: float) -> Columns | None:
    if len(get_next["start"]) == 0:
        return None
    rows = rows_of(
        step_keys(get_next["model"], get_next["iteration"]),
        step_keys(marks["model"], marks["iteration"]),
    )
    offset = np.where(rows >= 0, get_next["start"] - marks["start"][rows], np.nan)
    return {
        "model": get_next["model"],
        "iteration": get_next["iteration"],
        "offset_ms": offset / ticks_per_ms,
        "wait_ms": (get_next["end"] - get_next["start"]) / ticks_per_ms,
    }
