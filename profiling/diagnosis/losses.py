"""The second pass: a team's lost time, grouped by who is at fault, the activity and the cause."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..analysis.accelerator import idle_samples, reasons_ms
from ..analysis.ranks import Grid, largest_row
from ..analysis.steps import Activity, Cause, Part, median
from ..model import Device, Floats, Ints
from . import thresholds
from .attribute import Attribution
from .patterns import Series, Shape, describe, excess_ms
from .stragglers import straggler_rows, take_turns_at_waiting, with_shared_input
from .team import COMMUNICATION, COMPUTE, IDLE, INPUT, Team, grown_most, lower_median, training_ms


@dataclass(frozen=True, kw_only=True)
class Loss:
    activity: Activity
    cause: Cause
    shape: Shape
    lost_ms: float
    at_fault: tuple[Device, ...]  # the worst first; for uneven stages, the heaviest stage
    holds_up_others: bool = False
    lightest: tuple[Device, ...] = ()  # for uneven stages


def losses_of(team: Team, attribution: Attribution) -> Iterator[Loss]:
    """No time is in two of them. Those that are too small for a finding may be left out."""
    return (loss for loss in _losses(team, attribution) if _is_proven(loss))


def _is_proven(loss: Loss) -> bool:
    """A host that runs ahead stands still wherever it needs a result, and that loses nothing.

    So a recording of such a job proves only idle time, or without readings a wait for data.
    """
    facts = loss.at_fault[0].facts
    if (loss.activity, loss.cause) != COMPUTE or loss.shape.pattern == "warm_up":
        return True
    if facts.accelerator_polled:
        return loss.holds_up_others  # and their GPUs idle meanwhile
    return facts.accelerator_unknown_because is None


def _losses(team: Team, attribution: Attribution) -> Iterator[Loss]:
    culprits = np.empty(0, dtype=np.int64)
    added_ms = np.zeros(len(team.numbers))
    if len(team.devices) > 1 and len(team.cluster.numbers) >= thresholds.STEPS_FOR_A_VERDICT:
        if take_turns_at_waiting(team, team.cluster.of(attribution.queue_fill)):
            longest = _series(team, INPUT, team.running(INPUT).max(axis=0), 0)
            if describe(longest, longest.time_ms).pattern != "spikes":
                team = with_shared_input(team)
        culprits = straggler_rows(team)
        if len(culprits):
            added_ms += team.late_ms[culprits].max(axis=0).clip(0)
            yield from _of_stragglers(team, culprits)
        # With many devices, ordinary jitter alone makes somebody a little late in every step.
        further_ms = team.late_ms.max(axis=0) - added_ms
        further_ms = _as_far_as_the_steps_show(team, further_ms)
        further_ms[further_ms < _least_lateness_ms(team)] = 0
        yield from _of_whoever_is_late(team, further_ms)
        added_ms += further_ms

    others = np.setdiff1d(np.arange(len(team.devices)), culprits)
    if uneven := _of_uneven_stages(team):
        yield uneven
    for part in team.own:
        if part == COMMUNICATION:
            time_ms = _own_communication_ms(team, others, uneven) - added_ms
            yield from _shared(team, part, time_ms.clip(0), others)
        elif part[1] != "unmeasured" and (part[0] != "evaluation" or part[1] == "input"):
            yield from _shared(team, part, _typical_ms(team, team.own[part], others), others)
    if evaluating := _of_evaluating(team, others):
        yield evaluating
    if team.warm_up:
        yield _of_warm_up(team)


def _of_evaluating(team: Team, others: Ints) -> Loss | None:
    """It is work, so it counts only where it comes again and again and takes much of the job."""
    parts = [part for part in team.own if part[0] == "evaluation" and part[1] != "input"]
    if not parts:
        return None
    grid = np.sum([team.own[part] for part in parts], axis=0)
    time_ms = _typical_ms(team, grid, others)
    wall_ms = float(team.cluster.span_ms.sum(axis=1).mean())
    amid_training = time_ms[1:-1].any()
    if not amid_training or time_ms.sum() < thresholds.OVERHEAD_SHARE * wall_ms:
        return None
    return _loss(team, _series(team, ("evaluation", "compute"), time_ms, 0), time_ms, others)


def _series(
    team: Team, part: Part, time_ms: Floats | Grid, row: int, *, is_work: bool = False
) -> Series:
    """Of the team's last steps: as a rule, those after warm-up."""
    first = len(team.cluster.numbers) - len(time_ms)
    marks = team.cluster.source.known("epoch_start")
    assert part[1] != "unmeasured"
    return Series(
        activity=part[0],
        cause=part[1],
        time_ms=np.asarray(time_ms, dtype=np.float64),
        numbers=team.cluster.numbers[first:],
        step_ms=team.step_ms,
        wall_ms=float(team.span_ms.sum()),
        device=team.devices[row],
        epoch_starts=None if marks is None else marks[team.cluster.rows[row, first:]] > 0,
        warm_up=team.warm_up,
        has_tail=team.cluster.source.column("tail_ms") is not None,
        is_work=is_work,
    )


