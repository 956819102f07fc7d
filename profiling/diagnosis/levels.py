"""Changes of level in a series: drift, a shift, a cold start, or a stretch that passes."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.special import bdtrc

from ..model import Floats, column
from . import thresholds
from .losses import Pattern, Series, Shape
from .recurrence import burst_period, find_spikes

_MOST_POINTS = 512
_FEWEST_ROUNDS = 6


@dataclass(frozen=True)
class _Fit:
    """The series is high in rows first to end, as a plateau or a ramp."""

    error: float
    first: int
    end: int
    ramp: bool = False


@dataclass(frozen=True)
class _Change:
    """The series is high in rows first to end, between two levels."""

    first: int
    end: int
    base_ms: float
    top_ms: float
    rising: bool
    ramp: bool = False


def find_level_change(series: Series, left_ms: Floats) -> tuple[Shape, Floats] | None:
    """The change, and the series without it."""
    least_ms = thresholds.LEVEL_CHANGE_OF_STEP * series.step_ms
    # Workers deliver in bursts. A round of them is then the unit, as a step is otherwise.
    round_steps = (series.all_lost and burst_period(left_ms)) or 1
    if len(left_ms) < _FEWEST_ROUNDS * round_steps:
        round_steps = 1
    smooth_ms, block = _smoothed(left_ms, round_steps)
    if np.ptp(smooth_ms) < least_ms:
        return None
    fit = min(_fits(smooth_ms), key=lambda fit: fit.error)
    if fit.error > (1 - thresholds.LEVEL_FIT) * len(smooth_ms) * smooth_ms.var():
        return None
    level_ms = np.repeat(smooth_ms, block)[: len(left_ms)]
    change = _located(fit, left_ms, level_ms, block)
    if change.top_ms - change.base_ms < least_ms or _queue_ran_dry(series, change):
        return None
    if _is_the_usual_level(series, change) or not _beyond_chance(left_ms, change, round_steps):
        return None
    inside = slice(change.first, change.end)
    own_ms = _without_spikes(series, left_ms[inside], level_ms[inside], change.base_ms)
    return _taken_out(series, left_ms, change, own_ms)


def find_burst_stretch(series: Series, left_ms: Floats) -> tuple[Shape, Floats] | None:
    """Workers' bursts that stop, or begin late. A few show a change that no fit of levels can."""
    if series.cause != "input" or series.device.facts.uses_worker_processes is False:
        return None
    count = len(left_ms)
    edge = int(thresholds.EARLY_OF_RUN * count / 2)
    if min(left_ms[:edge].mean(), left_ms[-edge:].mean()) > left_ms.mean() / 2:
        return None  # neither end is quiet, which is quicker to see than the spikes
    spikes = find_spikes(left_ms, series.step_ms)
    distances = np.diff(spikes.peak_rows)
    if len(spikes.peak_rows) < thresholds.REPEATS_FOR_A_PERIOD:
        return None
    period = int(np.median(distances))
    regular = (distances == period).mean() >= thresholds.PERIOD_COVERAGE
    if not regular or period > thresholds.LONGEST_WORKER_PERIOD:
        return None
    # The bursts have stopped only where several are missing in a row.
    quiet = thresholds.REPEATS_FOR_A_PERIOD * period
    first, end = int(spikes.rows[0]), int(spikes.rows[-1]) + 1
    first, end = first if first >= quiet else 0, end if count - end >= quiet else count
    own_ms, outside_ms = left_ms[first:end], np.r_[left_ms[:first], left_ms[end:]]
    if len(outside_ms) < thresholds.EARLY_OF_RUN * count or outside_ms.mean() > own_ms.mean() / 10:
        return None
    change = _Change(first, end, float(outside_ms.mean()), float(own_ms.mean()), end == count)
    return None if _queue_ran_dry(series, change) else _taken_out(series, left_ms, change, own_ms)


def _taken_out(
    series: Series, left_ms: Floats, change: _Change, own_ms: Floats
) -> tuple[Shape, Floats]:
    """`own_ms` is the change's part of each step in its high stretch."""
    inside = slice(change.first, change.end)
    rest_ms = left_ms.copy()
    rest_ms[inside] += change.base_ms - own_ms
    shape = Shape(
        pattern=_named(series, change),
        lost_ms=float((own_ms - change.base_ms).sum()),
        steps=series.numbers[inside],
        from_step=int(series.numbers[change.first]),
        to_step=None if change.rising else int(series.numbers[change.end - 1]),
        usual_ms=change.base_ms,
        affected_ms=change.top_ms if change.ramp else float(own_ms.mean()),
    )
    return shape, rest_ms


def _located(fit: _Fit, time_ms: Floats, level_ms: Floats, block: int) -> _Change:
    count = len(time_ms)
    first, end = fit.first * block, min(fit.end * block, count)
    if fit.ramp:
        base_ms, top_ms = sorted((float(level_ms[0]), float(level_ms[-1])))
        return _Change(first, end, base_ms, top_ms, bool(level_ms[-1] > level_ms[0]), ramp=True)
    first, end = _sharpened(time_ms, level_ms, first, end, block)
    outside = np.r_[0:first, end:count]
    # Smoothing lifts a short low stretch, and spikes lift the mean of a long one.
    base_ms = min(float(np.median(level_ms[outside])), float(time_ms[outside].mean()))
    top_ms = float(np.median(level_ms[first:end]))
    return _Change(first, end, base_ms, top_ms, rising=end == count, ramp=False)


