"""A comparison in words."""

from ..diagnosis import Comparison, thresholds
from ..quantities import counted, duration, number, whole_percent

CAVEAT = (
    "One pair of runs cannot show run-to-run variation: the intervals cover only the variation "
    "between steps. Repeat both runs before you trust a small change."
)


def source_name(comparison: Comparison, source: str) -> str:
    if source == "rest":
        return "the rest of the step"
    seen = comparison.before.sees_accelerator and comparison.after.sees_accelerator
    return "work outside the input pipeline" if source == "compute" and not seen else source


def comparison_sentence(comparison: Comparison) -> str:
    sides = {"A": comparison.before, "B": comparison.after}
    warnings = (
        f"{name} hangs or lost a worker, and only its steps until then count. "
        for name, side in sides.items()
        if side.is_stopped
    )
    return "".join(warnings) + _outcome(comparison)


def _outcome(comparison: Comparison) -> str:
    sides = (comparison.before, comparison.after)
    before_ms, after_ms = (float(side.step_ms.mean()) for side in sides)
    times = f"a step takes {duration(after_ms)} in B and {duration(before_ms)} in A"
    change = comparison.deciding_change
    if change.low is None or change.high is None:
        fewest = counted(min(len(side.step_ms) for side in sides), "step")
        needed = thresholds.STEPS_FOR_A_VERDICT
        return f"Too few steps to compare ({fewest}, of {needed} needed): {times}."
    interval = f"{change.value:+.1%}, 95% interval {change.low:+.1%} to {change.high:+.1%}"
    assumed = " Samples per step are not known for both runs, so they are taken to be equal."
    if comparison.samples_per_step is not None:
        before, after = comparison.samples_per_step
        rates = number(1000 * after / after_ms), number(1000 * before / before_ms)
        times = f"B handles {rates[0]} samples a second and A {rates[1]}"
        interval, assumed = f"time per sample {interval}", ""
    if comparison.verdict == "no_clear_change":
        return f"No clear change: {times} ({interval}).{assumed}"
    source = comparison.main_source
    through = "" if source is None else f", through {source_name(comparison, source)}"
    size = f"{1 / (1 + change.value):.2f}× the throughput"
    if comparison.verdict == "slower":
        size = f"{whole_percent(change.value)} more time"
    return f"B is {comparison.verdict}{through}: {size}, as {times} ({interval}).{assumed}"
