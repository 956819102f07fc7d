"""A device's steps and waits in one shape, whichever of msprof's files they come from."""

from dataclasses import dataclass

import numpy as np

from ...model import Flags, Floats, Ints
from ..arrays import Columns, rises, row_count, rows_of, select, values_at, without_repeats
from ..fetch_steps import rows_by_order
from ..tree import File
from .job_files import Sources

NO_MODEL = 2**32 - 1  # the model id of steps that the framework marked
NS_PER_MS = 1e6
PHASES = ("lead_ms", "forward_backward_ms", "refresh_ms")


def step_keys(model: Ints, iteration: Ints) -> Ints:
    """One number per step. Both ids have 32 bits."""
    return (model << 32) ^ iteration


def recorded(values: np.ndarray) -> Floats:
    """msprof writes 0 for a time that it did not record."""
    return np.where(values > 0, values, np.nan)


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
    if rises(spans["start"]):
        return spans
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


# With this share of the dequeues inside steps, the two are taken to share a clock.
_SHARE_INSIDE_STEPS = 0.8


@dataclass(frozen=True)
class Waits:
    fetches: Columns
    step_rows: Ints  # each fetch's row among the steps, or -1
    timed: bool  # placed by id or by clock, so that a step without a fetch truly had none


def find_waits(
    trace: Trace | None, dequeues: Columns | None, batches: Columns | None, shifts_us: list[float]
) -> Waits | None:
    """`shifts_us` are the ways to turn the trace's clock into one that the dequeues may use."""
    if trace is not None and trace.get_next is not None:
        return _from_get_next(trace, trace.get_next, dequeues, shifts_us)
    if dequeues is not None:
        return _from_dequeues(trace, dequeues, shifts_us)
    if batches is not None and batches["mode"][0] == 0:
        # Outside sink mode, the training loop itself takes each batch from the pipeline.
        batches = select(batches, batches["get_ms"] >= 0)
        if row_count(batches):
            return _by_order(trace, {"iteration": batches["batch"], "wait_ms": batches["get_ms"]})
    return None


def _from_get_next(
    trace: Trace, get_next: Columns, dequeues: Columns | None, shifts_us: list[float]
) -> Waits:
    rows = rows_of(step_keys(get_next["model"], get_next["iteration"]), trace.keys)
    fetches = {
        "start_ms": values_at(trace.steps["start_ms"], rows) + get_next["offset_ms"],
        "wait_ms": get_next["wait_ms"],
    }
    if dequeues is not None and row_count(dequeues) == len(rows):
        fetches["queue_level"] = dequeues["queue_size"]
    elif dequeues is not None:
        dequeue_rows = _from_dequeues(trace, dequeues, shifts_us).step_rows
        first_in_step = np.where(rows >= 0, rows_of(rows, dequeue_rows), -1)
        fetches["queue_level"] = values_at(dequeues["queue_size"], first_in_step)
    return Waits(fetches, rows, timed=True)


def _from_dequeues(trace: Trace | None, dequeues: Columns, shifts_us: list[float]) -> Waits:
    start_us = dequeues["start_time"]
    fetches = {
        "iteration": np.arange(1, len(start_us) + 1),
        "start_ms": (start_us - start_us[0]) / 1000,
        "wait_ms": np.maximum(dequeues["duration"], 0) / 1000,
        "queue_level": dequeues["queue_size"],
    }
    for shift_us in shifts_us if trace is not None else ():
        assert trace is not None
        start_ms = (start_us - (trace.origin_us + shift_us)) / 1000
        rows = _rows_at(trace.steps, start_ms + fetches["wait_ms"] / 2)
        if (rows >= 0).mean() >= _SHARE_INSIDE_STEPS:
            return Waits(fetches | {"start_ms": start_ms}, rows, timed=True)
    return _by_order(trace, fetches)


def _rows_at(steps: Columns, time_ms: np.ndarray) -> Ints:
    """The step that each moment lies in, or in whose gap it lies."""
    rows = np.flatnonzero(_is_graph_step(steps))
    from_ms = (steps["start_ms"] - steps["gap_ms"])[rows]
    end_ms = (steps["start_ms"] + steps["duration_ms"])[rows]
    latest = np.searchsorted(from_ms, time_ms, side="right") - 1
    return np.where((latest >= 0) & (time_ms <= end_ms[latest]), rows[latest], -1)


def _by_order(trace: Trace | None, fetches: Columns) -> Waits:
    """Without a shared clock, the fetches go in turn to the steps of the busiest model."""
    if trace is None:
        return Waits(fetches, np.full(row_count(fetches), -1), timed=False)
    models = trace.steps["model"]
    candidates, counts = np.unique(models[_is_graph_step(trace.steps)], return_counts=True)
    main_rows = np.flatnonzero(models == candidates[counts.argmax()])
    rows = np.append(main_rows, -1)[rows_by_order(len(main_rows), row_count(fetches))]
    start_ms = values_at(trace.steps["start_ms"], rows)
    return Waits(fetches | {"start_ms": start_ms}, rows, timed=False)


def _is_graph_step(steps: Columns) -> Flags:
    """Steps that the framework marked stand in only where there are no others."""
    in_graph: Flags = steps["model"] != NO_MODEL
    return in_graph if in_graph.any() else ~in_graph