def _loss(team: Team, series: Series, lost_ms: Floats, rows: Ints) -> Loss:
    return Loss(
        activity=series.activity,
        cause=series.cause,
        shape=describe(series, lost_ms),
        lost_ms=float(lost_ms.sum()),
        at_fault=tuple(team.devices[row] for row in rows.tolist()),
    )


def _of_stragglers(team: Team, culprits: Ints) -> Iterator[Loss]:
    """In each step only the latest of them adds any time."""
    late_ms = team.late_ms[culprits].clip(0).astype(np.float64)
    excess_ms = {part: grid[culprits].sum(axis=1) for part, grid in team.part_excess_ms.items()}
    parts = list(excess_ms)
    which = np.argmax(list(excess_ms.values()), axis=0)
    skipped = 0 if team.warm_up else 1
    for index in dict.fromkeys(which.tolist()):
        own = np.flatnonzero(which == index)
        rows = culprits[own[np.argsort(-late_ms[own].sum(axis=1), kind="stable")]]
        added_ms = late_ms.max(axis=0)
        if len(own) < len(culprits):
            added_ms *= which[largest_row(late_ms)] == index
        series = _series(team, parts[index], added_ms[skipped:], rows[0])
        loss = _loss(team, series, series.time_ms, rows)
        # The skipped step is taken to be like the others, as the shares cover all steps.
        lost_ms = loss.lost_ms * float(team.span_ms.sum() / team.span_ms[skipped:].sum())
        yield replace(loss, lost_ms=lost_ms, holds_up_others=True)


def _as_far_as_the_steps_show(team: Team, late_ms: Floats) -> Floats:
    """A step of a few stack samples seems late by chance. True lateness also makes it longer."""
    is_sampled = team.cluster.source.column("host_ms") is not None
    if not is_sampled or (late_ms >= _least_lateness_ms(team)).mean() > thresholds.MOSTLY:
        return late_ms
    longer_ms = (team.span_ms - np.quantile(team.span_ms, 0.05)).clip(0)
    return np.asarray(np.minimum(late_ms, longer_ms))


def _least_lateness_ms(team: Team) -> Floats | float:
    """In each step. A model on the host wanders with its core's speed, on each rank by itself."""
    least_ms, source = thresholds.ROTATING_OF_STEP * team.step_ms, team.cluster.source
    if source.sees_accelerator or source.column("host_ms") is None:
        return least_ms
    own_ms = sum(team.cluster.known(name) for name in ("host_ms", "gc_ms"))
    others_ms = [grid for part, grid in team.part_excess_ms.items() if part != COMPUTE]
    outside_ms = sum(others_ms, start=team.over_peers(np.asarray(own_ms)[:, team.warm_up :]))
    at = team.latest, np.arange(len(team.numbers))
    return np.where(2 * outside_ms[at] < team.late_ms[at], thresholds.MODEL_TOLERANCE, 1) * least_ms


def _of_whoever_is_late(team: Team, added_ms: Floats) -> Iterator[Loss]:
    """Steps held up by a device that is no straggler."""
    columns = np.flatnonzero(added_ms)
    if not len(columns):
        return
    parts, which = list(team.part_excess_ms), team.latest_part[columns]
    for index in np.flatnonzero(np.bincount(which)).tolist():
        own = columns[which == index]
        activity, cause = parts[index]
        assert cause != "unmeasured"
        by_device_ms = np.bincount(team.latest[own], weights=added_ms[own])
        rotates = len(own) >= thresholds.REPEATS and by_device_ms.max() < 0.9 * by_device_ms.sum()
        rows = np.argsort(-by_device_ms, kind="stable")
        rows = rows[by_device_ms[rows] > (0 if rotates else by_device_ms.max() / 4)]
        yield Loss(
            activity=activity,
            cause=cause,
            shape=Shape(
                pattern="rotating" if rotates else "spikes",
                steps=team.numbers[own],
                affected_ms=float(added_ms[own].mean()),
            ),
            lost_ms=float(by_device_ms.sum()),
            at_fault=tuple(team.devices[row] for row in rows.tolist()),
            holds_up_others=True,
        )


