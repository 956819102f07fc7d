"""Plays batches through a loader's queue. Workers take them in turn and deliver in order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...model import Floats

# A short profile is repeated, so that where in a round it happens to end does not matter.
_FEWEST_BATCHES = 300


@dataclass(frozen=True, eq=False)
class Rank:
    load_ms: Floats  # one worker's time for each batch
    busy_ms: Floats  # from getting a batch to asking for the next, without waiting for peers


def replay(ranks: Sequence[Rank], others_ms: Floats, workers: int, capacity: int) -> float:
    """The mean time per batch, once the queue has settled.

    Ranks meet after every batch, and none goes on before `others_ms`, their other peers' time.
    """
    if workers == 0:
        return unstalled([rank.load_ms + rank.busy_ms for rank in ranks], others_ms)
    length = len(others_ms)
    measured = length * -(-max(_FEWEST_BATCHES, 8 * workers) // length)
    settling = min(2 * capacity, measured // 2)
    order = np.arange(-settling, measured + capacity) % length
    queues = [_Queue(rank, order, workers, capacity) for rank in ranks]
    now_ms = settled_at_ms = 0.0
    for batch, least_ms in enumerate(others_ms[order[: settling + measured]].tolist()):
        if batch == settling:
            settled_at_ms = now_ms
        met_at_ms = now_ms + least_ms
        for queue in queues:
            met_at_ms = max(met_at_ms, queue.train_on(batch, now_ms))
        now_ms = met_at_ms
    return (now_ms - settled_at_ms) / measured


def unstalled(own_ms: Sequence[Floats], others_ms: Floats) -> float:
    """The mean time per batch of ranks that wait only for each other."""
    return float(np.max([*own_ms, others_ms], axis=0).mean())


class _Queue:
    def __init__(self, rank: Rank, order: np.ndarray, workers: int, capacity: int) -> None:
        self._load_ms: list[float] = rank.load_ms[order].tolist()
        self._busy_ms: list[float] = rank.busy_ms[order].tolist()
        self._workers, self._capacity = workers, capacity
        self._ready_at_ms: list[float] = []
        for batch in range(capacity):
            free_at_ms = self._ready_at_ms[batch - workers] if batch >= workers else 0.0
            self._ready_at_ms.append(free_at_ms + self._load_ms[batch])

    def train_on(self, batch: int, asked_at_ms: float) -> float:
        """When the work on this batch ends. Taking it frees a place for a later one."""
        ready_at_ms = self._ready_at_ms
        got_at_ms = max(asked_at_ms, ready_at_ms[batch])
        began_at_ms = max(got_at_ms, ready_at_ms[-self._workers])
        ready_at_ms.append(began_at_ms + self._load_ms[batch + self._capacity])
        return got_at_ms + self._busy_ms[batch]
