"""msprof's exported CSV files, which are all that remains after `--clear=on`."""

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ..sqlite import Columns
from ..text import read_table, without_repeats
from ..tree import File
from .columns import NO_MODEL, row_count
from .sources import Sources
from .trace import NS_PER_MS, Trace, make_trace

STEP_CSV = r"step_trace_\d+\.csv"
QUEUE_CSV = r"aicpu_mi_\d+\.csv"

_DEVICE = {"device": ("Device_id", "Device ID")}
_LARGEST_ID = 2**32


def summary_trace(sources: Sources, device_number: int) -> Trace | None:
    def read(file: File) -> Trace | None:
        table = _step_rows(file, sources, device_number)
        end, duration = _in_ns(table, "end"), _in_ns(table, "duration")
        ids = table[["model", "iteration"]].fillna({"model": NO_MODEL}).to_numpy(np.float64)
        usable = ((ids >= 0) & (ids < _LARGEST_ID)).all(axis=1) & (duration > 0)
        ids = np.where(usable[:, None], ids, 0).astype(np.int64)
        marks = {
            "model": ids[:, 0],
            "iteration": ids[:, 1],
            "start": np.where(usable, end - duration, 0),
            "end": end,
            "forward_start": _in_ns(table, "forward_start"),
            "backward_end": _in_ns(table, "backward_end"),
        }
        return make_trace(marks, None, NS_PER_MS, sources, file)

    return sources.read(STEP_CSV, read)


def exported_dequeues(sources: Sources, device_number: int) -> Columns | None:
    """As `databases.data_queue`."""

    def read(file: File) -> Columns | None:
        table = _queue_rows(file, sources, device_number)
        start, end = _in_ns(table, "start"), _in_ns(table, "end")
        order = np.argsort(start, kind="stable")
        columns = {
            "queue_size": table["queue_size"].to_numpy()[order],
            "start_time": start[order] / 1000,
            "duration": (end - start)[order] / 1000,
        }
        columns = sources.keep(columns, ((start > 0) & (end >= start))[order], file)
        columns = without_repeats(file, sources.notices, columns, "start_time", "duration")
        return columns if row_count(columns) else None

    return sources.read(QUEUE_CSV, read)


def csv_devices(sources: Sources) -> set[int]:
    tables = (
        sources.read(STEP_CSV, lambda file: _step_rows(file, sources, None)),
        sources.read(QUEUE_CSV, lambda file: _queue_rows(file, sources, None)),
    )
    return {int(number) for t in tables if t is not None for number in t["device"].unique()}


def _step_rows(file: File, sources: Sources, device_number: int | None) -> pd.DataFrame:
    table = read_table(
        file,
        sources.notices,
        numbers={**_DEVICE, "model": "Model ID", "iteration": "Iteration ID"},
        stamps={
            "forward_start": "FP Start(us)",
            "backward_end": "BP End(us)",
            "end": "Iteration End(us)",
            "duration": "Iteration Time(us)",
        },
        required=("device", "model", "iteration", "end", "duration"),
    )
    return _of_device(table, file, sources, device_number)


def _queue_rows(file: File, sources: Sources, device_number: int | None) -> pd.DataFrame:
    table = read_table(
        file,
        sources.notices,
        numbers={**_DEVICE, "queue_size": "Queue Size"},
        stamps={"start": "Start Time(us)", "end": "End Time(us)"},
        required=("device", "queue_size", "start", "end"),
    )
    return _of_device(table, file, sources, device_number)


def _of_device(
    table: pd.DataFrame, file: File, sources: Sources, device_number: int | None
) -> pd.DataFrame:
    """All devices share one file. None keeps them all."""
    if table.empty:
        raise ProfileError(f"{file.label}: holds no rows.")
    named = table["device"].between(0, _LARGEST_ID) & (table["device"] % 1 == 0)
    if not named.all():
        sources.note(f"{file.label}: line {table.index[~named][0]} names no device; skipped.")
    return table[named if device_number is None else table["device"] == device_number]


def _in_ns(table: pd.DataFrame, name: str) -> np.ndarray:
    if name not in table:
        return np.zeros(len(table), dtype=np.int64)
    return table[name].to_numpy(dtype=np.int64, na_value=0)