def _of_uneven_stages(team: Team) -> Loss | None:
    """What even stages would save: the heaviest stage's compute over the mean of the stages."""
    stages = list(team.cluster.stage_rows.values())
    if len(stages) < 2 or COMPUTE not in team.own:
        return None
    device_ms = team.running(COMPUTE).mean(axis=1)
    stage_ms = np.array([np.quantile(device_ms[rows], 0.5, method="lower") for rows in stages])
    lost_ms = float(stage_ms.max() - stage_ms.mean()) * len(team.numbers)
    if lost_ms < thresholds.FINDING_SHARE * team.span_ms.sum():
        return None
    return Loss(
        activity="training",
        cause="compute",
        shape=Shape(
            pattern="stage_imbalance",
            steps=team.numbers,
            usual_ms=float(stage_ms.min()),
            affected_ms=float(stage_ms.max()),
        ),
        lost_ms=lost_ms,
        at_fault=tuple(team.devices[row] for row in stages[stage_ms.argmax()]),
        lightest=tuple(team.devices[row] for row in stages[stage_ms.argmin()]),
    )


def _shared(team: Team, part: Part, time_ms: Floats, others: Ints) -> Iterator[Loss]:
    """What a usual device of the team loses in this part."""
    grid, wall_ms = team.own[part], float(team.span_ms.sum())
    # An evaluation or a checkpoint costs the same during warm-up.
    if part[0] in ("training", "compile"):
        time_ms = time_ms[len(time_ms) - len(team.numbers) :]
    least_ms = thresholds.FINDING_SHARE * wall_ms
    # Saving the finished model is no loss to a job that goes on.
    if time_ms.sum() < least_ms / 2 or (part[0] == "checkpoint" and not time_ms[:-1].any()):
        return
    worst = int(grid.sum(axis=1).argmax())
    is_work = part[0] == "training" and part[1] in ("compute", "communication", "idle")
    series = _series(team, part, time_ms, worst, is_work=is_work)
    lost_ms = series.time_ms
    if part == COMPUTE:
        series, lost_ms = _lost_in_compute(team, series, others)
    elif is_work:
        lost_ms = excess_ms(series)
        is_overhead = (series.time_ms - lost_ms).sum() >= thresholds.OVERHEAD_SHARE * wall_ms
        if is_overhead or (part == IDLE and _needless_ms(series.device) >= least_ms):
            lost_ms = series.time_ms
    if lost_ms.sum() < least_ms / 2:
        return
    loss = _loss(team, series, lost_ms, np.array([worst]))
    if len(grid) == 1:
        yield loss
        return
    affected = np.isin(team.cluster.numbers, loss.shape.steps)
    own_ms = grid[:, affected].sum(axis=1)
    usual_ms = time_ms[affected[len(affected) - len(time_ms) :]].sum()
    has_it = (own_ms >= usual_ms / 2) | (part == COMMUNICATION)
    rows = np.argsort(-own_ms, kind="stable")[: int(has_it.sum()) or None]
    yield replace(loss, at_fault=tuple(team.devices[row] for row in rows.tolist()))


def _needless_ms(device: Device) -> float:
    """Idle time that goes with one line, so that less of it than usual is worth a finding."""
    time_ms = reasons_ms(idle_samples(device))
    return sum(time_ms.get(r, 0) for r in ("collecting", "emptying_cache", "detecting_anomalies"))


