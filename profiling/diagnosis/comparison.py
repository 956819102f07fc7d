"""Whether B is faster than A, by how much, and through what."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..analysis import estimates
from ..analysis.estimates import Estimate
from ..analysis.steps import Activity, Cause, Part
from ..model import Flags, Floats
from . import thresholds
from .differences import Difference, differences, is_rerun
from .drift import Drift, drift_between
from .explain import Tone
from .findings import Finding, job_size
from .gain import Outcome, outcome_of, speedup_over_starts
from .sides import Side

Source = Cause | Literal["rest"]  # "rest" is what the two profiles do not both tell apart

# Samples per step that agree this closely differ by a short last batch, not by a setting.
_SAME_SAMPLES = 0.005
# Of each run's steps. With this many in common, each is compared with its own counterpart.
_SHARED_STEPS = 0.8
_MOST_OF_A_CHANGE = 2 / 3
_STRETCHES = 8
# Larger swings come from the job, such as its long batches, and even out over a run.
_MOST_WANDERING = 0.12
# A job that was not changed is more likely to have met a slower machine than to be slower.
_RERUN_MARGINS = 2


@dataclass(frozen=True)
class Measure:
    key: str
    label: str
    is_share: bool
    before: float | None
    after: float | None
    change: Estimate | None


@dataclass(frozen=True)
class Work:
    """What a step of A and a step of B train on."""

    unit: Literal["sample", "token"]
    before: float
    after: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    before: Side
    after: Side
    verdict: Outcome | Literal["stopped"]  # B hangs or failed, whatever its pace until then
    speedup: Estimate  # B's throughput over A's; it decides
    step_time_change: Estimate  # as a fraction of A
    sample_time_change: Estimate | None  # where the work of a step differs
    work: Work | None  # where it is known for both
    measures: list[Measure]
    sources_ms: dict[Source, Estimate]  # they sum to the change in step time
    differences: list[Difference]
    drift: Drift | None
    fixed: list[Finding]
    moved: list[Finding]  # gone, but the job did not get that time back
    remaining: list[Finding]
    new: list[Finding]
    undecided: list[Finding]  # those that the other run could not have shown

    @property
    def deciding_change(self) -> Estimate:
        return self.sample_time_change or self.step_time_change

    @property
    def samples_per_step(self) -> tuple[float, float] | None:
        return None if self.work is None else (self.work.before, self.work.after)

    @property
    def abstains(self) -> bool:
        return self.speedup.low is None

    @property
    def has_unlike_steps(self) -> bool:
        return _are_steps_unlike(self.before, self.after, self.work)

    @property
    def has_several_starts(self) -> bool:
        return bool(self.before.other_starts or self.after.other_starts)

    @property
    def tone(self) -> Tone:
        if self.verdict in ("slower", "stopped"):
            return "bad"
        if self.before.is_stopped:
            return "warning"
        return "good" if self.verdict == "faster" else "neutral"

    @property
    def main_source(self) -> Source | None:
        if self.verdict not in ("faster", "slower") or self.sample_time_change is not None:
            return None
        sign = 1 if self.verdict == "slower" else -1
        return max(self.sources_ms, key=lambda source: sign * self.sources_ms[source].value)

    @property
    def main_activity(self) -> Activity:
        """The one that makes up most of the change in step time."""
        change_ms = self.after.step_ms.mean() - self.before.step_ms.mean()
        for activity in (*self.before.interruptions, *self.after.interruptions):
            before_ms, after_ms = (
                side.interruptions[activity].ms_per_step if activity in side.interruptions else 0.0
                for side in (self.before, self.after)
            )
            if change_ms and (after_ms - before_ms) / change_ms > _MOST_OF_A_CHANGE:
                return activity
        return "training"

    def finding_groups(self) -> dict[str, list[Finding]]:
        return {"fixed": self.fixed, "remaining": self.remaining, "new": self.new}


def compare(before: Side, after: Side, *, per_device: bool = False) -> Comparison:
    """`per_device` compares what one device achieves, for jobs of different sizes."""
    before, after = _at_like_rates(before, after), _at_like_rates(after, before)
    changes = differences(before.run, after.run)
    drift = drift_between(before, after, changes)
    step_speedup = _step_speedup(before, after, drift)
    if drift is not None:
        step_speedup = drift.widened(step_speedup)
    work = _work(before, after)
    growth = 1.0 if work is None else work.after / work.before
    if per_device:
        growth *= job_size(before.run) / job_size(after.run)
    is_same_work = abs(growth - 1) <= _SAME_SAMPLES
    speedup = step_speedup if is_same_work else _times(step_speedup, growth)
    if _are_steps_unlike(before, after, work):
        speedup = Estimate(speedup.value)
    groups = _sorted_findings(before, after, 1 / growth)
    return Comparison(
        before=before,
        after=after,
        verdict="stopped" if after.is_stopped else outcome_of(speedup),
        speedup=speedup,
        step_time_change=_as_time_change(step_speedup),
        sample_time_change=None if is_same_work else _as_time_change(speedup),
        work=work,
        measures=[
            _step_measure(before, after, _as_time_change(step_speedup)),
            *_activity_measures(before, after),
            *(_measure(*definition, before, after) for definition in _MEASURES),
        ],
        sources_ms=_sources(before, after),
        differences=changes,
        drift=drift,
        fixed=groups["fixed"],
        moved=groups["moved"],
        remaining=groups["remaining"],
        new=groups["new"],
        undecided=groups["undecided"],
    )


def _are_steps_unlike(before: Side, after: Side, work: Work | None) -> bool:
    """On more or fewer devices a step is other work, so only samples or tokens can tell."""
    are_whole_jobs = before.device is None and after.device is None
    return work is None and are_whole_jobs and job_size(before.run) != job_size(after.run)


def _times(speedup: Estimate, factor: float) -> Estimate:
    low, high = (end and end * factor for end in (speedup.low, speedup.high))
    return Estimate(speedup.value * factor, low, high)


def _as_time_change(speedup: Estimate) -> Estimate:
    low, high = (end and 1 / end - 1 for end in (speedup.high, speedup.low))
    return Estimate(1 / speedup.value - 1, low, high)


def _at_like_rates(side: Side, other: Side) -> Side:
    """Two rates differ only where the runs are long enough to show it."""
    every_steps: dict[Activity, float] = {}
    for activity, own in side.interruptions.items():
        theirs = other.interruptions.get(activity)
        if theirs is None:
            is_blind = other.tells_activities and other.steps_seen <= own.every_steps
            if is_blind:
                every_steps[activity] = math.inf
        elif own.count == 1 and theirs.count == 1:
            # A final one alone is no part of either job's pace.
            if math.isfinite(min(own.every_steps, theirs.every_steps)):
                every_steps[activity] = max(own.least_every_steps, theirs.least_every_steps)
        elif own.count == 1 and theirs.every_steps + 1 >= own.least_every_steps:
            every_steps[activity] = theirs.every_steps
    starts = tuple(_at_like_rates(start, other) for start in side.other_starts)
    return replace(side.at_rates(every_steps), other_starts=starts)


def _step_speedup(before: Side, after: Side, drift: Drift | None) -> Estimate:
    if before.other_starts or after.other_starts:
        starts = ([_mean_step_ms(start) for start in side.starts] for side in (before, after))
        return speedup_over_starts(*starts)
    speedup = before.mean_step_ms / after.mean_step_ms
    is_unchanged = is_rerun(before.run, after.run)
    ungauged_share = 1.0 if drift is None or is_unchanged else 1 - drift.on_cores
    margin = _margin_of_steps(before, after, ungauged_share * _MOST_WANDERING)
    if margin is None:
        return Estimate(speedup)
    for side in (before, after):
        own_ms = (one.margin_ms_per_step for one in side.interruptions.values())
        margin = math.hypot(margin, math.hypot(side.unread_margin_ms, *own_ms) / side.mean_step_ms)
    margin *= _RERUN_MARGINS if is_unchanged else 1
    return Estimate(speedup, speedup * math.exp(-margin), speedup * math.exp(margin))


def _margin_of_steps(before: Side, after: Side, most_wandering: float) -> float | None:
    """What training's steps leave open of the speed-up, as a share of it."""
    sides = (before, after)
    shared, *places = np.intersect1d(before.numbers, after.numbers, return_indices=True)
    if len(shared) >= _SHARED_STEPS * max(len(side.numbers) for side in sides):
        # What both runs have at the same step, such as long batches or an epoch's end, is no noise.
        first, second = (
            s.training_ms[at] / s.mean_step_ms for s, at in zip(sides, places, strict=True)
        )
        stalls = [flags[at] for s, at in zip(sides, places, strict=True) for flags in s.stalls]
        return _margin_of_mean(second - first, stalls, most_wandering)
    first_margin, second_margin = (
        _margin_of_mean(side.training_ms / side.mean_step_ms, side.stalls, most_wandering)
        for side in sides
    )
    if first_margin is None or second_margin is None:
        return None
    return math.hypot(first_margin, second_margin)


