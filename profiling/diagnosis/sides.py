"""One side of a comparison: a run's or a device's steps, with warm-up left out."""

from dataclasses import dataclass

import numpy as np

from ..analysis.figures import batches_of
from ..analysis.steps import Cause, main_steps
from ..errors import ProfileError
from ..model import Flags, Floats, Run, column
from . import thresholds
from .diagnose import Diagnosis
from .findings import Finding
from .lockstep import Lockstep
from .names import device_names
from .warm_up import warm_up_steps


@dataclass(frozen=True, kw_only=True, eq=False)
class Side:
    name: str
    step_ms: Floats
    stalls: list[Flags]  # the steps of each rare stall that comes back at a period
    parts_ms: dict[Cause, Floats]
    sees_accelerator: bool
    wait_ms: Floats | None
    is_empty: Floats | None  # per batch, 1 or 0
    is_full: Floats | None
    findings: tuple[Finding, ...]
    samples_per_step: float | None


def side_of(run: Run, diagnosis: Diagnosis, device_id: int | None = None) -> Side:
    """Without a device, the waits and the queue are the worst device's."""
    device = run.device(diagnosis.worst_device if device_id is None else device_id)
    steps = main_steps(device)
    if steps is None or steps.wall_ms <= 0:
        raise ProfileError(f"{run.name}: {device_names([device])} has no steps to compare.")
    lockstep = diagnosis.lockstep
    if lockstep is not None and device in lockstep.cluster.devices:
        rows = np.flatnonzero(np.isin(steps.numbers, lockstep.numbers))
    else:
        lockstep, rows = None, np.arange(warm_up_steps(device, steps), len(steps))
    parts_ms = {cause: part[rows] for cause, part in steps.parts.items()}
    if lockstep is not None and device_id is None and len(lockstep.cluster.stage_rows) == 1:
        parts_ms = _critical_path(lockstep)

    numbers = steps.numbers[rows]
    batches = batches_of(device, steps.model, (int(numbers.min()), int(numbers.max())))
    level, capacity = column(batches, "level"), column(batches, "capacity")
    known = None if level is None else ~np.isnan(level)
    felt = [f for f in diagnosis.losses if lockstep is not None or f.concerns(device.id)]
    return Side(
        name=run.name if device_id is None else f"{run.name}, {device_names([device])}",
        step_ms=steps.span_ms[rows],
        stalls=[
            np.isin(numbers, finding.steps)
            for finding in felt
            if finding.model == steps.model
            and (finding.period or 0) >= thresholds.SHORTEST_EPOCH_STEPS
        ],
        parts_ms=parts_ms,
        sees_accelerator=steps.sees_accelerator,
        wait_ms=None if steps.wait_ms is None else steps.wait_ms[rows],
        is_empty=None if level is None else (level == 0)[known].astype(np.float64),
        is_full=(
            None
            if level is None or capacity is None
            else (level >= capacity)[known].astype(np.float64)
        ),
        findings=tuple(f for f in diagnosis.losses if device_id is None or f.concerns(device_id)),
        samples_per_step=run.notes.samples_per_step,
    )


def _critical_path(lockstep: Lockstep) -> dict[Cause, Floats]:
    """Each step as its latest device spent it, so that waiting for a straggler has its cause."""
    latest, columns = lockstep.own_ms.argmax(axis=0), np.arange(len(lockstep.numbers))
    return {
        cause: np.nan_to_num(
            lockstep.cluster.part(cause)[:, lockstep.warm_up :][latest, columns]
        ).astype(np.float64)
        for cause in lockstep.cluster.causes
    }
