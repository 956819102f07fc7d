"""Iterations as arrays, with each step's time split by activity and cause."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar, get_args
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..model import Device, Flags, Floats, Ints, column, if_any_known, long_tables, table_behind

Array = TypeVar("Array", bound=np.ndarray)

Cause = Literal["input", "transfer", "compute", "communication", "idle"]
CAUSES: tuple[Cause, ...] = ("compute", "communication", "transfer", "input", "idle")
Activity = Literal[
    "start_up", "compile", "training", "evaluation", "checkpoint", "paused", "shut_down"
]
ALL_ACTIVITIES: tuple[Activity, ...] = get_args(Activity)
ACTIVITIES: tuple[Activity, ...] = ("training", "evaluation", "checkpoint", "compile")  # in steps
BudgetPart = Cause | Literal["unmeasured"]
Part = tuple[Activity, BudgetPart]

StepRange = tuple[int, int]  # first and last iteration number
Rows = slice | Ints  # a slice where they follow each other, since that copies nothing


@dataclass(frozen=True, eq=False)
class Steps:
    """Rows of `iterations`: as a rule, one model's on one device.

    `parts` holds the causes that the profile can see. In every step they sum to at most
    `span_ms`, and the rest is unmeasured. Without a view of the accelerator, `compute` is all
    the time outside the input pipeline.
    """

    model: int | None
    table: pd.DataFrame = field(repr=False)
    overlay: bool = False
    whole: "Steps | None" = field(default=None, repr=False)  # that a range was taken from

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> Floats | None:
        if name not in self._columns:
            self._columns[name] = column(self.table, name)
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, Floats | None]:
        return {}

    def known(self, name: str) -> Floats | None:
        """A column with 0 for unknown values, for sums and differences."""
        values = self.column(name)
        return values if values is None or not np.isnan(values).any() else np.nan_to_num(values)

    @cached_property
    def numbers(self) -> Ints:
        return self.table["iteration"].to_numpy(dtype=np.int64)

    @cached_property
    def duration_ms(self) -> Floats:
        return self.table["duration_ms"].to_numpy(dtype=np.float64)

    @cached_property
    def gap_ms(self) -> Floats | None:
        return self.known("gap_ms")

    @cached_property
    def span_ms(self) -> Floats:
        """Each step with the gap before it, and the last one with what follows it."""
        around_ms = (part for part in (self.gap_ms, self.known("tail_ms")) if part is not None)
        return sum(around_ms, start=self.duration_ms)

    @cached_property
    def wall_ms(self) -> float:
        return float(self.span_ms.sum())

    @cached_property
    def wait_ms(self) -> Floats | None:
        return self.column("wait_ms")

    @cached_property
    def firsts(self) -> Ints:
        """Each device's first row. There are several only in a long table."""
        owners = self.owners
        if owners is None or not len(self):
            return np.zeros(min(len(self), 1), dtype=np.int64)
        return np.append(0, np.flatnonzero(owners[1:] != owners[:-1]) + 1)

    def recorded(self, name: str) -> Flags:
        """For each device, whether any of its steps has this column."""
        values = self.column(name)
        if values is None:
            return np.zeros(len(self.firsts), dtype=bool)
        at_first = ~np.isnan(values[self.firsts])
        return (
            at_first if at_first.all() else np.logical_or.reduceat(~np.isnan(values), self.firsts)
        )

    def per_step(self, per_device: np.ndarray) -> np.ndarray:
        return np.repeat(per_device, np.diff(self.firsts, append=len(self)))

    @cached_property
    def sees_accelerator(self) -> bool:
        return self.column("compute_ms") is not None

    @cached_property
    def parts(self) -> dict[Cause, Floats]:
        return self._split[0]

    @property
    def sees(self) -> dict[Cause, Flags]:
        """For each cause, the devices whose profile can tell it."""
        return self._split[1]

    @cached_property
    def _split(self) -> tuple[dict[Cause, Floats], dict[Cause, Flags]]:
        return _by_cause(self)

    @cached_property
    def activity_parts(self) -> dict[Part, Floats]:
        """Sums to `span_ms` in every step."""
        return _by_activity(self)

    @cached_property
    def median_duration_ms(self) -> float:
        return median(self.duration_ms)

    def between(self, step_range: StepRange | None) -> "Steps":
        if step_range is None:
            return self
        table = rows_between(self.table, "iteration", step_range)
        return Steps(self.model, table, self.overlay, self.whole or self)

    @cached_property
    def owners(self) -> Ints | None:
        """Each row's device, in a long table."""
        return self.table["device"].to_numpy(dtype=np.int64) if "device" in self.table else None

    def rows_of(self, device_id: int) -> slice:
        if self.owners is None:
            return slice(0, len(self))
        first, end = np.searchsorted(self.owners, [device_id, device_id + 1]).tolist()
        return slice(first, end)

    def by_model(self, device_id: int) -> tuple["Steps", ...]:
        """One device's steps, by model id, with overlaid steps last."""
        own = self.rows_of(device_id)
        if own.start == own.stop:
            return ()
        models, overlay = self.column("model"), self.column("overlay")
        if models is None or np.isnan(models[own]).all():
            return (StepRows(self, own, None),)
        overlaid = np.zeros(own.stop - own.start, bool) if overlay is None else overlay[own] == 1
        groups = []
        for is_overlay in (False, True):
            for model in np.unique(models[own][overlaid == is_overlay]):
                fits = (models[own] == model) & (overlaid == is_overlay)
                groups.append(StepRows(self, rows_where(fits, own.start), int(model), is_overlay))
        return tuple(groups)


