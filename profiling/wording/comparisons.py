"""A comparison in words."""

from ..diagnosis import Comparison, Finding, Side, thresholds
from ..diagnosis.differences import Difference, is_rerun
from ..diagnosis.gain import LEAST_GAIN
from ..quantities import counted, duration, number
from .names import ACTIVITY_NAMES, as_text
from .verdict import sentence


def caveat(comparison: Comparison) -> str:
    """What the interval covers."""
    # Without a clear change, the answer itself tells of any drift.
    drift = "" if comparison.verdict == "no_clear_change" else _on_drift(comparison)
    return " ".join(filter(None, [_on_variation(comparison), drift, _on_excerpts(comparison)]))


def _on_excerpts(comparison: Comparison) -> str:
    sides = {"A": comparison.before, "B": comparison.after}
    if not (long := " and ".join(name for name, side in sides.items() if side.unread_ms)):
        return ""
    return (
        f"The means of {long} cover the whole run, with its incidents. The percentiles, the queue "
        "and the findings are of an excerpt."
    )


def _on_drift(comparison: Comparison) -> str:
    drift = comparison.drift
    if drift is None or comparison.abstains or max(drift.speedup, 1 / drift.speedup) < LEAST_GAIN:
        return ""
    return (
        f"In B the machine's cores ran {drift.core_speed:.2f}× as fast as in A, and on equal cores "
        f"the ratio would be about {comparison.speedup.value / drift.speedup:.2f}×. The ratio's "
        "interval allows for that, but those of the other figures do not."
    )


def _on_variation(comparison: Comparison) -> str:
    if comparison.has_several_starts:
        before, after = (len(side.starts) for side in (comparison.before, comparison.after))
        return (
            f"The ratio and its interval come from {counted(before, 'start')} of A and {after} "
            "of B, so they cover run-to-run variation. All else is from one start of each."
        )
    if is_rerun(comparison.before.run, comparison.after.run):
        return (
            "Nothing that was recorded of the job itself differs, so the ratio's interval is "
            "twice as wide as their steps give. To measure how they vary, record more starts."
        )
    return (
        "One pair of runs cannot show run-to-run variation: the intervals cover only the "
        "variation between steps. To cover it, record each job a few times into its folder."
    )


def differences_sentence(comparison: Comparison) -> str:
    """Empty if no difference is recorded."""
    told = "; ".join(map(_difference, comparison.differences))
    return told and f"From A to B, these differ too: {told}."


def other_findings(comparison: Comparison) -> dict[str, list[Finding]]:
    """By heading, those that are neither fixed, remaining nor new."""
    return {
        "Gone, but that time is now spent elsewhere": comparison.moved,
        "Not visible in the other run": comparison.undecided,
    }


def _difference(difference: Difference) -> str:
    before, after = (as_text(value) for value in (difference.before, difference.after))
    if difference.kind == "commit" and before[:10] != after[:10]:
        before, after = before[:10], after[:10]
    return f"{as_text(difference.name)} {before} → {after}"


def source_name(comparison: Comparison, source: str) -> str:
    if source == "rest":
        return "the rest of the step"
    seen = comparison.before.sees_accelerator and comparison.after.sees_accelerator
    return "work outside the input pipeline" if source == "compute" and not seen else source


def comparison_sentence(comparison: Comparison) -> str:
    before, after = comparison.before, comparison.after
    if not (before.is_stopped or after.is_stopped):
        return _outcome(comparison)
    states = " ".join(_state(name, side) for name, side in (("B", after), ("A", before)))
    return f"{states} Only the steps until the stop count. {_outcome(comparison)}"


def _state(name: str, side: Side) -> str:
    return f"{name}{' stopped' if side.is_stopped else ''}: {sentence(side.diagnosis)}"


def _outcome(comparison: Comparison) -> str:
    sides, speedup, work = (
        (comparison.before, comparison.after),
        comparison.speedup,
        comparison.work,
    )
    before_ms, after_ms = (side.mean_step_ms for side in sides)
    times = f"A step takes {duration(after_ms)} in B and {duration(before_ms)} in A"
    if comparison.has_unlike_steps:
        return (
            f"A and B differ in their number of devices, so their steps are other work. {times}. "
            "To compare their throughput, give `samples_per_step` in each one's run.json."
        )
    if speedup.low is None or speedup.high is None:
        fewest = counted(min(len(side.step_ms) for side in sides), "step")
        needed = thresholds.STEPS_FOR_A_VERDICT
        return f"Too few steps to compare ({fewest}, of {needed} needed). {times}."
    if work is None:
        times += ". Samples per step are not known for both runs, so they are taken to be equal"
    else:
        rates = number(1000 * work.after / after_ms), number(1000 * work.before / before_ms)
        times = f"B handles {rates[0]} {work.unit}s a second and A {rates[1]}"
    ratio = (
        f"{speedup.value:.2f}× the throughput "
        f"(95% interval {speedup.low:.2f}× to {speedup.high:.2f}×)"
    )
    if comparison.verdict == "stopped":
        return f"B had {ratio}. {times}."
    if comparison.verdict == "no_clear_change":
        return f"No clear change: B has {ratio}. {times}. {_on_drift(comparison)}".strip()
    source = comparison.main_source
    through = "" if source is None else f", through {source_name(comparison, source)}"
    if source in ("compute", "rest") and comparison.main_activity in ACTIVITY_NAMES:
        through = f", through {ACTIVITY_NAMES[comparison.main_activity]}"
    return f"B is {comparison.verdict}{through}: {ratio}. {times}."
