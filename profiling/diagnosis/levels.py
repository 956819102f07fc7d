"""Changes of level in a series: drift, a shift, a cold start, or a stretch that passes."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.special import bdtrc

from ..model import Floats
from . import thresholds
from .losses import Pattern, Series, Shape

_MOST_POINTS = 512


@dataclass(frozen=True)
class _Fit:
    """The series is high in rows first to end, as a plateau or a ramp."""

    error: float
    first: int
    end: int
    ramp: bool = False


def find_level_change(series: Series, left_ms: Floats) -> tuple[Shape, Floats] | None:
    """The change, and the series without it."""
    smooth_ms, block = _smoothed(left_ms)
    variation = float(((smooth_ms - smooth_ms.mean()) ** 2).sum())
    if np.ptp(smooth_ms) < thresholds.LEVEL_CHANGE_OF_STEP * series.step_ms:
        return None
    fit = min(_fits(smooth_ms), key=lambda fit: fit.error)
    if fit.error > (1 - thresholds.LEVEL_FIT) * variation:
        return None

    count = len(left_ms)
    first, end = fit.first * block, count if fit.end == len(smooth_ms) else fit.end * block
    level_ms = np.repeat(smooth_ms, block)[:count]
    if fit.ramp:
        rising = smooth_ms[-1] > smooth_ms[0]
        edge = max((end - first) // 4, 2)
        late, early = slice(end - edge, end), slice(0, first + edge)
        high, low = (late, early) if rising else (early, late)
        before_ms, after_ms = float(smooth_ms[0]), float(smooth_ms[-1])
        low_rows, high_rows = left_ms[low], left_ms[high]
        base_ms, top_ms = min(before_ms, after_ms), max(before_ms, after_ms)
    else:
        first, end = _sharpened(left_ms, level_ms, first, end, block)
        outside = np.r_[0:first, end:count]
        low_rows, high_rows = left_ms[outside], left_ms[first:end]
        base_ms, top_ms = float(np.median(level_ms[outside])), float(np.median(level_ms[first:end]))
        rising = end == count
    if top_ms - base_ms < thresholds.LEVEL_CHANGE_OF_STEP * series.step_ms:
        return None
    if not _beyond_chance(low_rows, high_rows, (base_ms + top_ms) / 2):
        return None

    inside_ms, inside_level_ms = left_ms[first:end], level_ms[first:end]
    # Workers deliver in bursts, which are the level itself. Otherwise a spike is another matter.
    bursty = np.median(inside_ms) - base_ms < (np.median(inside_level_ms) - base_ms) / 2
    spike = inside_ms > 2 * inside_level_ms - base_ms + thresholds.SPIKE_OF_STEP * series.step_ms
    own_ms = inside_ms if bursty else np.where(spike, inside_level_ms, inside_ms)
    rest_ms = left_ms.copy()
    rest_ms[first:end] += base_ms - own_ms
    pattern = _named(series, fit.ramp, rising, first)
    shape = Shape(
        pattern=pattern,
        lost_ms=float((own_ms - base_ms).sum()),
        steps=series.numbers[first:end],
        from_step=int(series.numbers[first]),
        to_step=None if rising else int(series.numbers[end - 1]),
        usual_ms=base_ms,
        affected_ms=top_ms if fit.ramp else float(own_ms.mean()),
    )
    return shape, rest_ms


def _named(series: Series, ramp: bool, rising: bool, first: int) -> Pattern:
    if rising:
        return "drift" if ramp else "shift"
    if first > 0:
        return "steady"
    return "cold_start" if series.cause == "input" else "warm_up"


def _smoothed(time_ms: Floats) -> tuple[Floats, int]:
    """Window means, which even out bursts, then medians of those, which drop lone spikes."""
    count = len(time_ms)
    block = -(-count // _MOST_POINTS)
    starts = np.arange(0, count, block)
    means_ms = np.add.reduceat(time_ms, starts) / np.diff(starts, append=count)
    window = max(min(thresholds.SMOOTHING_STEPS, count // 8) // block, 1)
    means_ms = uniform_filter1d(means_ms, window, mode="mirror")
    return median_filter(means_ms, 2 * window + 1, mode="mirror"), block


def _fits(smooth_ms: Floats) -> list[_Fit]:
    """The best plateau, at an end or in the middle, and the best ramp."""
    count = len(smooth_ms)
    centred = smooth_ms - smooth_ms.mean()
    variation = float(centred @ centred)
    sums = np.r_[0, np.cumsum(centred)]
    width = np.arange(count + 1)[None, :] - np.arange(count + 1)[:, None]
    excess = np.where((width > 0) & (width < count), sums[None, :] - sums[:, None], 0).clip(0)
    explained = excess**2 * count / np.maximum(width * (count - width), 1)
    # A few steps at the edge do not show that the level was another there.
    margin = min(thresholds.LEVEL_LEAST_STEPS, count // 4)
    explained[1:margin, :] = explained[:, count - margin + 1 : count] = 0
    first, end = np.unravel_index(explained.argmax(), explained.shape)
    fits = [_Fit(variation - float(explained[first, end]), int(first), int(end))]

    # A queue hides the start of a drift, so the ramp may begin late.
    for start in np.unique(np.linspace(0, 0.7 * count, 15).astype(int)):
        ramp = np.maximum(np.arange(count) - start, 0.0)
        ramp -= ramp.mean()
        slope = float(ramp @ centred / (ramp @ ramp))
        if slope > 0 or start == 0:
            fits.append(_Fit(variation - slope**2 * float(ramp @ ramp), int(start), count, True))
    return fits


def _sharpened(
    time_ms: Floats, level_ms: Floats, first: int, end: int, block: int
) -> tuple[int, int]:
    """Smoothing blurs a plateau's edges; the raw steps near them tell where they are."""
    count, reach = len(time_ms), max(thresholds.SMOOTHING_STEPS, 2 * block)
    top_ms = np.median(level_ms[first:end])
    base_ms = np.median(level_ms[np.r_[0:first, end:count]])
    cap_ms = np.quantile(time_ms[first:end], 0.9)
    gain = np.r_[0, np.cumsum(np.minimum(time_ms, cap_ms) - (top_ms + base_ms) / 2)]
    if first > 0:
        low = max(first - reach, 1)
        first = low + int(gain[low : min(first + reach, end - 1) + 1].argmin())
    if end < count:
        low = max(end - reach, first + 1)
        end = low + int(gain[low : min(end + reach, count - 1) + 1].argmax())
    return first, end


def _beyond_chance(low_ms: Floats, high_ms: Floats, middle_ms: float) -> bool:
    """Whether the long steps crowd into the high stretch more than scattered spikes would."""
    if min(len(low_ms), len(high_ms)) < thresholds.LEVEL_LEAST_STEPS:
        return False
    inside, outside = int((high_ms > middle_ms).sum()), int((low_ms > middle_ms).sum())
    if inside >= 0.9 * len(high_ms) and outside <= 0.1 * len(low_ms):
        return True
    room = len(high_ms) / (len(low_ms) + len(high_ms))
    return inside > 0 and bool(bdtrc(inside - 1, inside + outside, room) < thresholds.LEVEL_CHANCE)
