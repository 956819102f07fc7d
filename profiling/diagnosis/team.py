"""Devices that train in step: where they meet, who is late, and which steps are warm-up."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..analysis.ranks import Cluster, Grid, largest_row
from ..analysis.steps import (
    Part,
    added_up,
    median,
)
from ..model import Device, Floats, Ints
from . import thresholds
from .periods import find_period

INPUT: Part = ("training", "input")
COMPUTE: Part = ("training", "compute")
COMMUNICATION: Part = ("training", "communication")
IDLE: Part = ("training", "idle")
UNMEASURED: Part = ("training", "unmeasured")

_LATER_STEPS = 1000
_IN_A_STEP = ("training", "compile")


@dataclass(frozen=True, eq=False)
class Team:
    """Devices that wait for each other after every step. One device is a team of one."""

    cluster: Cluster  # without holes
    own: dict[Part, Grid] = field(repr=False)  # without hand-over, resuming and waiting for peers
    meeting: Part | None  # the part in which its devices wait for each other
    slack_ms: Grid = field(repr=False)  # how much of that part may be such waiting
    times_collectives: bool
    warm_up: int  # steps

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.cluster.devices

    @property
    def numbers(self) -> Ints:
        """Of the steps after warm-up, as are `span_ms` and `late_ms`."""
        return self.cluster.numbers[self.warm_up :]

    @cached_property
    def span_ms(self) -> Floats:
        return np.asarray(self.cluster.span_ms[:, self.warm_up :].mean(axis=0, dtype=np.float64))

    @cached_property
    def step_ms(self) -> float:
        return median(self.span_ms)

    def row_of(self, device_id: int) -> int | None:
        row = int(np.searchsorted(self.cluster.ids, device_id))
        return row if row < len(self.devices) and self.devices[row].id == device_id else None

    def running(self, part: Part) -> Grid:
        return self.own[part][:, self.warm_up :]

    @cached_property
    def late_ms(self) -> Grid:
        """How much more own work each device had than is usual in its stage."""
        work_ms = (self.running(part) for part in self.own if part != COMMUNICATION)
        late_ms = self.over_peers(added_up(work_ms, like=self.slack_ms[:, self.warm_up :]))
        if len(self.cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT:
            late_ms[:] = 0
        elif not self.warm_up:
            late_ms[:, 0] = 0  # ranks start profiling at different times
        return late_ms

    def over_peers(self, grid: Grid) -> Grid:
        if len(self.cluster.stage_rows) == 1:
            return grid - lower_median(grid)
        excess_ms = grid.copy()
        for rows in self.cluster.stage_rows.values():
            excess_ms[rows] -= lower_median(grid[rows])
        return excess_ms

    @cached_property
    def part_excess_ms(self) -> dict[Part, Grid]:
        """For each part that can make a device late, its time beyond the peers'."""
        parts = [part for part in self.own if part != COMMUNICATION and part[1] != "unmeasured"]
        return {part: self.over_peers(self.running(part)) for part in parts}

    @cached_property
    def latest(self) -> Ints:
        """In each step, the row of the device that is furthest behind."""
        return largest_row(self.late_ms)

    @cached_property
    def latest_part(self) -> Ints:
        """In each step, where that device is furthest behind: a place in `part_excess_ms`."""
        cells = self.latest * len(self.latest) + np.arange(len(self.latest))
        return largest_row([grid.take(cells) for grid in self.part_excess_ms.values()])

    def late_part(self, column: int) -> Part:
        return list(self.part_excess_ms)[int(self.latest_part[column])]

    def held_up_ms(self, row: int) -> Floats:
        """A device's time in each step after warm-up that was spent waiting for the latest."""
        behind_ms = self._latest_ms - self.late_ms[row]
        return np.asarray(np.minimum(behind_ms, self.slack_ms[row, self.warm_up :]), np.float64)

    @cached_property
    def _latest_ms(self) -> Grid:
        return np.asarray(self.late_ms.max(axis=0))


def team_of(cluster: Cluster, own_ms: dict[Part, Floats]) -> Team:
    own = {part: cluster.of(time_ms) for part, time_ms in own_ms.items()}
    own = {part: grid for part, grid in own.items() if grid.any() or part == INPUT}
    collective_ms = cluster.known("collective_ms")
    timed = COMMUNICATION in own or bool(collective_ms.any())
    meeting: Part | None = None
    slack_ms = np.zeros(cluster.rows.shape, dtype=np.float32)
    if COMMUNICATION in own:
        meeting, slack_ms = COMMUNICATION, own[COMMUNICATION]
    elif len(cluster.devices) > 1 and len(cluster.stage_rows) == 1:
        # Untimed collectives hide in idle time, or else anywhere outside the loader.
        meeting = IDLE if cluster.source.sees_accelerator and not timed else COMPUTE
        is_polled = all(device.facts.accelerator_polled for device in cluster.devices)
        if is_polled and _waits_idly(cluster, collective_ms):
            meeting, collective_ms = IDLE, collective_ms - cluster.column("compute_ms")
        if timed and meeting == COMPUTE and {COMPUTE, UNMEASURED} <= own.keys():
            # A rank without a loader is fed by a peer, so all its time is outside loaders.
            own[COMPUTE] = own[COMPUTE] + own.pop(UNMEASURED)
        if meeting in own:
            hidden_ms = np.minimum(collective_ms, own[meeting]) if timed else own[meeting]
            # The device that spent least there waited for nobody.
            slack_ms = hidden_ms - hidden_ms.min(axis=0)
            own[meeting] = own[meeting] - slack_ms
        else:
            meeting = None
    if meeting != COMMUNICATION and not timed:
        own.pop(UNMEASURED, None)
    return Team(cluster, own, meeting, slack_ms, timed, _warm_up_steps(cluster, own))


