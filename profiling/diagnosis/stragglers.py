"""Who holds a synchronous job up: the same devices, another in each step, or a heavy stage."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc

from ..analysis.steps import Cause
from ..model import Floats, Ints
from . import thresholds
from .lockstep import Lockstep
from .losses import Shape
from .patterns import find_shapes
from .series import make_series


@dataclass(frozen=True)
class Blame:
    cause: Cause
    shape: Shape
    rows: Ints  # of the devices at fault
    lightest_rows: Ints | None = None


def straggler_rows(lockstep: Lockstep) -> Ints:
    """Devices whose own work exceeds their stage's, and more often than chance would have it."""
    margin_ms = thresholds.STRAGGLER_OF_STEP * float(lockstep.span_ms.mean())
    mean_late_ms = lockstep.late_ms.mean(axis=1)
    found = []
    for rows in lockstep.cluster.stage_rows.values():
        usual_ms = np.quantile(mean_late_ms[rows], 0.5, method="lower")
        suspect = mean_late_ms[rows] - usual_ms >= margin_ms
        if not suspect.any():
            continue
        peers_ms = np.sort(lockstep.late_ms[rows[~suspect]], axis=None)
        for row in rows[suspect]:
            # Only lags like this device's count: jitter must not drown a few long pauses.
            late_ms = lockstep.late_ms[row].clip(0)
            least_ms = max(margin_ms, float(late_ms @ late_ms / late_ms.sum()) / 2)
            count = int((late_ms > least_ms).sum())
            peers_count = len(peers_ms) - int(np.searchsorted(peers_ms, least_ms, side="right"))
            chance = bdtrc(count - 1, count + peers_count, 1 / (int((~suspect).sum()) + 1))
            alone = peers_count == 0 and count >= thresholds.REPEATS_FOR_A_PERIOD
            if alone or chance * len(rows) < thresholds.STRAGGLER_CHANCE:
                found.append(row)
    return np.array(found, dtype=np.int64)


def blame_stragglers(lockstep: Lockstep, rows: Ints) -> tuple[list[Blame], Floats]:
    """Their findings, and the time that they add to each step. Only the latest adds any."""
    if not len(rows):
        return [], np.zeros(len(lockstep.numbers))
    late_ms = lockstep.late_ms[rows].clip(0).astype(np.float64)
    added_ms = late_ms.max(axis=0)
    causes = np.array([lockstep.usual_late_cause(row) for row in rows])
    latest_cause = causes[late_ms.argmax(axis=0)]
    skip = 0 if lockstep.warm_up else 1
    blames = []
    for cause in dict.fromkeys(causes.tolist()):
        worst = rows[np.where(causes == cause, late_ms.sum(axis=1), -1).argmax()]
        series = make_series(
            cause,
            np.where(latest_cause == cause, added_ms, 0.0)[skip:],
            lockstep.span_ms[skip:],
            lockstep.numbers[skip:],
            lockstep.cluster.devices[worst],
            lockstep.cluster.steps[worst],
        )
        for shape in find_shapes(replace(series, all_lost=True, after_warm_up=not skip)):
            # The skipped step is taken to be like the others, as the shares cover all steps.
            lost_ms = shape.lost_ms * float(lockstep.span_ms.sum()) / series.wall_ms
            blames.append(Blame(cause, replace(shape, lost_ms=lost_ms), rows[causes == cause]))
    return blames, added_ms


def blame_rotation(lockstep: Lockstep, explained_ms: Floats) -> tuple[list[Blame], Floats]:
    """Steps held up by a device that is no straggler, and the time that adds to each."""
    added_ms = lockstep.late_ms.max(axis=0) - explained_ms
    # With many devices, ordinary jitter alone makes somebody a little late in every step.
    added_ms[added_ms < thresholds.ROTATING_OF_STEP * lockstep.step_ms] = 0
    columns = np.flatnonzero(added_ms)
    latest = lockstep.late_ms[:, columns].argmax(axis=0)
    positions: dict[Cause, list[int]] = defaultdict(list)
    for position, cause in enumerate(lockstep.late_causes(latest, columns)):
        positions[cause].append(position)

    blames = []
    for cause, own in positions.items():
        lost_ms = added_ms[columns[own]]
        by_device_ms = np.bincount(latest[own], weights=lost_ms)
        rotates = (
            len(own) >= thresholds.REPEATS_FOR_A_PERIOD and by_device_ms.max() < 0.9 * lost_ms.sum()
        )
        shape = Shape(
            pattern="rotating" if rotates else "spikes",
            lost_ms=float(lost_ms.sum()),
            steps=lockstep.numbers[columns[own]],
            affected_ms=float(lost_ms.mean()),
        )
        least_ms = 0 if rotates else by_device_ms.max() / 4
        blames.append(Blame(cause, shape, np.flatnonzero(by_device_ms > least_ms)))
    return blames, added_ms


def blame_stages(lockstep: Lockstep) -> Blame | None:
    """What even stages would save: the heaviest stage's compute over the mean of the stages."""
    stages = list(lockstep.cluster.stage_rows.values())
    if len(stages) < 2 or "compute" not in lockstep.parts:
        return None
    device_ms = lockstep.parts["compute"].mean(axis=1)
    stage_ms = np.array([np.quantile(device_ms[rows], 0.5, method="lower") for rows in stages])
    lost_ms = float(stage_ms.max() - stage_ms.mean()) * len(lockstep.numbers)
    if lost_ms < thresholds.FINDING_SHARE * lockstep.span_ms.sum():
        return None
    shape = Shape(
        pattern="stage_imbalance",
        lost_ms=lost_ms,
        steps=lockstep.numbers,
        usual_ms=float(stage_ms.min()),
        affected_ms=float(stage_ms.max()),
    )
    return Blame("compute", shape, stages[stage_ms.argmax()], stages[stage_ms.argmin()])
