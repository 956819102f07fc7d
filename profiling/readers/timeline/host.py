"""Collects what the host did: marks one by one, operators as unions, and the longest calls."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...model import Ints
from ..intervals import Collector, Intervals
from .events import Events, Names, Place, Role, groups, is_mark

# Operators only tell whether the host was busy, so past this many the shortest pauses may go.
_MOST_OPERATOR_INTERVALS = 400_000
_MOST_CALLS = 200_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Host:
    names: Sequence[str]
    marks: pd.DataFrame  # role, name, thread, start_ns, end_ns
    calls: Ints  # its rows are the columns name, place, thread, start_ns and end_ns
    operators: Mapping[int, Intervals]  # by thread
    backward: Intervals
    backward_threads: frozenset[int]
    seeds: Intervals  # `iter(loader)` begins by drawing one
    collectives: Intervals
    span_ns: tuple[int, int]  # from the first operator's or label's start to the last one's end


class HostCollector:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._marks: list[tuple[int, str, int, int, int]] = []
        self._edges_ns: list[int] = []
        self._operators: dict[int, Collector] = defaultdict(
            lambda: Collector(_MOST_OPERATOR_INTERVALS)
        )
        self._backward = Collector(_MOST_OPERATOR_INTERVALS)
        self._backward_threads: set[int] = set()
        self._seeds = Collector(_MOST_OPERATOR_INTERVALS)
        self._collectives = Collector()
        self._calls: list[Ints] = [np.zeros((5, 0), np.int64)]
        self._too_short_ns = 0

    def add(self, events: Events) -> None:
        role, place = events.role, events.place
        self._add_calls(events)
        is_operator = place == Place.OPERATOR
        marked = is_mark(role) & (place != Place.IGNORED) & (place != Place.ACCELERATOR)
        on_host = is_operator | (place == Place.LABEL) | marked
        if not on_host.any():
            return
        start_ns, end_ns = events.times(on_host)
        self._edges_ns += [int(start_ns.min()), int(end_ns.max())]
        self._marks += zip(
            role[marked].tolist(),
            [self._names.texts[number] for number in events.name[marked].tolist()],
            events.thread[marked].tolist(),
            *(times.tolist() for times in events.times(marked)),
            strict=True,
        )
        is_backward = on_host & (role == Role.BACKWARD)
        is_work = (is_operator & (role == Role.PLAIN)) | (on_host & (role == Role.UPDATE))
        for thread, rows in groups(events.thread, is_work | is_backward):
            self._operators[thread].add(*events.times(rows))
        self._backward.add(*events.times(is_backward))
        self._backward_threads.update(np.unique(events.thread[is_backward]).tolist())
        self._seeds.add(*events.times(is_operator & (role == Role.SEED)))
        self._collectives.add(*events.times(on_host & (role == Role.HOST_COLLECTIVE)))

    def result(self) -> Host:
        return Host(
            names=self._names.texts,
            marks=pd.DataFrame(
                self._marks, columns=["role", "name", "thread", "start_ns", "end_ns"]
            ),
            calls=np.hstack(self._calls),
            operators={thread: found.result() for thread, found in self._operators.items()},
            backward=self._backward.result(),
            backward_threads=frozenset(self._backward_threads),
            seeds=self._seeds.result(),
            collectives=self._collectives.result(),
            span_ns=(min(self._edges_ns, default=0), max(self._edges_ns, default=0)),
        )

    def _add_calls(self, events: Events) -> None:
        rows = np.flatnonzero(
            (events.place >= Place.RUNTIME)
            & (events.place <= Place.LABEL)
            & (events.role != Role.STEP)
            & (events.name > 0)
            & (events.end_ns - events.start_ns > self._too_short_ns)
        )
        columns = events.name, events.place, events.thread, events.start_ns, events.end_ns
        self._calls.append(np.array([column[rows] for column in columns], dtype=np.int64))
        if sum(piece.shape[1] for piece in self._calls) > _MOST_CALLS:
            calls = np.hstack(self._calls)
            length_ns, kept = calls[4] - calls[3], _MOST_CALLS // 2
            self._too_short_ns = int(np.partition(length_ns, -kept)[-kept])
            self._calls = [calls[:, length_ns > self._too_short_ns]]
