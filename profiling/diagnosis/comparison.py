"""Whether B is faster than A, by how much, and through what."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..analysis import estimates
from ..analysis.estimates import Estimate
from ..analysis.figures import batches_of
from ..analysis.steps import CAUSES, Cause, Part, Steps
from ..errors import ProfileError
from ..model import Device, Flags, Floats, Run, column
from . import thresholds
from .explain import Diagnosis
from .findings import Finding, job_size

Outcome = Literal["faster", "slower", "no_clear_change"]
Source = Cause | Literal["rest"]  # "rest" is what the two profiles do not both tell apart


# Samples per step that agree this closely differ by a short last batch, not by a setting.
_SAME_SAMPLES = 0.005


@dataclass(frozen=True, kw_only=True, eq=False)
class Side:
    """A run's or a device's steps, with warm-up left out."""

    run: Run
    device: Device | None  # None for the whole run
    step_ms: Floats
    stalls: list[Flags]  # the steps of each rare stall that comes back at a period
    parts_ms: dict[Part, Floats]  # waiting for a late peer has that peer's cause
    sees_accelerator: bool
    tells_activities: bool
    wait_ms: Floats | None
    is_empty: Floats | None  # per batch, 1 or 0
    is_full: Floats | None
    findings: tuple[Finding, ...]
    is_stopped: bool  # it hangs, or lost a worker
    samples_per_step: float | None  # as recorded: of the device, or of the whole job

    @property
    def name(self) -> str:
        if self.device is None:
            return self.run.name
        noun = "device" if self.device.facts.rank is None else "rank"
        return f"{self.run.name}, {noun} {self.device.id}"

    @property
    def samples_per_second(self) -> float | None:
        samples = self.run.notes.samples_per_step or self.samples_per_step
        return None if samples is None else 1000 * samples / float(self.step_ms.mean())

    def cause_ms(self, cause: Cause) -> Floats:
        own = (time_ms for part, time_ms in self.parts_ms.items() if part[1] == cause)
        return sum(own, start=np.zeros(len(self.step_ms)))

    @property
    def causes(self) -> list[Cause]:
        return [cause for cause in CAUSES if ("training", cause) in self.parts_ms]


@dataclass(frozen=True)
class Measure:
    key: str
    label: str
    is_share: bool
    before: float | None
    after: float | None
    change: Estimate | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    before: Side
    after: Side
    verdict: Outcome
    step_time_change: Estimate  # as a fraction of A
    sample_time_change: Estimate | None  # where samples per step differ; it then decides
    samples_per_step: tuple[float, float] | None  # A's and B's, where both are known
    measures: list[Measure]
    sources_ms: dict[Source, Estimate]  # they sum to the change in step time
    fixed: list[Finding]
    remaining: list[Finding]
    new: list[Finding]
    undecided: list[Finding]  # those that the other run could not have shown

    @property
    def deciding_change(self) -> Estimate:
        return self.sample_time_change or self.step_time_change

    @property
    def abstains(self) -> bool:
        return self.step_time_change.low is None

    @property
    def main_source(self) -> Source | None:
        if self.verdict == "no_clear_change" or self.sample_time_change is not None:
            return None
        sign = 1 if self.verdict == "slower" else -1
        return max(self.sources_ms, key=lambda source: sign * self.sources_ms[source].value)

    def finding_groups(self) -> dict[str, list[Finding]]:
        return {"fixed": self.fixed, "remaining": self.remaining, "new": self.new}


def side_of(run: Run, diagnosis: Diagnosis, device_id: int | None = None) -> Side:
    """Without a device, the waits and the queue are the worst device's."""
    device = run.device(diagnosis.worst_device if device_id is None else device_id)
    attribution, team = diagnosis.attribution, diagnosis.lockstep
    rows = attribution.model_rows(device.id)
    running = diagnosis.after_warm_up[rows]
    steps = Steps(None, attribution.steps.table.iloc[rows[running]])
    if not steps.wall_ms > 0:
        raise ProfileError(f"{run.name}: device {device.id} has no steps to compare.")
    parts_ms = {
        part: time_ms[running]
        for part, time_ms in attribution.parts(device.id)[1].items()
        if part[1] in steps.parts or time_ms[running].any()
    }
    step_ms, parts_ms, wait_ms = _without_what_happens_once(steps, parts_ms)

    batches = batches_of(device, None, (int(steps.numbers.min()), int(steps.numbers.max())))
    level, capacity = column(batches, "level"), column(batches, "capacity")
    known = None if level is None else ~np.isnan(level)
    in_step = team is not None and team.row_of(device.id) is not None
    samples = steps.column("samples")
    devices = job_size(run) if device_id is None else 1
    return Side(
        run=run,
        device=None if device_id is None else device,
        step_ms=step_ms,
        stalls=[
            np.isin(steps.numbers, finding.steps)
            for finding in diagnosis.losses
            if finding.is_main_model and (in_step or finding.concerns(device.id))
            if (finding.period or 0) >= thresholds.SHORTEST_EPOCH_STEPS
        ]
        + _marked_pauses(steps),
        parts_ms=parts_ms,
        sees_accelerator=steps.sees_accelerator,
        tells_activities=diagnosis.timings[device.id].activities["training"] is not None,
        wait_ms=wait_ms,
        is_empty=None if level is None else (level == 0)[known].astype(np.float64),
        is_full=(
            None
            if level is None or capacity is None
            else (level >= capacity)[known].astype(np.float64)
        ),
        findings=tuple(f for f in diagnosis.losses if device_id is None or f.concerns(device_id)),
        is_stopped=diagnosis.is_stopped,
        samples_per_step=None if samples is None else float(np.nanmean(samples)) * devices or None,
    )