def _margin_of_mean(shares: Floats, stalls: list[Flags], most_wandering: float) -> float | None:
    """By batch means, since neighbouring steps are correlated."""
    from scipy.special import stdtrit  # only comparisons pay for this import

    if len(shares) < thresholds.STEPS_FOR_A_VERDICT:
        return None
    # What is left of the warm-up in the first step says nothing of how the others vary.
    shares, one_stall = estimates.without_stalls(shares[1:], [flags[1:] for flags in stalls])
    count = min(_STRETCHES, len(shares))
    swing = float(np.std([part.mean() for part in np.array_split(shares, count)], ddof=1))
    margin = float(stdtrit(count - 1, 0.975)) * swing / math.sqrt(count)
    # A machine whose speed wanders within a run wanders as far between two runs.
    return math.hypot(max(margin, min(2 * swing, most_wandering)), one_stall)


def _work(before: Side, after: Side) -> Work | None:
    """Tokens decide where samples would mislead, as when rows are packed or cut shorter."""
    samples = _samples_per_step(before, after)
    sizes = job_size(before.run), job_size(after.run)
    first, second = before.tokens_per_step, after.tokens_per_step
    if first is not None and second is not None:
        tokens = Work("token", first.value * sizes[0], second.value * sizes[1])
        expected = 1.0 if samples is None else samples.after / samples.before
        change = estimates.relative_change(first, second, sizes[1] / sizes[0] / expected)
        if change.excludes_zero and abs(change.value) > _SAME_SAMPLES:
            return tokens
    return samples


