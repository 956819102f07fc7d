"""A device's iterations as arrays, with each step's time split by cause."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ..model import Device, Floats, Ints, column

Cause = Literal["input", "transfer", "compute", "communication", "idle"]
CAUSES: tuple[Cause, ...] = ("compute", "communication", "transfer", "input", "idle")

StepRange = tuple[int, int]  # first and last iteration number


@dataclass(frozen=True, eq=False)
class Steps:
    """One model's steps on one device.

    `parts` holds the causes that the profile can see. In every step they sum to at most
    `span_ms`, and the rest is unmeasured. Without a view of the accelerator, `compute` is all
    the time outside the input pipeline.
    """

    model: int | None
    table: pd.DataFrame = field(repr=False)
    overlay: bool = False

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> Floats | None:
        return column(self.table, name)

    @cached_property
    def numbers(self) -> Ints:
        return self.table["iteration"].to_numpy(dtype=np.int64)

    @cached_property
    def duration_ms(self) -> Floats:
        return self.table["duration_ms"].to_numpy(dtype=np.float64)

    @cached_property
    def gap_ms(self) -> Floats | None:
        return _known(self.column("gap_ms"))

    @cached_property
    def span_ms(self) -> Floats:
        """Each step with the gap before it."""
        return self.duration_ms if self.gap_ms is None else self.duration_ms + self.gap_ms

    @cached_property
    def wall_ms(self) -> float:
        return float(self.span_ms.sum())

    @cached_property
    def wait_ms(self) -> Floats | None:
        return self.column("wait_ms")

    @cached_property
    def sees_accelerator(self) -> bool:
        return self.column("compute_ms") is not None

    @cached_property
    def parts(self) -> dict[Cause, Floats]:
        return _split(self)

    @cached_property
    def median_duration_ms(self) -> float:
        return float(np.median(self.duration_ms))

    @cached_property
    def median_parts_ms(self) -> dict[Cause, float]:
        return {cause: float(np.median(part)) for cause, part in self.parts.items()}

    def between(self, step_range: StepRange | None) -> "Steps":
        if step_range is None:
            return self
        return Steps(self.model, rows_between(self.table, "iteration", step_range), self.overlay)


_BY_DEVICE: WeakKeyDictionary[Device, tuple[Steps, ...]] = WeakKeyDictionary()


def steps_by_model(device: Device) -> tuple[Steps, ...]:
    """Every model's steps, by model id, with overlaid steps last."""
    if device not in _BY_DEVICE:
        _BY_DEVICE[device] = _group(device.iterations)
    return _BY_DEVICE[device]


def timed_steps(device: Device) -> list[Steps]:
    """The models that make up wall time. Overlaid steps count only where there are no others."""
    models = steps_by_model(device)
    return [steps for steps in models if not steps.overlay] or list(models)


def main_steps(device: Device) -> Steps | None:
    """The model that takes the most time: the training loop. A one-off graph never is."""
    models = timed_steps(device)
    return max(models, key=lambda steps: (len(steps) > 1, steps.wall_ms), default=None)


def rows_between(table: pd.DataFrame, name: str, bounds: StepRange | None) -> pd.DataFrame:
    numbers = None if bounds is None else column(table, name)
    if bounds is None or numbers is None:
        return table
    return table[(numbers >= bounds[0]) & (numbers <= bounds[1])]


def _group(iterations: pd.DataFrame | None) -> tuple[Steps, ...]:
    if iterations is None or iterations.empty:
        return ()
    models = column(iterations, "model")
    if models is None:
        return (Steps(None, iterations),)
    overlay = column(iterations, "overlay")
    overlaid = np.zeros(len(models), dtype=bool) if overlay is None else overlay == 1
    groups = []
    for is_overlay in (False, True):
        for model in np.unique(models[overlaid == is_overlay]):
            rows = (models == model) & (overlaid == is_overlay)
            table = iterations if rows.all() else iterations[rows]
            groups.append(Steps(int(model), table, is_overlay))
    return tuple(groups)


def _known(values: Floats | None) -> Floats | None:
    if values is None or not np.isnan(values).any():
        return values
    return np.nan_to_num(values)


def _split(steps: Steps) -> dict[Cause, Floats]:
    """Hands out each step's time, surest claim first, so that overlaps count once."""
    left_ms = steps.span_ms.copy()
    parts: dict[Cause, Floats] = {}

    def claim(cause: Cause, wanted_ms: Floats | None) -> None:
        if wanted_ms is not None:
            granted_ms = np.fmin(np.fmax(wanted_ms, 0), left_ms)
            np.subtract(left_ms, granted_ms, out=left_ms)
            parts[cause] = parts[cause] + granted_ms if cause in parts else granted_ms

    exposed_ms = steps.column("exposed_wait_ms")
    cost_ms = steps.wait_ms if exposed_ms is None else exposed_ms
    held_ms = _known(steps.column("transfer_wait_ms"))
    claim("transfer", held_ms)
    claim("input", cost_ms if cost_ms is None or held_ms is None else cost_ms - held_ms)
    claim("input", steps.column("loader_start_ms"))
    claim("transfer", steps.column("transfer_ms"))
    claim("communication", steps.column("communication_ms"))

    if steps.sees_accelerator:
        claim("compute", steps.column("compute_ms"))
        idle_ms = steps.column("idle_ms")
        if idle_ms is not None:
            claim("idle", np.where(np.isnan(idle_ms), steps.span_ms - steps.duration_ms, left_ms))
    else:
        if steps.model is not None:
            # A graph's steps are marked on the accelerator, so between them it is idle.
            claim("idle", steps.gap_ms)
        if cost_ms is not None:
            claim("compute", np.where(np.isnan(cost_ms), 0.0, left_ms))
    return parts
