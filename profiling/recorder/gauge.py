"""How fast the core is, by a fixed piece of work. A shared or hot one can lose a third."""

from __future__ import annotations

import time

# Some 20 µs of work that allocates nothing, so that the job's heap has no part in it.
_NUMBERS = tuple(range(250)) * 8
_TRIES = 3  # the best one has warm caches, and was not interrupted
_EVERY_US, _SETTLED_EVERY_US = 50_000, 2_000_000


class Gauge:
    def __init__(self) -> None:
        self._due_us = 0
        self._readings_ns: list[int] = []

    def read_if_due(self, now_us: int, is_settled: bool) -> None:
        if now_us >= self._due_us:
            self._due_us = now_us + (_SETTLED_EVERY_US if is_settled else _EVERY_US)
            self._readings_ns.append(min(_work_ns() for _ in range(_TRIES)))

    def take_mean_ns(self) -> int | None:
        readings_ns, self._readings_ns = self._readings_ns, []
        return sum(readings_ns) // len(readings_ns) if readings_ns else None


def _work_ns() -> int:
    began_ns = time.perf_counter_ns()
    max(_NUMBERS)
    return time.perf_counter_ns() - began_ns