def compare(before: Side, after: Side) -> Comparison:
    step_before, step_after = _mean_step_ms(before), _mean_step_ms(after)
    step_change = estimates.relative_change(step_before, step_after)
    samples = _samples_per_step(before, after)
    scale = 1.0 if samples is None else samples[0] / samples[1]
    sample_change = None
    if abs(scale - 1) > _SAME_SAMPLES:
        sample_change = estimates.relative_change(step_before, step_after, scale)
    groups = _sorted_findings(before, after, scale)
    return Comparison(
        before=before,
        after=after,
        verdict=_outcome(sample_change or step_change),
        step_time_change=step_change,
        sample_time_change=sample_change,
        samples_per_step=samples,
        measures=[_measure(*definition, before, after) for definition in _MEASURES],
        sources_ms=_sources(before, after),
        fixed=groups["fixed"],
        remaining=groups["remaining"],
        new=groups["new"],
        undecided=groups["undecided"],
    )


def _without_what_happens_once(
    steps: Steps, parts_ms: dict[Part, Floats]
) -> tuple[Floats, dict[Part, Floats], Floats | None]:
    """Step times, parts and waits. What follows the last step stays only if its like recurs."""
    tail_ms = steps.known("tail_ms")
    if tail_ms is None or any(marks[:-1].any() for marks in _marked_pauses(steps)):
        return steps.span_ms, parts_ms, steps.wait_ms

    def kept(removed_ms: Floats, of_ms: Floats) -> Floats:
        return np.asarray(1 - np.divide(removed_ms, of_ms, out=0 * of_ms, where=of_ms > 0))

    pauses = (time_ms for part, time_ms in parts_ms.items() if part[0] != "training")
    pause_ms = sum(pauses, start=0 * tail_ms)
    in_tail_ms = np.minimum(tail_ms, pause_ms)
    of_pauses = kept(in_tail_ms, pause_ms)
    of_training = kept(tail_ms - in_tail_ms, steps.span_ms - pause_ms)
    parts_ms = {
        part: time_ms * (of_training if part[0] == "training" else of_pauses)
        for part, time_ms in parts_ms.items()
    }
    wait_ms, evaluation_ms = steps.wait_ms, steps.known("evaluation_wait_ms")
    if wait_ms is not None and evaluation_ms is not None:
        wait_ms = wait_ms - evaluation_ms * (1 - of_pauses)
    return steps.span_ms - tail_ms, parts_ms, wait_ms


def _marked_pauses(steps: Steps) -> list[Flags]:
    pauses = (steps.known(name) for name in ("evaluation_ms", "checkpoint_ms"))
    return [time_ms > 0 for time_ms in pauses if time_ms is not None]


def _samples_per_step(before: Side, after: Side) -> tuple[float, float] | None:
    """From one source for both: a team may count tokens, or all ranks, in its run.json."""
    for first, second in (
        (before.run.notes.samples_per_step, after.run.notes.samples_per_step),
        (before.samples_per_step, after.samples_per_step),
    ):
        if first and second:
            return first, second
    return None


def _outcome(change: Estimate) -> Outcome:
    if change.low is None or change.high is None:
        return "no_clear_change"
    if abs(change.value) < thresholds.CHANGE_THAT_MATTERS:
        return "no_clear_change"
    if change.low > thresholds.CHANGE_CLEAR_OF_ZERO:
        return "slower"
    return "faster" if change.high < -thresholds.CHANGE_CLEAR_OF_ZERO else "no_clear_change"


