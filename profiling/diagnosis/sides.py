"""One side of a comparison: its steps, and apart from them its evaluations and saves."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ..analysis import estimates
from ..analysis.estimates import Estimate
from ..analysis.figures import batches_of
from ..analysis.steps import (
    ACTIVITIES,
    CAUSES,
    Activity,
    BudgetPart,
    Cause,
    Part,
    StepRows,
    Steps,
    rows_among,
    rows_where,
)
from ..errors import ProfileError
from ..model import Device, Flags, Floats, Ints, Outline, Run, column
from . import long_runs, thresholds
from .differences import are_starts_of_one_job
from .explain import Diagnosis
from .findings import Finding, job_size
from .team import INPUT

# What was timed only once is taken to vary by this much.
_UNREPEATED_ERROR = 0.15


@dataclass(frozen=True, kw_only=True)
class Interruption:
    """An activity that comes between steps, such as an evaluation."""

    cost_ms: Estimate  # of one
    count: int
    every_steps: float  # infinite for what only follows the last step
    least_every_steps: float  # that the run allows, if it came only once
    rate_error: float  # as a share of the rate

    @property
    def ms_per_step(self) -> float:
        return self.cost_ms.value / self.every_steps

    @property
    def margin_ms_per_step(self) -> float:
        cost_error = (self.cost_ms.high or self.cost_ms.value) / self.cost_ms.value - 1
        return self.ms_per_step * math.hypot(cost_error, self.rate_error)


@dataclass(frozen=True, kw_only=True, eq=False)
class Side:
    """A run's or a device's steps, with warm-up left out.

    Each interruption is weighted by its rate, so it does not matter where the run was cut off.
    """

    run: Run
    device: Device | None  # None for the whole run
    diagnosis: Diagnosis
    numbers: Ints
    training_ms: Floats
    interruptions: dict[Activity, Interruption]
    stalls: list[Flags]  # the steps of each rare, regular stall of training, or after a shift
    parts_ms: dict[Part, Floats]  # waiting for a late peer has that peer's cause
    sees_accelerator: bool
    tells_activities: bool
    training_wait_ms: Floats | None
    evaluation_wait_ms: Floats | None
    crowded_out_ms: Floats | None  # the part of input in which loading slows the rest
    is_empty: Floats | None  # per batch, 1 or 0
    is_full: Floats | None
    findings: tuple[Finding, ...]
    samples_per_step: float | None  # as recorded, of the whole job
    tokens_per_step: Estimate | None  # of the device
    # Of a long recording: by how much its mean training step exceeds the excerpt's.
    unread_ms: dict[BudgetPart, float] = field(default_factory=dict)
    unread_wait_ms: float = 0.0  # the same for the device's own wait
    unread_margin_ms: float = 0.0
    other_starts: tuple["Side", ...] = ()  # of the same job, with the same settings

    @property
    def name(self) -> str:
        if self.device is None:
            return self.run.name
        noun = "device" if self.device.facts.rank is None else "rank"
        return f"{self.run.name}, {noun} {self.device.id}"

    @property
    def is_stopped(self) -> bool:
        return self.diagnosis.is_stopped

    @property
    def starts(self) -> tuple["Side", ...]:
        return (self, *self.other_starts)

    @cached_property
    def step_ms(self) -> Floats:
        """With the interruptions, and with what was not read."""
        between = (time_ms for part, time_ms in self.parts_ms.items() if part[0] != "training")
        return sum(between, start=self.training_ms + sum(self.unread_ms.values()))

    @property
    def mean_step_ms(self) -> float:
        """Over all starts."""
        return math.exp(np.mean([math.log(start.step_ms.mean()) for start in self.starts]))

    @property
    def wait_ms(self) -> Floats | None:
        """Of the steps that were read."""
        if self.training_wait_ms is None or self.evaluation_wait_ms is None:
            return self.training_wait_ms
        return self.training_wait_ms + self.evaluation_wait_ms

    @property
    def steps_seen(self) -> int:
        outline = self.run.outline
        return outline.last_step if outline and outline.is_typical else len(self.numbers)

    @property
    def rare_steps(self) -> list[Flags]:
        """The steps of each stall and of each interruption."""
        return self.stalls + [_time_of(self.parts_ms, own) > 0 for own in self.interruptions]

    @property
    def samples_per_second(self) -> float | None:
        samples = self.run.notes.samples_per_step or self.samples_per_step
        return None if samples is None else 1000 * samples / self.mean_step_ms

    @property
    def causes(self) -> list[Cause]:
        return [cause for cause in CAUSES if ("training", cause) in self.parts_ms]

    def cause_ms(self, cause: Cause) -> Floats:
        own = (time_ms for part, time_ms in self.parts_ms.items() if part[1] == cause)
        return sum(own, start=np.full(len(self.step_ms), self.unread_ms.get(cause, 0.0)))

    def at_rates(self, every_steps: Mapping[Activity, float]) -> "Side":
        """As if these interruptions came once in so many steps."""
        parts_ms, interruptions = dict(self.parts_ms), dict(self.interruptions)
        wait_ms = self.evaluation_wait_ms
        for activity in every_steps.keys() & interruptions.keys():
            own = replace(interruptions[activity], every_steps=every_steps[activity])
            weight = own.ms_per_step / float(_time_of(self.parts_ms, activity).mean())
            # Never quite 0, so that it can be weighted again.
            weight = weight or 1e-12
            interruptions[activity] = own
            parts_ms |= {part: weight * ms for part, ms in parts_ms.items() if part[0] == activity}
            if activity == "evaluation" and wait_ms is not None:
                wait_ms = weight * wait_ms
        return replace(
            self, parts_ms=parts_ms, interruptions=interruptions, evaluation_wait_ms=wait_ms
        )


def side_of(run: Run, diagnosis: Diagnosis, device_id: int | None = None) -> Side:
    """Without a device, the waits and the queue are the worst device's."""
    device = run.device(diagnosis.worst_device if device_id is None else device_id)
    attribution, team = diagnosis.attribution, diagnosis.lockstep
    rows = attribution.model_rows(device.id)
    is_running = diagnosis.after_warm_up[rows]
    running = rows_where(is_running)
    steps = StepRows(attribution.steps, rows_among(rows, running), None)
    if not steps.wall_ms > 0:
        raise ProfileError(f"{run.name}: device {device.id} has no steps to compare.")
    parts_ms = {
        part: time_ms[running]
        for part, time_ms in attribution.parts(device.id)[1].items()
        if (part[1] in steps.parts and part[0] == "training") or time_ms[running].any()
    }
    training_ms, parts_ms = _without_tail(steps, parts_ms)
    interruptions: dict[Activity, Interruption] = {
        activity: _interruption(steps, activity, _time_of(parts_ms, activity), (~is_running).sum())
        for activity in dict.fromkeys(part[0] for part in parts_ms if part[0] != "training")
    }

    batches = batches_of(device, None, (int(steps.numbers.min()), int(steps.numbers.max())))
    level, capacity = column(batches, "level"), column(batches, "capacity")
    known = None if level is None else ~np.isnan(level)
    in_step = team is not None and team.row_of(device.id) is not None
    samples, tokens = _counts(steps, "samples"), _counts(steps, "tokens")
    wait_ms, evaluation_wait_ms = steps.wait_ms, steps.known("evaluation_wait_ms")
    if wait_ms is not None and evaluation_wait_ms is not None:
        wait_ms = wait_ms - evaluation_wait_ms
    side = Side(
        run=run,
        device=None if device_id is None else device,
        diagnosis=diagnosis,
        numbers=steps.numbers,
        training_ms=training_ms,
        interruptions=interruptions,
        stalls=[
            np.isin(steps.numbers, finding.steps)
            for finding in diagnosis.losses
            if finding.is_main_model and (in_step or finding.concerns(device.id))
            if finding.activity == "training"
            if (finding.period or 0) >= thresholds.SHORTEST_EPOCH_STEPS
            or finding.pattern == "shift"
        ],
        parts_ms=parts_ms,
        sees_accelerator=steps.sees_accelerator,
        tells_activities=diagnosis.timings[device.id].activities["training"] is not None,
        training_wait_ms=wait_ms,
        evaluation_wait_ms=evaluation_wait_ms,
        crowded_out_ms=steps.known("crowded_out_ms"),
        is_empty=None if level is None else (level == 0)[known].astype(np.float64),
        is_full=(
            None
            if level is None or capacity is None
            else (level >= capacity)[known].astype(np.float64)
        ),
        findings=tuple(f for f in diagnosis.losses if device_id is None or f.concerns(device_id)),
        samples_per_step=None if samples is None else float(samples.mean()) * job_size(run),
        tokens_per_step=None if tokens is None else estimates.mean(tokens),
    )
    if (outline := diagnosis.stands_for) is not None:
        side = _with_unread_interruptions(_with_unread_steps(side, outline, device.id), outline)
    return side.at_rates({name: own.every_steps for name, own in side.interruptions.items()})


