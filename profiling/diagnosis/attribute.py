"""The first pass: every step's time by activity and cause, with who waited for whom.

It sums to wall time. A device that waits for a late peer has that time charged to the peer's
cause. What follows this pass works on its teams, and knows no format.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ..analysis.ranks import Cluster, aligned
from ..analysis.steps import (
    ALL_ACTIVITIES,
    Activity,
    Array,
    Part,
    Rows,
    StepRange,
    StepRows,
    Steps,
    all_steps,
    median,
    rows_where,
)
from ..model import Device, Flags, Floats, Ints, Run, column
from . import thresholds
from .hand_over import hand_over_ms
from .team import INPUT, Team, moves_in_step, team_of

_MARKED_BY: dict[Activity, str] = {
    "compile": "compile_ms",
    "evaluation": "evaluation_ms",
    "checkpoint": "checkpoint_ms",
    "paused": "paused_ms",
}


@dataclass(frozen=True, eq=False)
class Attribution:
    run: Run
    steps: Steps = field(repr=False)  # all devices' in one table
    is_main: Flags = field(repr=False)
    step_range: StepRange | None = None

    @cached_property
    def lockstep(self) -> Team | None:
        """The devices that train in step, if there are several."""
        cluster = aligned(self.run.devices, self.steps, rows_where(self.is_main & self._works))
        cluster = cluster.complete() if len(cluster.devices) > 1 else cluster
        if len(cluster.devices) < 2 or not cluster.span_ms.any():
            return None
        team = team_of(cluster, self._own_ms)
        return team if team.part_excess_ms and moves_in_step(team) else None

    @cached_property
    def teams(self) -> list[Team]:
        """Those in step, and then each other model of each device alone."""
        return list(self._find_teams())

    def _find_teams(self) -> Iterator[Team]:
        left = self._works.copy()
        if self.lockstep is not None:
            yield self.lockstep
            together = np.isin(self.ids, self.lockstep.cluster.ids)
            left &= ~(self.is_main & self.steps.per_step(together))
        rows = np.flatnonzero(left)
        models = self.steps.known("model")
        groups = [rows]
        if len(rows) and (len(self.ids) > 1 or models is not None):
            keys = [self.steps.table["device"].to_numpy()[rows]]
            keys += [] if models is None else [models[rows]]
            groups = [rows[at] for at in pd.Series(rows).groupby(keys).indices.values()]
        for own in groups:
            # A start-up graph that runs once or twice is no training loop.
            if len(own) and (self.is_main[own[0]] or len(own) >= thresholds.STEPS_FOR_A_VERDICT):
                device = self.run.device(int(self.steps.table["device"].iloc[own[0]]))
                alone = Cluster((device,), self.steps.numbers[own], self.steps, own[None])
                yield team_of(alone, self._own_ms)

    def warm_up_of(self, device_id: int) -> int:
        """In steps of its main model."""
        for team in self.teams:
            row = team.row_of(device_id)
            if row is not None and self.is_main[team.cluster.rows[row, 0]]:
                return team.warm_up
        return 0

    def held_up_ms(self, device_id: int) -> Floats:
        """Each of its main steps' time spent waiting for a late peer."""
        return self._held_up_ms(device_id)[self._is_of_model(device_id, None)]

    def wall_ms(self, device: Device) -> float:
        return float(self.steps.span_ms[self.steps.rows_of(device.id)].sum())

    def activity_ms(self, device_id: int) -> dict[Activity, float]:
        """A device's whole time, from the start of its process to the end, by its own activity."""
        outside = self.run.device(device_id).outside_steps
        time_ms = self._activity_ms(self.steps.rows_of(device_id), outside)
        return dict.fromkeys(ALL_ACTIVITIES, 0.0) | time_ms

    @cached_property
    def mean_activity_ms(self) -> dict[Activity, float | None]:
        """Over the devices. None for an activity that the profile cannot see."""
        marked = [a for a, name in _MARKED_BY.items() if self.steps.column(name) is not None]
        time_ms = dict.fromkeys(marked, 0.0)
        time_ms |= self._activity_ms(slice(None), self.run.tables.get("outside_steps"))
        count = len(self.ids) or len(self.run.devices)
        return {a: time_ms[a] / count if a in time_ms else None for a in ALL_ACTIVITIES}

    def _activity_ms(self, rows: slice, outside: pd.DataFrame | None) -> dict[Activity, float]:
        time_ms: dict[Activity, float] = defaultdict(float)
        for (activity, _), part_ms in self.steps.activity_parts.items():
            time_ms[activity] += float(part_ms[rows].sum())
        for activity, outside_ms in self._outside_steps(rows, outside):
            time_ms[activity] += outside_ms
        return time_ms

    def _outside_steps(
        self, rows: slice, outside: pd.DataFrame | None
    ) -> list[tuple[Activity, float]]:
        """The pauses, and for a whole run the time before the first step and after the last."""
        found: list[tuple[Activity, float]] = []
        if (paused_ms := self.steps.known("paused_ms")) is not None:
            found.append(("paused", float(paused_ms[rows].sum())))
        if outside is not None and self.step_range is None:
            found += zip(outside["activity"].tolist(), outside["time_ms"].tolist(), strict=True)
        return found

    def is_bound(self, device: Device, part: Part) -> bool:
        """Whether this is host time, behind which an accelerator may have been at work."""
        if device.facts.runs_ahead is False or device.facts.sink_mode:
            return False
        # A graph's steps and its fetches are timed on the accelerator itself.
        timed_by = "exposed_wait_ms" if part[1] == "input" else "compute_ms"
        own = StepRows(self.steps, self.steps.rows_of(device.id), None)
        timed = own.column(timed_by) is not None or own.column("model") is not None
        return part[1] in ("input", "compute") and not timed

    def parts(self, device_id: int, model: int | None = None) -> tuple[Ints, dict[Part, Floats]]:
        """A model's step numbers and the time of each part in them. By default the main one's."""
        if device_id not in self._parts_by_device:
            parts: dict[Part, Floats] = {}
            for part, time_ms, _ in self._pieces(device_id):
                parts[part] = parts[part] + time_ms if part in parts else time_ms
            self._parts_by_device[device_id] = parts
        rows = rows_where(self._is_of_model(device_id, model))
        numbers = self.steps.numbers[self.steps.rows_of(device_id)][rows]
        return numbers, {part: ms[rows] for part, ms in self._parts_by_device[device_id].items()}

    @cached_property
    def _parts_by_device(self) -> dict[int, dict[Part, Floats]]:
        return {}

    def table(self, device_id: int | None = None, model: int | None = None) -> pd.DataFrame:
        """A row for each step, activity and cause, and for each wait for a peer.

        Time that belongs to no step has neither an iteration nor a cause.
        """
        names = [
            "device",
            "model",
            "iteration",
            "activity",
            "cause",
            "time_ms",
            "bound",
            "held_up_by",
        ]
        tables = []
        for id_ in self.ids.tolist() if device_id is None else [device_id]:
            own = self.steps.rows_of(id_)
            steps = self.steps.table.iloc[own].reindex(columns=names[:3])
            wanted = True if model is None else self._is_of_model(id_, model)
            for part, time_ms, is_held_up in self._pieces(id_):
                table = steps.assign(activity=part[0], cause=part[1], time_ms=time_ms)
                table["bound"] = self.is_bound(self.run.device(id_), part)
                latest = self._latest_ids(id_) if is_held_up else None
                table["held_up_by"] = pd.Series(latest, index=table.index, dtype="Int64")
                tables.append(table[(time_ms != 0) & wanted])
            outside = self._outside_steps(own, self.run.device(id_).outside_steps)
            if model is None and outside:
                table = pd.DataFrame(outside, columns=["activity", "time_ms"])
                tables.append(table[table["time_ms"] != 0].assign(device=id_, bound=False))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=names)

    @cached_property
    def queue_fill(self) -> Floats | None:
        """The device queue's level ÷ capacity before each step's first fetch."""
        batches = self.run.tables.get("batches")
        if batches is None:
            return None
        table, in_order = self.steps.table, "iteration" not in batches
        if in_order and not np.array_equal(batches["device"], table["device"]):
            return None
        level, capacity = column(batches, "level"), column(batches, "capacity")
        if level is None or capacity is None:
            return None
        fill = level / np.maximum(capacity, 1)
        if in_order:
            return fill
        key = ["device", "iteration"]
        firsts = batches[key].assign(fill=fill).drop_duplicates(key)
        return table[key].merge(firsts, how="left")["fill"].to_numpy(dtype=np.float64)

    @cached_property
    def ids(self) -> Ints:
        return np.asarray(self.steps.table["device"].to_numpy()[self.steps.firsts], dtype=np.int64)

    @cached_property
    def _works(self) -> Flags:
        """False on an accelerator that the job opened beside others, and never used."""
        compute_ms = self.steps.known("compute_ms")
        if compute_ms is None or not compute_ms.any():
            return np.ones(len(self.steps), dtype=bool)
        used = np.logical_or.reduceat(compute_ms > 0, self.steps.firsts)
        return self.steps.per_step(used | ~self.steps.recorded("compute_ms"))

    def model_rows(self, device_id: int, model: int | None = None) -> Rows:
        return rows_where(self._is_of_model(device_id, model), self.steps.rows_of(device_id).start)

    def _is_of_model(self, device_id: int, model: int | None) -> Flags:
        """For each of a device's steps."""
        own = self.steps.rows_of(device_id)
        models = None if model is None else StepRows(self.steps, own, None).column("model")
        return self.is_main[own] if models is None else np.asarray(models == model)

    def _pieces(self, device_id: int) -> list[tuple[Part, Floats, bool]]:
        """The parts of all steps of a device, and whether each was spent waiting for a peer."""
        rows, team = self.steps.rows_of(device_id), self.lockstep
        own = {part: time_ms[rows] for part, time_ms in self.steps.activity_parts.items()}
        waits = []
        if team and team.meeting and (held_ms := self._held_up_ms(device_id)).any():
            own[team.meeting] = own[team.meeting] - held_ms
            which = self._in_own_steps(device_id, team.latest_part)
            for index, part in enumerate(team.part_excess_ms):
                if (time_ms := held_ms * (which == index)).any():
                    waits.append((part, time_ms, True))
        return [*((part, time_ms, False) for part, time_ms in own.items()), *waits]

    def _held_up_ms(self, device_id: int) -> Floats:
        """In all steps of a device."""
        rows, team = self.steps.rows_of(device_id), self.lockstep
        if team is None or team.meeting is None or (row := team.row_of(device_id)) is None:
            return np.zeros(rows.stop - rows.start)
        held_ms = self._in_own_steps(device_id, team.held_up_ms(row))
        return np.minimum(held_ms, self.steps.activity_parts[team.meeting][rows], out=held_ms)

    def _latest_ids(self, device_id: int) -> Ints:
        assert self.lockstep is not None
        return self._in_own_steps(device_id, self.lockstep.cluster.ids[self.lockstep.latest])

    def _in_own_steps(self, device_id: int, running: Array) -> Array:
        """A value for each step in lockstep, spread over all steps of a device. Elsewhere 0."""
        team, own = self.lockstep, self.steps.rows_of(device_id)
        assert team is not None
        rows = team.cluster.rows[team.row_of(device_id), team.warm_up :]
        spread: Array = np.zeros_like(running, shape=own.stop - own.start)
        spread[rows - own.start] = running
        return spread

    @cached_property
    def _own_ms(self) -> dict[Part, Floats]:
        """The parts without what is no loss to a running job: resuming, and a small hand-over."""
        steps, parts = self.steps, _with_lost_steps_as_usual(self.steps)
        if INPUT in parts and (resume_ms := steps.known("resume_ms")) is not None:
            parts[INPUT] = (parts[INPUT] - resume_ms).clip(0)
        in_processes = np.array(
            [bool(self.run.device(id_).facts.uses_worker_processes) for id_ in self.ids.tolist()]
        )
        wait_ms = steps.known("wait_ms")
        if wait_ms is None or not in_processes.any():
            return parts
        counts = steps.known("fetch_count")
        fetch_ms = wait_ms if counts is None else wait_ms / np.maximum(counts, 1)
        handed = hand_over_ms(fetch_ms, self.queue_fill) / np.maximum(fetch_ms, 1e-9)
        handed *= steps.per_step(in_processes)
        wall_ms = np.add.reduceat(steps.span_ms, steps.firsts)
        for part in (INPUT, ("evaluation", "input")):
            if part in parts:
                besides = map(steps.known, ("loader_start_ms", "crowded_out_ms") * (part == INPUT))
                besides_ms = sum(time_ms for time_ms in besides if time_ms is not None)
                handed_ms = (parts[part] - besides_ms).clip(0) * handed
                small = (
                    np.add.reduceat(handed_ms, steps.firsts) < thresholds.OVERHEAD_SHARE * wall_ms
                )
                parts[part] = parts[part] - handed_ms * steps.per_step(small)
        return parts


