"""Ascend's table of device time per step, which torch_npu and msprof-analyze both write."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..errors import ProfileError
from ..notices import Notice
from ..quantities import counted
from .sqlite import open_database
from .text import read_table
from .tree import File

# Our name: (CSV header, database column).
_TIMES_US = {
    "compute": ("Computing", "computing"),
    "communication": ("Communication(Not Overlapped)", "communication_not_overlapped"),
    "idle": ("Free", "free"),
    "receive": ("Bubble", "bubble"),
}
_KEYS = {
    "device": ("Device_id", "deviceId"),
    "step": ("Step", "step"),
    "type": ("Type", "type"),
    "index": ("Index", "index"),
    "stage": ("PP Index", "pp_index"),
}
_NEEDED = ("compute", "communication", "idle")
_LONGEST_US = 1e14


def read_step_times(
    file: File, table: str, listed: Iterable[File], notices: list[Notice]
) -> pd.DataFrame:
    """The rows of a CSV file, or of `table` in a database: times in µs, and keys as text."""
    if file.name.lower().endswith(".csv"):
        rows = read_table(
            file,
            notices,
            numbers={name: spellings[0] for name, spellings in _TIMES_US.items()},
            texts={name: spellings[0] for name, spellings in _KEYS.items()},
            required=_NEEDED,
        )
    else:
        rows = _from_database(file, table, listed, notices)
    rows = rows.reindex(columns=[*_KEYS, *_TIMES_US])
    rows[list(_KEYS)] = rows[list(_KEYS)].astype("string").fillna("")
    times_us = rows[list(_TIMES_US)].apply(pd.to_numeric, errors="coerce").astype(np.float64)
    rows[list(_TIMES_US)] = times_us.where(times_us.abs() < _LONGEST_US)
    # Differences of rounded sums can fall just under zero.
    usable = (rows[list(_NEEDED)] > -1).all(axis=1)
    if not usable.any():
        raise ProfileError(f"{file.label}: it holds no step times.")
    if not usable.all():
        skipped = counted((~usable).sum(), "row")
        notices.append(Notice("damaged", f"{file.label}: skipped {skipped} without times."))
    return rows[usable]


def whole_numbers(texts: "pd.Series[str]") -> "pd.Series[float]":
    """Ids written as "7" or "7.0"; NaN for anything else."""
    return texts.str.extract(r"^\s*([0-9]{1,9})(?:\.0*)?\s*$", expand=False).astype(np.float64)


def as_iterations(
    rows: pd.DataFrame, label: str, notices: list[Notice]
) -> tuple[pd.DataFrame, bool]:
    """One device's rows as steps back to back, and whether the capture marked no steps."""
    rows = _of_busiest_device(rows, label, notices)
    numbers = whole_numbers(rows["step"])
    unmarked = bool(numbers.isna().all())
    if unmarked:
        text = (
            f"{label}: no steps were marked, so the whole capture counts as one. To mark them, "
            "give the profiler a schedule and call prof.step() after each one."
        )
        notices.append(Notice("not_recorded", text))
        numbers = numbers.fillna(0)
    keep = (numbers.notna() & ~numbers.duplicated()).to_numpy()
    if not keep.all():
        skipped = counted(int((~keep).sum()), "row")
        text = f"{label}: skipped {skipped} whose step is missing or repeated."
        notices.append(Notice("damaged", text))
    order = np.flatnonzero(keep)[np.argsort(numbers.to_numpy()[keep])]
    times_ms = {f"{name}_ms": rows[name].to_numpy()[order].clip(0) / 1000 for name in _TIMES_US}
    # Receiving can be hidden by compute, and then it is no part of the exposed communication.
    times_ms["receive_ms"] = np.minimum(times_ms["receive_ms"], times_ms["communication_ms"])
    if np.isnan(times_ms["receive_ms"]).all():
        del times_ms["receive_ms"]
    duration_ms = times_ms["compute_ms"] + times_ms["communication_ms"] + times_ms["idle_ms"]
    steps = {
        "iteration": numbers.to_numpy()[order].astype(np.int64),
        "start_ms": np.cumsum(duration_ms) - duration_ms,
        "duration_ms": duration_ms,
    }
    return pd.DataFrame(steps | times_ms), unmarked


def _of_busiest_device(rows: pd.DataFrame, label: str, notices: list[Notice]) -> pd.DataFrame:
    """A process that touches another NPU, often number 0, gets rows for that one too."""
    if rows["device"].nunique() < 2:
        return rows
    busiest = rows.groupby("device")["compute"].sum().idxmax()
    others = ", ".join(sorted(set(rows["device"]) - {busiest}))
    text = (
        f"{label}: it lists several NPUs for one process. NPU {busiest} did the most work and is "
        f"shown; the rows of {others} were left out."
    )
    notices.append(Notice("ignored", text))
    return rows[rows["device"] == busiest]


def _from_database(
    file: File, table: str, listed: Iterable[File], notices: list[Notice]
) -> pd.DataFrame:
    names = {spellings[1]: name for name, spellings in (_KEYS | _TIMES_US).items()}
    required = [_TIMES_US[name][1] for name in _NEEDED]
    with open_database(file, listed, notices) as database:
        values = database.values(table, required, [name for name in names if name not in required])
    if values is None:
        raise ProfileError(f"{file.label}: it has no table {table}.")
    return pd.DataFrame(
        {
            names[column]: [None if isinstance(cell, bytes) else cell for cell in cells]
            for column, cells in values.items()
        },
        dtype=object,
    )
