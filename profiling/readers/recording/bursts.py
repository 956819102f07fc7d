"""Which fetches make one step, where no optimizer was seen: told by the work that follows each.

A loop that accumulates gradients, reads ahead or resumes takes batches back to back. A forward and
a backward pass do not fit between such fetches, however small the model is.
"""

import numpy as np

from ...model import Flags, Floats, Ints

_NO_STEP_MS = 0.5  # no model trains in less
# A short burst may copy each batch to the accelerator. Nobody saves or logs at length that often.
_COPY_MS, _MOST_COPIED_BATCHES = 2.0, 16
_TRAINER_COPY_MS = 10.0  # for a library that is known to fetch in bursts
_MOST_WORK_INSIDE = 0.05  # between a burst's fetches, against the work after it
_FEWEST_STEPS = 3
_FEWEST_THROWN_AWAY = 8
_FETCHES_JUDGED = 20_000
_CANDIDATES_MS = 2.0 ** np.arange(-2, 9)


def burst_sizes(ends_step: Flags) -> Ints:
    return np.diff(np.flatnonzero(ends_step), prepend=-1)


def usual_size(ends_step: Flags) -> int:
    sizes = burst_sizes(ends_step[:_FETCHES_JUDGED])
    return int(np.median(sizes)) if len(sizes) else 1


def thrown_away_count(work_ms: Floats) -> int:
    """How many batches were only read before the first one was trained on."""
    is_step = work_ms >= 2 * _NO_STEP_MS
    if is_step[:_FEWEST_THROWN_AWAY].sum() > 2 or is_step.sum() < _FEWEST_STEPS:
        return 0
    is_step = work_ms >= max(2 * _NO_STEP_MS, np.median(work_ms[is_step]) / 4)
    steps = np.flatnonzero(is_step)
    usual = usual_size(is_step[steps[len(steps) // 2 - 1] + 1 :])
    # The sum rises while batches are only read, whatever a stray pause, and falls in training.
    idle = int(np.cumsum(np.where(is_step, -3 * usual, 1)).argmax()) + 1
    count = idle - (usual - 1)
    is_resume = count >= max(_FEWEST_THROWN_AWAY, 2 * usual) and (
        np.median(work_ms[:idle]) < _NO_STEP_MS and is_step[idle:].sum() >= _FEWEST_STEPS
    )
    return count if is_resume else 0


def least_step_ms(work_ms: Floats, *, known_to_burst: bool) -> float:
    """The work from which a fetch ends a step. 0 if every fetch does."""
    work_ms = work_ms[:_FETCHES_JUDGED]
    copy_ms = _TRAINER_COPY_MS if known_to_burst else _COPY_MS
    if work_ms.min(initial=copy_ms) >= copy_ms:
        return 0.0
    best_ms, best_share, best_size = 0.0, 0.0, 0
    for candidate_ms in _CANDIDATES_MS:
        ends = work_ms >= candidate_ms
        if ends.sum() < _FEWEST_STEPS or not _is_back_to_back(work_ms, ends, copy_ms):
            continue
        # Of the candidates that fit, the most even bursts are those that noise splits least.
        fetches_by_size = np.bincount(sizes := burst_sizes(ends), sizes)
        size, share = int(fetches_by_size.argmax()), fetches_by_size.max() / sizes.sum()
        if share > best_share or (share == best_share and size == best_size):
            best_ms, best_share, best_size = float(candidate_ms), share, size
    return best_ms


def _is_back_to_back(work_ms: Floats, ends: Flags, copy_ms: float) -> bool:
    rows, sizes = np.flatnonzero(ends), burst_sizes(ends)
    if sizes.max() == 1:
        return False
    inside_ms = np.diff(np.cumsum(work_ms * ~ends)[rows], prepend=0.0)
    bursts = sizes > 1
    limit_ms = copy_ms if np.median(sizes[bursts]) <= _MOST_COPIED_BATCHES else _NO_STEP_MS
    return bool(
        np.median(work_ms[~ends]) < limit_ms
        and np.median(inside_ms[bursts] / work_ms[rows[bursts]]) <= _MOST_WORK_INSIDE
    )
