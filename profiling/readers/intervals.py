"""Sets of time intervals in integer nanoseconds: unions, and overlaps with other intervals."""

from dataclasses import dataclass, field

import numpy as np

from ..model import Flags, Ints

NS_PER_MS = 1e6


def _none() -> Ints:
    return np.zeros(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Intervals:
    """In any order, unless they come from `merged`, `union`, `without` or a `Collector`."""

    start_ns: Ints = field(default_factory=_none)
    end_ns: Ints = field(default_factory=_none)

    def __len__(self) -> int:
        return len(self.start_ns)

    def __getitem__(self, rows: Flags | Ints) -> "Intervals":
        return Intervals(self.start_ns[rows], self.end_ns[rows])

    def __add__(self, other: "Intervals") -> "Intervals":
        return Intervals(
            np.append(self.start_ns, other.start_ns), np.append(self.end_ns, other.end_ns)
        )

    def holds(self, stamps_ns: Ints) -> Flags:
        return self._merged().overlap_ns(stamps_ns - 1, stamps_ns) > 0

    def within(self, windows: "Intervals") -> Ints:
        """How much of each window these cover. The windows are in time order."""
        # Most intervals are rare, and so are the windows that they touch.
        first = np.searchsorted(windows.end_ns, self.start_ns)
        counts = np.maximum(np.searchsorted(windows.start_ns, self.end_ns) - first, 0)
        if counts.sum() > len(windows):
            return self._merged().overlap_ns(windows.start_ns, windows.end_ns)
        rows = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        covered_ns = np.zeros(len(windows), np.int64)
        covered_ns[rows] = self._merged().overlap_ns(windows.start_ns[rows], windows.end_ns[rows])
        return covered_ns

    def _merged(self) -> "Intervals":
        return merged(self.start_ns, np.maximum(self.end_ns, self.start_ns))

    def overlap_ns(self, start_ns: Ints, end_ns: Ints) -> Ints:
        """How much of each given interval these cover. They must be sorted and disjoint."""
        if not len(self):
            return np.zeros(len(start_ns), dtype=np.int64)
        covered_ns = self.end_ns - self.start_ns
        np.cumsum(covered_ns, out=covered_ns)

        def covered_until(time_ns: Ints) -> Ints:
            last = np.searchsorted(self.start_ns, time_ns, side="right") - 1
            unreached_ns = np.maximum(self.end_ns[last] - time_ns, 0)
            return np.where(last >= 0, covered_ns[last] - unreached_ns, 0)

        return covered_until(end_ns) - covered_until(start_ns)


def merged(start_ns: Ints, end_ns: Ints) -> Intervals:
    """The union of intervals in any order. Those that merely touch stay apart."""
    return union(Intervals(start_ns, end_ns))


def union(*sets: Intervals) -> Intervals:
    if not any(len(one) for one in sets):
        return Intervals()
    # A union does not care which end belongs to which start, so each side is sorted alone.
    start_ns = np.concatenate([one.start_ns for one in sets])
    end_ns = np.concatenate([one.end_ns for one in sets])
    start_ns.sort(kind="stable")
    end_ns.sort(kind="stable")
    return _joined(start_ns, end_ns, 0)


def without(whole: Intervals, removed: Intervals) -> Intervals:
    """What is left of `whole`: the gaps in the union of its own gaps and `removed`."""
    if not len(whole) or not len(removed):
        return whole
    gaps = Intervals(np.append(-(2**62), whole.end_ns), np.append(whole.start_ns, 2**62))
    covered = union(gaps, removed)
    left = covered.start_ns[1:] > covered.end_ns[:-1]
    return Intervals(covered.end_ns[:-1][left], covered.start_ns[1:][left])


def _joined(start_ns: Ints, end_ns: Ints, shortest_gap_ns: int) -> Intervals:
    apart = start_ns[1:] - end_ns[:-1] >= shortest_gap_ns
    if apart.all():
        return Intervals(start_ns, end_ns)
    return Intervals(start_ns[np.append(True, apart)], end_ns[np.append(apart, True)])


class Collector:
    """A union that grows piece by piece.

    With `most`, memory is bounded at the cost of precision: the shortest gaps are closed.
    """

    def __init__(self, most: int | None = None) -> None:
        self.closed_gap_ns = 0  # the longest gap that was closed
        self._most = most
        self._pieces: list[Intervals] = []
        self._count = 0

    def add(self, start_ns: Ints, end_ns: Ints) -> None:
        if not len(start_ns):
            return
        self._pieces.append(self._closed(merged(start_ns, end_ns)))
        self._count += len(self._pieces[-1])
        if self._most is not None and self._count > self._most:
            fine, kept = self.result(), self._most // 2
            if len(fine) > kept:
                gaps_ns = fine.start_ns[1:] - fine.end_ns[:-1]
                gaps_ns.partition(-kept)
                self.closed_gap_ns = max(int(gaps_ns[-kept]), 1)
            self._count = len(self.result())

    def result(self) -> Intervals:
        self._pieces = [self._closed(union(*self._pieces))]
        return self._pieces[0]

    def _closed(self, fine: Intervals) -> Intervals:
        if not self.closed_gap_ns:
            return fine
        return _joined(fine.start_ns, fine.end_ns, self.closed_gap_ns + 1)
