"""Works out how long each batch took to make from when the training loop got it.

A batch that stalled was finished when the stall ended. Any other was finished some time before
it was asked for, so its time is drawn from those of the other batches that would fit.
"""

from bisect import bisect_right

import numpy as np
from scipy.ndimage import uniform_filter1d

from ...model import Flags, Floats
from .observed import HAND_OVER_MS, STALL_OVER_HAND_OVERS, Observed

# A round is one batch from each worker. With a stall in half of the rounds near a batch,
# workers have next to no rest there.
_STARVED_ROUND_SHARE = 0.5
_NEARBY_ROUNDS = 9
_LONGEST_HAND_OVER_MS = 20.0
_RARE_ROUND_SHARE = 0.2
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly over 0 to 1, the same every time


def starved_batches(observed: Observed, workers: int) -> Flags:
    """Those that the workers made without rest, as against a lone slow one."""
    nearby = uniform_filter1d(_stalled_rounds(observed, workers), _NEARBY_ROUNDS)
    starved = np.repeat(nearby >= _STARVED_ROUND_SHARE, max(workers, 1))
    return starved[: len(observed.stall_ms)]


def without_hiccups(observed: Observed, workers: int) -> Observed:
    """Rare waits shorter than a step are the scheduler's doing: no queue ran dry for them."""
    calm = ~starved_batches(observed, workers)
    if workers == 0 or not calm.any():
        return observed
    if _stalled_rounds(observed, workers)[calm[::workers]].mean() > _RARE_ROUND_SHARE:
        return observed
    real = ~calm | (observed.stall_ms > np.median(observed.rest_ms))
    return observed.stalling_only(observed.stall_ms * real)


def without_hand_over(observed: Observed, workers: int) -> Observed:
    """Slow workers bunch up and leave many batches ready, so a wait on all of them is hand-over."""
    floor_ms = float(np.quantile(observed.wait_ms, 0.25))
    may_be_staggered = floor_ms > 0.25 * np.median(observed.rest_ms) and (
        workers == 2 or floor_ms > _LONGEST_HAND_OVER_MS
    )
    if workers < 2 or floor_ms <= HAND_OVER_MS or may_be_staggered:
        return observed
    real = observed.wait_ms > STALL_OVER_HAND_OVERS * floor_ms
    return observed.stalling_only(np.minimum(observed.stall_ms, observed.wait_ms - floor_ms) * real)


def load_times(observed: Observed, workers: int, capacity: int, unseen_use: float) -> Floats:
    """One worker's time for each batch.

    Workers that keep up hide how busy they are: `unseen_use`, 0 to 1, is taken for it.
    """
    if workers == 0:
        return observed.stall_ms
    starved = starved_batches(observed, workers)
    # The more often workers that keep up are late, the closer they are to their limit.
    rounds = _stalled_rounds(observed, workers)[~starved[::workers]]
    lateness = min(1.0, rounds.mean() / _STARVED_ROUND_SHARE) if len(rounds) else 0.0
    relaxed_ms = workers * observed.rest_ms.mean() * (lateness + (1 - lateness) * unseen_use)
    loads_ms = workers * (observed.stall_ms + observed.rest_ms)
    if not starved.any():
        return _fit(observed, workers, capacity, [[relaxed_ms]] * len(starved))
    likely_ms = [float(loads_ms[starved].mean())]
    for _ in range(2):
        choices = [likely_ms if flag else [relaxed_ms] for flag in starved.tolist()]
        loads_ms = _fit(observed, workers, capacity, choices)
        likely_ms = np.sort(loads_ms[starved]).tolist()
    return loads_ms


def _stalled_rounds(observed: Observed, workers: int) -> Floats:
    firsts = np.arange(0, len(observed.stall_ms), max(workers, 1))
    return (np.add.reduceat(observed.stall_ms, firsts) > 0).astype(np.float64)


def _fit(observed: Observed, workers: int, capacity: int, choices: list[list[float]]) -> Floats:
    """Loads that give the observed stalls. `choices` holds each batch's likely times, sorted."""
    got_at_ms = (np.cumsum(observed.stall_ms + observed.rest_ms) - observed.rest_ms).tolist()
    pace_ms = got_at_ms[-1] / len(got_at_ms)
    ready_at_ms: list[float] = []
    loads_ms = []
    for batch, stall_ms in enumerate(observed.stall_ms.tolist()):
        likely_ms, earlier = choices[batch], batch - capacity
        began_at_ms = got_at_ms[earlier] if earlier >= 0 else earlier * pace_ms
        if batch >= workers:
            began_at_ms = max(began_at_ms, ready_at_ms[batch - workers])
        elif len(likely_ms) > 1 or likely_ms[0] > workers * pace_ms * _STARVED_ROUND_SHARE:
            # A busy worker's previous batch lies before the stretch.
            began_at_ms = max(began_at_ms, got_at_ms[batch] - likely_ms[len(likely_ms) // 2])
        load_ms = max(got_at_ms[batch] - began_at_ms, 0.0)
        if not stall_ms and (fitting := bisect_right(likely_ms, load_ms)):
            load_ms = likely_ms[int(batch * _GOLDEN_RATIO % 1 * fitting)]
        ready_at_ms.append(began_at_ms + load_ms)
        loads_ms.append(load_ms)
    return np.array(loads_ms)
