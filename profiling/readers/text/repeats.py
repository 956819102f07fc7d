"""Rows that a file holds twice, as after joining overlapping copies of it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...quantities import counted
from ..tree import File
from .row_blocks import Rows


def without_repeats(file: File, notices: list[str], rows: Rows, time: str, *others: str) -> Rows:
    """Of rows that agree in `time` and all the `others`, only the first."""
    if _rises(rows[time]) or _rises(np.sort(rows[time])):
        return rows
    keys = [rows[name] for name in (*others, time)]
    order = np.lexsort(keys)
    repeats = order[1:][np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)]
    if len(repeats) == 0:
        return rows
    notices.append(f"{file.label}: skipped {counted(len(repeats), 'repeated row')}.")
    return {name: np.delete(values, repeats) for name, values in rows.items()}


def _rises(values: NDArray[Any]) -> bool:
    return bool((values[1:] > values[:-1]).all())
