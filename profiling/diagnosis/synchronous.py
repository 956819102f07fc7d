"""The losses of a synchronous job: what single devices add to a step, and what all share."""

import numpy as np

from ..analysis.steps import Cause, timed_steps
from ..model import Floats, Ints
from . import thresholds
from .lockstep import Lockstep, lower_median
from .losses import Loss
from .patterns import find_shapes
from .series import make_series
from .shortfall import all_loaders_fall_short
from .stragglers import (
    Blame,
    blame_rotation,
    blame_stages,
    blame_stragglers,
    straggler_rows,
)
from .warm_up import warm_up_shape


def synchronous_losses(lockstep: Lockstep, devices_slowed: int) -> list[Loss]:
    cluster = lockstep.cluster
    culprits = np.empty(0, dtype=np.int64)
    holding: list[Blame] = []
    added_ms = np.zeros(len(lockstep.numbers))
    if len(cluster.numbers) >= thresholds.STEPS_FOR_A_VERDICT:
        if all_loaders_fall_short(lockstep):
            lockstep = lockstep.with_shared_input()
        culprits = straggler_rows(lockstep)
        holding, added_ms = blame_stragglers(lockstep, culprits)
        rotating, rotating_ms = blame_rotation(lockstep, added_ms)
        holding, added_ms = holding + rotating, added_ms + rotating_ms

    others = np.setdiff1d(np.arange(len(cluster.devices)), culprits)
    uneven = blame_stages(lockstep)
    shared = [uneven] if uneven else []
    for cause in lockstep.parts:
        if cause == "communication":
            time_ms = _own_communication_ms(lockstep, others, added_ms, uneven)
        else:
            time_ms = _typical_ms(lockstep, cause, others)
        shared += _blame_shared(lockstep, cause, time_ms)
    if lockstep.warm_up:
        row = int(cluster.span_ms[:, : lockstep.warm_up].sum(axis=1).argmax())
        cause, shape = warm_up_shape(cluster.steps[row], lockstep.warm_up)
        shared.append(Blame(cause, shape, np.arange(len(cluster.devices))))

    other_models_ms = sum(s.wall_ms for s in timed_steps(cluster.devices[0]))
    other_models_ms -= cluster.steps[0].wall_ms
    running_ms = float(lockstep.span_ms.sum()) + other_models_ms
    wall_ms = running_ms + float(cluster.span_ms[:, : lockstep.warm_up].sum(axis=1).max())
    return [
        Loss(
            cause=blame.cause,
            shape=blame.shape,
            devices=tuple(cluster.devices[row] for row in blame.rows),
            model=cluster.steps[blame.rows[0]].model,
            step_count=len(lockstep.numbers),
            cost_share=blame.shape.lost_ms / wall_ms,
            running_share=blame.shape.lost_ms
            / (wall_ms if blame.shape.pattern == "warm_up" else running_ms),
            devices_slowed=devices_slowed,
            holds_up_others=holds_up_others,
            lightest=tuple(
                cluster.devices[row]
                for row in (() if blame.lightest_rows is None else blame.lightest_rows)
            ),
        )
        for blames, holds_up_others in ((holding, True), (shared, False))
        for blame in blames
    ]


def _typical_ms(lockstep: Lockstep, cause: Cause, rows: Ints) -> Floats:
    """What a usual device spends, in the stage that spends most: only some stages load data."""
    grid = lockstep.parts[cause]
    if len(lockstep.cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT:
        return np.asarray(grid.mean(axis=0, dtype=np.float64))
    stages = [np.intersect1d(stage, rows) for stage in lockstep.cluster.stage_rows.values()]
    typical = [lower_median(grid[stage]) for stage in stages]
    return np.asarray(max(typical, key=lambda time_ms: time_ms.sum()), dtype=np.float64)


def _own_communication_ms(
    lockstep: Lockstep, rows: Ints, added_ms: Floats, uneven: Blame | None
) -> Floats:
    """Communication less the waiting in it that another finding already counts."""
    grid = lockstep.parts["communication"]
    if uneven is None:
        return np.asarray((grid[rows].mean(axis=0) - added_ms).clip(0))
    receive_ms = lockstep.cluster.grid(lambda _, steps: steps.column("receive_ms"))
    receive_ms = np.nan_to_num(receive_ms[:, lockstep.warm_up :])
    if not receive_ms.any():
        # Waiting for the heavy stage cannot be told from exchange.
        return np.zeros(len(added_ms))
    return np.asarray(((grid - receive_ms)[uneven.rows].mean(axis=0) - added_ms).clip(0))


def _blame_shared(lockstep: Lockstep, cause: Cause, time_ms: Floats) -> list[Blame]:
    cluster, grid = lockstep.cluster, lockstep.parts[cause]
    row = int(grid.sum(axis=1).argmax())
    series = make_series(
        cause, time_ms, lockstep.span_ms, lockstep.numbers, cluster.devices[row], cluster.steps[row]
    )
    blames = []
    for shape in find_shapes(series):
        affected = np.isin(lockstep.numbers, shape.steps)
        has_it = grid[:, affected].sum(axis=1) >= time_ms[affected].sum() / 2
        everyone = cause == "communication" or not has_it.any()
        blames.append(Blame(cause, shape, np.flatnonzero(has_it | everyone)))
    return blames
