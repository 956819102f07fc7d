"""A block of events as columns, which is how everything after decoding sees them."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...model import Flags, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Columns:
    name: Sequence[str]
    place: np.ndarray  # of names.Place
    role: np.ndarray  # of names.Role
    thread: Ints
    start_ns: Ints
    end_ns: Ints

    def times(self, rows: Flags | Ints) -> tuple[Ints, Ints]:
        return self.start_ns[rows], self.end_ns[rows]


class Numbering(dict[Hashable, int]):
    """Numbers threads or processes from 0. The same one may be written as 7 and as "7"."""

    def __init__(self) -> None:
        self._by_text: dict[str, int] = defaultdict(itertools.count().__next__)

    def __missing__(self, key: Hashable) -> int:
        self[key] = self._by_text[str(key)]
        return self[key]


def groups(keys: np.ndarray, chosen: Flags) -> Iterator[tuple[int, Ints]]:
    """Each key among the chosen rows, with its rows."""
    rows = np.flatnonzero(chosen)
    if len(rows):
        rows = rows[np.argsort(keys[rows], kind="stable")]
        for group in np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1):
            yield int(keys[group[0]]), group