class StepRows(Steps):
    """Rows of one device in a longer table, whose arrays it shares: pandas is slow to cut."""

    _source: Steps
    _rows: Rows

    def __init__(self, source: Steps, rows: Rows, model: int | None, overlay: bool = False) -> None:
        vars(self).update(_source=source, _rows=rows, model=model, overlay=overlay)
        vars(self).update(numbers=source.numbers[rows], duration_ms=source.duration_ms[rows])
        vars(self).update(firsts=np.zeros(min(len(self), 1), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def table(self) -> pd.DataFrame:
        table = self._source.table.iloc[self._rows]
        if self._source.owners is None or not len(table):
            return table
        # As the device's own table numbers its rows.
        first = self._source.rows_of(int(table["device"].iloc[0])).start
        return table.drop(columns="device").set_axis(row_numbers(self._rows) - first)

    def column(self, name: str) -> Floats | None:
        values = self._source.column(name)
        return None if values is None else if_any_known(values[self._rows])

    @cached_property
    def _split(self) -> tuple[dict[Cause, Floats], dict[Cause, Flags]]:
        source, rows = self._source, self._rows
        if not len(self):
            return {}, {}
        first = rows.start if isinstance(rows, slice) else rows[0]
        position = np.searchsorted(source.firsts, first, "right") - 1
        seen = [cause for cause, devices in source.sees.items() if devices[position]]
        return {c: source.parts[c][rows] for c in seen}, {c: np.ones(1, bool) for c in seen}


_BY_DEVICE: WeakKeyDictionary[Device, tuple[Steps, ...]] = WeakKeyDictionary()
_BY_TABLE: WeakValueDictionary[int, Steps] = WeakValueDictionary()


def steps_by_model(device: Device) -> tuple[Steps, ...]:
    """Every model's steps, by model id, with overlaid steps last."""
    if device not in _BY_DEVICE:
        if (whole := table_behind(device, "iterations")) is not None:
            _BY_DEVICE[device] = _shared(whole).by_model(device.id)
        else:
            table = device.iterations
            _BY_DEVICE[device] = () if table is None else Steps(None, table).by_model(device.id)
    return _BY_DEVICE[device]


def _shared(table: pd.DataFrame) -> Steps:
    """One per long table, so that its steps are split once for all devices."""
    return _BY_TABLE.setdefault(id(table), Steps(None, table))


def timed_steps(device: Device) -> list[Steps]:
    """The models that make up wall time. Overlaid steps count only where there are no others."""
    models = steps_by_model(device)
    return [steps for steps in models if not steps.overlay] or list(models)


def main_steps(device: Device) -> Steps | None:
    """The model that takes the most time: the training loop. A one-off graph never is."""
    models = timed_steps(device)
    return max(models, key=lambda steps: (len(steps) > 1, steps.wall_ms), default=None)


def all_steps(devices: Iterable[Device]) -> tuple[Steps, Flags]:
    """`timed_steps` of all devices as one long table, and which rows are their `main_steps`."""
    table = long_tables(devices, names=("iterations",)).get("iterations")
    if table is None:
        table = pd.DataFrame({"device": [], "iteration": [], "duration_ms": []})
    steps = _shared(table)
    if (overlay := steps.known("overlay")) is not None:
        only_overlaid = np.logical_and.reduceat(overlay == 1, steps.firsts)
        steps = Steps(None, table[(overlay != 1) | steps.per_step(only_overlaid)])
    models = steps.known("model")
    if models is None or models.min() == models.max():
        return steps, np.ones(len(steps), dtype=bool)
    groups = pd.Series(steps.span_ms).groupby([steps.table["device"].to_numpy(), models])
    totals = pd.DataFrame({"repeats": groups.size() > 1, "wall_ms": groups.sum()})
    main = totals.sort_values(["repeats", "wall_ms"], ascending=False, kind="stable")
    main_models = main.groupby(level=0).head(1).sort_index().index.get_level_values(1)
    return steps, models == steps.per_step(main_models.to_numpy())


def part_of(activity: str, cause: str) -> str:
    """What has one share and one colour: a cause in training, or else the activity."""
    if activity == "training":
        return cause
    return "evaluation input" if (activity, cause) == ("evaluation", "input") else activity


def by_part(by_activity: dict[Part, Floats]) -> dict[str, Floats]:
    parts: dict[str, Floats] = {}
    for (activity, cause), time_ms in by_activity.items():
        part = part_of(activity, cause)
        parts[part] = parts[part] + time_ms if part in parts else time_ms
    return parts


def added_up(arrays: Iterable[Array], like: Array) -> Array:
    """Zeros if there are none. `sum` would make a new array for each."""
    total: Array = np.zeros_like(like)
    for array in arrays:
        total += array
    return total


def median(values: NDArray[np.floating]) -> float:
    """Of known values. On one rank's steps, `np.median` is mostly overhead."""
    ordered, middle = np.sort(values), len(values) / 2
    if not middle:
        return math.nan
    return (float(ordered[math.ceil(middle) - 1]) + float(ordered[int(middle)])) / 2


def rows_where(flags: Flags, offset: int = 0) -> Rows:
    count = int(np.count_nonzero(flags))
    first = int(flags.argmax()) if count else 0
    if flags[first : first + count].all():
        return slice(offset + first, offset + first + count)
    return offset + np.flatnonzero(flags)


def row_numbers(rows: Rows) -> Ints:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def rows_among(rows: Rows, places: Rows) -> Rows:
    if isinstance(rows, slice) and isinstance(places, slice):
        return slice(rows.start + places.start, rows.start + places.stop)
    return row_numbers(rows)[places]


def rows_in(numbers: Ints | Floats, bounds: StepRange) -> Rows:
    return rows_where((numbers >= bounds[0]) & (numbers <= bounds[1]))


def rows_between(table: pd.DataFrame, name: str, bounds: StepRange | None) -> pd.DataFrame:
    if bounds is None:
        return table
    is_whole = name in table and table[name].dtype == np.int64
    numbers = table[name].to_numpy() if is_whole else column(table, name)
    return table if numbers is None else table.iloc[rows_in(numbers, bounds)]


def _by_cause(steps: Steps) -> tuple[dict[Cause, Floats], dict[Cause, Flags]]:
    """Hands out each step's time, surest claim first, so that overlaps count once."""
    left_ms = steps.span_ms.copy()
    parts: dict[Cause, Floats] = {}
    sees: dict[Cause, Flags] = {}

    def claim(cause: Cause, wanted_ms: Floats | None, devices: Flags) -> None:
        if wanted_ms is None or not devices.any():
            return
        granted_ms = np.fmax(wanted_ms, 0)
        np.fmin(granted_ms, left_ms, out=granted_ms)
        if not devices.all():
            granted_ms *= steps.per_step(devices)
        np.subtract(left_ms, granted_ms, out=left_ms)
        parts[cause] = parts[cause] + granted_ms if cause in parts else granted_ms
        sees[cause] = sees.get(cause, False) | devices

    def claim_column(cause: Cause, name: str) -> None:
        claim(cause, steps.column(name), steps.recorded(name))

    wait_ms, exposed_ms = steps.wait_ms, steps.column("exposed_wait_ms")
    if exposed_ms is not None:
        wait_ms = (
            exposed_ms if wait_ms is None else np.where(np.isnan(exposed_ms), wait_ms, exposed_ms)
        )
    if wait_ms is not None and (device_wait_ms := steps.known("device_wait_ms")) is not None:
        wait_ms = wait_ms - device_wait_ms
    has_wait = steps.recorded("wait_ms") | steps.recorded("exposed_wait_ms")
    claim_column("transfer", "transfer_wait_ms")
    claim("input", None if wait_ms is None else wait_ms - parts.get("transfer", 0.0), has_wait)
    claim_column("input", "loader_start_ms")
    claim_column("input", "resume_ms")
    claim_column("input", "crowded_out_ms")
    claim_column("transfer", "transfer_ms")
    claim_column("communication", "communication_ms")
    claim_column("compute", "compute_ms")

    seen = steps.recorded("compute_ms")
    if (idle_ms := steps.column("idle_ms")) is not None:
        # Where a step's kernels were lost, only the time around it is known to be idle.
        idle_ms = np.where(np.isnan(idle_ms), steps.span_ms - steps.duration_ms, left_ms)
        claim("idle", idle_ms, seen & steps.recorded("idle_ms"))
    # A graph's steps are marked on the accelerator, so between them it is idle.
    claim("idle", steps.gap_ms, ~seen & steps.recorded("model"))
    if wait_ms is not None:
        claim("compute", np.where(np.isnan(wait_ms), 0.0, left_ms), ~seen & has_wait)
    # Where no fetch was timed, samples still tell the loop's own work from the rest.
    claim("compute", steps.column("host_ms"), ~seen & ~has_wait & steps.recorded("host_ms"))
    return parts, sees


def _by_activity(steps: Steps) -> dict[Part, Floats]:
    """All is training but what the profile marks as evaluating, saving or compiling."""
    parts: dict[Part, Floats] = {("training", cause): ms for cause, ms in steps.parts.items()}
    unmeasured_ms = steps.span_ms - added_up(steps.parts.values(), like=steps.span_ms)
    if (unmeasured_ms > 1e-9 * steps.span_ms).any():
        parts["training", "unmeasured"] = unmeasured_ms.clip(0)

    def move(activity: Activity, wanted_ms: Floats | None, *causes: BudgetPart) -> None:
        for cause in causes:
            if wanted_ms is not None and wanted_ms.any() and ("training", cause) in parts:
                moved_ms = np.minimum(wanted_ms.clip(0), parts["training", cause])
                parts["training", cause] = parts["training", cause] - moved_ms
                parts[activity, cause] = parts.get((activity, cause), 0.0) + moved_ms
                wanted_ms = wanted_ms - moved_ms

    waited_ms = steps.known("evaluation_wait_ms")
    wait_ms, exposed_ms = steps.wait_ms, steps.column("exposed_wait_ms")
    if waited_ms is not None and wait_ms is not None and exposed_ms is not None:
        exposed = np.divide(exposed_ms, wait_ms, out=np.ones(len(steps)), where=wait_ms > 0)
        waited_ms = waited_ms * np.nan_to_num(exposed, nan=1.0)
    move("evaluation", waited_ms, "input")
    move("evaluation", steps.known("evaluation_start_ms"), "input")
    move("checkpoint", steps.known("checkpoint_ms"), "idle", "compute", "unmeasured")
    move("compile", steps.known("compile_ms"), "idle", "compute", "unmeasured")
    if (evaluation_ms := steps.known("evaluation_ms")) is not None:
        rest_ms = evaluation_ms - parts.get(("evaluation", "input"), 0.0)
        move("evaluation", rest_ms, "compute", "idle", "communication", "unmeasured")
    return parts
