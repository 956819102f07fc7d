"""Tables as dicts of arrays: with a thousand ranks, pandas would cost more than the parsing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model import Floats, Ints
from ..notices import Notice
from ..quantities import counted
from .tree import File

Columns = dict[str, NDArray[Any]]


def row_count(columns: Columns | None) -> int:
    return len(next(iter(columns.values()))) if columns else 0


def select(columns: Columns, rows: NDArray[Any] | slice) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def stack(tables: list[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def rises(values: NDArray[Any]) -> bool:
    return bool((values[1:] > values[:-1]).all())


def rows_of(wanted: Ints, keys: Ints) -> Ints:
    """For each wanted key, its first row in `keys`, or -1."""
    if len(keys) == 0:
        return np.full(len(wanted), -1)
    if np.array_equal(wanted, keys) and rises(keys):
        return np.arange(len(keys))
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)


def values_at(values: NDArray[Any], rows: Ints) -> Floats:
    """`values[rows]`, with NaN where the row is -1."""
    return np.append(values.astype(np.float64), np.nan)[rows]


def without_repeats(
    file: File, notices: list[Notice], rows: Columns, time: str, *others: str
) -> Columns:
    """Of rows that agree in `time` and all the `others`, as in joined copies, only the first."""
    if rises(rows[time]) or rises(np.sort(rows[time])):
        return rows
    keys = [rows[name] for name in (*others, time)]
    order = np.lexsort(keys)
    repeats = order[1:][np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)]
    if len(repeats) == 0:
        return rows
    skipped = counted(len(repeats), "repeated row")
    notices.append(Notice("duplicate", f"{file.label}: skipped {skipped}."))
    return {name: np.delete(values, repeats) for name, values in rows.items()}
