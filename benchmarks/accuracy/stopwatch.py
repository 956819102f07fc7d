"""Times a training loop from the inside, apart from any profiler."""

import time

import numpy as np

from .job import Floats


def spend(time_ms: float) -> None:
    """Every planted cost is a sleep, so several jobs can share a few cores."""
    time.sleep(time_ms / 1000)


class Stopwatch:
    def __init__(self) -> None:
        self._asked_s = time.perf_counter()
        self._wait_ms: list[float] = []
        self._step_ms: list[float] = []

    def got_batch(self) -> None:
        self._wait_ms.append(1000 * (time.perf_counter() - self._asked_s))

    def finished_step(self) -> None:
        now_s = time.perf_counter()
        self._step_ms.append(1000 * (now_s - self._asked_s))
        self._asked_s = now_s

    def reading(self, skipped_steps: int) -> dict[str, float]:
        return reading(
            np.array(self._step_ms[skipped_steps:]), np.array(self._wait_ms[skipped_steps:])
        )


def reading(step_ms: Floats, wait_ms: Floats) -> dict[str, float]:
    return {
        "mean_step_ms": round(float(step_ms.mean()), 3),
        "wait_share": round(float(wait_ms.sum() / step_ms.sum()), 4),
        "median_wait_ms": round(float(np.median(wait_ms)), 3),
    }
