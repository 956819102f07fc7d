"""The wait, from the best of msprof's three records of it, and the step that each belongs to."""

from dataclasses import dataclass

import numpy as np

from ...model import Flags, Ints
from ..sqlite import Columns
from ..steps import rows_by_order
from .columns import NO_MODEL, row_count, rows_of, select, step_keys, values_at
from .trace import Trace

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
