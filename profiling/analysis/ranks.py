"""The devices' steps side by side, aligned by step number: host clocks differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..model import Device, Flags, Floats, Ints
from .steps import (
    CAUSES,
    Cause,
    Rows,
    StepRange,
    StepRows,
    Steps,
    all_steps,
    row_numbers,
    rows_in,
    rows_where,
)

Grid = NDArray[np.float32]  # devices × steps, NaN where a device lacks a step

# A device with fewer of the usual steps was cut short, and would cut everyone else short.
_ENOUGH_OF_THE_STEPS = 0.8


@dataclass(frozen=True, eq=False)
class Cluster:
    devices: tuple[Device, ...]
    numbers: Ints
    source: Steps = field(repr=False)  # the long table
    rows: Ints = field(repr=False)  # devices × steps, into `source`; -1 for a missing step
    # Where the wait for peers was not timed as communication: its cause, and its time by row.
    hidden_wait: tuple[Cause, Floats] | None = field(default=None, repr=False)

    def of(self, values: Floats | None) -> Grid:
        """A value per row of the long table, as a grid."""
        if values is None:
            return np.full(self.rows.shape, np.nan, dtype=np.float32)
        if self._slices is not None:
            return np.array([values[rows] for rows in self._slices], dtype=np.float32)
        grid = values[self.rows].astype(np.float32)
        grid[self.rows < 0] = np.nan
        return grid

    def rows_of(self, row: int) -> Rows:
        """Of one device's steps in the long table."""
        return self.rows[row][self.rows[row] >= 0] if self._slices is None else self._slices[row]

    @cached_property
    def _slices(self) -> list[slice] | None:
        """As a rule, each device's steps follow each other in the long table."""
        rows, count = self.rows, len(self.numbers)
        if not rows.size or (rows[:, 0] < 0).any() or (rows[:, -1] - rows[:, 0] != count - 1).any():
            return None
        if (rows[:, 1:] <= rows[:, :-1]).any():
            return None
        return [slice(first, first + count) for first in rows[:, 0].tolist()]

    def column(self, name: str) -> Grid:
        return self.of(self.source.column(name))

    def known(self, name: str) -> Grid:
        """A column with 0 for unknown values, for sums and differences."""
        if self.source.column(name) is None:
            return np.zeros(self.rows.shape, dtype=np.float32)
        return np.nan_to_num(self.column(name), copy=False)

    def part(self, cause: Cause) -> Grid:
        grid = self.of(self.source.parts.get(cause))
        if self.hidden_wait is not None and self.hidden_wait[0] == cause:
            grid -= self.of(self.hidden_wait[1])
        grid[~self.sees(cause)] = np.nan
        return grid

    def sees(self, cause: Cause) -> Flags:
        """The devices whose profile can tell this cause."""
        if cause not in self.source.sees:
            return np.zeros(len(self.devices), dtype=bool)
        return self.source.sees[cause][self.positions]

    def grid(self, values_of: Callable[[Device, Steps], Floats | None]) -> Grid:
        """Device by device, which is slow with thousands of them."""
        grid = np.full(self.rows.shape, np.nan, dtype=np.float32)
        for row, (device, steps) in enumerate(zip(self.devices, self.steps, strict=True)):
            if (values := values_of(device, steps)) is not None:
                grid[row, self.rows[row] >= 0] = values
        return grid

    @cached_property
    def steps(self) -> tuple[Steps, ...]:
        return tuple(self.steps_of(row) for row in range(len(self.devices)))

    def steps_of(self, row: int) -> Steps:
        return StepRows(self.source, self.rows_of(row), self.model_of(row))

    def model_of(self, row: int) -> int | None:
        models = self.source.column("model")
        model = np.nan if models is None else models[self.rows[row].max()]
        return None if np.isnan(model) else int(model)

    @cached_property
    def positions(self) -> Ints:
        """Of the devices among those of the long table."""
        return np.searchsorted(self.source.table["device"].to_numpy()[self.source.firsts], self.ids)

    @cached_property
    def causes(self) -> list[Cause]:
        return [cause for cause in CAUSES if self.sees(cause).any()]

    @cached_property
    def span_ms(self) -> Grid:
        return self.of(self.source.span_ms)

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

    def taking(self, rows: Rows = slice(None), columns: Rows = slice(None)) -> "Cluster":
        devices = tuple(self.devices[row] for row in np.arange(len(self.devices))[rows])
        grid = self.rows[rows][:, columns]
        if not isinstance(columns, slice):
            # Picking steps transposes the memory, which slows every later sum over a grid.
            grid = np.ascontiguousarray(grid)
        return replace(self, devices=devices, numbers=self.numbers[columns], rows=grid)

    def between(self, step_range: StepRange | None) -> "Cluster":
        if step_range is None:
            return self
        inside = self.taking(columns=rows_in(self.numbers, step_range))
        return inside if len(inside.numbers) else self

    def complete(self) -> "Cluster":
        """The devices and steps that leave no hole in the grid."""
        if self._slices is not None or (present := self.rows >= 0).all():
            return self
        usual = present.mean(axis=0) >= 0.5
        rows = np.flatnonzero(present[:, usual].sum(axis=1) >= _ENOUGH_OF_THE_STEPS * usual.sum())
        return self.taking(rows, rows_where(np.asarray(present[rows].all(axis=0))))


def largest_row(grids: Grid | Floats | Sequence[Grid]) -> Ints:
    """As `argmax` along the first axis, which would go through a million steps one by one."""
    largest = grids[0].copy()
    rows = np.zeros(largest.shape, dtype=np.min_scalar_type(len(grids)))
    for row in np.arange(1, len(grids), dtype=rows.dtype):
        np.maximum(rows, row * (grids[row] > largest), out=rows)
        np.maximum(largest, grids[row], out=largest)
    return rows.astype(np.int64)


def align(devices: Sequence[Device], model: int | None = None) -> Cluster | None:
    """Of one model, or of each device's main one. None unless two devices have such steps."""
    steps, chosen = all_steps(devices)
    if model is not None and (models := steps.column("model")) is not None:
        chosen = models == model
    cluster = aligned(devices, steps, rows_where(chosen))
    return cluster if len(cluster.devices) > 1 else None


def aligned(devices: Sequence[Device], steps: Steps, chosen: Rows) -> Cluster:
    """These rows of a long table, on the devices that have any."""
    owners, numbers = steps.table["device"].to_numpy()[chosen], steps.numbers[chosen]
    rows = row_numbers(chosen)
    opens = np.ones(len(rows), dtype=bool)
    opens[1:] = owners[1:] != owners[:-1]
    by_id = {device.id: device for device in devices}
    present = tuple(by_id[id_] for id_ in owners[opens].tolist())
    if present and len(rows) % len(present) == 0:
        grid = numbers.reshape(len(present), -1)
        if opens[:: grid.shape[1]].all() and (grid[1:] == grid[0]).all():
            return Cluster(present, grid[0], steps, rows.reshape(grid.shape))
    all_numbers, columns = np.unique(numbers, return_inverse=True)
    places = np.full((len(present), len(all_numbers)), -1)
    places[np.cumsum(opens) - 1, columns] = rows
    return Cluster(present, all_numbers, steps, places)
