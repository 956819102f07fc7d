"""One device's headline figures, over all its steps or a range of them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..model import Device, Flags, Floats, column
from .accelerator import accelerator_ms
from .steps import (
    ACTIVITIES,
    CAUSES,
    Activity,
    BudgetPart,
    StepRange,
    Steps,
    main_steps,
    rows_between,
    steps_by_model,
    timed_steps,
)

Budget = dict[BudgetPart, float | None]

_QUANTILES = np.array([0.5, 0.95, 0.99, 1])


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

    iterations: int = 0
    wall_ms: float | None = None
    mean_step_ms: float | None = None
    wait_share: float | None = None
    exposed_wait_share: float | None = None
    budget: Budget = field(default_factory=lambda: dict.fromkeys((*CAUSES, "unmeasured")))
    sees_accelerator: bool = False
    accelerator_busy_share: float | None = None
    samples: int | None = None  # trained on
    samples_per_second: float | None = None  # of wall time
    tokens_per_second: float | None = None  # without the padding
    padding_share: float | None = None
    activities: dict[Activity, float | None] = field(
        default_factory=lambda: dict.fromkeys(ACTIVITIES)
    )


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
    if not models:
        return Timing()
    is_main = [main is not None and steps.model == main.model for steps in models]
    whole = models[0] if len(models) == 1 else Steps(None, pd.concat([s.table for s in models]))
    return timings(whole, np.repeat(is_main, [len(steps) for steps in models]))[0]


def timings(steps: Steps, is_main: Flags, counted: Flags | None = None) -> list[Timing]:
    """One for each device of a long table, over all of its rows or those that are `counted`."""
    if not len(steps):
        return []

    def total(values: Floats | Flags) -> Floats:
        own = values if counted is None else values * counted
        return np.add.reduceat(own, steps.firsts, dtype=np.float64)

    def ratio(part: Floats, whole: Floats, seen: Flags | bool = True) -> list[float | None]:
        values = np.divide(part, whole, out=np.full(len(whole), np.nan), where=(whole > 0) & seen)
        return [None if value != value else value for value in values.tolist()]

    def per_ms_where_known(name: str) -> list[float | None]:
        """Steps whose value is unknown stay out of both sums, so a cut file dilutes nothing."""
        values = steps.column(name)
        if values is None:
            return [None] * len(wall_ms)
        known = ~np.isnan(values)
        if known.all():
            return ratio(total(values), wall_ms)
        return ratio(total(np.where(known, values, 0.0)), total(steps.span_ms * known))

    wall_ms = total(steps.span_ms)
    counts = np.diff(steps.firsts, append=len(steps)) * 1.0 if counted is None else total(counted)
    part_ms = {part: total(time_ms) for part, time_ms in steps.activity_parts.items()}

    def share(name: Activity | BudgetPart, seen: Flags | bool) -> list[float | None]:
        own_ms = sum((ms for part, ms in part_ms.items() if name in part), start=0 * wall_ms)
        return [None if s is None else round(s, 12) for s in ratio(own_ms, wall_ms, seen)]

    budgets: dict[BudgetPart, list[float | None]] = {
        cause: share(cause, steps.sees.get(cause, False)) for cause in CAUSES
    }
    budgets["unmeasured"] = share("unmeasured", True)
    evaluates = steps.recorded("evaluation_ms") | steps.recorded("evaluation_wait_ms")
    saves = steps.recorded("checkpoint_ms")
    told_apart = {"training": evaluates | saves, "evaluation": evaluates, "checkpoint": saves}
    told_apart["compile"] = steps.recorded("compile_ms")
    activities = {name: share(name, told_apart[name]) for name in ACTIVITIES}
    if is_main.all():
        step_ms = ratio(total(steps.duration_ms), counts)
    else:
        step_ms = ratio(total(steps.duration_ms * is_main), total(is_main))
    waits, exposed, per_ms = map(per_ms_where_known, ("wait_ms", "exposed_wait_ms", "samples"))
    known_samples = steps.known("samples")
    samples = 0 * wall_ms if known_samples is None else total(known_samples)
    tokens, padded = map(per_ms_where_known, ("tokens", "padded_tokens"))
    seen = steps.recorded("compute_ms").tolist()
    busy: list[float | None] = [None] * len(wall_ms)
    if steps.column("idle_ms") is not None:
        busy_ms, idle_ms = accelerator_ms(steps)
        busy = ratio(total(busy_ms), total(busy_ms + idle_ms))
    return [
        Timing(
            iterations=int(counts[at]),
            wall_ms=float(wall_ms[at]) if counts[at] else None,
            mean_step_ms=step_ms[at],
            wait_share=_at_most_all(waits[at]),
            exposed_wait_share=_at_most_all(exposed[at]),
            budget={name: shares[at] for name, shares in budgets.items()},
            sees_accelerator=seen[at],
            accelerator_busy_share=busy[at],
            samples=None if per_ms[at] is None else round(samples[at]),
            samples_per_second=None if (rate := per_ms[at]) is None else 1000 * rate,
            tokens_per_second=None if (real := tokens[at]) is None else 1000 * real,
            padding_share=1 - real / all_ if real is not None and (all_ := padded[at]) else None,
            activities={name: shares[at] for name, shares in activities.items()},
        )
        for at in range(len(wall_ms))
    ]


def _at_most_all(share: float | None) -> float | None:
    return None if share is None else min(share, 1.0)


def latency(times_ms: Floats | None) -> Latency | None:
    known = _without_unknown(times_ms)
    if known is None:
        return None
    # As `np.percentile` does, in a fifth of its time.
    ordered, last = np.sort(known), len(known) - 1
    rows, parts = np.divmod(last * _QUANTILES, 1)
    low_ms, high_ms = (ordered[np.minimum(rows.astype(int) + on, last)] for on in (0, 1))
    quantiles_ms = (low_ms + (high_ms - low_ms) * parts).tolist()
    return Latency(len(known), float(known.mean()), *quantiles_ms)


def queue_counts(levels: Floats | None, capacities: Floats | None = None) -> QueueCounts | None:
    """Empty is a level of 0. Full is a level that reaches its own row's capacity."""
    known, sizes = _without_unknown(levels), _without_unknown(capacities)
    if levels is None or known is None:
        return None
    return QueueCounts(
        batches=len(known),
        capacity=None if sizes is None else int(sizes.max()),
        empty=int(np.count_nonzero(known == 0)),
        full=None if capacities is None else int(np.count_nonzero(levels >= capacities)),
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
    if "iteration" in batches:
        return rows_between(batches, "iteration", step_range)
    if fetches is None or len(fetches) != len(batches) or fetches["iteration"].hasnans:
        return rows_between(batches.assign(iteration=batches["batch"]), "iteration", step_range)
    batches = batches.assign(iteration=fetches["iteration"].set_axis(batches.index))
    if model is not None and (models := column(fetches, "model")) is not None:
        batches = batches[models == model]
    return rows_between(batches, "iteration", step_range)


def _without_unknown(values: Floats | None) -> Floats | None:
    if values is None:
        return None
    unknown = np.isnan(values)
    known = values[~unknown] if unknown.any() else values
    return known if len(known) else None