def _without_spikes(series: Series, time_ms: Floats, level_ms: Floats, base_ms: float) -> Floats:
    """Bursts are the level itself. Where there are none, a spike is another matter."""
    if np.median(time_ms) - base_ms < (np.median(level_ms) - base_ms) / 2:
        return time_ms
    spike = time_ms > 2 * level_ms - base_ms + thresholds.SPIKE_OF_STEP * series.step_ms
    return np.where(spike, level_ms, time_ms)


def _is_the_usual_level(series: Series, change: _Change) -> bool:
    """A few quick steps at the end do not make all that came before a slow start."""
    if change.rising or change.ramp or change.first > 0:
        return False
    most = 1 - thresholds.EARLY_OF_RUN if series.all_lost else thresholds.USUAL_OF_RUN
    return change.end > most * len(series.time_ms)


def _queue_ran_dry(series: Series, change: _Change) -> bool:
    """A queue that filled before the first step hides a steady shortfall until it is used up."""
    device, first, top_ms = series.device, change.first, change.top_ms
    if series.cause != "input" or change.ramp or not change.rising:
        return False
    if change.base_ms > 0.1 * top_ms:
        return False
    if device.facts.uses_worker_processes is False and device.batches is None:
        return False
    capacity = column(device.batches, "capacity")
    batches = thresholds.USUAL_QUEUE_BATCHES if capacity is None else float(np.nanmax(capacity))
    other_ms = (series.wall_ms - float(series.time_ms.sum())) / len(series.time_ms)
    used_up = first * top_ms / (top_ms + other_ms)
    if series.after_warm_up:
        # Warm-up is time enough to fill every queue, those before the last one too.
        return used_up <= batches * (2 if device.operators is None else len(device.operators) + 1)
    early = max(thresholds.EARLY_OF_RUN * len(series.time_ms), batches)
    return used_up <= batches and first <= early


def _named(series: Series, change: _Change) -> Pattern:
    if change.rising:
        return "drift" if change.ramp else "shift"
    # What was prefetched before the first step delays a cold start's first wait.
    lead = thresholds.LONGEST_WORKER_PERIOD if series.cause == "input" else 0
    if change.first > min(lead, (change.end - change.first) // 2):
        return "steady"
    if series.cause == "input":
        return "cold_start"
    # Warm-up never makes the verdict, so a lasting loss must not pass for it.
    lasting = change.end > thresholds.WARM_UP_MOST_OF_RUN * len(series.time_ms)
    return "steady" if series.all_lost and lasting else "warm_up"


def _block_means(time_ms: Floats, block: int) -> Floats:
    starts = np.arange(0, len(time_ms), block)
    return np.asarray(np.add.reduceat(time_ms, starts) / np.diff(starts, append=len(time_ms)))


def _smoothed(time_ms: Floats, round_steps: int) -> tuple[Floats, int]:
    """Window means, which even out bursts, then medians of those, which drop lone spikes."""
    count = len(time_ms)
    block = -(-count // (_MOST_POINTS * round_steps)) * round_steps
    means_ms = _block_means(time_ms, block)
    if count % block and len(means_ms) > 1:
        means_ms[-1] = time_ms[-block:].mean()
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
    margin = min(thresholds.LEVEL_LEAST_STEPS, count // 6)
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


def _beyond_chance(time_ms: Floats, change: _Change, round_steps: int) -> bool:
    """Whether the long steps crowd into the high stretch more than scattered spikes would."""
    first, end = change.first, change.end
    low_ms, high_ms = np.r_[time_ms[:first], time_ms[end:]], time_ms[first:end]
    if change.ramp:
        edge = max((end - first) // 4, 2 * round_steps)
        early_ms, late_ms = time_ms[: first + edge], time_ms[end - edge :]
        low_ms, high_ms = (early_ms, late_ms) if change.rising else (late_ms, early_ms)
    if min(len(low_ms), len(high_ms)) < max(thresholds.LEVEL_LEAST_STEPS, 2 * round_steps):
        return False
    low_ms, high_ms = _block_means(low_ms, round_steps), _block_means(high_ms, round_steps)
    middle_ms = (change.base_ms + change.top_ms) / 2
    inside, outside = int((high_ms > middle_ms).sum()), int((low_ms > middle_ms).sum())
    if inside >= 0.85 * len(high_ms) and outside <= 0.15 * len(low_ms):
        return True
    room = len(high_ms) / (len(low_ms) + len(high_ms))
    # A short stretch could have been found in many places.
    chance = bdtrc(inside - 1, inside + outside, room) / room
    return inside >= thresholds.LEVEL_LEAST_STEPS and bool(chance < thresholds.LEVEL_CHANCE)