def _with_unread_steps(side: Side, outline: Outline, device_id: int) -> Side:
    """The excerpt lies outside the incidents, so alone it would hide them."""
    minutes = outline.minutes
    unread_in = partial(long_runs.unread_ms, outline, numbers=side.numbers)
    step_ms = unread_in(minutes["training_ms"] - minutes["compile_ms"], read_ms=side.training_ms)
    input_ms = own_wait_ms = 0.0
    if side.training_wait_ms is not None:
        own_wait_ms = unread_in(outline.waits_ms[device_id], read_ms=side.training_wait_ms)
    if (read_input_ms := side.parts_ms.get(INPUT)) is not None:
        # A wait that grew by more than the step did was hidden behind the accelerator.
        input_ms = within(unread_in(minutes["longest_wait_ms"], read_ms=read_input_ms), step_ms)
    incidents = [one for one in side.diagnosis.incidents if one.part[0] == "training"]
    incidents.sort(key=lambda incident: -incident.lost_ms)
    others = [one.part[1] for one in incidents if one.part != INPUT]
    other_cause: BudgetPart = others[0] if others else "unmeasured"
    return replace(
        side,
        unread_ms={"input": input_ms, other_cause: step_ms - input_ms},
        unread_wait_ms=own_wait_ms,
        # Another start might have been spared the largest.
        unread_margin_ms=sum(one.lost_ms for one in incidents[:1]) / outline.last_step,
    )


