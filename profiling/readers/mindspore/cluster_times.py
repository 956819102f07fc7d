"""`*_cluster_analyse_*.csv`: each step's computation, and the communication it does not hide."""

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ..text import read_table
from ..tree import File

_COLUMNS = {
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


def steps_from_cluster_times(file: File, notices: list[str]) -> pd.DataFrame:
    """The `iterations` table where there is no step trace."""
    times = _read_times(file, notices)
    if times is None or times.empty:
        raise ProfileError(f"{file.label}: holds no computation and communication times.")
    times = times.iloc[: max(len(times) - 1, 1)]  # the last of several rows is their average
    duration_ms = (times["compute_ms"] + times["communication_ms"]).to_numpy()
    steps = {
        "iteration": np.arange(1, len(times) + 1),
        "start_ms": np.cumsum(duration_ms) - duration_ms,
        "duration_ms": duration_ms,
    }
    return pd.concat([pd.DataFrame(steps), times], axis="columns")


def refined_steps(file: File, notices: list[str], steps: pd.DataFrame) -> pd.DataFrame | None:
    """The steps with this file's finer split, or None if it has none."""
    notice_count = len(notices)
    times = _read_times(file, notices)
    if times is None:
        return None
    # Rows carry no step number, so after a lost one the average would pass for a step.
    row_counts = {len(steps) + 1} if len(notices) > notice_count else {len(steps), len(steps) + 1}
    if len(times) not in row_counts or not _fit(times[: len(steps)], steps):
        raise ProfileError(f"{file.label}: not used, because its rows do not fit the step trace.")
    parts = {str(name): times[name].to_numpy()[: len(steps)] for name in times.columns}
    rest_ms = steps["duration_ms"].to_numpy() - parts["compute_ms"] - parts["communication_ms"]
    return steps.assign(**parts, idle_ms=np.maximum(rest_ms, 0))


def _read_times(file: File, notices: list[str]) -> pd.DataFrame | None:
    """None for the data-parallel form that only repeats the step trace's columns."""
    table = read_table(file, notices, numbers={**_COLUMNS, "fp_and_bp": "fp_and_bp"})
    if "fp_and_bp" in table:
        return None
    if "compute_ms" not in table or "communication_ms" not in table:
        raise ProfileError(f"{file.label}: lacks computation_time or communication_alone_time.")
    sound = ((table["compute_ms"] >= 0) & (table["communication_ms"] >= 0)).to_numpy()
    if not sound.all():
        notices.append(f"{file.label}: line {table.index[~sound][0]} lacks a time; skipped.")
    return table[sound].reset_index(drop=True)


def _fit(times: pd.DataFrame, steps: pd.DataFrame) -> bool:
    busy_ms = (times["compute_ms"] + times["communication_ms"]).to_numpy()
    duration_ms = steps["duration_ms"].to_numpy()
    idle_ms = np.nan_to_num(steps["idle_ms"].to_numpy()) if "idle_ms" in steps else 0.0
    fits = (busy_ms <= _LONGEST_FIT * duration_ms) & (
        busy_ms >= _SHORTEST_FIT * (duration_ms - idle_ms)
    )
    return bool(fits.mean() >= 0.75)
