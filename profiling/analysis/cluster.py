"""The devices' main models side by side, aligned by step number: host clocks differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..model import Device, Floats, Ints
from .steps import CAUSES, Cause, StepRange, Steps, main_steps

Grid = NDArray[np.float32]  # devices × steps, NaN where a device lacks a step

# A device with fewer of the usual steps was cut short, and would cut everyone else short.
_ENOUGH_OF_THE_STEPS = 0.8


@dataclass(frozen=True, eq=False)
class Cluster:
    devices: tuple[Device, ...]
    steps: tuple[Steps, ...]
    numbers: Ints

    def grid(self, values_of: Callable[[Device, Steps], Floats | None]) -> Grid:
        grid = np.full((len(self.devices), len(self.numbers)), np.nan, dtype=np.float32)
        for row, (device, steps) in enumerate(zip(self.devices, self.steps, strict=True)):
            values = values_of(device, steps)
            if values is None:
                continue
            if np.array_equal(steps.numbers, self.numbers):
                grid[row] = values
            else:
                columns = np.searchsorted(self.numbers, steps.numbers).clip(max=grid.shape[1] - 1)
                present = self.numbers[columns] == steps.numbers
                grid[row, columns[present]] = values[present]
        return grid

    def part(self, cause: Cause) -> Grid:
        return self.grid(lambda _, steps: steps.parts.get(cause))

    @cached_property
    def causes(self) -> list[Cause]:
        return [cause for cause in CAUSES if any(cause in steps.parts for steps in self.steps)]

    @cached_property
    def span_ms(self) -> Grid:
        return self.grid(lambda _, steps: steps.span_ms)

    @cached_property
    def ids(self) -> Ints:
        return np.array([device.id for device in self.devices])

    @cached_property
    def stage_rows(self) -> dict[int | None, Ints]:
        """The rows of each pipeline stage; one group, None, without stages."""
        stages = [device.facts.stage for device in self.devices]
        return {
            stage: np.flatnonzero([own == stage for own in stages])
            for stage in sorted(set(stages), key=lambda stage: (stage is None, stage))
        }

    def between(self, step_range: StepRange | None) -> "Cluster":
        if step_range is None:
            return self
        inside = (self.numbers >= step_range[0]) & (self.numbers <= step_range[1])
        return Cluster(self.devices, self.steps, self.numbers[inside]) if inside.any() else self

    def complete(self) -> "Cluster":
        """The devices and steps that leave no hole in the grid."""
        present = ~np.isnan(self.span_ms)
        if present.all():
            return self
        usual = present.mean(axis=0) >= 0.5
        rows = np.flatnonzero(present[:, usual].sum(axis=1) >= _ENOUGH_OF_THE_STEPS * usual.sum())
        return Cluster(
            tuple(self.devices[row] for row in rows),
            tuple(self.steps[row] for row in rows),
            self.numbers[present[rows].all(axis=0)],
        )


def align(devices: Sequence[Device]) -> Cluster | None:
    """None unless at least two devices have steps."""
    pairs = [(device, steps) for device in devices if (steps := main_steps(device))]
    if len(pairs) < 2:
        return None
    numbers = np.unique(pairs[0][1].numbers)
    for _, steps in pairs[1:]:
        if not np.array_equal(steps.numbers, numbers):
            numbers = np.union1d(numbers, steps.numbers)
    return Cluster(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs), numbers)