def _lost_in_compute(team: Team, series: Series, others: Ints) -> tuple[Series, Floats]:
    """Compute is the job's purpose, so only its excess is lost, and the loop's own chores."""
    source = team.cluster.source
    if (
        series.device.facts.unused_gpu
        and (on_cpu_ms := _model_ms(team, series, others)) is not None
    ):
        return replace(series, cause="idle"), on_cpu_ms
    if source.sees_accelerator:
        return series, excess_ms(series)
    if (recorded_ms := source.known("host_ms")) is not None:
        host_ms = _typical_ms(team, team.cluster.of(recorded_ms), others)[team.warm_up :]
        chores = replace(series, time_ms=np.minimum(host_ms, series.time_ms))
        lost_ms = excess_ms(chores)
        if (chores.time_ms - lost_ms).sum() >= thresholds.OVERHEAD_SHARE * series.wall_ms:
            return chores, chores.time_ms
        if lost_ms.sum() >= thresholds.FINDING_SHARE * series.wall_ms:
            return chores, lost_ms
        # What is left is known to be the model itself, whose speed wanders with the machine's.
        series = replace(series, step_ms=thresholds.MODEL_TOLERANCE * series.step_ms)
    # A host that runs ahead pauses whenever it needs a result. That is the accelerator at work.
    if series.device.facts.runs_ahead or _is_the_machines_pace(team, series):
        return series, np.zeros(len(series.time_ms))
    return series, excess_ms(series)


def _model_ms(team: Team, series: Series, others: Ints) -> Floats | None:
    """The model's own time, if there is enough of it for a GPU to be worth the move."""
    host_ms = _typical_ms(team, team.cluster.known("host_ms"), others)
    model_ms = (series.time_ms - host_ms[team.warm_up :]).clip(0)
    return model_ms if model_ms.sum() >= thresholds.OVERHEAD_SHARE * series.wall_ms else None


def _is_the_machines_pace(team: Team, series: Series) -> bool:
    """A slow stretch that passes, or one that slows the loading in proportion, is not the job's."""
    change = series.change
    if change is None or change.first == 0:
        return False
    if not change.lasts:
        return True
    wait_ms = team.running(INPUT).mean(axis=0) if INPUT in team.own else np.zeros(1)
    if change.ramp or wait_ms.sum() < thresholds.FINDING_SHARE * series.wall_ms:
        return False
    before_ms, after_ms = np.median(wait_ms[: change.first]), np.median(wait_ms[change.first :])
    slower = change.top_ms / max(change.base_ms, 1e-9)
    return bool(before_ms * np.sqrt(slower) < after_ms < before_ms * slower**2)


def _typical_ms(team: Team, grid: Grid, rows: Ints) -> Floats:
    """What a usual device spends, in the stage that spends most: only some stages load data."""
    if len(grid) == 1 or len(team.cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT:
        return np.asarray(grid.mean(axis=0, dtype=np.float64))
    stages = [np.intersect1d(stage, rows) for stage in team.cluster.stage_rows.values()]
    typical = [lower_median(grid[stage]) for stage in stages]
    return np.asarray(max(typical, key=lambda time_ms: time_ms.sum()), dtype=np.float64)


def _own_communication_ms(team: Team, rows: Ints, uneven: Loss | None) -> Floats:
    """Without the waiting for a heavy stage, which is that stage's loss."""
    grid = team.running(COMMUNICATION)
    if uneven is None:
        return np.asarray(grid[rows].mean(axis=0, dtype=np.float64))
    receive_ms = team.cluster.known("receive_ms")[:, team.warm_up :]
    if not receive_ms.any():  # that waiting cannot be told from exchange
        return np.zeros(len(team.numbers))
    heavy = np.isin(team.cluster.ids, [device.id for device in uneven.at_fault])
    return np.asarray((grid - receive_ms)[heavy].mean(axis=0, dtype=np.float64))


def _of_warm_up(team: Team) -> Loss:
    count, numbers = team.warm_up, team.cluster.numbers
    span_ms = training_ms(team.cluster, team.own)
    usual_ms = median(span_ms[count:])
    lost_ms = float((span_ms[:count] - usual_ms).sum())
    resume_ms = float(team.cluster.known("resume_ms")[:, :count].sum(axis=1).max())
    activity, cause = INPUT if 2 * resume_ms > lost_ms else grown_most(team.own, count)
    assert cause != "unmeasured"
    return Loss(
        activity=activity,
        cause=cause,
        shape=Shape(
            pattern="warm_up",
            steps=numbers[:count],
            from_step=int(numbers[0]),
            to_step=int(numbers[count - 1]),
            usual_ms=usual_ms,
            affected_ms=float(span_ms[:count].mean()),
        ),
        lost_ms=lost_ms,
        at_fault=team.devices,
    )
