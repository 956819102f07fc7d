"""A synchronous training job played step by step, for the writers to put into files."""

from dataclasses import dataclass

import numpy as np

from ..model import Floats, Ints


@dataclass(frozen=True)
class Timeline:
    """One rank's steps. Each is gap, then wait, compute and communication, back to back."""

    wait_ms: Floats
    compute_ms: Floats
    communication_ms: Floats
    gap_ms: Floats
    ready_batches: Ints  # in the loader's queue, just before each fetch
    capacity: int  # of that queue; 0 without workers
    workers: int

    @property
    def duration_ms(self) -> Floats:
        return self.wait_ms + self.compute_ms + self.communication_ms

    @property
    def start_ms(self) -> Floats:
        duration_ms = self.duration_ms
        return np.cumsum(self.gap_ms + duration_ms) - duration_ms


def jittered(
    rng: np.random.Generator, mean_ms: float | Floats, shape: int | tuple[int, int], jitter: float
) -> Floats:
    """Positive times around `mean_ms`, with `jitter` as their relative spread."""
    return np.asarray(mean_ms * rng.lognormal(-(jitter**2) / 2, jitter, shape))


def simulate(
    load_ms: Floats,
    compute_ms: Floats,
    *,
    workers: int,
    prefetch_factor: int = 2,
    hand_over_ms: float = 0.05,
    collective_ms: float = 0.0,
    gap_ms: Floats | None = None,
) -> list[Timeline]:
    """A timeline per rank. `load_ms` is one worker's time per batch; arrays are ranks × steps.

    Workers take batches in turn and deliver in order. Ranks meet after every step.
    """
    load_ms, compute_ms = np.atleast_2d(load_ms), np.atleast_2d(compute_ms)
    ranks, steps = load_ms.shape
    gaps = np.zeros(steps) if gap_ms is None else gap_ms
    capacity = workers * prefetch_factor
    wait, communication, ready_at = (np.zeros((ranks, steps)) for _ in range(3))
    levels = np.zeros((ranks, steps), dtype=np.int64)

    def request(batch: int, at_ms: float | Floats) -> None:
        if batch < steps:
            worker_free_at = ready_at[:, batch - workers] if batch >= workers else -np.inf
            ready_at[:, batch] = np.maximum(worker_free_at, at_ms) + load_ms[:, batch]

    for batch in range(capacity):
        request(batch, 0.0)
    # The profile begins once the first batch is there, as it does after skipped steps.
    now_ms = float(ready_at[:, 0].max())
    for step in range(steps):
        now_ms += gaps[step]
        if workers:
            levels[:, step] = (ready_at[:, step : step + capacity] <= now_ms).sum(axis=1)
            wait[:, step] = np.maximum(ready_at[:, step] - now_ms, 0) + hand_over_ms
            request(step + capacity, now_ms + wait[:, step])
        else:
            wait[:, step] = load_ms[:, step]
        own_ms = wait[:, step] + compute_ms[:, step]
        step_ms = own_ms.max() + collective_ms
        communication[:, step] = step_ms - own_ms
        now_ms += step_ms
    return [
        Timeline(wait[r], compute_ms[r], communication[r], gaps, levels[r], capacity, workers)
        for r in range(ranks)
    ]
