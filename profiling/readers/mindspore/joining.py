"""Puts each fetch in its step. The two files name no common step, and may share no clock."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...model import Floats, Ints
from ...quantities import counted
from ..steps import attach_fetches, rows_by_order
from ..text import Rows
from ..tree import File
from .step_trace import StepTrace

_CLOCK_SLACK_MS = 0.1


@dataclass(frozen=True)
class Fetches:
    file: File
    table: pd.DataFrame
    origin_ms: float | None = None  # the first start, if on a clock that a step trace may share


def join(
    trace: StepTrace, fetches: Fetches, sink_batches: pd.DataFrame | None, notices: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The `iterations` and `fetches` tables, on one time axis."""
    # As arrays: with a thousand ranks, each operation on a small table costs seconds in all.
    steps, table = _arrays(trace.iterations), fetches.table
    wait_ms = table["wait_ms"].to_numpy()
    rows = None
    if trace.origin_ms is not None and fetches.origin_ms is not None:
        lead_ms = trace.origin_ms - fetches.origin_ms
        start_ms = table["start_ms"].to_numpy() - lead_ms
        rows = _rows_by_time(steps, start_ms, wait_ms)
    if rows is not None:
        early_ms = np.clip(-start_ms, 0, wait_ms)[rows == 0].sum()
    else:
        rows = _rows_by_order(steps, table)
        # The first step begins with its forward pass, so its first wait lies before it.
        idle_ms = np.fmax(steps["idle_ms"][0], 0) if "idle_ms" in steps else 0
        lead_ms = early_ms = max(wait_ms[0] - idle_ms, 0)

    steps["start_ms"] += max(lead_ms, 0)
    steps.setdefault("gap_ms", np.zeros_like(steps["start_ms"]))[0] = early_ms
    if lead_ms < 0:
        table = table.assign(start_ms=table["start_ms"] - lead_ms)
    iterations, table = attach_fetches(
        pd.DataFrame(steps, copy=False), table, sink_batches, rows, complete=False
    )
    notices += _unmatched(fetches.file, iterations, rows)
    return iterations, table


def _arrays(table: pd.DataFrame) -> Rows:
    return {str(name): values.to_numpy(copy=True) for name, values in table.items()}


def _rows_by_time(steps: Rows, start_ms: Floats, wait_ms: Floats) -> Ints | None:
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


def _rows_by_order(steps: Rows, fetches: pd.DataFrame) -> Ints:
    """By step number and fetch number, so that a lost row shifts none of the later ones."""
    step_place, fetch_place = (
        numbers - numbers[0] for numbers in (steps["iteration"], fetches["iteration"].to_numpy())
    )
    step_count, fetch_count = int(step_place[-1]) + 1, int(fetch_place[-1]) + 1
    if fetch_count == len(fetches) and not _outlast(fetches, steps):
        fetch_place = rows_by_order(step_count, fetch_count)
    rows = np.minimum(np.searchsorted(step_place, fetch_place), len(step_place) - 1)
    return np.where(step_place[rows] == fetch_place, rows, -1)


def _outlast(fetches: pd.DataFrame, steps: Rows) -> bool:
    """Whether surplus fetches come after the last step, rather than several to a step."""
    if "start_ms" not in fetches:
        return False
    steps_ms = steps["start_ms"][-1] + steps["duration_ms"][-1]
    return bool(fetches["start_ms"].iloc[-1] - fetches["wait_ms"].iloc[0] > 1.25 * steps_ms)


def _unmatched(file: File, steps: pd.DataFrame, rows: Ints) -> list[str]:
    found = []
    if outside := int((rows < 0).sum()):
        fetches = counted(outside, "fetch", "fetches")
        found.append(f"{file.label}: the recorded steps leave out {fetches}.")
    if without := int(np.isnan(steps["wait_ms"].to_numpy()).sum()):
        found.append(f"{file.label}: has no fetch for {counted(without, 'step')}.")
    return found
