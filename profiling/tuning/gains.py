"""What the trials say of each setting, and of a perfect loader.

The first trial may have filled a cache for the others. So it only helps to choose a setting, and a
gain is proven by later starts, of that setting and of the script's own in turns.
"""

import math
from collections.abc import Sequence

from ..analysis.estimates import Estimate
from ..diagnosis.gain import LEAST_GAIN, is_gain, speedup_over_starts
from .results import Trial
from .trial import Settings

MOST_PAIRS = 4

# The best of several changes may have been lucky, so a small gain takes one more pair of starts.
_LARGE_GAIN, _PAIRS_FOR_LARGE, _PAIRS_FOR_SMALL = 1.25, 2, 3
_WANTED_WIDTH = 1.1  # of the interval's end, over the estimate
# Starts that agree more closely were still recorded, and timed over a few steps only.
_LEAST_WIDTH = 1.03
_SAME_BATCH = 1.1  # the cached batch's size and the mean one, over each other


def starts_of(trials: Sequence[Trial], settings: Settings) -> list[Trial]:
    """The measured ones, without the first trial."""
    return [trial for trial in trials[1:] if trial.settings == settings and trial.step_ms]


def speedup_of(trials: Sequence[Trial], settings: Settings) -> Estimate | None:
    if not settings:
        return Estimate(1.0, 1.0, 1.0) if trials[0].step_ms else None
    before = [t.step_ms for t in _baselines(trials) if t.step_ms]
    after = [t.step_ms for t in starts_of(trials, settings) if t.step_ms]
    if not (before and after):
        return None
    if min(len(before), len(after)) > 1:
        # They did the same work, so what varies from step to step is no noise.
        before, after = ([Estimate(one.value) for one in side] for side in (before, after))
    speedup = speedup_over_starts(before, after)
    width = max((speedup.high or speedup.value) / speedup.value, _LEAST_WIDTH)
    return Estimate(speedup.value, speedup.value / width, speedup.value * width)


def is_proven(trials: Sequence[Trial], settings: Settings) -> bool:
    speedup = speedup_of(trials, settings)
    if speedup is None or not is_gain(speedup):
        return False
    needed = _PAIRS_FOR_LARGE if speedup.value >= _LARGE_GAIN else _PAIRS_FOR_SMALL
    return _pairs(trials, settings) >= needed


def needs_more_starts(trials: Sequence[Trial], settings: Settings) -> bool:
    speedup, pairs = speedup_of(trials, settings), _pairs(trials, settings)
    if speedup is None or speedup.high is None or pairs >= MOST_PAIRS:
        return False
    if speedup.value < LEAST_GAIN:
        # One noisy or disturbed start may hide a gain.
        was_expected = any((t.predicted or 1) >= _LARGE_GAIN for t in starts_of(trials, settings))
        is_close = speedup.value > 1 / LEAST_GAIN and speedup.high > _WANTED_WIDTH
        return (was_expected or is_close) and pairs < _PAIRS_FOR_LARGE
    return not is_proven(trials, settings) or speedup.high > _WANTED_WIDTH * speedup.value


def warming_of(trials: Sequence[Trial]) -> float | None:
    """How much faster the script's own settings ran after the first trial, if by much."""
    later = [t.step_ms.value for t in starts_of(trials, {}) if t.step_ms]
    first = trials[0].step_ms
    speedup = first.value / max(later) if later and first else 1.0
    return speedup if speedup >= _LARGE_GAIN else None


def ceiling_of(trials: Sequence[Trial]) -> Estimate | None:
    """What a perfect loader would gain. None if no cached batch of the usual size was timed."""
    ceiling = next((trial for trial in trials if trial.purpose == "ceiling"), None)
    if ceiling is None or not (ceiling.step_ms and ceiling.progress and ceiling.stretch):
        return None
    cached_size = ceiling.progress.column("batch_elements")[ceiling.stretch.rows].mean()
    before, after = [], []
    for start in _baselines(trials):
        assert start.progress is not None and start.stretch is not None and start.step_ms
        own, rows = start.progress, start.stretch.rows
        sizes = (cached_size, own.column("batch_elements")[rows].mean())
        if max(sizes) > _SAME_BATCH * min(sizes):
            return None
        # Evaluations and saves remain, less their own waits for data.
        waits_ms = own.column("evaluation_wait_ms") + own.column("evaluation_start_ms")
        between_ms = (own.span_ms - own.training_ms - waits_ms)[rows].clip(0).mean()
        before.append(start.step_ms)
        after.append(_plus(ceiling.step_ms, float(between_ms) if start.stretch.is_whole else 0.0))
    speedups = [
        speedup_over_starts([one], [other]) for one, other in zip(before, after, strict=True)
    ]
    value = math.prod(one.value for one in speedups) ** (1 / len(speedups))
    width = max(_LEAST_WIDTH, *((one.high or one.value) / one.value for one in speedups))
    return Estimate(value, value / width, value * width)


def _plus(time_ms: Estimate, added_ms: float) -> Estimate:
    low, high = (end and end + added_ms for end in (time_ms.low, time_ms.high))
    return Estimate(time_ms.value + added_ms, low, high)


def _baselines(trials: Sequence[Trial]) -> list[Trial]:
    return starts_of(trials, {}) or [trials[0]]


def _pairs(trials: Sequence[Trial], settings: Settings) -> int:
    return min(len(starts_of(trials, {})), len(starts_of(trials, settings)))
