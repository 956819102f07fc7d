"""Few enough points for a browser, with no spike lost."""

import numpy as np

from ..model import Floats, Ints

MOST_POINTS = 2000


def extreme_rows(values: Floats, most: int = MOST_POINTS) -> Ints:
    """The rows of the minimum and the maximum of each bucket, in order."""
    if len(values) <= most:
        return np.arange(len(values))
    lowest = peak_rows(-values, most // 2)
    return np.union1d(lowest, peak_rows(values, most // 2))


def peak_rows(values: Floats, most: int) -> Ints:
    """The row of the maximum of each of at most `most` equal buckets."""
    size = max(-(-len(values) // most), 1)
    if np.isnan(values).any():
        values = np.where(np.isnan(values), -np.inf, values)
    whole = len(values) // size * size
    rows = values[:whole].reshape(-1, size).argmax(axis=1) + np.arange(0, whole, size)
    return rows if whole == len(values) else np.append(rows, whole + values[whole:].argmax())
