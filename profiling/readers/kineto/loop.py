"""Reads the shape of the training loop from what runs between its fetches."""

import numpy as np

from ...model import Flags, Ints
from ..intervals import Intervals
from .names import Role
from .steps import Steps, marked

_FEWEST_EVALUATION_BATCHES = 2
# What this share of steps does is how the loop is written: accumulation, or several loaders.
_USUAL_QUANTILE = 0.6
# Less has started no worker, and any random number drawn before a fetch looks the same.
_SHORTEST_START_NS = 1_000_000


def evaluation_fetches(steps: Steps, step_rows: Ints) -> Flags:
    """Fetches that Lightning labels so, or in a burst that runs the model but trains nothing."""
    fetches = steps.fetches
    labels = marked(steps.marks, Role.LIGHTNING_EVALUATION_FETCH)
    labelled = labels.overlap_ns(fetches.start_ns, fetches.end_ns) > 0
    if labels or not steps.training:
        return labelled
    after = _after_fetches(steps)
    trains = steps.training.overlap_ns(*after) > 0
    infers = (steps.operators.overlap_ns(*after) > 0) & ~trains
    burst = np.cumsum(trains)
    inferred_so_far = np.cumsum(infers)
    # A burst begins with its first batch: an empty fetch before that ends the training epoch.
    begun = inferred_so_far > np.maximum.accumulate(np.where(trains, inferred_so_far, 0))
    long_enough = np.bincount(burst, weights=infers)[burst] >= _FEWEST_EVALUATION_BATCHES
    in_burst: Flags = begun & long_enough & (step_rows >= 0)
    if steps.inferred:
        return in_burst
    return in_burst & _unusual(step_rows[in_burst], len(steps))[step_rows]


def epoch_starts(steps: Steps, step_rows: Ints, evaluation: Flags) -> Flags:
    """Steps whose batch follows a fetch that gave none: nothing ran after it, so it raised."""
    gave_none = (steps.operators.overlap_ns(*_after_fetches(steps)) == 0) & (step_rows >= 0)
    training_rows, gave_none = step_rows[~evaluation], gave_none[~evaluation]
    follows = gave_none[:-1] & (training_rows[1:] >= 0)
    if not steps.inferred:
        # A loop without operators would else begin an epoch in every step.
        follows &= training_rows[1:] == training_rows[:-1]
    return _unusual(training_rows[1:][follows], len(steps))


def loader_starts_ns(steps: Steps, seeds: Intervals) -> Ints:
    """Where the `iter(loader)` before each fetch began; the fetch's own start if there was none.

    That call has no event. It draws a seed, starts the workers and runs no other operator.
    """
    fetches, operators = steps.fetches, steps.operators
    never = np.iinfo(np.int64)
    operators_before = np.searchsorted(operators.start_ns, fetches.start_ns)
    quiet_since_ns = np.maximum(
        np.append(never.min, operators.end_ns)[operators_before],
        np.append(never.min, fetches.end_ns[:-1]),
    )
    seed_ns = np.append(seeds.start_ns, never.max)[np.searchsorted(seeds.start_ns, quiet_since_ns)]
    return np.where(seed_ns <= fetches.start_ns - _SHORTEST_START_NS, seed_ns, fetches.start_ns)


def uses_worker_processes(steps: Steps, evaluation: Flags) -> bool | None:
    """Told by the class of the loader that most training fetches name."""
    calls = steps.marks[steps.marks["role"] == Role.FETCH]
    fetch = np.searchsorted(steps.fetches.start_ns, calls["start_ns"], side="right") - 1
    names = calls["name"][~evaluation[fetch]]
    with_workers = int(names.str.contains("MultiProcessing").sum())
    without = int(names.str.contains("SingleProcess").sum())
    return with_workers >= without if with_workers or without else None


def _after_fetches(steps: Steps) -> tuple[Ints, Ints]:
    ends_ns = steps.fetches.end_ns
    return ends_ns, np.append(steps.fetches.start_ns[1:], max(steps.end_ns[-1], ends_ns[-1]))


def _unusual(rows: Ints, step_count: int) -> Flags:
    counts = np.bincount(rows, minlength=step_count)
    unusual: Flags = counts > np.quantile(counts, _USUAL_QUANTILE, method="higher")
    return unusual
