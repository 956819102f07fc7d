"""A job's device-hours along the calendar: each start's, and what its failures cost."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Self

from .reasons import IN_TRAINING, LOSSES, Reason
from .rows import ReviewRow

HOUR_S = 3600
# A later start is somebody coming back to the job, whose devices have long been given up.
_LATEST_RESTART_S = 24 * HOUR_S
# A job that never saves has nothing to resume, so only a prompt retry is its restart.
_LATEST_RETRY_S = 300
_CLOCK_SKEW_S = 2


@dataclass(frozen=True)
class Hours:
    """Device-hours by reason."""

    by_reason: Mapping[Reason, float] = field(default_factory=dict)

    @classmethod
    def total(cls, parts: Iterable["Hours"]) -> Self:
        sums: dict[Reason, float] = defaultdict(float)
        for part in parts:
            for reason, hours in part.by_reason.items():
                sums[reason] += hours
        return cls(dict(sums))

    def of(self, *reasons: Reason) -> float:
        return sum(self.by_reason.get(reason, 0.0) for reason in reasons)

    @property
    def used(self) -> float:
        return sum(self.by_reason.values())

    @property
    def lost(self) -> float:
        return self.of(*LOSSES)

    @property
    def goodput(self) -> float | None:
        return self.of("trained") / self.used if self.used else None


@dataclass(frozen=True)
class Stretch:
    """A span of a run, over which its reasons are taken to lie evenly."""

    row: ReviewRow
    from_unix_s: float
    seconds: Mapping[Reason, float]

    @property
    def to_unix_s(self) -> float:
        return self.from_unix_s + sum(self.seconds.values())

    def hours_between(self, from_unix_s: float, to_unix_s: float) -> Hours:
        inside_s = min(to_unix_s, self.to_unix_s) - max(from_unix_s, self.from_unix_s)
        if inside_s <= 0:
            return Hours()
        scale = inside_s / (self.to_unix_s - self.from_unix_s) * self.row.devices / HOUR_S
        return Hours({reason: time_s * scale for reason, time_s in self.seconds.items()})


@dataclass(frozen=True)
class Restart:
    failed: ReviewRow
    gap_s: float


def restarts_of(rows: Sequence[ReviewRow]) -> list[Restart]:
    """`rows` are one job's, the oldest first. Starts that overlap restart none of each other."""
    latest_s = _LATEST_RESTART_S if any(row.saves for row in rows) else _LATEST_RETRY_S
    restarts: list[Restart] = []
    waiting: list[ReviewRow] = []
    for row in (row for row in rows if row.is_recording):
        gaps_s = {own.run: row.unix_s - own.unix_s - own.length_s for own in waiting}
        waiting = [own for own in waiting if gaps_s[own.run] <= latest_s]
        if ended := [own for own in waiting if gaps_s[own.run] > -_CLOCK_SKEW_S]:
            failed = min(ended, key=lambda own: (own.command != row.command, gaps_s[own.run]))
            restarts.append(Restart(failed, max(gaps_s[failed.run], 0.0)))
            waiting.remove(failed)
        if row.is_cut_short:
            waiting.append(row)
    return restarts


def stretches_of(rows: Sequence[ReviewRow], restarts: Sequence[Restart]) -> list[Stretch]:
    restart_by_run = {restart.failed.run: restart for restart in restarts}
    is_seen_saving = any(row.saves for row in rows)
    stretches = []
    for row in rows:
        if row.is_recording:
            moment_s = row.unix_s
            for seconds in _life(row, restart_by_run.get(row.run), is_seen_saving):
                stretches.append(Stretch(row, moment_s, seconds))
                moment_s = stretches[-1].to_unix_s
        elif row.run_hours and row.length_s:
            stretches.append(_stated_run(row, row.run_hours * HOUR_S))
    return [stretch for stretch in stretches if stretch.to_unix_s > stretch.from_unix_s]


def _life(
    row: ReviewRow, restart: Restart | None, is_seen_saving: bool
) -> Iterator[dict[Reason, float]]:
    steps = dict(row.seconds)
    start_up_s, shut_down_s = steps.pop("start_up", 0.0), steps.pop("shut_down", 0.0)
    hung_s = steps.pop("hung", 0.0)
    training_s = sum(steps.get(reason, 0.0) for reason in IN_TRAINING)
    redone_s = 0.0
    if restart is not None and is_seen_saving and training_s:
        redone_s = training_s if row.saves is None else min(row.saves.unsaved_s, training_s)
        for reason in steps.keys() & IN_TRAINING:
            steps[reason] *= 1 - redone_s / training_s
    yield {"start_up": start_up_s}
    yield steps
    yield {"redone": redone_s}
    if restart is None:
        yield {"hung": hung_s, "shut_down": shut_down_s}
    else:  # what follows its last step is the failure itself, such as a hang
        yield {"between_starts": hung_s + shut_down_s + restart.gap_s}


def _stated_run(row: ReviewRow, length_s: float) -> Stretch:
    """The profile stands for a run that begins at its date, unless that would end in the future."""
    seconds = {reason: time_s * length_s / row.length_s for reason, time_s in row.seconds.items()}
    return Stretch(row, min(row.unix_s, time.time() - length_s), seconds)


def midnight_unix_s(day: date) -> float:
    """At the beginning of that day, in this machine's zone."""
    return datetime(day.year, day.month, day.day).timestamp()


def hours_by_week(
    stretches: Iterable[Stretch], from_unix_s: float, to_unix_s: float
) -> dict[date, Hours]:
    """By each week's Monday, in order."""
    weeks: dict[date, list[Hours]] = defaultdict(list)
    for stretch in stretches:
        moment_s, end_s = max(stretch.from_unix_s, from_unix_s), min(stretch.to_unix_s, to_unix_s)
        while moment_s < end_s:
            day = date.fromtimestamp(moment_s)
            monday = day - timedelta(days=day.weekday())
            next_s = min(midnight_unix_s(monday + timedelta(days=7)), end_s)
            weeks[monday].append(stretch.hours_between(moment_s, next_s))
            moment_s = next_s
    return {monday: Hours.total(weeks[monday]) for monday in sorted(weeks)}