def lower_median(grid: Grid) -> Grid:
    """Per step. Of two devices it takes the faster, where a mean would hide half the lag."""
    middle = (len(grid) - 1) // 2
    if not middle:  # a partition would go through a million steps one by one
        return np.asarray(np.fmin.reduce(grid, axis=0))
    return np.asarray(np.partition(grid, middle, axis=0)[middle])


def training_ms(cluster: Cluster, own: dict[Part, Grid]) -> Floats:
    """Each step without evaluating and saving, on the device where that is longest."""
    other_ms = [grid for part, grid in own.items() if part[0] not in _IN_A_STEP]
    span_ms = cluster.span_ms - sum(other_ms) if other_ms else cluster.span_ms
    return np.asarray(span_ms.max(axis=0), dtype=np.float64)


def grown_most(own: dict[Part, Grid], count: int) -> Part:
    """The part of training that takes longest in the first steps, against the later ones."""
    growth_ms = {
        part: float(grid[:, :count].mean() - np.median(grid[:, count : count + _LATER_STEPS]))
        for part, grid in own.items()
        if part[0] in _IN_A_STEP and part[1] != "unmeasured"
    }
    return max(growth_ms, key=lambda part: growth_ms[part], default=COMPUTE)


def _waits_idly(cluster: Cluster, collective_ms: Grid) -> bool:
    """Whether polled ranks wait for each other on the host, and not in a kernel."""
    busy_ms = cluster.known("compute_ms")
    idly_ms = np.ptp((collective_ms - busy_ms).clip(0).sum(axis=1))
    least_ms = thresholds.FINDING_SHARE * cluster.span_ms.sum(axis=1).mean()
    return bool(idly_ms >= max(least_ms, thresholds.MOSTLY * np.ptp(busy_ms.sum(axis=1))))


def _warm_up_steps(cluster: Cluster, own: dict[Part, Grid]) -> int:
    if len(cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT:
        return 0
    span_ms = training_ms(cluster, own)
    most = min(thresholds.WARM_UP_MOST_STEPS, int(thresholds.WARM_UP_MOST_OF_RUN * len(span_ms)))
    later_ms = span_ms[min(most, thresholds.WARM_UP_MOST_STEPS // 2) :][:_LATER_STEPS]
    median_ms = float(np.median(later_ms))
    # Against the steps just after, too: a slow first epoch is no warm-up.
    high_ms = max(np.quantile(later_ms, 0.9), np.quantile(later_ms[:most], 0.75))
    limit_ms = max(
        thresholds.WARM_UP_OVER_MEDIAN * median_ms, thresholds.WARM_UP_OVER_P90 * high_ms
    )
    count = int(np.argmin(np.r_[span_ms[:most] > limit_ms, False]))
    excess_ms = float((span_ms[:count] - median_ms).sum())
    if not count or excess_ms < thresholds.WARM_UP_SHARE * span_ms.sum():
        return 0
    part = grown_most(own, count)
    # A loader starts within its first batches. Waiting step after step is a cold start.
    if part == INPUT and count >= thresholds.STEPS_FOR_A_VERDICT:
        return 0
    if part not in own or part[0] == "compile":
        return count
    # The first of a recurring stall is no warm-up either, unless it towers over the others.
    time_ms = own[part].max(axis=0).astype(np.float64)
    period = find_period(time_ms, median_ms, cluster.numbers)
    if period is None or period.rows[0] > 0 or period.rows[-1] < count:
        return count
    later_stalls_ms = time_ms[period.rows[period.rows >= count]]
    if len(later_stalls_ms) >= thresholds.STEPS_FOR_A_VERDICT:  # they show the pattern without it
        return 0 if excess_ms < 2 * np.median(later_stalls_ms) else count
    # Prefetching hides a part of every epoch's stall but the first.
    times = 5 if part == INPUT and period.steps >= thresholds.SHORTEST_EPOCH_STEPS else 2
    return 0 if excess_ms < times * later_stalls_ms.max() else count


def moves_in_step(team: Team) -> bool:
    """All take equally long, and one device's long step is long for the others too."""
    cluster = team.cluster
    if len(cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT:
        return team.times_collectives
    if team.meeting is None and len(cluster.stage_rows) == 1:
        return False  # there is no time in which they could have waited for each other
    span_ms = cluster.span_ms
    if cluster.source.column("tail_ms") is not None:
        span_ms = span_ms - cluster.known("tail_ms")
    span_ms = span_ms[:, max(team.warm_up, 1) :]
    totals_ms = span_ms.sum(axis=1, dtype=np.float64)
    # A pause in the last step is waited for in no later one, so one step of slack is allowed.
    slack_ms = min(float(span_ms[:, -1].max()), thresholds.FINDING_SHARE * totals_ms.mean())
    if team.times_collectives:
        slack_ms = max(slack_ms, float(np.ptp(span_ms[:, -1])) + float(np.ptp(span_ms[:, 0])))
    if np.ptp(totals_ms) > max(thresholds.SAME_TOTAL_TIME * totals_ms.mean(), slack_ms):
        return False
    if team.times_collectives and not any(
        d.facts.communication_includes_update for d in team.devices
    ):
        return True
    unshared_ms = float((span_ms.max(axis=0) - lower_median(span_ms)).sum())
    late_ms = float(team.late_ms.max(axis=0).sum())
    return bool(unshared_ms <= late_ms / 2 + thresholds.FINDING_SHARE * totals_ms.mean())
