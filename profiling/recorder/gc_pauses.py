"""Times garbage collections without running any Python code inside them.

A signal that arrives during a collection is handled in the next Python code that runs. If that
were a callback of ours, the interpreter would discard what the handler raises, such as Ctrl-C.
"""

from __future__ import annotations

import gc
import operator
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from time import perf_counter_ns

SHORTEST_PAUSE_NS = 1_000_000
_MAX_WAITING_STAMPS = 2**16


class GcPauses:
    def __init__(self) -> None:
        self._stamps_ns: deque[int] = deque(maxlen=_MAX_WAITING_STAMPS)  # a start's is negated
        self._start_ns: int | None = None
        clock = iter(perf_counter_ns, None)
        # A callback gets "start" or "stop". Reading the attribute of that name takes the stamp.
        phases = {
            phase: property(partial(next, map(self._stamps_ns.append, stamps)))
            for phase, stamps in (("start", map(operator.neg, clock)), ("stop", clock))
        }
        self._callback = partial(getattr, type("Phases", (), phases)())

    def start(self) -> None:
        gc.callbacks.append(self._callback)

    def stop(self) -> None:
        with suppress(ValueError):
            gc.callbacks.remove(self._callback)

    def take(self) -> Iterator[tuple[int, int]]:
        """The start and end of each long one since the last call, on `perf_counter_ns`."""
        for _ in range(len(self._stamps_ns)):
            stamp_ns, start_ns = self._stamps_ns.popleft(), self._start_ns
            self._start_ns = -stamp_ns if stamp_ns < 0 else None
            if start_ns is not None and stamp_ns - start_ns >= SHORTEST_PAUSE_NS:
                yield start_ns, stamp_ns