def attribute(run: Run, step_range: StepRange | None = None) -> Attribution:
    """That of a whole run is kept with the run, since the findings and the replay both read it."""
    if "attribution" not in vars(run):
        vars(run)["attribution"] = Attribution(run, *all_steps(run.devices))
    whole: Attribution = vars(run)["attribution"]
    if step_range is None:
        return whole
    inside = (whole.steps.numbers >= step_range[0]) & (whole.steps.numbers <= step_range[1])
    # Column by column, since pandas would first turn the flags into a list of rows.
    columns = {name: values.array[inside] for name, values in whole.steps.table.items()}
    steps = Steps(None, pd.DataFrame(columns, copy=False))
    return Attribution(run, steps, whole.is_main[inside], step_range)


def _with_lost_steps_as_usual(steps: Steps) -> dict[Part, Floats]:
    """A step whose kernels were lost must show no change, so it is taken to be like the others."""
    parts, compute_ms = dict(steps.activity_parts), steps.column("compute_ms")
    if compute_ms is None:
        return parts
    lost = np.isnan(compute_ms) & steps.per_step(steps.recorded("compute_ms"))
    if not lost.any():
        return parts
    devices = [steps.rows_of(id_) for id_ in np.unique(steps.table["device"].to_numpy()[lost])]
    for part in parts:
        if part[0] == "training" and part != INPUT:
            parts[part] = parts[part].copy()
            for rows in devices:
                time_ms = parts[part][rows]
                time_ms[lost[rows]] = median(time_ms[~lost[rows]])
    return parts
