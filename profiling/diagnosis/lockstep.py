"""Devices that train in step: each one's own work, against its peers in the same stage."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..analysis.cluster import Cluster, Grid
from ..analysis.steps import Cause
from ..model import Floats, Ints
from . import thresholds
from .series import loss_part
from .warm_up import warm_up_steps

OWN_WORK: tuple[Cause, ...] = ("input", "transfer", "compute", "idle")


@dataclass(frozen=True, eq=False)
class Lockstep:
    """A cluster without holes. The grids begin after warm-up, and hold 0 for unseen causes."""

    cluster: Cluster
    warm_up: int
    parts: dict[Cause, Grid]

    @property
    def numbers(self) -> Ints:
        return self.cluster.numbers[self.warm_up :]

    @cached_property
    def span_ms(self) -> Floats:
        return np.asarray(self.cluster.span_ms[:, self.warm_up :].mean(axis=0, dtype=np.float64))

    @cached_property
    def step_ms(self) -> float:
        return float(np.median(self.span_ms))

    @cached_property
    def own_ms(self) -> Grid:
        return np.asarray(np.sum([self.parts[c] for c in OWN_WORK if c in self.parts], axis=0))

    @cached_property
    def late_ms(self) -> Grid:
        """How much more own work each device had than is usual in its stage, in each step."""
        late_ms = self.over_peers(self.own_ms)
        if not self.warm_up:
            # Ranks start profiling at different times, so the first step tells nothing.
            late_ms[:, 0] = 0
        return late_ms

    def with_shared_input(self) -> "Lockstep":
        """As if every device had waited as long for data as the one that waited longest."""
        input_ms = self.parts["input"]
        parts = dict(self.parts)
        parts["input"] = np.broadcast_to(input_ms.max(axis=0), input_ms.shape)
        if "communication" in parts:
            parts["communication"] = (parts["communication"] - (parts["input"] - input_ms)).clip(0)
        return Lockstep(self.cluster, self.warm_up, parts)

    def over_peers(self, grid: Grid) -> Grid:
        excess_ms = grid.copy()
        for rows in self.cluster.stage_rows.values():
            excess_ms[rows] -= lower_median(grid[rows])
        return excess_ms

    def late_causes(self, rows: Ints, columns: Ints) -> list[Cause]:
        """For each device and step, the part in which it is furthest beyond its peers."""
        causes = list(self._parts_over_peers)
        excess_ms = np.array([self._parts_over_peers[cause][rows, columns] for cause in causes])
        return [causes[index] for index in excess_ms.argmax(axis=0)]

    def usual_late_cause(self, row: int) -> Cause:
        excess = self._parts_over_peers
        return max(excess, key=lambda cause: float(excess[cause][row].mean()))

    @cached_property
    def _parts_over_peers(self) -> dict[Cause, Grid]:
        return {c: self.over_peers(self.parts[c]) for c in OWN_WORK if c in self.parts}


def lower_median(grid: Grid) -> Grid:
    """Per step. Of two devices it takes the faster, where a mean would hide half the lag."""
    middle = (len(grid) - 1) // 2
    return np.asarray(np.partition(grid, middle, axis=0)[middle])


def in_lockstep(aligned: Cluster | None) -> Lockstep | None:
    """None for devices that do not wait for each other."""
    cluster = None if aligned is None else aligned.complete()
    if cluster is None or len(cluster.devices) < 2 or not len(cluster.numbers):
        return None
    if not any(cause in OWN_WORK for cause in cluster.causes) or not cluster.span_ms.any():
        return None
    warm_up = _warm_up(cluster)
    parts = {cause: _part(cluster, cause)[:, warm_up:] for cause in cluster.causes}
    if "compute" in parts and "communication" not in parts and len(cluster.stage_rows) == 1:
        # Unrecorded collectives sit in the rest of the step. The least rest waited for nobody.
        parts["compute"] = np.broadcast_to(parts["compute"].min(axis=0), parts["compute"].shape)
    lockstep = Lockstep(cluster, warm_up, parts)
    return lockstep if _waits_for_peers(lockstep) else None


def _part(cluster: Cluster, cause: Cause) -> Grid:
    return np.nan_to_num(cluster.grid(lambda d, steps: loss_part(d, steps, cause)), copy=False)


def _warm_up(cluster: Cluster) -> int:
    ends = [
        steps.numbers[count - 1]
        for device, steps in zip(cluster.devices, cluster.steps, strict=True)
        if (count := warm_up_steps(device, steps))
    ]
    return min(int((cluster.numbers <= max(ends)).sum()), len(cluster.numbers) - 1) if ends else 0


def _waits_for_peers(lockstep: Lockstep) -> bool:
    """All take equally long, and one device's long step is long for the others too."""
    if len(lockstep.cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT:
        return "communication" in lockstep.parts
    span_ms = lockstep.cluster.span_ms[:, max(lockstep.warm_up, 1) :]
    totals_ms = span_ms.sum(axis=1, dtype=np.float64)
    # The last step of an inferred series is an estimate, so one step of slack is allowed.
    slack_ms = min(lockstep.step_ms, 0.05 * totals_ms.mean())
    if np.ptp(totals_ms) > max(thresholds.SAME_TOTAL_TIME * totals_ms.mean(), slack_ms):
        return False
    unshared_ms = float((span_ms.max(axis=0) - lower_median(span_ms)).sum())
    late_ms = float(lockstep.late_ms.max(axis=0).sum())
    collectives_recorded = "communication" in lockstep.parts and not any(
        device.facts.communication_includes_update for device in lockstep.cluster.devices
    )
    return collectives_recorded or unshared_ms <= late_ms / 2 + 0.05 * totals_ms.mean()
