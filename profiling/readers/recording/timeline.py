"""A rank's fetches and other spans of time, shared out among its steps. Stamps are nanoseconds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...model import Flags, Floats, Ints
from ..intervals import Intervals

Columns = dict[str, Floats | Ints | Flags]


@dataclass(frozen=True)
class Steps:
    """Each training step, and around it the span that also holds its gap and its tail."""

    numbers: Ints
    own: Intervals
    spans: Intervals

    @property
    def origin_ns(self) -> int:
        return int(self.spans.start_ns[0])

    def rows_at(self, stamps: Ints) -> Ints:
        """The step in whose span each moment lies, or the nearest earlier one."""
        return np.maximum(np.searchsorted(self.spans.start_ns, stamps, "right") - 1, 0)

    def covered_ms(self, spans: Intervals) -> Floats:
        return spans.within(self.spans) / 1e6

    def sums(self, rows: Ints, values: Floats | Ints | Flags) -> Floats:
        return np.bincount(rows, values, len(self.numbers)).astype(np.float64, copy=False)

    def columns(self) -> Columns:
        columns: Columns = {
            "iteration": self.numbers,
            "start_ms": (self.own.start_ns - self.origin_ns) / 1e6,
            "duration_ms": (self.own.end_ns - self.own.start_ns) / 1e6,
            "gap_ms": (self.own.start_ns - self.spans.start_ns) / 1e6,
        }
        if self.spans.end_ns[-1] > self.own.end_ns[-1]:
            columns["tail_ms"] = (self.spans.end_ns - self.own.end_ns) / 1e6
        return columns


@dataclass(frozen=True)
class Fetches:
    """In time order."""

    spans: Intervals
    loader: Ints
    level: Ints  # negative where unknown
    evaluation: Flags
    thrown_away: Flags

    @cached_property
    def wait_ms(self) -> Floats:
        return (self.spans.end_ns - self.spans.start_ns) / 1e6

    @property
    def trained_on(self) -> Flags:
        return ~(self.evaluation | self.thrown_away)

    def table(self, iteration: Ints, origin_ns: int) -> pd.DataFrame:
        columns: Columns = {
            "iteration": iteration,
            "start_ms": (self.spans.start_ns - origin_ns) / 1e6,
            "wait_ms": self.wait_ms,
            "loader": self.loader,
            "evaluation": self.evaluation,
        }
        if self.level.max() >= 0:
            columns["ready"] = np.where(self.level >= 0, self.level, np.nan)
        if self.thrown_away.any():
            columns["thrown_away"] = self.thrown_away
        return pd.DataFrame(columns, copy=False)

    def counted_in(self, steps: Steps) -> Flags:
        """Those that are part of the wait. A step that had not ended has no row."""
        ended: Flags = self.spans.end_ns <= steps.spans.end_ns[-1]
        return ended & ~self.thrown_away

    def wait_columns(self, steps: Steps, rows: Ints) -> Columns:
        """`rows` gives each fetch's step."""
        counted = self.counted_in(steps)
        wait_ms = self.wait_ms * counted
        columns: Columns = {
            "wait_ms": steps.sums(rows, wait_ms),
            "fetch_count": steps.sums(rows, counted).astype(np.int64),
        }
        if self.evaluation.any():
            columns["evaluation_wait_ms"] = steps.sums(rows, wait_ms * self.evaluation)
        return columns

    def device_queue(self, iteration: Ints, capacity: int | None) -> pd.DataFrame | None:
        """The `batches` table of the main training loader. None if it has no queue."""
        rows = np.flatnonzero((self.loader == 0) & self.trained_on)
        level, iteration = self.level[rows], iteration[rows]
        if len(rows) == 0 or (not capacity and level.max() < 0):
            return None
        table = pd.DataFrame(
            {
                # Dropped steps leave a hole in both numberings.
                "batch": np.cumsum(np.maximum(np.diff(iteration, prepend=0), 1)),
                "level": np.where(level >= 0, level, np.nan),
                "iteration": iteration,
            },
            copy=False,
        )
        return table.assign(capacity=capacity) if capacity else table


def known_columns(rows: list[dict[str, object]]) -> pd.DataFrame:
    """A small table without the columns of which nothing is known."""
    columns: dict[str, Any] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values: list[Any] = [row.get(name) for row in rows]
        if None not in values:
            columns[name] = values
        elif any(value is not None for value in values):
            is_text = any(isinstance(value, str) for value in values)
            columns[name] = values if is_text else pd.array(values)
    return pd.DataFrame(columns)
