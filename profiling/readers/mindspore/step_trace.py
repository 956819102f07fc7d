"""The step trace: each step's interval, forward and backward pass, and tail."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...quantities import counted
from ..text import read_columns, without_repeats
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
    iterations: pd.DataFrame
    origin_ms: float | None = None  # the first step's start on the file's own clock


def read_step_trace(file: File, notices: list[str]) -> StepTrace:
    rows, lines = read_columns(file, notices, numbers={**_REQUIRED, **_PARTS}, required=_REQUIRED)
    is_step = _step_rows(file, notices, rows, lines)
    if not is_step.any():
        raise ProfileError(f"{file.label}: holds no steps.")
    rows = {name: values[is_step] for name, values in rows.items()}
    rows = without_repeats(file, notices, rows, "start", "iteration", "duration_ms")
    order = np.argsort(rows["start"], kind="stable")
    number, start, total = (rows[name][order] for name in _REQUIRED)

    # Between steps that do not follow each other lie lost rows, which are no idle time.
    gap = np.where(np.diff(number) == 1, np.maximum(np.diff(start) - total[:-1], 0), 0)
    if (np.diff(number) <= 0).any():
        notices.append(f"{file.label}: step numbers repeat, so steps are numbered in time order.")
        number = np.arange(1, len(number) + 1)
    columns = {
        "iteration": number.astype(np.int64),
        "start_ms": (start - start[0]) / _TICKS_PER_MS,
        "duration_ms": total / _TICKS_PER_MS,
        "gap_ms": np.concatenate([[0.0], gap]) / _TICKS_PER_MS,
    }
    for name in _PARTS:
        if name in rows:
            ticks = rows[name][order]
            columns[name] = np.where(ticks >= 0, ticks / _TICKS_PER_MS, np.nan)
    return StepTrace(pd.DataFrame(columns, copy=False), start[0] / _TICKS_PER_MS)


def _step_rows(
    file: File, notices: list[str], rows: dict[str, np.ndarray], lines: np.ndarray
) -> np.ndarray:
    """Leaves out the average row, and rows that cannot be steps."""
    number, start, total = (rows[name] for name in _REQUIRED)
    is_average = ~(number > 0)
    if len(number) > 1 and not is_average.any():
        # A numbered last row is the average all the same if it begins inside a step above it.
        into_step = (start[-1] - start[:-1]) / np.maximum(total[:-1], 1)
        is_average[-1] = ((into_step >= 0) & (into_step < 0.99)).any()
    if len(number) and not is_average.any():
        notices.append(f"{file.label}: the closing average row is missing; steps may be cut off.")
    sound = (number < 2**31) & (number % 1 == 0) & (start >= 0) & (total >= 0)
    damaged = ~is_average & ~sound
    damaged[np.flatnonzero(is_average)[:-1]] = True
    if damaged.any():
        notices.append(
            f"{file.label}: skipped {counted(int(damaged.sum()), 'row')} without a step's number "
            f"and times, first at line {lines[damaged.argmax()]}."
        )
    is_step: np.ndarray = ~is_average & sound
    return is_step
