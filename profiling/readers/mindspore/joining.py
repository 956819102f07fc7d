"""Puts each fetch in its step. The two files name no common step, and may share no clock."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...model import Floats, Ints, column
from ...wording import counted
from ..steps import attach_fetches, rows_by_order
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
    steps, table = trace.iterations, fetches.table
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
        idle_ms = column(steps, "idle_ms")
        lead_ms = early_ms = max(wait_ms[0] - (0 if idle_ms is None else np.fmax(idle_ms[0], 0)), 0)

    gap_ms = steps["gap_ms"].to_numpy(copy=True) if "gap_ms" in steps else np.zeros(len(steps))
    gap_ms[0] = early_ms
    steps = steps.assign(start_ms=steps["start_ms"] + max(lead_ms, 0), gap_ms=gap_ms)
    if lead_ms < 0:
        table = table.assign(start_ms=table["start_ms"] - lead_ms)
    steps, table = attach_fetches(steps, table, sink_batches, rows, complete=False)
    notices += _unmatched(fetches.file, steps, rows)
    return steps, table


def _rows_by_time(steps: pd.DataFrame, start_ms: Floats, wait_ms: Floats) -> Ints | None:
    """Each fetch's step, or None unless the fetches lie in the steps as one clock would have it."""
    step_end_ms = (steps["start_ms"] + steps["duration_ms"]).to_numpy()
    begin_ms = (steps["start_ms"] - steps["gap_ms"]).to_numpy()
    end_ms = start_ms + wait_ms
    rows = np.minimum(np.searchsorted(step_end_ms, end_ms), len(steps) - 1)
    placed = (end_ms <= step_end_ms[rows]) & (end_ms >= begin_ms[rows])
    if 2 * len(np.unique(rows[placed])) < min(len(steps), len(wait_ms)):
        return None
    # On unrelated clocks that happen to overlap, long waits straddle the ends of steps.
    inside = (rows == 0) | (start_ms >= begin_ms[rows] - _CLOCK_SLACK_MS)
    if wait_ms[placed & inside].sum() < 0.9 * wait_ms[placed].sum():
        return None
    if not placed[rows == 0].any() and (before := np.flatnonzero(end_ms < 0)).size:
        placed[before[-1]] = True
    return np.where(placed, rows, -1)


def _rows_by_order(steps: pd.DataFrame, fetches: pd.DataFrame) -> Ints:
    """By step number and fetch number, so that a lost row shifts none of the later ones."""
    step_place, fetch_place = (
        table["iteration"].to_numpy() - table["iteration"].iloc[0] for table in (steps, fetches)
    )
    step_count, fetch_count = int(step_place[-1]) + 1, int(fetch_place[-1]) + 1
    if fetch_count == len(fetches) and not _outlast(fetches, steps):
        fetch_place = rows_by_order(step_count, fetch_count)
    rows = np.minimum(np.searchsorted(step_place, fetch_place), len(steps) - 1)
    return np.where(step_place[rows] == fetch_place, rows, -1)


def _outlast(fetches: pd.DataFrame, steps: pd.DataFrame) -> bool:
    """Whether surplus fetches come after the last step, rather than several to a step."""
    if "start_ms" not in fetches:
        return False
    steps_ms = steps["start_ms"].iloc[-1] + steps["duration_ms"].iloc[-1]
    return bool(fetches["start_ms"].iloc[-1] - fetches["wait_ms"].iloc[0] > 1.25 * steps_ms)


def _unmatched(file: File, steps: pd.DataFrame, rows: Ints) -> list[str]:
    found = []
    if outside := int((rows < 0).sum()):
        fetches = counted(outside, "fetch", "fetches")
        found.append(f"{file.label}: the recorded steps leave out {fetches}.")
    if without := int(steps["wait_ms"].isna().sum()):
        found.append(f"{file.label}: has no fetch for {counted(without, 'step')}.")
    return found
