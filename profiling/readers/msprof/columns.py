"""Tables as plain dicts of arrays: with a thousand ranks, pandas would cost more than SQLite."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...model import Floats, Ints
from ..sqlite import Columns

NO_MODEL = 2**32 - 1  # the model id of steps that the framework marked


def row_count(columns: Columns | None) -> int:
    return len(next(iter(columns.values()))) if columns else 0


def select(columns: Columns, rows: NDArray[Any]) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def stack(tables: list[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def step_keys(model: Ints, iteration: Ints) -> Ints:
    """One number per step. Both ids have 32 bits."""
    return (model << 32) ^ iteration


def rows_of(wanted: Ints, keys: Ints) -> Ints:
    """For each wanted key, its first row in `keys`, or -1."""
    if len(keys) == 0:
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)


def values_at(values: NDArray[Any], rows: Ints) -> Floats:
    """`values[rows]`, with NaN where the row is -1."""
    return np.append(values.astype(np.float64), np.nan)[rows]


def recorded(values: NDArray[Any]) -> Floats:
    """msprof writes 0 for a time that it did not record."""
    return np.where(values > 0, values, np.nan)
