"""Whether B is faster than A, by how much, and through what."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..analysis import estimates
from ..analysis.estimates import Estimate
from ..analysis.steps import CAUSES, Cause
from ..model import Flags, Floats
from ..quantities import counted, duration, whole_percent
from . import thresholds
from .findings import Finding
from .sides import Side

CAVEAT = (
    "One pair of runs cannot show run-to-run variation: the intervals cover only the variation "
    "between steps. Repeat both runs before you trust a small change."
)

Outcome = Literal["faster", "slower", "no_clear_change"]
Source = Cause | Literal["rest"]  # "rest" is what the two profiles do not both tell apart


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
    measures: list[Measure]
    sources_ms: dict[Source, Estimate]  # they sum to the change in step time
    fixed: list[Finding]
    remaining: list[Finding]
    new: list[Finding]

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

    def source_name(self, source: Source) -> str:
        if source == "rest":
            return "the rest of the step"
        seen = self.before.sees_accelerator and self.after.sees_accelerator
        return "work outside the input pipeline" if source == "compute" and not seen else source

    @property
    def sentence(self) -> str:
        before_ms, after_ms = (float(side.step_ms.mean()) for side in (self.before, self.after))
        times = f"a step takes {duration(after_ms)} in B and {duration(before_ms)} in A"
        change = self.deciding_change
        if change.low is None or change.high is None:
            fewest = min(len(self.before.step_ms), len(self.after.step_ms))
            return f"Too few steps to compare ({counted(fewest, 'step')}, of 5 needed): {times}."
        interval = f"{change.value:+.1%}, 95% interval {change.low:+.1%} to {change.high:+.1%}"
        if self.sample_time_change is not None:
            times = (
                f"B handles {_per_second(self.after)} samples a second and A "
                f"{_per_second(self.before)}"
            )
            interval = f"time per sample {interval}"
        if self.verdict == "no_clear_change":
            return f"No clear change: {times} ({interval})."
        source = self.main_source
        through = "" if source is None else f", through {self.source_name(source)}"
        size = f"{1 / (1 + change.value):.2f}× the throughput"
        if self.verdict == "slower":
            size = f"{whole_percent(change.value)} more time"
        return f"B is {self.verdict}{through}: {size}, as {times} ({interval})."

    def as_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "a": self.before.name,
            "b": self.after.name,
            "verdict": self.verdict,
            "sentence": self.sentence,
            "too_few_steps": self.abstains,
            "step_time_change": _interval(self.step_time_change),
            "time_per_sample_change": _interval(self.sample_time_change),
            "through": self.main_source,
            "step_ms_change_by_cause": {s: _interval(e) for s, e in self.sources_ms.items()},
            "measures": {
                m.key: {"a": m.before, "b": m.after, "change": _interval(m.change)}
                for m in self.measures
            },
            "findings": {
                name: [{"cause": f.cause, "pattern": f.pattern} for f in findings]
                for name, findings in self.finding_groups().items()
            },
            "caveat": CAVEAT,
        }

    def finding_groups(self) -> dict[str, list[Finding]]:
        return {"fixed": self.fixed, "remaining": self.remaining, "new": self.new}


def compare(before: Side, after: Side) -> Comparison:
    step_before, step_after = _mean_step_ms(before), _mean_step_ms(after)
    step_change = estimates.relative_change(step_before, step_after)
    sample_change = None
    if before.samples_per_step and after.samples_per_step:
        scale = before.samples_per_step / after.samples_per_step
        if scale != 1:
            sample_change = estimates.relative_change(step_before, step_after, scale)
    return Comparison(
        before=before,
        after=after,
        verdict=_outcome(sample_change or step_change),
        step_time_change=step_change,
        sample_time_change=sample_change,
        measures=[_measure(*definition, before, after) for definition in _MEASURES],
        sources_ms=_sources(before, after),
        # What B cannot see has not been shown to be gone.
        fixed=[f for f in before.findings if _sees(after, f) and not _has_like(after, f)],
        remaining=[f for f in after.findings if _has_like(before, f)],
        new=[f for f in after.findings if not _has_like(before, f)],
    )


def _outcome(change: Estimate) -> Outcome:
    if change.low is None or change.high is None:
        return "no_clear_change"
    if abs(change.value) < thresholds.CHANGE_THAT_MATTERS:
        return "no_clear_change"
    if change.low > thresholds.CHANGE_CLEAR_OF_ZERO:
        return "slower"
    return "faster" if change.high < -thresholds.CHANGE_CLEAR_OF_ZERO else "no_clear_change"


def _sees(side: Side, finding: Finding) -> bool:
    return finding.cause in side.parts_ms


def _has_like(side: Side, finding: Finding) -> bool:
    def kind(other: Finding) -> tuple[object, ...]:
        # Workers turn a steady shortfall into bursts; it is the same shortfall.
        shortfall = other.cause == "input" and other.pattern == "periodic"
        return other.cause, "steady" if shortfall or other.pattern is None else other.pattern

    return any(kind(other) == kind(finding) for other in side.findings)


def _sources(before: Side, after: Side) -> dict[Source, Estimate]:
    def mean_change(before_ms: Floats, after_ms: Floats) -> Estimate:
        return estimates.difference(
            estimates.mean(before_ms, before.stalls), estimates.mean(after_ms, after.stalls)
        )

    causes = [cause for cause in CAUSES if cause in before.parts_ms and cause in after.parts_ms]
    if before.sees_accelerator != after.sees_accelerator and "compute" in causes:
        causes.remove("compute")
    sources: dict[Source, Estimate] = {
        cause: mean_change(before.parts_ms[cause], after.parts_ms[cause]) for cause in causes
    }
    rest = mean_change(*(s.step_ms - sum(s.parts_ms[c] for c in causes) for s in (before, after)))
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


def _per_second(side: Side) -> str:
    return f"{(side.samples_per_step or 0) * 1000 / side.step_ms.mean():,.0f}"


def _interval(estimate: Estimate | None) -> dict[str, float | None] | None:
    if estimate is None:
        return None
    return {"estimate": estimate.value, "low": estimate.low, "high": estimate.high}
