"""Steps from a rank's fetches alone, since version 1 saw no optimizer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ....model import Flags, Floats, Ints
from ...intervals import Intervals
from .. import bursts
from ..calls import FETCH, ITER, STOP, Calls, usual_ends
from ..timeline import Fetches, Steps
from .grouping import least_step_ms
from .loaders import Role
from .side_file import Events, Kind


@dataclass(frozen=True)
class Inferred:
    fetches: Fetches
    iteration: Ints  # of each fetch
    origin_ns: int
    iterations: pd.DataFrame | None = None
    usual_fetches: int = 1  # in a step
    is_evaluation_alone: bool = False  # and the time in which it idled is left out


def infer(roles: list[Role], fed_ranks: int) -> Inferred:
    """`fed_ranks` is the number of ranks among which each batch is shared out."""
    calls = _all_calls(roles)
    pauses = _spans(_events(roles, Kind.GC))
    work_ms = calls.work_after_ms(pauses)
    training = calls.training_fetches()
    thrown_away, training = np.split(training, [bursts.thrown_away_count(work_ms[training])])
    fetches = calls.fetches(thrown_away)
    if len(training) < 2:
        return Inferred(fetches, np.ones(len(fetches.loader), np.int64), int(calls.start_ns[0]))

    grouping = _Grouping(calls, training, work_ms, roles[0].first.is_accelerates)
    evaluation = calls.evaluation_spans([i for i, r in enumerate(roles) if r.first.is_accelerates])
    steps = calls.steps(grouping.first, grouping.last, evaluation, grouping.usual)
    columns = calls.loader_columns(steps, evaluation, thrown_away)
    idle_left_out = _without_idle_time(steps, grouping, roles, calls)
    steps = idle_left_out or steps
    rows = steps.rows_at(fetches.spans.start_ns)
    columns = steps.columns() | fetches.wait_columns(steps, rows) | columns
    columns["gc_ms"] = steps.covered_ms(pauses)
    if (calls.kind == FETCH).all():  # the events are lost, which is not to say there were none
        for name in ("gap_ms", "loader_start_ms", "gc_ms", "epoch_start"):
            del columns[name]
    if all(role.first.header.batch_size for role in roles if role.trains):
        sizes = np.array([role.first.header.batch_size or 0 for role in roles])
        columns["samples"] = grouping.trained_on(sizes[calls.loader[training]]) / fed_ranks
    return Inferred(
        fetches,
        steps.numbers[rows],
        steps.origin_ns,
        pd.DataFrame(columns, copy=False),
        grouping.usual,
        idle_left_out is not None,
    )


def _events(roles: list[Role], kind: Kind) -> Events:
    events = np.concatenate([loader.events for role in roles for loader in role.loaders])
    return events[np.flatnonzero(events["kind"] == kind)]


def _spans(events: Events) -> Intervals:
    return Intervals(events["start_ns"], events["end_ns"])


def _all_calls(roles: list[Role]) -> Calls:
    # A loader that never has gradients, and is all there is, is set apart from nothing.
    by_epoch = roles[0].has_gradients
    pieces = []
    for id_, role in enumerate(roles):
        for loader in role.loaders:
            evaluation = (loader.without_gradients & by_epoch) | (not role.trains)
            epochs, ends = loader.epochs, loader.epoch_ends
            drops = loader.placed(Kind.DROPPED_STEPS)
            dropped = np.bincount(drops["row"], drops["count"], len(evaluation) + 1)[:-1]
            pieces += [
                Calls.of(_spans(epochs), ITER, id_, evaluation[epochs["row"]]),
                Calls.of(loader.fetches, FETCH, id_, evaluation, loader.level, dropped.astype(int)),
                Calls.of(_spans(ends), STOP, id_, evaluation[ends["row"] - 1]),
            ]
    return Calls.merged(pieces)


class _Grouping:
    """The calls that open and close each step, as rows of `calls`."""

    def __init__(self, calls: Calls, training: Ints, work_ms: Floats, accelerate: bool) -> None:
        self._calls, self._training = calls, training
        judged = work_ms[training[:-1]]
        least_ms = least_step_ms(judged, known_to_burst=accelerate)
        ends = work_ms[training] >= least_ms
        self.usual = bursts.usual_size(ends)

        is_iter = (calls.kind == ITER) & ~calls.evaluation
        self._opens = np.diff(np.cumsum(is_iter)[training], prepend=0) > 0
        self._ahead = self._batches_read_ahead(ends, accelerate) if least_ms else 0
        if self._ahead:
            leading = (np.flatnonzero(self._opens)[:, None] + np.arange(self._ahead)).ravel()
            ends[leading[leading < len(ends)]] = False

        # A batch may still be waiting when the loader runs out, and its step follows that call.
        after = np.minimum(training + 1, len(calls.kind) - 1)
        stops = (calls.kind[after] == STOP) & ~calls.evaluation[after]
        stops &= (~ends | bool(self._ahead)) & (work_ms[after] >= least_ms)
        at = np.flatnonzero(stops) + 1
        members, ends = np.insert(training, at, after[stops]), np.insert(ends, at, True)
        ends[-1] = True
        ends[:-1] |= calls.dropped[members[1:]] > 0
        self.last = members[ends]
        self.first = members[np.append(True, ends[:-1])]
        self._rows: Ints = (np.cumsum(ends) - ends)[calls.kind[members] == FETCH]  # of each fetch

    def _batches_read_ahead(self, ends: Flags, accelerate: bool) -> int:
        """An epoch then begins with more fetches than a step takes."""
        firsts, lasts = np.flatnonzero(self._opens), np.flatnonzero(np.append(ends[:-1], True))
        if len(firsts) == 0:
            return 0
        extra = int(np.median(lasts[np.searchsorted(lasts, firsts)] - firsts + 1)) - self.usual
        # Accelerate always does. It may pass the first batch to other ranks before it reads on.
        return max(extra, 0) or (self.usual if accelerate and extra == 0 else 0)

    def trained_on(self, sizes: Ints) -> Floats:
        """The samples of each step. A batch that was read ahead belongs to a later one."""
        rows = self._rows
        if self._ahead:
            epoch = np.cumsum(self._opens)
            taken = np.arange(len(rows)) + self._ahead
            last = np.searchsorted(epoch, epoch, "right") - 1
            stop = np.searchsorted(self.first, self._training[last] + 1, "right") - 1
            ran_out = self._calls.kind[self.last[stop]] == STOP
            sizes = sizes * ((taken <= last) | ran_out)
            rows = np.where(taken <= last, rows[np.minimum(taken, last)], stop)
        return np.bincount(rows, sizes, len(self.first)).astype(np.float64)


def _without_idle_time(
    steps: Steps, grouping: _Grouping, roles: list[Role], calls: Calls
) -> Steps | None:
    """An evaluation loader that is opened alone idles while an unseen one trains."""
    others_batches = _events(roles, Kind.EPOCH_START)["count"].sum()
    is_outrun = others_batches > len(roles[0].first.fetches) * len(roles[0].loaders)
    if len(roles) > 1 or calls.evaluation.any() or (roles[0].has_gradients and not is_outrun):
        return None
    cut_short = np.append(calls.kind, STOP)[grouping.last + 1] == ITER  # left by `break`
    usual_end = usual_ends(calls.end_ns[grouping.last], steps.own.end_ns, cut_short)
    shutdown_ns = calls.spans[calls.kind == STOP].within(
        Intervals(steps.spans.start_ns, steps.own.start_ns)
    )
    end = np.where(cut_short, np.minimum(steps.own.end_ns, usual_end), steps.own.end_ns)
    spans = Intervals(steps.own.start_ns - shutdown_ns, end)
    wall_ns = int((steps.spans.end_ns - steps.spans.start_ns).sum())
    idle_ns = wall_ns - int((spans.end_ns - spans.start_ns).sum())
    if idle_ns == 0 or (roles[0].has_gradients and 2 * idle_ns <= wall_ns):
        return None
    return Steps(steps.numbers, Intervals(steps.own.start_ns, end), spans)
