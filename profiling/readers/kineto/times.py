"""Events' microseconds as integer nanoseconds, so that nothing later is rounded."""

import math
from array import array

import numpy as np

from ...model import Flags, Floats, Ints
from .event import Event

# Within these, no sum or difference of times leaves an int64.
LATEST_US = 4e15
_LONGEST_US = 1e14


def event_times_ns(events: list[Event]) -> tuple[Ints, Ints, Flags]:
    """Starts, ends, and which of them can be used."""
    start_us, start_fraction_us = _split([event.ts for event in events])
    length_us, length_fraction_us = _split([event.dur for event in events])
    usable = (np.abs(start_us) < LATEST_US) & (length_us >= 0) & (length_us < _LONGEST_US)

    def nanoseconds(time_us: Floats, fraction_us: Floats | float) -> Ints:
        time_us = np.where(usable, time_us, 0)
        whole_us = np.floor(time_us)
        rest_ns = np.rint((time_us - whole_us + fraction_us) * 1000)
        result: Ints = whole_us.astype(np.int64) * 1000 + rest_ns.astype(np.int64)
        return result

    start_ns = nanoseconds(start_us, start_fraction_us)
    return start_ns, start_ns + nanoseconds(length_us, length_fraction_us), usable


def _split(values: list[float | str | None]) -> tuple[Floats, Floats | float]:
    """Two terms that add up to each value: one float cannot hold epoch time to the nanosecond."""
    try:
        return np.frombuffer(array("d", values)), 0.0  # type: ignore[type-var]
    except TypeError:
        pairs = np.array([_split_one(value) for value in values])
        return pairs[:, 0], pairs[:, 1]


def _split_one(value: float | str | None) -> tuple[float, float]:
    if not isinstance(value, str):
        return math.nan if value is None else value, 0.0
    whole, _, fraction = value.partition(".")
    try:
        if whole.isdigit() and fraction.isdigit():
            return float(whole), float("." + fraction)
        return float(value), 0.0
    except ValueError:
        return math.nan, 0.0
