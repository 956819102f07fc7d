"""The one change-point finder: where a series climbs, jumps or falls to another level."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..model import Floats
from . import thresholds

_MOST_POINTS = 512
_FEWEST_ROUNDS = 6
_FEWEST_STEPS = thresholds.STEPS_FOR_A_VERDICT


@dataclass(frozen=True)
class Change:
    """The series is high in rows `first` to `end`, as a plateau or a ramp."""

    first: int
    end: int
    base_ms: float
    top_ms: float
    lasts: bool  # to the end of the series
    ramp: bool


def find_change(time_ms: Floats, least_ms: float, round_steps: int = 1) -> Change | None:
    """One of `least_ms` or more. Where stalls have a period, a round of them is the unit."""
    if len(time_ms) < _FEWEST_ROUNDS * round_steps:
        round_steps = 1
    smooth_ms, block = _smoothed(time_ms, round_steps)
    if np.ptp(smooth_ms) < least_ms:
        return None
    explained, first, end, ramp = max(_fits(smooth_ms, max(_FEWEST_STEPS // block, 1)))
    if explained < thresholds.CHANGE_FIT * len(smooth_ms) * smooth_ms.var():
        return None
    count = len(time_ms)
    level_ms = np.repeat(smooth_ms, block)[:count]
    first, end = first * block, min(end * block, count)
    if ramp:
        base_ms, top_ms = sorted((float(level_ms[0]), float(level_ms[-1])))
        change = Change(first, end, base_ms, top_ms, bool(level_ms[-1] > level_ms[0]), ramp)
    else:
        first, end = _sharpened(time_ms, level_ms, first, end, block)
        outside = np.r_[0:first, end:count]
        # Smoothing lifts a short low stretch, and stalls lift the mean of a long one.
        base_ms = min(float(np.median(level_ms[outside])), float(time_ms[outside].mean()))
        top_ms = float(np.median(level_ms[first:end]))
        change = Change(first, end, base_ms, top_ms, end == count, ramp)
    clear = top_ms - base_ms >= least_ms and _beyond_chance(time_ms, change, round_steps)
    return change if clear else None


def chance_of_at_least(hits: int, tries: int, chance: float) -> float:
    """The binomial tail, written out since importing SciPy takes longer than a small run does."""
    log_factorials = np.r_[0.0, np.cumsum(np.log(np.arange(1, tries + 1)))]
    counts = np.arange(hits, tries + 1)
    log_ways = log_factorials[tries] - log_factorials[counts] - log_factorials[tries - counts]
    log_each = counts * np.log(chance) + (tries - counts) * np.log1p(-chance)
    return float(np.exp(log_ways + log_each).sum())


def _block_means(time_ms: Floats, block: int) -> Floats:
    starts = np.arange(0, len(time_ms), block)
    return np.asarray(np.add.reduceat(time_ms, starts) / np.diff(starts, append=len(time_ms)))


def _smoothed(time_ms: Floats, round_steps: int) -> tuple[Floats, int]:
    """Window means, which even out bursts, then medians of those, which drop lone stalls."""
    count = len(time_ms)
    block = -(-count // (_MOST_POINTS * round_steps)) * round_steps
    means_ms = _block_means(time_ms, block)
    if count % block and len(means_ms) > 1:
        means_ms[-1] = time_ms[-block:].mean()
    width = max(min(thresholds.SMOOTHING_STEPS, count // 8) // block, 1)

    def windows(values: Floats, size: int) -> Floats:
        return sliding_window_view(np.pad(values, (size // 2, (size - 1) // 2), "reflect"), size)

    return np.median(windows(windows(means_ms, width).mean(axis=1), 2 * width + 1), axis=1), block


def _fits(smooth_ms: Floats, margin: int) -> list[tuple[float, int, int, bool]]:
    """The variation that the best plateau and each ramp explain, with their first and end rows."""
    count = len(smooth_ms)
    centred = smooth_ms - smooth_ms.mean()
    sums = np.r_[0, np.cumsum(centred)]
    width = np.arange(count + 1)[None, :] - np.arange(count + 1)[:, None]
    excess = np.where((width > 0) & (width < count), sums[None, :] - sums[:, None], 0).clip(0)
    explained = excess**2 * count / np.maximum(width * (count - width), 1)
    # A few steps at the edge do not show that the level was another there.
    margin = min(margin, count // 6)
    explained[1:margin, :] = explained[:, count - margin + 1 : count] = 0
    first, end = np.unravel_index(explained.argmax(), explained.shape)
    fits = [(float(explained[first, end]), int(first), int(end), False)]

    # A queue hides the start of a drift, so the ramp may begin late.
    for start in np.unique(np.linspace(0, 0.7 * count, 15).astype(int)).tolist():
        ramp = np.maximum(np.arange(count) - start, 0.0)
        ramp -= ramp.mean()
        slope = float(ramp @ centred / (ramp @ ramp))
        if slope > 0 or start == 0:
            fits.append((slope**2 * float(ramp @ ramp), start, count, True))
    return fits


def _sharpened(
    time_ms: Floats, level_ms: Floats, first: int, end: int, block: int
) -> tuple[int, int]:
    """Smoothing blurs a plateau's edges; the raw steps near them tell where they are."""
    count, reach = len(time_ms), max(thresholds.SMOOTHING_STEPS, 2 * block)
    top_ms = np.median(level_ms[first:end])
    base_ms = np.median(level_ms[np.r_[0:first, end:count]])
    cap_ms = np.quantile(time_ms[first:end], 0.9, method="higher")
    gain = np.r_[0, np.cumsum(np.minimum(time_ms, cap_ms) - (top_ms + base_ms) / 2)]
    if first > 0:
        low = max(first - reach, 1)
        first = low + int(gain[low : min(first + reach, end - 1) + 1].argmin())
    if end < count:
        low = max(end - reach, first + 1)
        end = low + int(gain[low : min(end + reach, count - 1) + 1].argmax())
    return first, end


def _beyond_chance(time_ms: Floats, change: Change, round_steps: int) -> bool:
    """Whether the long steps crowd into the high stretch more than scattered stalls would."""
    first, end = change.first, change.end
    low_ms, high_ms = np.r_[time_ms[:first], time_ms[end:]], time_ms[first:end]
    if change.ramp:
        edge = max((end - first) // 4, 2 * round_steps)
        early_ms, late_ms = time_ms[: first + edge], time_ms[end - edge :]
        low_ms, high_ms = (early_ms, late_ms) if change.lasts else (late_ms, early_ms)
    if min(len(low_ms), len(high_ms)) < max(_FEWEST_STEPS, 2 * round_steps):
        return False
    low_ms, high_ms = _block_means(low_ms, round_steps), _block_means(high_ms, round_steps)
    middle_ms = (change.base_ms + change.top_ms) / 2
    inside, outside = int((high_ms > middle_ms).sum()), int((low_ms > middle_ms).sum())
    if min(inside / len(high_ms), 1 - outside / len(low_ms)) >= thresholds.MOSTLY:
        return True
    room = len(high_ms) / (len(low_ms) + len(high_ms))
    # A short stretch could have been found in many places.
    chance = chance_of_at_least(inside, inside + outside, room) / room
    return inside >= _FEWEST_STEPS and chance < thresholds.CHANGE_CHANCE
