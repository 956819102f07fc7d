"""Ties the accelerator's work to the calls that launched it, in bounded memory."""

import io
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from ...model import Ints
from ..intervals import Collector, Intervals, merged
from .events import Events, Place, Role

NEVER_NS = 2**62
_MOST_QUEUED_INTERVALS = 500_000
_MOST_PROGRESS_POINTS = 500_000
_JOINED_AT_ONCE = 200_000


def no_rows(columns: int) -> Ints:
    return np.zeros((columns, 0), np.int64)


class Launches:
    """Joins calls to their work as they come, in either order, and keeps only what that shows."""

    def __init__(self) -> None:
        self._calls = _Unmatched()  # id, start, end, and 1 for a launch that lacks its kernel
        self._work = _Unmatched()  # id, start, end, and 1 for a copy to the device
        self._until_join = _JOINED_AT_ONCE
        self._queued = Collector(_MOST_QUEUED_INTERVALS)
        self._progress = no_rows(2)
        self._resumed = no_rows(2)  # a launch without a kernel, and when later work began
        self._first_id = NEVER_NS

    def add(
        self, events: Events, launch_id: Ints, is_work: np.ndarray, is_transfer: np.ndarray
    ) -> None:
        for unmatched, chosen, flag in (
            (self._calls, events.place == Place.RUNTIME, events.role == Role.LAUNCH),
            (self._work, is_work, is_transfer),
        ):
            rows = np.flatnonzero(chosen & (launch_id >= 0))
            unmatched.new.append(np.array([launch_id[rows], *events.times(rows), flag[rows]]))
            self._until_join -= len(rows)
        if self._until_join < 0:
            self._join()

    def result(self) -> tuple[Intervals | None, Intervals, Ints]:
        self._join()
        # A lost kernel ran before the first work that was launched after it.
        launch_ns, began_ns = self._resumed[:, np.argsort(self._resumed[0])]
        earliest_ns = np.minimum.accumulate(np.append(began_ns, NEVER_NS)[::-1])[::-1]
        unseen = Collector()
        for calls in self._calls.drain():
            lost_ns = calls[1, calls[3] > 0]
            until_ns = earliest_ns[np.searchsorted(launch_ns, lost_ns)]
            unseen.add(lost_ns, np.maximum(until_ns, lost_ns))
        # Work that was launched before the recording began is the backlog of its first step.
        backlog_ns = max(
            work[2, (work[0] < self._first_id) & (work[3] == 0)].max(initial=-NEVER_NS)
            for work in self._work.drain()
        )
        progress = self._progress
        if not progress.size and not unseen.result():
            return None, Intervals(), progress
        if backlog_ns > -NEVER_NS and progress.size:
            progress = _rising(np.hstack([[[-NEVER_NS], [backlog_ns]], progress]))
        return self._queued.result(), unseen.result(), progress

    def _join(self) -> None:
        call_ids, work_ids = self._calls.new_ids(), self._work.new_ids()
        calls, work = _by_id(self._calls.take(work_ids)), self._work.take(call_ids)
        if calls.size:
            self._first_id = min(self._first_id, int(calls[0, 0]))
            call = np.searchsorted(calls[0], work[0]).clip(max=calls.shape[1] - 1)
            found = calls[0, call] == work[0]
            self._note(calls, call[found], work[:, found])
            work = work[:, ~found]
            if found.any():
                # A graph's further kernels may still come, but not for calls long before.
                recent = np.arange(calls.shape[1]) > call[found].max() - _JOINED_AT_ONCE // 4
                calls = calls[:, recent | (calls[3] > 0)]
        self._calls.put_back(calls)
        self._work.put_back(work)
        self._until_join = max(_JOINED_AT_ONCE, calls.shape[1] + work.shape[1])

    def _note(self, calls: Ints, call: Ints, work: Ints) -> None:
        _, called_ns, returned_ns, _ = calls[:, call]
        _, start_ns, end_ns, is_copy = work
        # A driver's call inside a runtime's has an id of its own, and no kernel.
        served = merged(called_ns, returned_ns)
        calls[3, call] = 0
        lacking = np.flatnonzero(calls[3])
        inside = served.overlap_ns(calls[1, lacking], calls[1, lacking] + 1) > 0
        calls[3, lacking[inside]] = 0

        waits = start_ns > returned_ns
        self._queued.add(returned_ns[waits], start_ns[waits])
        # Copies are often made ahead, on a stream of their own, and say nothing of the rest.
        in_line = np.flatnonzero(is_copy == 0)
        in_line = in_line[np.argsort(called_ns[in_line], kind="stable")]
        after = np.unique(np.searchsorted(called_ns[in_line], np.append(calls[1, lacking], 0)))
        after = in_line[after[after < len(in_line)]]
        self._resumed = np.hstack([self._resumed, [called_ns[after], start_ns[after]]])
        self._progress = _rising(np.hstack([self._progress, [called_ns[in_line], end_ns[in_line]]]))
        if self._progress.shape[1] > _MOST_PROGRESS_POINTS:
            self._progress = _thinned(self._progress)


class _Unmatched:
    """Calls or work whose other half is yet to come, with the id as the first of four columns.

    A file may list all launches before the first kernel, so many of them wait on disk.
    """

    def __init__(self) -> None:
        self.new: list[Ints] = []
        self._kept = no_rows(4)
        self._file: IO[bytes] | None = None
        self._on_disk: dict[int, tuple[int, int]] = {}  # by offset, the lowest and highest id

    def new_ids(self) -> Ints:
        return np.sort(np.hstack([no_rows(4), *self.new])[0])

    def take(self, sorted_ids: Ints) -> Ints:
        """All that is in memory, and from disk whatever may have one of these ids."""
        offsets = [
            offset
            for offset, (lowest, highest) in self._on_disk.items()
            if np.searchsorted(sorted_ids, lowest) < np.searchsorted(sorted_ids, highest, "right")
        ]
        rows = np.hstack([*map(self._read, offsets), self._kept, *self.new])
        self._kept, self.new = no_rows(4), []
        return rows

    def put_back(self, rows: Ints) -> None:
        if rows.shape[1] <= _JOINED_AT_ONCE:
            self._kept = rows
            return
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - `drain` closes it
        for piece in np.array_split(_by_id(rows), -(-rows.shape[1] // _JOINED_AT_ONCE), axis=1):
            self._on_disk[self._file.seek(0, io.SEEK_END)] = piece[0, 0], piece[0, -1]
            np.save(self._file, np.ascontiguousarray(piece))

    def drain(self) -> Iterator[Ints]:
        yield self._kept
        yield from map(self._read, list(self._on_disk))
        if self._file is not None:
            self._file.close()

    def _read(self, offset: int) -> Ints:
        assert self._file is not None
        del self._on_disk[offset]
        self._file.seek(offset)
        return np.asarray(np.load(self._file))


def _by_id(rows: Ints) -> Ints:
    return rows[:, np.argsort(rows[0], kind="stable")]


def _rising(progress: Ints) -> Ints:
    progress = progress[:, np.argsort(progress[0], kind="stable")]
    progress[1] = np.maximum.accumulate(progress[1])
    return progress


def _thinned(progress: Ints) -> Ints:
    """Keeps the last launch of each slice of time, so that it stays exact before any pause."""
    slice_ns = 2 * (progress[0, -1] - progress[0, 0]) // _MOST_PROGRESS_POINTS + 1
    return progress[:, np.append(np.diff(progress[0] // slice_ns) > 0, True)]
