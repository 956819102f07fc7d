"""The loader settings that a profile was recorded with."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...analysis.operators import bottleneck_operator
from ...errors import ProfileError
from ...model import Device, Floats, column
from .observed import Observed, has_no_workers, is_pipeline, observe

WorkersFrom = Literal["profile", "operator", "period", "user"]

_DEFAULT_PREFETCH_FACTOR = 2
_DEFAULT_PREFETCH_SIZE = 16
_LONGEST_PERIOD = 64
_FEWEST_REPEATS = 3
_CLEAR_CORRELATION = 0.5
# A divisor of the best lag that correlates nearly as well is the true period.
_NEARLY_AS_WELL = 0.85
# One that reaches this share of that leaves the count in doubt, and asking beats a wrong guess.
_RIVAL = 0.5
_ONE_WORKER_STALL_SHARE = 0.9
_ONE_WORKER_FEWEST_BATCHES = 20


@dataclass(frozen=True, kw_only=True)
class Setup:
    workers: int | None
    workers_from: WorkersFrom | None
    prefetch: int  # PyTorch's batches per worker, or MindSpore's queue size
    prefetch_recorded: bool  # otherwise it is the framework's default
    cores: int | None
    operator: int | None  # whose workers these are


def current_setup(device: Device, current_workers: int | None = None) -> Setup:
    """A count in the profile comes first, then the user's, then one read from the stalls."""
    operator = bottleneck_operator(device.operators)
    workers, workers_from = _workers(device, operator, current_workers)
    if is_pipeline(device):
        capacity = column(None if device.batches is None else device.batches[:1], "capacity")
        prefetch, default = None if capacity is None else int(capacity[0]), _DEFAULT_PREFETCH_SIZE
    else:
        prefetch, default = device.facts.prefetch_factor, _DEFAULT_PREFETCH_FACTOR
    return Setup(
        workers=workers,
        workers_from=workers_from,
        prefetch=prefetch or default,
        prefetch_recorded=bool(prefetch),
        cores=device.facts.cores,
        operator=operator,
    )


def operator_value(device: Device, operator: int | None, name: str) -> float | None:
    ids, values = column(device.operators, "id"), column(device.operators, name)
    if ids is None or values is None:
        return None
    return next((float(value) for value in values[ids == operator] if np.isfinite(value)), None)


def _workers(
    device: Device, operator: int | None, given: int | None
) -> tuple[int | None, WorkersFrom | None]:
    if has_no_workers(device):
        return 0, "profile"
    if device.facts.workers is not None:
        return device.facts.workers, "profile"
    if operator_workers := operator_value(device, operator, "workers"):
        return int(operator_workers), "operator"
    if given is not None:
        return given, "user"
    try:
        period = stall_period(observe(device)) if device.facts.framework == "PyTorch" else None
    except ProfileError:
        period = None
    return (None, None) if period is None else (period, "period")


def stall_period(observed: Observed) -> int | None:
    """Workers deliver in turn, so a batch stalls much as the same worker's previous one did."""
    stall_ms = observed.stall_ms
    lags = range(2, min(_LONGEST_PERIOD, len(stall_ms) // _FEWEST_REPEATS) + 1)
    if np.count_nonzero(stall_ms) < _FEWEST_REPEATS or not lags:
        return None
    likeness = {lag: _correlation(stall_ms, lag) for lag in lags}
    best = max(likeness, key=lambda lag: likeness[lag])
    if likeness[best] >= _CLEAR_CORRELATION:
        good = _NEARLY_AS_WELL * likeness[best]
        period = next(lag for lag in lags if best % lag == 0 and likeness[lag] >= good)
        if any(period % lag == 0 and likeness[lag] >= _RIVAL * good for lag in range(2, period)):
            return None
        # A drift correlates at every lag, and a periodic pause leaves its own mark on the stalls.
        paused = observed.rest_ms.max() > 2 * np.median(observed.rest_ms)
        paused &= _correlation(observed.rest_ms, period) >= _CLEAR_CORRELATION
        if _correlation(stall_ms, 1) < _CLEAR_CORRELATION and not paused:
            return period
    # Several workers cannot stay so evenly staggered that every batch is late by the same time.
    always = np.mean(stall_ms > 0) >= _ONE_WORKER_STALL_SHARE
    unstaggered = _correlation(stall_ms + np.roll(observed.rest_ms, 1), 1) > -0.25
    return 1 if always and unstaggered and len(stall_ms) >= _ONE_WORKER_FEWEST_BATCHES else None


def _correlation(values: Floats, lag: int) -> float:
    centred = values - values.mean()
    early, late = centred[:-lag], centred[lag:]
    scale = float(np.sqrt((early @ early) * (late @ late)))
    # Shrinks with the overlap, so that a long lag cannot win by chance.
    return float(early @ late) / scale * len(early) / len(values) if scale > 0 else 0.0