def _samples_per_step(before: Side, after: Side) -> Work | None:
    """From one source for both, if possible: a team may count tokens in its run.json."""
    noted = [side.run.notes.samples_per_step for side in (before, after)]
    recorded = [side.samples_per_step for side in (before, after)]
    for first, second in (noted, recorded, (noted[0], recorded[1]), (recorded[0], noted[1])):
        if first and second:
            return Work("sample", first, second)
    return None


def _sorted_findings(before: Side, after: Side, scale: float) -> dict[str, list[Finding]]:
    """By the time that they lose, whatever its pattern. `scale` brings B's steps to A's samples."""
    groups: dict[str, list[Finding]] = {
        name: [] for name in ("fixed", "moved", "remaining", "new", "undecided")
    }
    saved_ms = before.mean_step_ms - after.mean_step_ms * scale

    def time_ms(side: Side, part: Part) -> float:
        mean_ms = float(side.parts_ms[part].mean()) if part in side.parts_ms else 0.0
        return mean_ms * (scale if side is after else 1.0)

    for side, other in ((after, before), (before, after)):
        for finding in side.findings:
            part: Part = (finding.activity, finding.cause)
            lost_ms = finding.running_share * side.step_ms.mean() * (scale if side is after else 1)
            if any((own.activity, own.cause) == part for own in other.findings):
                groups["remaining"] += [finding] * (side is after)
            elif not _could_show(other, side, finding):
                groups["undecided"].append(finding)
            elif time_ms(side, part) - time_ms(other, part) < lost_ms / 2:
                groups["remaining"].append(finding)  # the other run spends that time too
            elif side is after:
                groups["new"].append(finding)
            else:
                groups["fixed" if saved_ms >= lost_ms / 4 else "moved"].append(finding)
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
    causes = [cause for cause in before.causes if cause in after.causes]
    if before.sees_accelerator != after.sees_accelerator and "compute" in causes:
        causes.remove("compute")
    # Crowding is told apart only where there is much, so on one side it would pass for a change.
    is_told_in_one = (before.crowded_out_ms is None) != (after.crowded_out_ms is None)

    def time_ms(side: Side, source: Source) -> Floats:
        if source == "rest":
            return side.step_ms - sum(time_ms(side, cause) for cause in causes)
        moved = {"input": -1, "compute": 1}.get(source, 0)
        if not is_told_in_one or side.crowded_out_ms is None:
            return side.cause_ms(source)
        return side.cause_ms(source) + moved * side.crowded_out_ms

    def mean_ms(side: Side, source: Source) -> Estimate:
        """Over its starts, with the first one's interval."""
        own_ms = time_ms(side, source)
        share = np.mean([time_ms(s, source).sum() / s.step_ms.sum() for s in side.starts])
        return estimates.mean(own_ms - own_ms.mean() + share * side.mean_step_ms, side.rare_steps)

    names: list[Source] = [*causes, "rest"]
    sources = {n: estimates.difference(mean_ms(before, n), mean_ms(after, n)) for n in names}
    if causes and abs(sources["rest"].value) <= 0.001 * before.step_ms.mean():
        del sources["rest"]
    return sources


