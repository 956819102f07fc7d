"""The get-next trace: one row per fetch, `name start end queue_level`."""

import numpy as np
import pandas as pd

from ...model import Ints
from ...quantities import counted
from ..text import RowLayout, Rows, read_rows
from ..tree import File
from .names import Kind

# In order of precedence, where both files exist.
TICKS_PER_MS = {Kind.ASCEND_GET_NEXT: 1_000, Kind.GPU_GET_NEXT: 1_000_000}

_LAYOUT = RowLayout((("start", "int64"), ("end", "int64"), ("level", "int32")), label="GetNext")


def read_get_next_rows(file: File, notices: list[str], *, follow: bool = False) -> Rows:
    """`start` and `end` on the file's own clock, and `level`, in file order."""
    rows = read_rows(file, notices, _LAYOUT, follow=follow)
    impossible = (rows["end"] < rows["start"]) | (rows["start"] < 0)
    impossible[_with_a_lost_digit(rows["start"], rows["end"])] = True
    if impossible.any():
        notices.append(
            f"{file.label}: skipped {counted(int(impossible.sum()), 'fetch', 'fetches')} with "
            f"impossible times, first get-next number {impossible.argmax() + 1}."
        )
        rows = {name: values[~impossible] for name, values in rows.items()}
    if _has_only_15_digits(rows):
        notices.append(
            f"{file.label}: the timestamps keep only 15 digits, as after saving from a "
            "spreadsheet, so each wait may be off by 10 µs."
        )
    return rows


def _with_a_lost_digit(start: Ints, end: Ints) -> Ints:
    """Rows whose stamps differ by a whole digit, although other fetches ran between them."""
    suspects = np.flatnonzero(start < end // 5)
    if len(suspects) == 0:
        return suspects
    starts = np.sort(start)
    between = np.searchsorted(starts, end[suspects]) - np.searchsorted(starts, start[suspects])
    return suspects[between > 1]


def _has_only_15_digits(rows: Rows) -> bool:
    stamps = np.concatenate([rows["start"][:100], rows["end"][:100]])
    if len(stamps) < 20 or stamps.min() < 10**18:
        return False
    return not (stamps % 10**4).any() and len(np.unique(stamps % 10**5)) > 5


def fetch_table(rows: Rows, ticks_per_ms: int) -> pd.DataFrame | None:
    """The `fetches` table, numbered from 1 and timed from the earliest start. None if empty.

    A negative level is unknown.
    """
    start, end, level = rows["start"], rows["end"], rows["level"]
    if len(start) == 0:
        return None
    if (start[1:] < start[:-1]).any():
        order = np.argsort(start, kind="stable")
        start, end, level = start[order], end[order], level[order]
    columns = {
        "iteration": np.arange(1, len(start) + 1),
        "start_ms": (start - start[0]) / ticks_per_ms,
        "wait_ms": (end - start) / ticks_per_ms,
    }
    if level.max() >= 0:
        columns["queue_level"] = np.where(level >= 0, level, np.nan)
    return pd.DataFrame(columns, copy=False)
