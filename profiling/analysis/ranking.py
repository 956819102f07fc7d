"""msprof's rule for the slowest iterations, in linear time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model import Ints


def top_rows(durations: NDArray[Any], count: int = 5) -> Ints:
    """The rows with fewer than `count` strictly longer ones: longest first, ties in row order."""
    known = durations[~np.isnan(durations)] if durations.dtype.kind == "f" else durations
    if len(known) == 0 or count < 1:
        return np.empty(0, dtype=np.int64)
    position = max(len(known) - count, 0)
    rows = np.flatnonzero(durations >= np.partition(known, position)[position])
    return rows[np.argsort(-durations[rows], kind="stable")]
