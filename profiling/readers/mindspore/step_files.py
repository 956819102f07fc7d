"""Marked steps, from the step trace and the cluster analysis CSV, and the fetches in each."""

from dataclasses import dataclass

import numpy as np

from ...errors import ProfileError
from ...model import Floats, Ints
from ...notices import Notice
from ...quantities import counted
from ..arrays import Columns, rises, row_count, select, without_repeats
from ..fetch_steps import attach_fetches, rows_by_order
from ..text import read_columns
from ..tree import File

_TICKS_PER_MS = 100_000
_PARTS = {
    "compute_ms": ("fp_and_bp", "fp"),  # inference has only a forward pass
    "communication_ms": "tail",
    "idle_ms": "iteration_interval",
}
_REQUIRED = {"iteration": "step_num", "start": "start_point", "duration_ms": "total"}


@dataclass(frozen=True)
class StepTrace:
    iterations: Columns
    origin_ms: float | None = None  # the first step's start on the file's own clock


def read_step_trace(file: File, notices: list[Notice]) -> StepTrace:
    rows, lines = read_columns(file, notices, numbers={**_REQUIRED, **_PARTS}, required=_REQUIRED)
    is_step = _step_rows(file, notices, rows, lines)
    if not is_step.any():
        raise ProfileError(f"{file.label}: holds no steps.")
    rows = select(rows, is_step)
    if not rises(rows["start"]):
        rows = without_repeats(file, notices, rows, "start", "iteration", "duration_ms")
        rows = select(rows, np.argsort(rows["start"], kind="stable"))
    number, start, total = (rows[name] for name in _REQUIRED)

    # Between steps that do not follow each other lie lost rows, which are no idle time.
    gap = np.where(np.diff(number) == 1, np.maximum(np.diff(start) - total[:-1], 0), 0)
    if (np.diff(number) <= 0).any():
        message = f"{file.label}: step numbers repeat, so steps are numbered in time order."
        notices.append(Notice("inferred", message))
        number = np.arange(1, len(number) + 1)
    columns = {
        "iteration": number.astype(np.int64),
        "start_ms": (start - start[0]) / _TICKS_PER_MS,
        "duration_ms": total / _TICKS_PER_MS,
        "gap_ms": np.concatenate([[0.0], gap]) / _TICKS_PER_MS,
    }
    for name in _PARTS:
        if name in rows:
            ticks = rows[name]
            columns[name] = np.where(ticks >= 0, ticks / _TICKS_PER_MS, np.nan)
    return StepTrace(columns, start[0] / _TICKS_PER_MS)


def _step_rows(file: File, notices: list[Notice], rows: Columns, lines: np.ndarray) -> np.ndarray:
    """Leaves out the average row, and rows that cannot be steps."""
    number, start, total = (rows[name] for name in _REQUIRED)
    is_average = ~(number > 0)
    if len(number) > 1 and not is_average.any():
        # A numbered last row is the average all the same if it begins inside a step above it.
        into_step = (start[-1] - start[:-1]) / np.maximum(total[:-1], 1)
        is_average[-1] = ((into_step >= 0) & (into_step < 0.99)).any()
    if len(number) and not is_average.any():
        message = f"{file.label}: the closing average row is missing; steps may be cut off."
        notices.append(Notice("cut_off", message))
    sound = (number < 2**31) & (number % 1 == 0) & (start >= 0) & (total >= 0)
    damaged = ~is_average & ~sound
    damaged[np.flatnonzero(is_average)[:-1]] = True
    if damaged.any():
        message = (
            f"{file.label}: skipped {counted(int(damaged.sum()), 'row')} without a step's number "
            f"and times, first at line {lines[damaged.argmax()]}."
        )
        notices.append(Notice("damaged", message))
    is_step: np.ndarray = ~is_average & sound
    return is_step


_CLUSTER_TIMES = {
    "compute_ms": ("computation_time", "computation", "computation_time(ms)", "compute_time"),
    "communication_ms": (
        "communication_alone_time",
        "communication_alone",
        "communication_alone_time(ms)",
        "communication_time",
        "communication",
    ),
    "receive_ms": ("receive_alone_time", "receive_alone", "receive_alone_time(ms)", "receive_time"),
}
# The two files measure a step between slightly different points.
_LONGEST_FIT = 1.1
_SHORTEST_FIT = 0.5


def steps_from_cluster_times(file: File, notices: list[Notice]) -> Columns:
    """The `iterations` table where there is no step trace."""
    times = _read_times(file, notices)
    if times is None or not row_count(times):
        raise ProfileError(f"{file.label}: holds no computation and communication times.")
    times = select(times, slice(max(row_count(times) - 1, 1)))  # without their average
    duration_ms = times["compute_ms"] + times["communication_ms"]
    steps = {
        "iteration": np.arange(1, len(duration_ms) + 1),
        "start_ms": np.cumsum(duration_ms) - duration_ms,
        "duration_ms": duration_ms,
    }
    return steps | times


def refined_steps(file: File, notices: list[Notice], steps: Columns) -> Columns | None:
    """The steps with this file's finer split, or None if it has none."""
    notice_count = len(notices)
    times = _read_times(file, notices)
    if times is None:
        return None
    # Rows carry no step number, so after a lost one the average would pass for a step.
    count = row_count(steps)
    row_counts = {count + 1} if len(notices) > notice_count else {count, count + 1}
    parts = select(times, slice(count))
    if row_count(times) not in row_counts or not _fit(parts, steps):
        raise ProfileError(f"{file.label}: not used, because its rows do not fit the step trace.")
    rest_ms = steps["duration_ms"] - parts["compute_ms"] - parts["communication_ms"]
    return steps | parts | {"idle_ms": np.maximum(rest_ms, 0)}


