"""What a rank's loop called, in time order, and the steps that these calls bound.

A step begins at its first `next()`, or at the `iter()` just before it. It ends at the first call
after its work: the next step's, the `next()` that finds no batch, an evaluation's, or a save.
What lies between two steps is the later one's gap, and what follows the last is its tail.
"""

from dataclasses import dataclass, fields

import numpy as np

from ...model import Flags, Floats, Ints
from ..intervals import Intervals
from .timeline import Columns, Fetches, Steps

ITER, FETCH, STOP, UPDATE, SAVE = range(5)  # a stop is the `next()` that finds no batch
_STEPS_FOR_USUAL = 1000


@dataclass(frozen=True)
class Calls:
    start_ns: Ints
    end_ns: Ints
    kind: Ints
    loader: Ints
    evaluation: Flags
    level: Ints  # negative where unknown, like `samples`
    dropped: Ints  # fetches that are missing just before it
    samples: Ints

    @staticmethod
    def of(
        spans: Intervals,
        kind: int,
        loader: Ints | int = -1,
        evaluation: Flags | bool = False,
        level: Ints | int = -1,
        dropped: Ints | int = 0,
        samples: Ints | int = -1,
    ) -> "Calls":
        details = (np.int8(kind), loader, evaluation, level, dropped, samples)
        end = np.maximum(spans.end_ns, spans.start_ns)
        return Calls(
            spans.start_ns, end, *(np.broadcast_to(value, len(spans)) for value in details)
        )

    @staticmethod
    def merged(pieces: list["Calls"]) -> "Calls":
        order = np.argsort(np.concatenate([piece.start_ns for piece in pieces]), kind="stable")
        names = (field.name for field in fields(Calls))
        return Calls(*(np.concatenate([getattr(p, name) for p in pieces])[order] for name in names))

    def __len__(self) -> int:
        return len(self.start_ns)

    @property
    def spans(self) -> Intervals:
        return Intervals(self.start_ns, self.end_ns)

    def training_fetches(self) -> Ints:
        return np.flatnonzero((self.kind == FETCH) & ~self.evaluation)

    def fetches(self, thrown_away: Ints) -> Fetches:
        is_thrown_away = np.zeros(len(self), bool)
        is_thrown_away[thrown_away] = True
        rows = self.kind == FETCH
        loader, level, evaluation = self.loader[rows], self.level[rows], self.evaluation[rows]
        return Fetches(self.spans[rows], loader, level, evaluation, is_thrown_away[rows])

    def work_after_ms(self, pauses: Intervals) -> Floats:
        """Up to the next call, without garbage collection. Endless after the last."""
        between = Intervals(self.end_ns[:-1], np.maximum(self.start_ns[1:], self.end_ns[:-1]))
        return np.append((between.end_ns - between.start_ns - pauses.within(between)) / 1e6, np.inf)

    def evaluation_spans(self, reading_ahead: list[int]) -> Intervals:
        """Each evaluation call with the work on its batch. Nothing marks the last one's end."""
        rows = np.flatnonzero(self.evaluation)
        kind, end = self.kind[rows], self.end_ns[rows]
        following = np.minimum(rows + 1, len(self) - 1)
        until = np.where(following > rows, self.start_ns[following], np.iinfo(np.int64).max)
        goes_on = self.evaluation[following] & (following > rows) & (kind != STOP)
        goes_on &= (self.kind[following] != ITER) | (kind == ITER)
        work_ns = (until - end)[goes_on & (kind == FETCH)]
        usual_ns = int(np.median(work_ns)) if len(work_ns) else 0
        has_batch = (kind == FETCH) | ((kind == STOP) & np.isin(self.loader[rows], reading_ahead))
        end = np.where(goes_on, until, np.minimum(end + has_batch * usual_ns, until))
        return Intervals(self.start_ns[rows], end)

    def steps(self, first: Ints, last: Ints, after: Intervals, usual_fetches: int) -> Steps:
        """From the rows of each step's first and last call. The tail reaches to `after`'s end."""
        is_iter = self.kind == ITER
        opening = first.copy()
        opens_epoch = is_iter & ~self.evaluation
        moving = np.arange(len(first))
        while len(moving := moving[opens_epoch[opening[moving] - 1] & (opening[moving] > 0)]):
            opening[moving] -= 1
        # An evaluation loader's `iter()` alone does not end a step.
        closing = last + 1
        is_idle = is_iter & self.evaluation & ~np.roll(self.evaluation, -1)
        closing += np.append(is_idle, False)[closing]
        begin, worked = self.start_ns[opening], self.end_ns[last]
        end = np.maximum(np.append(self.start_ns, np.iinfo(np.int64).max)[closing], worked)

        # Nothing is known of the time before a step that follows dropped ones.
        dropped = np.diff(np.cumsum(self.dropped)[last], prepend=0)
        unknown = np.append(dropped[1:] > 0, closing[-1] == len(self))
        end = np.where(unknown, np.minimum(end, usual_ends(worked, end, unknown)), end)
        span_start = np.append(self.start_ns[0], np.minimum(end[:-1], begin[1:]))
        span_end = np.append(end[:-1], after.end_ns.max(initial=end[-1]))
        return Steps(
            np.cumsum(-(-dropped // usual_fetches) + 1),
            Intervals(begin, end),
            Intervals(np.where(dropped, begin, span_start), span_end),
        )

    def loader_columns(self, steps: Steps, evaluation: Intervals, thrown_away: Ints) -> Columns:
        """Each step's time in loaders other than its wait."""
        starts = (self.kind == ITER) | (self.kind == STOP)
        epochs = self.start_ns[(self.kind == ITER) & ~self.evaluation]
        epochs = epochs[epochs < steps.own.end_ns[-1]]
        columns: Columns = {
            "loader_start_ms": steps.covered_ms(self.spans[starts]),
            "epoch_start": np.bincount(steps.rows_at(epochs), minlength=len(steps.numbers)) > 0,
        }
        if len(evaluation):
            columns["evaluation_ms"] = steps.covered_ms(evaluation)
            columns["evaluation_start_ms"] = steps.covered_ms(self.spans[starts & self.evaluation])
        if len(thrown_away):
            first = thrown_away[:1]
            resuming = Intervals(
                self.start_ns[first],
                np.maximum(steps.own.start_ns[:1], self.end_ns[thrown_away[-1]]),
            )
            others = self.spans[starts] + evaluation
            columns["resume_ms"] = steps.covered_ms(resuming + others) - steps.covered_ms(others)
        return columns


def usual_ends(last_call_end: Ints, end: Ints, unknown: Flags) -> Ints:
    """Where each step would end, had it worked as long as the known ones usually do."""
    known_ns = (end - last_call_end)[~unknown][-_STEPS_FOR_USUAL:]
    return last_call_end + (int(np.median(known_ns)) if len(known_ns) else 0)
