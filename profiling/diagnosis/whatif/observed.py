"""A stretch of steps, split into the stalls that a loader setting can cure and the rest."""

from dataclasses import dataclass, replace

import numpy as np

from ...analysis.steps import Steps, main_steps
from ...errors import ProfileError
from ...model import Device, Flags, Floats, column

# Taking a ready batch from a worker process. A wait only counts as a stall well above it.
HAND_OVER_MS = 1.5
STALL_OVER_HAND_OVERS = 3
# MindSpore's pipeline runs in the training process, and its waits are whole milliseconds.
_IN_PROCESS_STALL_MS = 1.0
_WARM_UP_OVER_MEDIAN = 3
_FEWEST_STEPS_TO_TRIM = 10
MOST_BATCHES = 1200


@dataclass(frozen=True, eq=False)
class Observed:
    """One rank, batch by batch: a stall, then everything else until the next get-next."""

    rows: slice  # of the device's main steps
    step_of_batch: np.ndarray  # position in `rows`
    wait_ms: Floats
    stall_ms: Floats
    rest_ms: Floats
    hidden_ms: Floats  # the part of the stall in which the accelerator still had work

    @property
    def steps(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def step_ms(self) -> float:
        return float(self.stall_ms.sum() + self.rest_ms.sum()) / self.steps

    def stalling_only(self, stall_ms: Floats) -> "Observed":
        """The same batches, with less of their time put down to stalls."""
        return replace(
            self,
            stall_ms=stall_ms,
            rest_ms=self.rest_ms + self.stall_ms - stall_ms,
            hidden_ms=np.minimum(self.hidden_ms, stall_ms),
        )

    def per_batch(self, step_values: Floats) -> Floats:
        """A time per step, shared evenly among the step's batches."""
        return _shared(step_values, self.step_of_batch)


def is_pipeline(device: Device) -> bool:
    """Whether workers belong to operators and share each batch, as MindSpore's do."""
    return device.operators is not None or device.facts.framework == "MindSpore"


def has_no_workers(device: Device) -> bool:
    facts = device.facts
    return not is_pipeline(device) and (facts.workers == 0 or facts.uses_worker_processes is False)


def observe(
    device: Device, rows: slice | None = None, most_batches: int = MOST_BATCHES
) -> Observed:
    """The given rows, or else a stretch that waits as much as the whole run does."""
    steps = main_steps(device)
    if steps is None or steps.wait_ms is None:
        reason = device.facts.wait_unknown_because or "the profile has no get-next times"
        raise ProfileError(f"Cannot predict for device {device.id}: {reason}.")
    fetches_per_step = max(1, 0 if device.fetches is None else len(device.fetches) // len(steps))
    rows = rows or _typical_rows(steps, max(1, most_batches // fetches_per_step))
    window = Steps(steps.model, steps.table.iloc[rows])
    if window.wait_ms is None or not window.wall_ms > 0:
        raise ProfileError(f"Cannot predict for device {device.id}: its steps have no times.")

    step_wait_ms = np.minimum(np.nan_to_num(window.wait_ms), window.span_ms)
    wait_ms, step_of_batch = _batch_waits(device, window, step_wait_ms, fetches_per_step)
    stall_ms = _stalls(device, wait_ms)
    if (held_ms := window.column("transfer_wait_ms")) is not None:
        stall_ms = stall_ms * (1 - _share(held_ms, step_wait_ms))[step_of_batch]
    if not has_no_workers(device):
        stall_ms = np.where(_not_the_loaders_pace(device, window)[step_of_batch], 0.0, stall_ms)
    exposed_ms = window.column("exposed_wait_ms")
    exposed = np.ones(len(window)) if exposed_ms is None else _share(exposed_ms, step_wait_ms)
    return Observed(
        rows=rows,
        step_of_batch=step_of_batch,
        wait_ms=wait_ms,
        stall_ms=stall_ms,
        rest_ms=_shared(window.span_ms - step_wait_ms, step_of_batch) + wait_ms - stall_ms,
        hidden_ms=stall_ms * (1 - exposed)[step_of_batch],
    )


def _typical_rows(steps: Steps, size: int) -> slice:
    first, total = _start_up_steps(steps), len(steps)
    blocks = (total - first) // size
    if blocks < 2 or steps.wait_ms is None:
        return slice(max(first, total - size), total)
    waits_ms = steps.wait_ms[first : first + blocks * size].reshape(blocks, size).sum(axis=1)
    waits_ms = np.nan_to_num(waits_ms)
    first += size * int(np.abs(waits_ms - waits_ms.mean()).argmin())
    return slice(first, first + size)


def _start_up_steps(steps: Steps) -> int:
    """The first step, which starts the loader or the profiler, and any warm-up after it."""
    early_ms = steps.duration_ms[:100]
    if steps.wait_ms is not None:
        early_ms = early_ms - np.nan_to_num(steps.wait_ms[:100])
    warm = early_ms > _WARM_UP_OVER_MEDIAN * np.median(early_ms)
    warm[0] |= len(steps) >= _FEWEST_STEPS_TO_TRIM
    return int(warm.argmin())


def _batch_waits(
    device: Device, window: Steps, step_wait_ms: Floats, fetches_per_step: int
) -> tuple[Floats, np.ndarray]:
    """Each batch's wait and its step. Gradient accumulation takes several batches a step."""
    one_each = step_wait_ms, np.arange(len(window))
    if fetches_per_step == 1:
        return one_each
    numbers, wait_ms = column(device.fetches, "iteration"), column(device.fetches, "wait_ms")
    if numbers is None or wait_ms is None:
        return one_each
    own = (numbers >= window.numbers.min()) & (numbers <= window.numbers.max())
    if (models := column(device.fetches, "model")) is not None:
        own &= models == window.model
    if not np.array_equal(np.unique(numbers[own]), window.numbers):
        return one_each
    return np.nan_to_num(wait_ms[own]), np.searchsorted(window.numbers, numbers[own])


def _stalls(device: Device, wait_ms: Floats) -> Floats:
    if has_no_workers(device):
        return wait_ms
    if is_pipeline(device):
        return np.where(wait_ms > _IN_PROCESS_STALL_MS, wait_ms, 0.0)
    return np.where(wait_ms > STALL_OVER_HAND_OVERS * HAND_OVER_MS, wait_ms - HAND_OVER_MS, 0.0)


def _not_the_loaders_pace(device: Device, window: Steps) -> Flags:
    """Steps whose wait is an epoch's start, an evaluation, or the hand-over from a full queue."""
    other = np.zeros(len(window), dtype=bool)
    if (epoch_start := window.column("epoch_start")) is not None:
        other |= epoch_start == 1
    if (fetch_count := window.column("fetch_count")) is not None:
        other |= fetch_count > np.nanmedian(fetch_count)
    batches, iterations = device.batches, device.iterations
    aligned = batches is not None and iterations is not None and len(batches) == len(iterations)
    if batches is not None and iterations is not None and aligned and not is_pipeline(device):
        own = batches.iloc[iterations.index.get_indexer(window.table.index)]
        level, capacity = column(own, "level"), column(own, "capacity")
        if level is not None and capacity is not None:
            other |= level >= capacity
    return other


def _share(part_ms: Floats, whole_ms: Floats) -> Floats:
    shares = np.divide(part_ms, whole_ms, out=np.zeros(len(whole_ms)), where=whole_ms > 0)
    return np.asarray(np.clip(np.nan_to_num(shares), 0, 1))


def _shared(step_values: Floats, step_of_batch: np.ndarray) -> Floats:
    return np.asarray(step_values[step_of_batch] / np.bincount(step_of_batch)[step_of_batch])
