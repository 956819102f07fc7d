"""How much of a change between two runs may be the machine's, by the recorder's gauge."""

from dataclasses import dataclass
from statistics import fmean, geometric_mean

import numpy as np

from ..analysis.estimates import Estimate
from ..analysis.workers import worker_time
from .differences import Difference
from .sides import Side

# More workers or threads slow each other down, since cores share their caches and their power.
_MOVE_THE_GAUGE = ("hardware", "loader", "threads")


@dataclass(frozen=True)
class Drift:
    core_speed: float  # B's over A's
    on_cores: float  # the share of a step that follows the cores' speed

    @property
    def speedup(self) -> float:
        """What the same job would have gained from A's cores to B's."""
        return 1 / (1 - self.on_cores + self.on_cores / self.core_speed)

    def widened(self, speedup: Estimate) -> Estimate:
        """So that the interval also holds the speed-up on equal cores."""
        if speedup.low is None or speedup.high is None:
            return speedup
        low, high = speedup.low / max(self.speedup, 1), speedup.high / min(self.speedup, 1)
        return Estimate(speedup.value, low, high)


def drift_between(before: Side, after: Side, changes: list[Difference]) -> Drift | None:
    """None without both gauges, and where the set-up's own change may have moved the gauge."""
    before_ns, after_ns = _gauge_ns(before), _gauge_ns(after)
    is_like = not any(one.kind in _MOVE_THE_GAUGE or one.name == "Python" for one in changes)
    if before_ns is None or after_ns is None or not is_like:
        return None
    return Drift(before_ns / after_ns, fmean(map(_share_on_cores, (before, after))))


def _gauge_ns(side: Side) -> float | None:
    readings_ns = [device.facts.gauge_ns for start in side.starts for device in start.run.devices]
    known_ns = list(filter(None, readings_ns))
    return geometric_mean(known_ns) if len(known_ns) == len(readings_ns) else None


def _share_on_cores(side: Side) -> float:
    """The process's own work, and its wait for workers as far as they run."""
    device = side.device or side.run.device(side.diagnosis.worst_device)
    share = device.facts.process_cores or 0.0
    workers = worker_time(device, None) if device.facts.uses_worker_processes else None
    if workers is not None and workers.running and side.wait_ms is not None:
        wait_share = float(np.nansum(side.wait_ms) / side.step_ms.sum())
        share += wait_share * workers.running / (workers.running + workers.blocked)
    # A thread that waits for a GPU spins.
    busy_share = side.diagnosis.timings[device.id].accelerator_busy_share or 0.0
    return min(share, 1 - busy_share)