def within(change_ms: float, bound_ms: float) -> float:
    """Between 0 and a bound of either sign."""
    return float(np.clip(change_ms, min(bound_ms, 0), max(bound_ms, 0)))


def _with_unread_interruptions(side: Side, outline: Outline) -> Side:
    """At their rates over all minutes. The excerpt may hold none of a rare one."""
    parts_ms, interruptions = dict(side.parts_ms), dict(side.interruptions)
    for activity in ACTIVITIES[1:]:
        minutes = outline.minutes
        if minutes[f"{activity}_ms"].iloc[0]:  # it may belong to the start
            minutes = long_runs.after_warm_up(minutes)
        time_ms, steps = minutes[f"{activity}_ms"].to_numpy(), minutes["steps"].cumsum().to_numpy()
        if not time_ms.any():
            continue
        if activity in interruptions:
            cost_ms = interruptions[activity].cost_ms
        else:
            cost_ms = _mean_of_few(time_ms[time_ms > 0])
            parts_ms[activity, "unmeasured"] = np.zeros(len(side.numbers))
            parts_ms[activity, "unmeasured"][0] = cost_ms.value
        count = float(time_ms.sum()) / cost_ms.value
        # Up to the last one, so that it does not matter where the run was cut off.
        every_steps = float(max(steps[time_ms > 0][-1] / count, steps[-1] / (count + 2)))
        interruptions[activity] = Interruption(
            cost_ms=cost_ms,
            count=max(round(count), 1),
            every_steps=every_steps,
            least_every_steps=every_steps,
            rate_error=1 / max(count, 1),  # it may hold one more or one fewer
        )
    return replace(side, parts_ms=parts_ms, interruptions=interruptions)