def _sorted_findings(before: Side, after: Side, scale: float) -> dict[str, list[Finding]]:
    """By the time that they lose, whatever its pattern. `scale` brings B's steps to A's samples."""
    groups: dict[str, list[Finding]] = {"fixed": [], "remaining": [], "new": [], "undecided": []}

    def time_ms(side: Side, part: Part) -> float:
        mean_ms = float(side.parts_ms[part].mean()) if part in side.parts_ms else 0.0
        return mean_ms * (scale if side is after else 1.0)

    for side, other, if_alone in ((after, before, "new"), (before, after, "fixed")):
        for finding in side.findings:
            part: Part = (finding.activity, finding.cause)
            lost_ms = finding.running_share * side.step_ms.mean() * (scale if side is after else 1)
            if any((own.activity, own.cause) == part for own in other.findings):
                groups["remaining"] += [finding] * (side is after)
            elif not _could_show(other, side, finding):
                groups["undecided"].append(finding)
            elif time_ms(side, part) - time_ms(other, part) >= lost_ms / 2:
                groups[if_alone].append(finding)
            else:  # the other run spends that time too, only not as a finding
                groups["remaining"].append(finding)
    return groups


def _could_show(side: Side, seen_in: Side, finding: Finding) -> bool:
    if side.is_stopped or (finding.activity != "training" and not side.tells_activities):
        return False
    if finding.cause == "compute" and side.sees_accelerator != seen_in.sees_accelerator:
        return False
    # A stall that comes every N steps, or only from step N on, needs a longer capture.
    spacing = finding.step_count // max(len(finding.steps), 1) if finding.pattern == "spikes" else 0
    onset = int((finding.device_steps.numbers < (finding.from_step or 0)).sum())
    needed = max(finding.period or 0, spacing, onset, thresholds.STEPS_FOR_A_VERDICT - 1)
    return finding.cause in side.causes and len(side.step_ms) > needed


def _sources(before: Side, after: Side) -> dict[Source, Estimate]:
    def mean_change(before_ms: Floats, after_ms: Floats) -> Estimate:
        return estimates.difference(
            estimates.mean(before_ms, before.stalls), estimates.mean(after_ms, after.stalls)
        )

    causes = [cause for cause in before.causes if cause in after.causes]
    if before.sees_accelerator != after.sees_accelerator and "compute" in causes:
        causes.remove("compute")
    sources: dict[Source, Estimate] = {
        cause: mean_change(before.cause_ms(cause), after.cause_ms(cause)) for cause in causes
    }
    rest = mean_change(*(s.step_ms - sum(s.cause_ms(c) for c in causes) for s in (before, after)))
    if not sources or abs(rest.value) > 0.001 * before.step_ms.mean():
        sources["rest"] = rest
    return sources


def _mean_step_ms(side: Side) -> Estimate:
    return estimates.mean(side.step_ms, side.stalls)


def _of_waits(
    estimate: Callable[[Floats, Floats, list[Flags]], Estimate],
) -> Callable[[Side], Estimate | None]:
    def measure(side: Side) -> Estimate | None:
        if side.wait_ms is None or not (known := ~np.isnan(side.wait_ms)).any():
            return None
        return estimate(side.wait_ms[known], side.step_ms[known], [s[known] for s in side.stalls])

    return measure


def _share_of(flags: Floats | None) -> Estimate | None:
    return None if flags is None else estimates.mean(flags)


_MEASURES: list[tuple[str, str, bool, Callable[[Side], Estimate | None]]] = [
    ("mean_step_ms", "Step time", False, _mean_step_ms),
    ("p95_step_ms", "p95 step time", False, lambda side: estimates.quantile(side.step_ms, 0.95)),
    ("wait_share", "Wait share", True, _of_waits(estimates.ratio)),
    (
        "mean_wait_ms",
        "Mean wait",
        False,
        _of_waits(lambda wait, _, stalls: estimates.mean(wait, stalls)),
    ),
    ("p95_wait_ms", "p95 wait", False, _of_waits(lambda wait, *_: estimates.quantile(wait, 0.95))),
    ("p99_wait_ms", "p99 wait", False, _of_waits(lambda wait, *_: estimates.quantile(wait, 0.99))),
    ("empty_share", "Device queue empty", True, lambda side: _share_of(side.is_empty)),
    ("full_share", "Device queue full", True, lambda side: _share_of(side.is_full)),
]


def _measure(
    key: str,
    label: str,
    is_share: bool,
    estimate: Callable[[Side], Estimate | None],
    before: Side,
    after: Side,
) -> Measure:
    first, second = estimate(before), estimate(after)
    if is_share and first and second:
        first, second = estimates.as_share(first), estimates.as_share(second)
    change = estimates.difference(first, second) if first and second else None
    return Measure(
        key,
        label,
        is_share,
        first.value if first else None,
        second.value if second else None,
        change,
    )