def _read_times(file: File, notices: list[Notice]) -> Columns | None:
    """None for the data-parallel form that only repeats the step trace's columns."""
    table, lines = read_columns(file, notices, numbers={**_CLUSTER_TIMES, "fp_and_bp": "fp_and_bp"})
    if "fp_and_bp" in table:
        return None
    if "compute_ms" not in table or "communication_ms" not in table:
        raise ProfileError(f"{file.label}: lacks computation_time or communication_alone_time.")
    sound = (table["compute_ms"] >= 0) & (table["communication_ms"] >= 0)
    if not sound.all():
        message = f"{file.label}: line {lines[~sound][0]} lacks a time; skipped."
        notices.append(Notice("damaged", message))
    return select(table, sound)


def _fit(times: Columns, steps: Columns) -> bool:
    busy_ms = times["compute_ms"] + times["communication_ms"]
    duration_ms = steps["duration_ms"]
    idle_ms = np.nan_to_num(steps["idle_ms"]) if "idle_ms" in steps else 0.0
    fits = (busy_ms <= _LONGEST_FIT * duration_ms) & (
        busy_ms >= _SHORTEST_FIT * (duration_ms - idle_ms)
    )
    return bool(fits.mean() >= 0.75)


_CLOCK_SLACK_MS = 0.1


@dataclass(frozen=True)
class Fetches:
    file: File
    table: Columns
    origin_ms: float | None = None  # the first start, if on a clock that a step trace may share


def join_fetches(
    trace: StepTrace, fetches: Fetches, sink_batches: Columns | None, notices: list[Notice]
) -> tuple[Columns, Columns]:
    """`iterations` and `fetches` on one time axis. Their files may share no clock."""
    steps, table = trace.iterations, fetches.table
    wait_ms = table["wait_ms"]
    rows = None
    if trace.origin_ms is not None and fetches.origin_ms is not None:
        lead_ms = trace.origin_ms - fetches.origin_ms
        start_ms = table["start_ms"] - lead_ms
        rows = _rows_by_time(steps, start_ms, wait_ms)
    if rows is not None:
        early_ms = np.clip(-start_ms, 0, wait_ms)[rows == 0].sum()
    else:
        rows = _rows_by_order(steps, table)
        # The first step begins with its forward pass, so its first wait lies before it.
        idle_ms = np.fmax(steps["idle_ms"][0], 0) if "idle_ms" in steps else 0
        lead_ms = early_ms = max(wait_ms[0] - idle_ms, 0)

    gap_ms = np.append(early_ms, steps.get("gap_ms", np.zeros(row_count(steps)))[1:])
    steps = steps | {"start_ms": steps["start_ms"] + max(lead_ms, 0), "gap_ms": gap_ms}
    if lead_ms < 0:
        table = table | {"start_ms": table["start_ms"] - lead_ms}
    iterations, table = attach_fetches(steps, table, sink_batches, rows, complete=False)
    notices += _unmatched(fetches.file, iterations, rows)
    return iterations, table


def _rows_by_time(steps: Columns, start_ms: Floats, wait_ms: Floats) -> Ints | None:
    """Each fetch's step, or None unless the fetches lie in the steps as one clock would have it."""
    step_end_ms = steps["start_ms"] + steps["duration_ms"]
    begin_ms = steps["start_ms"] - steps["gap_ms"]
    end_ms = start_ms + wait_ms
    rows = np.minimum(np.searchsorted(step_end_ms, end_ms), len(step_end_ms) - 1)
    placed = (end_ms <= step_end_ms[rows]) & (end_ms >= begin_ms[rows])
    if 2 * np.count_nonzero(np.bincount(rows[placed])) < min(len(step_end_ms), len(wait_ms)):
        return None
    # On unrelated clocks that happen to overlap, long waits straddle the ends of steps.
    inside = (rows == 0) | (start_ms >= begin_ms[rows] - _CLOCK_SLACK_MS)
    if wait_ms[placed & inside].sum() < 0.9 * wait_ms[placed].sum():
        return None
    if not placed[rows == 0].any() and (before := np.flatnonzero(end_ms < 0)).size:
        placed[before[-1]] = True
    return np.where(placed, rows, -1)


def _rows_by_order(steps: Columns, fetches: Columns) -> Ints:
    """By step number and fetch number, so that a lost row shifts none of the later ones."""
    step_place, fetch_place = (
        numbers - numbers[0] for numbers in (steps["iteration"], fetches["iteration"])
    )
    step_count, fetch_count = int(step_place[-1]) + 1, int(fetch_place[-1]) + 1
    if fetch_count == row_count(fetches) and not _outlast(fetches, steps):
        fetch_place = rows_by_order(step_count, fetch_count)
    rows = np.minimum(np.searchsorted(step_place, fetch_place), len(step_place) - 1)
    return np.where(step_place[rows] == fetch_place, rows, -1)


def _outlast(fetches: Columns, steps: Columns) -> bool:
    """Whether surplus fetches come after the last step, rather than several to a step."""
    if "start_ms" not in fetches:
        return False
    steps_ms = steps["start_ms"][-1] + steps["duration_ms"][-1]
    return bool(fetches["start_ms"][-1] - fetches["wait_ms"][0] > 1.25 * steps_ms)


def _unmatched(file: File, steps: Columns, rows: Ints) -> list[Notice]:
    found = []
    if outside := int((rows < 0).sum()):
        fetches = counted(outside, "fetch", "fetches")
        found.append(f"{file.label}: the recorded steps leave out {fetches}.")
    if without := int(np.isnan(steps["wait_ms"]).sum()):
        found.append(f"{file.label}: has no fetch for {counted(without, 'step')}.")
    return [Notice("mismatch", message) for message in found]