def with_other_starts(side: Side, starts: Iterable[tuple[Run, Diagnosis]]) -> Side:
    """Of these, those of the same job that did not stop, and have enough steps to count."""
    device_id = None if side.device is None else side.device.id
    others = tuple(
        side_of(run, diagnosis, device_id)
        for run, diagnosis in starts
        if are_starts_of_one_job(side.run, run) and not diagnosis.is_stopped
        if diagnosis.step_count >= thresholds.STEPS_FOR_A_VERDICT
    )
    return replace(side, other_starts=others)


def _counts(steps: Steps, name: str) -> Floats | None:
    """A loop that fetches a step ahead has none in its last step, which trains all the same."""
    counts = steps.column(name)
    return counts[counts > 0] if counts is not None and (counts > 0).any() else None


def _time_of(parts_ms: Mapping[Part, Floats], activity: Activity) -> Floats:
    return np.asarray(sum(time_ms for part, time_ms in parts_ms.items() if part[0] == activity))


def _without_tail(steps: Steps, parts_ms: dict[Part, Floats]) -> tuple[Floats, dict[Part, Floats]]:
    """Training's time in each step, and the parts. What follows the last step is no training."""
    between = (time_ms for part, time_ms in parts_ms.items() if part[0] != "training")
    training_ms = (steps.span_ms - sum(between, start=0 * steps.span_ms)).clip(0)
    tail_ms = steps.known("tail_ms")
    if tail_ms is None:
        return training_ms, parts_ms
    kept_ms = np.minimum(training_ms, steps.span_ms - tail_ms)
    kept = np.divide(kept_ms, training_ms, out=np.ones(len(steps)), where=training_ms > 0)
    return kept_ms, {
        part: time_ms * kept if part[0] == "training" else time_ms
        for part, time_ms in parts_ms.items()
    }


def _interruption(steps: Steps, activity: Activity, time_ms: Floats, warm_up: int) -> Interruption:
    # A rank that only waits for another's save has no marks of its own.
    own_ms = steps.known(f"{activity}_ms")
    marked = np.flatnonzero(time_ms if own_ms is None or not own_ms.any() else own_ms)
    tail_ms = steps.known("tail_ms")
    is_at_end = marked[-1] == len(steps) - 1 and tail_ms is not None and tail_ms[-1] > 0
    steps_before = (marked + warm_up).astype(np.float64)
    steps_before[-1] += is_at_end
    longest_without = max(steps_before[0], len(steps) + warm_up - steps_before[-1], 1.0)
    # The run's end brings its own evaluation and save, out of turn, or cuts one short.
    if is_at_end and len(marked) > 1:
        marked, steps_before, time_ms = marked[:-1], steps_before[:-1], time_ms[:-1]
        is_at_end = False
    costs_ms = time_ms[marked] + (time_ms.sum() - time_ms[marked].sum()) / len(marked)
    spacings = np.diff(steps_before)
    every_steps, rate_error = math.inf if is_at_end else longest_without, 0.0
    if len(spacings):
        every_steps = max(float(spacings.mean()), (len(steps) + warm_up) / (len(marked) + 2))
        rate_error = 2 * float(spacings.std() / spacings.mean()) / math.sqrt(len(spacings))
    return Interruption(
        cost_ms=_mean_of_few(costs_ms),
        count=len(marked),
        every_steps=every_steps,
        least_every_steps=longest_without,
        rate_error=rate_error,
    )


def _mean_of_few(values: Floats) -> Estimate:
    """With too few for an interval, it holds them all."""
    mean = estimates.mean(values)
    if mean.high is not None:
        return mean
    margin = float(abs(values - mean.value).max()) or _UNREPEATED_ERROR * mean.value
    return Estimate(mean.value, mean.value - margin, mean.value + margin)
