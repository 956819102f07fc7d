"""Which of a rank's loaders train and which evaluate, where no optimizer shows it."""

import numpy as np

from ...model import Ints
from ..intervals import Intervals

# Evaluation has no backward pass, so it does well under this share of training's work.
_TRAINING_WORK = 0.7
_SUBSTANTIAL = 0.25  # of the busiest loader's work or batches


def training_loaders(
    fetches: list[Intervals],
    batch_sizes: list[int | None],
    candidates: list[int],
    *,
    runs_ahead: bool = False,
) -> list[int]:
    """The indices of those that train, the main one first, from when and how fast each is read."""
    candidates = candidates or list(range(len(fetches)))
    if len(candidates) == 1:
        return candidates
    starts = np.sort(np.concatenate([own.start_ns for own in fetches]))
    sized = all(batch_sizes[index] for index in candidates)
    total_ns, pace_ns = {}, {}
    for index in candidates:
        work_ns = _mean_work_ns(fetches[index], starts, runs_ahead)
        total_ns[index] = work_ns * len(fetches[index])
        pace_ns[index] = work_ns / ((batch_sizes[index] or 1) if sized else 1)
    busy = [i for i in candidates if total_ns[i] >= _SUBSTANTIAL * max(total_ns.values())]
    hard = [i for i in busy if pace_ns[i] >= _TRAINING_WORK * max(pace_ns[b] for b in busy)]
    main = min(hard, key=lambda index: fetches[index].start_ns[0])

    def trains_too(index: int) -> bool:
        turns = np.searchsorted(fetches[main].start_ns, fetches[index].start_ns)
        amid = turns[(turns > 0) & (turns < len(fetches[main]))]
        if len(amid):
            return takes_turns(amid)
        is_a_phase = len(fetches[index]) >= _SUBSTANTIAL * len(fetches[main])
        return is_a_phase and pace_ns[index] >= _TRAINING_WORK * pace_ns[main]

    return [main, *(index for index in candidates if index != main and trains_too(index))]


def takes_turns(steps: Ints) -> bool:
    """Whether fetches in these steps go along with training, as by `zip`, and do not pause it."""
    steps = np.unique(steps)
    return bool(len(steps) > 2 and 2 * len(steps) >= steps[-1] - steps[0] + 1)


def _mean_work_ns(own: Intervals, all_starts: Ints, runs_ahead: bool) -> float:
    following = np.searchsorted(all_starts, own.start_ns, "right")
    known = following < len(all_starts)
    until = all_starts[following[known]]
    work_ns = until - own.end_ns[known]
    # What follows the last batch of a stretch may be anything, such as a checkpoint. A loop that
    # runs ahead, though, may only then wait for all its work.
    goes_on = np.append(own.start_ns[1:], 0)[known] == until
    work_ns = work_ns[goes_on] if goes_on.any() and not runs_ahead else work_ns
    return max(float(work_ns.mean()), 0.0) if len(work_ns) else 0.0