def _mean_step_ms(side: Side) -> Estimate:
    """Of one start."""
    training, mean_ms = _training_step_ms(side), float(side.step_ms.mean())
    if training.high is None:
        return Estimate(mean_ms)
    between_ms = (one.margin_ms_per_step for one in side.interruptions.values())
    margin_ms = math.hypot(training.high - training.value, side.unread_margin_ms, *between_ms)
    return Estimate(mean_ms, mean_ms - margin_ms, mean_ms + margin_ms)


def _training_step_ms(side: Side) -> Estimate:
    return estimates.mean(side.training_ms + sum(side.unread_ms.values()), side.stalls)


def _step_measure(before: Side, after: Side, change: Estimate) -> Measure:
    """With the interval that the verdict has."""
    before_ms = before.mean_step_ms
    change_ms = _times(change, before_ms)
    return Measure("mean_step_ms", "Step time", False, before_ms, after.mean_step_ms, change_ms)


def _activity_measures(before: Side, after: Side) -> list[Measure]:
    """Training alone, and each other activity by its own cost and rate."""
    activities = dict.fromkeys([*before.interruptions, *after.interruptions])
    if not activities:
        return []
    measures = []
    if any(one.ms_per_step for side in (before, after) for one in side.interruptions.values()):
        label = "Step time, training only"
        measures = [_measure("training_step_ms", label, False, _training_step_ms, before, after)]
    for activity in activities:
        both = [side.interruptions.get(activity) for side in (before, after)]
        costs = [None if one is None else one.cost_ms for one in both]
        cost_a, cost_b = (None if cost is None else cost.value for cost in costs)
        change = estimates.difference(costs[0], costs[1]) if costs[0] and costs[1] else None
        every_a, every_b = (
            one.every_steps if one and one.every_steps < math.inf else None for one in both
        )
        noun = "compilation" if activity == "compile" else activity
        rarer = Estimate(every_b - every_a) if every_a and every_b else None
        measures += [
            Measure(f"{activity}_ms", f"One {noun}", False, cost_a, cost_b, change),
            Measure(f"{activity}_every_steps", f"Steps per {noun}", False, every_a, every_b, rarer),
        ]
    return measures


def _mean_wait(side: Side, as_share: bool = False) -> Estimate | None:
    if side.wait_ms is None or not (known := ~np.isnan(side.wait_ms)).any():
        return None
    wait_ms = side.wait_ms[known] + side.unread_wait_ms
    per = side.step_ms[known] if as_share else np.ones(len(wait_ms))
    read = estimates.ratio(wait_ms, per, [steps[known] for steps in side.rare_steps])
    if read.high is None:
        return read
    unread_ms = min(side.unread_margin_ms, abs(side.unread_wait_ms))
    margin = math.hypot(read.high - read.value, unread_ms / per.mean())
    return Estimate(read.value, read.value - margin, read.value + margin)


def _wait_quantile(side: Side, level: float) -> Estimate | None:
    if side.wait_ms is None or not (known := ~np.isnan(side.wait_ms)).any():
        return None
    return estimates.quantile(side.wait_ms[known], level)


def _share_of(flags: Floats | None) -> Estimate | None:
    return None if flags is None else estimates.mean(flags)


_MEASURES: list[tuple[str, str, bool, Callable[[Side], Estimate | None]]] = [
    (
        "p95_step_ms",
        "p95 step time",
        False,
        lambda side: estimates.quantile(side.training_ms, 0.95),
    ),
    ("wait_share", "Wait share", True, lambda side: _mean_wait(side, as_share=True)),
    ("mean_wait_ms", "Mean wait", False, _mean_wait),
    ("p95_wait_ms", "p95 wait", False, lambda side: _wait_quantile(side, 0.95)),
    ("p99_wait_ms", "p99 wait", False, lambda side: _wait_quantile(side, 0.99)),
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
