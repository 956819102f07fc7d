"""Tells when most events were taken out of a trace after it was recorded.

The profiler numbers host events ("Ev Idx") and launches ("correlation") one by one. If both
ranges are far wider than the file has events, both kinds of event are missing. Either alone is
no proof: Python calls are often stripped, and some launch-like calls are never written.
"""

import numpy as np

from .event import Event
from .names import Place

_COUNTERS = {Place.OPERATOR: "Ev Idx", Place.KERNEL: "correlation"}
_LOOKS_PER_BLOCK = 4
_MOST_NUMBERS_PER_EVENT = 3


class SamplingCheck:
    def __init__(self) -> None:
        self._event_count = 0
        self._extremes: dict[Place, list[int]] = {place: [] for place in _COUNTERS}

    def add(self, event_count: int, spans: list[Event], places: np.ndarray) -> None:
        self._event_count += event_count
        for place, key in _COUNTERS.items():
            rows = np.flatnonzero(places == place)
            looked_at = [*rows[:: len(rows) // _LOOKS_PER_BLOCK + 1], *rows[-1:]]
            found = [spans[row].argument(key) for row in looked_at]
            numbers = self._extremes[place] + [n for n in found if isinstance(n, int) and n > 0]
            self._extremes[place] = [min(numbers), max(numbers)] if numbers else []

    def is_sampled(self) -> bool:
        widest = _MOST_NUMBERS_PER_EVENT * self._event_count
        return all(ends and ends[1] - ends[0] > widest for ends in self._extremes.values())
