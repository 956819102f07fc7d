"""One device's headline figures, over all its steps or a range of them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ..model import Device, Floats, column
from .steps import (
    CAUSES,
    Cause,
    StepRange,
    Steps,
    main_steps,
    rows_between,
    steps_by_model,
    timed_steps,
)

BudgetPart = Cause | Literal["unmeasured"]
Budget = dict[BudgetPart, float | None]


@dataclass(frozen=True)
class Latency:
    count: int
    mean_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float


@dataclass(frozen=True)
class QueueCounts:
    batches: int
    capacity: int | None
    empty: int
    full: int | None
    mean_level: float

    @property
    def partial(self) -> int | None:
        return None if self.full is None else max(self.batches - self.empty - self.full, 0)


@dataclass(frozen=True)
class Timing:
    """Where the wall time of some steps went."""

    iterations: int
    wall_ms: float | None
    mean_step_ms: float | None
    wait_share: float | None
    exposed_wait_share: float | None
    budget: Budget
    sees_accelerator: bool


@dataclass(frozen=True)
class DeviceFigures:
    timing: Timing
    get_next: Latency | None
    get_next_queue: QueueCounts | None
    device_queue: QueueCounts | None


def device_figures(
    device: Device, model: int | None = None, step_range: StepRange | None = None
) -> DeviceFigures:
    """The figures of one model, or of all of them."""
    if model is None:
        models, main = timed_steps(device), main_steps(device)
    else:
        models = [steps for steps in steps_by_model(device) if steps.model == model][:1]
        main = models[0]
    fetches = fetches_of(device, model, step_range)
    return DeviceFigures(
        timing([steps.between(step_range) for steps in models], main and main.between(step_range)),
        latency(column(fetches, "wait_ms")),
        queue_counts(column(fetches, "queue_level")),
        device_queue_counts(batches_of(device, model, step_range)),
    )


def timing(models: list[Steps], main: Steps | None) -> Timing:
    """Shares over all the models' wall time; the step time is the main model's."""
    models = [steps for steps in models if len(steps)]
    wall_ms = sum(steps.wall_ms for steps in models)
    return Timing(
        iterations=sum(len(steps) for steps in models),
        wall_ms=wall_ms if models else None,
        mean_step_ms=float(main.duration_ms.mean()) if main else None,
        wait_share=_share_where_known(models, "wait_ms"),
        exposed_wait_share=_share_where_known(models, "exposed_wait_ms"),
        budget=_budget(models, wall_ms),
        sees_accelerator=any(steps.sees_accelerator for steps in models),
    )


def latency(times_ms: Floats | None) -> Latency | None:
    known = _without_unknown(times_ms)
    if known is None:
        return None
    p50_ms, p95_ms, p99_ms = np.percentile(known, [50, 95, 99]).tolist()
    return Latency(len(known), float(known.mean()), p50_ms, p95_ms, p99_ms, float(known.max()))


def queue_counts(levels: Floats | None, capacities: Floats | None = None) -> QueueCounts | None:
    """Empty is a level of 0. Full is a level that reaches its own row's capacity."""
    known, sizes = _without_unknown(levels), _without_unknown(capacities)
    if levels is None or known is None:
        return None
    return QueueCounts(
        batches=len(known),
        capacity=None if sizes is None else int(sizes.max()),
        empty=int((known == 0).sum()),
        full=None if capacities is None else int((levels >= capacities).sum()),
        mean_level=float(known.mean()),
    )


def device_queue_counts(batches: pd.DataFrame | None) -> QueueCounts | None:
    return queue_counts(column(batches, "level"), column(batches, "capacity"))


def fetches_of(
    device: Device, model: int | None, step_range: StepRange | None
) -> pd.DataFrame | None:
    fetches = device.fetches
    if fetches is None:
        return None
    if model is not None and (models := column(fetches, "model")) is not None:
        fetches = fetches[models == model]
    return rows_between(fetches, "iteration", step_range)


def batches_of(
    device: Device, model: int | None, step_range: StepRange | None
) -> pd.DataFrame | None:
    """With an `iteration` column: the step that took the batch where known, else its number."""
    batches, fetches = device.batches, device.fetches
    if batches is None:
        return None
    if fetches is None or len(fetches) != len(batches) or fetches["iteration"].hasnans:
        return rows_between(batches.assign(iteration=batches["batch"]), "iteration", step_range)
    batches = batches.assign(iteration=fetches["iteration"].to_numpy())
    if model is not None and (models := column(fetches, "model")) is not None:
        batches = batches[models == model]
    return rows_between(batches, "iteration", step_range)


def _without_unknown(values: Floats | None) -> Floats | None:
    if values is None:
        return None
    unknown = np.isnan(values)
    known = values[~unknown] if unknown.any() else values
    return known if len(known) else None


def _share_where_known(models: list[Steps], name: str) -> float | None:
    """Steps whose value is unknown stay out of both sums, so a cut file dilutes nothing."""
    total_ms = wall_ms = 0.0
    for steps in models:
        if (values := steps.column(name)) is not None:
            known = ~np.isnan(values)
            total_ms += float(values.sum(where=known))
            wall_ms += float(steps.span_ms.sum(where=known))
    return min(total_ms / wall_ms, 1.0) if wall_ms > 0 else None


def _budget(models: list[Steps], wall_ms: float) -> Budget:
    budget: Budget = dict.fromkeys((*CAUSES, "unmeasured"))
    if wall_ms <= 0:
        return budget
    for cause in CAUSES:
        sums_ms = [float(steps.parts[cause].sum()) for steps in models if cause in steps.parts]
        budget[cause] = round(sum(sums_ms) / wall_ms, 12) if sums_ms else None
    rest = 1.0 - sum(share or 0.0 for share in budget.values())
    budget["unmeasured"] = rest if rest > 1e-9 else 0.0
    return budget
