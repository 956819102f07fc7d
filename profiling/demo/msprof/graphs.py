"""A device's graphs and their steps, on the device's counter."""

from dataclasses import dataclass

import numpy as np

from ...model import Floats, Ints
from ..simulation import Timeline

MEGAHERTZ = 50
TICKS_PER_MS = MEGAHERTZ * 1000
BOOT_TICK = 3_100_000_000_000  # the counter when the collection starts
MONOTONIC_US = 74_000_000_000  # the host's clock at that moment
EPOCH_US = 1_741_000_000_000_000
NO_MODEL = 2**32 - 1


@dataclass(frozen=True)
class Graph:
    """One model's steps. Each waits until `forward` and computes until `backward`."""

    model: int
    start: Ints
    forward: Ints  # 0 in a graph without marks, as is `backward`
    backward: Ints
    end: Ints
    levels: Ints  # batches ready before each fetch
    capacity: int = 0
    listed: bool = True  # in ge_info.db

    @property
    def numbers(self) -> Ints:
        return np.arange(1, len(self.start) + 1)

    @property
    def marked(self) -> bool:
        return bool(self.forward.any())

    def interval(self) -> Ints:
        """msprof's data_aug_bound: from one step's end to the next one's forward pass."""
        since = self.forward - np.append(self.forward[:1], self.end[:-1])
        return np.where(self.forward > 0, since, 0)


def ticks(time_ms: Floats) -> Ints:
    return np.rint(time_ms * TICKS_PER_MS).astype(np.int64)


def monotonic_us(tick: Ints) -> Floats:
    """0 stays 0: not recorded."""
    return np.where(tick > 0, (tick - BOOT_TICK) / MEGAHERTZ + MONOTONIC_US, 0.0)


def training_graph(model: int, timeline: Timeline, first_tick: int) -> Graph:
    wait, compute, communication, gap = map(
        ticks, (timeline.wait_ms, timeline.compute_ms, timeline.communication_ms, timeline.gap_ms)
    )
    end = first_tick + np.cumsum(gap + wait + compute + communication)
    backward = end - communication
    forward = backward - compute
    # Workers finish out of turn, but the queue hands over in order.
    levels = np.where(timeline.wait_ms > 1, 0, timeline.ready_batches)
    return Graph(model, forward - wait, forward, backward, end, levels, timeline.capacity)


def plain_graph(model: int, start: Ints, end: Ints, *, listed: bool = True) -> Graph:
    """A graph with only a start and an end per step."""
    unmarked = np.zeros_like(start)
    return Graph(model, start, unmarked, unmarked, end, unmarked, listed=listed)
