"""Collects what the host did: its marks one by one, and its operators as unions."""

from collections import defaultdict

import numpy as np
import pandas as pd

from ..intervals import Collector
from .columns import Columns, groups
from .names import Place, Role
from .timeline import Timeline

# Operators only tell whether the host was busy, so past this many the shortest pauses may go.
_MOST_OPERATOR_INTERVALS = 400_000


class HostCollector:
    def __init__(self) -> None:
        self._marks: list[tuple[int, str, int, int, int]] = []
        self._edges_ns: list[int] = []
        self._operators: dict[int, Collector] = defaultdict(
            lambda: Collector(_MOST_OPERATOR_INTERVALS)
        )
        self._backward = Collector(_MOST_OPERATOR_INTERVALS)
        self._seeds = Collector(_MOST_OPERATOR_INTERVALS)
        self._collectives = Collector()

    def add(self, block: Columns) -> None:
        role, is_operator = block.role, block.place == Place.OPERATOR
        on_host = is_operator | (block.place == Place.LABEL)
        is_mark = (role >= Role.STEP) & (role <= Role.OPTIMIZER)
        is_mark &= on_host | (block.place == Place.NO_CATEGORY)
        on_host |= is_mark
        if not on_host.any():
            return
        start_ns, end_ns = block.times(on_host)
        self._edges_ns += [int(start_ns.min()), int(end_ns.max())]
        self._marks += zip(
            role[is_mark].tolist(),
            [block.name[row] for row in np.flatnonzero(is_mark).tolist()],
            block.thread[is_mark].tolist(),
            *(times.tolist() for times in block.times(is_mark)),
            strict=True,
        )
        is_backward = on_host & (role == Role.BACKWARD)
        is_optimizer = on_host & (role == Role.OPTIMIZER)
        is_work = (is_operator & (role == Role.PLAIN)) | is_backward | is_optimizer
        for thread, rows in groups(block.thread, is_work):
            self._operators[thread].add(*block.times(rows))
        self._backward.add(*block.times(is_backward))
        if (is_seed := is_operator & (role == Role.SEED)).any():
            self._seeds.add(*block.times(is_seed))
        self._collectives.add(*block.times(on_host & (role == Role.HOST_COLLECTIVE)))

    def timeline(self) -> Timeline:
        names = ["role", "name", "thread", "start_ns", "end_ns"]
        return Timeline(
            marks=pd.DataFrame(self._marks, columns=names),
            operators={thread: found.result() for thread, found in self._operators.items()},
            backward=self._backward.result(),
            seeds=self._seeds.result(),
            host_collectives=self._collectives.result(),
            host_span_ns=(min(self._edges_ns, default=0), max(self._edges_ns, default=0)),
        )
