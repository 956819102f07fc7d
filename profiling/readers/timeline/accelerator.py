"""Collects what the accelerator did, and ties its work to the calls that launched it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ...model import Ints
from ..intervals import Collector, Intervals, merged
from .events import Events, Place, Role, groups

_COPIES_TO_DEVICE = (Role.PAGEABLE_COPY, Role.PINNED_COPY, Role.OTHER_COPY_TO_DEVICE)
# These bound the memory. A trace reaches the first at about 2 GB.
_MOST_INTERVALS = 2_000_000
_MOST_KERNELS = 1_000_000
_MOST_PROGRESS_POINTS = 500_000
_JOINED_AT_ONCE = 200_000
_NEVER_NS = 2**62


def _no_rows(columns: int) -> Ints:
    return np.zeros((columns, 0), np.int64)


@dataclass(frozen=True, kw_only=True, eq=False)
class Work:
    accelerator: str
    compute: Intervals
    communication: Intervals
    transfer: Intervals | None = None  # None where copies to the device cannot be told apart
    pinned_memory: bool | None = None
    closed_gap_ns: int = 0  # pauses up to this long were counted as work, to save memory
    kernels: Ints = field(default_factory=lambda: _no_rows(3))  # compute's name, start and end
    queued: Intervals | None = None  # work was launched and had not begun
    unseen: Intervals = field(default_factory=Intervals)  # where lost kernels may have run
    # Launch times, and when all that was launched until then had finished.
    progress_ns: Ints = field(default_factory=lambda: _no_rows(2))

    def caught_up_ns(self, host_ns: Ints) -> Ints:
        """When the accelerator had finished what the host had launched by these times."""
        launch_ns, done_ns = self.progress_ns
        reached: Ints = np.append(-_NEVER_NS, done_ns)[np.searchsorted(launch_ns, host_ns)]
        return np.maximum(host_ns, reached)


class AcceleratorCollector:
    def __init__(self) -> None:
        self._compute, self._collectives = Collector(_MOST_INTERVALS), Collector(_MOST_INTERVALS)
        self._transfer = Collector(_MOST_INTERVALS)
        self._copy_time_ns: Counter[int] = Counter()
        self._kernels: list[Ints] = []
        self._kernel_count = 0
        self._launches = _Launches()

    def add(self, events: Events) -> None:
        is_work = (events.place == Place.ACCELERATOR) & (events.role != Role.CONTROL)
        is_transfer = is_work & np.isin(events.role, _COPIES_TO_DEVICE)
        if events.launch_id is not None:
            self._launches.add(events, events.launch_id, is_work, is_transfer)
        if not is_work.any():
            return
        is_collective = is_work & (events.role == Role.COLLECTIVE)
        is_compute = is_work & ~is_collective & ~is_transfer
        self._compute.add(*events.times(is_compute))
        self._collectives.add(*events.times(is_collective))
        self._transfer.add(*events.times(is_transfer))
        for role, rows in groups(events.role, is_transfer):
            start_ns, end_ns = events.times(rows)
            self._copy_time_ns[role] += int((end_ns - start_ns).sum())
        self._kernels.append(np.array([events.name[is_compute], *events.times(is_compute)]))
        self._kernel_count += self._kernels[-1].shape[1]
        if self._kernel_count > _MOST_KERNELS:
            self._kernels.clear()

    def result(self, accelerator: str) -> Work | None:
        compute, collectives = self._compute.result(), self._collectives.result()
        transfer = self._transfer.result()
        if not (compute or collectives or transfer):
            return None
        pageable_ns = self._copy_time_ns[Role.PAGEABLE_COPY]
        pinned_ns = self._copy_time_ns[Role.PINNED_COPY]
        queued, unseen, progress_ns = self._launches.result()
        return Work(
            accelerator=accelerator,
            compute=compute,
            communication=collectives,
            transfer=transfer,
            pinned_memory=pinned_ns >= pageable_ns if pinned_ns or pageable_ns else None,
            closed_gap_ns=self._compute.closed_gap_ns,
            kernels=np.hstack([_no_rows(3), *self._kernels]),
            queued=queued,
            unseen=unseen,
            progress_ns=progress_ns,
        )


class _Launches:
    """Joins calls to their work as they come, in either order, and keeps only what that shows."""

    def __init__(self) -> None:
        self._calls = [_no_rows(4)]  # id, start, end, and 1 for a launch that lacks its kernel
        self._work = [_no_rows(4)]  # id, start, end, and 1 for a copy to the device
        self._until_join = _JOINED_AT_ONCE
        self._queued = Collector(_MOST_INTERVALS // 4)
        self._progress = _no_rows(2)
        self._resumed = _no_rows(2)  # a launch without a kernel, and when later work began
        self._first_id = _NEVER_NS

    def add(
        self, events: Events, launch_id: Ints, is_work: np.ndarray, is_transfer: np.ndarray
    ) -> None:
        for pieces, chosen, flag in (
            (self._calls, events.place == Place.RUNTIME, events.role == Role.LAUNCH),
            (self._work, is_work, is_transfer),
        ):
            rows = np.flatnonzero(chosen & (launch_id >= 0))
            pieces.append(np.array([launch_id[rows], *events.times(rows), flag[rows]]))
            self._until_join -= len(rows)
        if self._until_join < 0:
            self._join()

    def result(self) -> tuple[Intervals | None, Intervals, Ints]:
        self._join()
        (calls,), (work,) = self._calls, self._work
        if not self._progress.size and not calls[3].any():
            return None, Intervals(), self._progress
        lost_ns = calls[1, calls[3] > 0]
        # A lost kernel ran before the first work that was launched after it.
        launch_ns, began_ns = self._resumed[:, np.argsort(self._resumed[0])]
        earliest_ns = np.minimum.accumulate(np.append(began_ns, _NEVER_NS)[::-1])[::-1]
        until_ns = np.maximum(earliest_ns[np.searchsorted(launch_ns, lost_ns)], lost_ns)
        # Work that was launched before the recording began is the backlog of its first step.
        backlog = work[:, (work[0] < self._first_id) & (work[3] == 0)]
        progress = self._progress
        if backlog.size and progress.size:
            progress = _rising(np.hstack([[[-_NEVER_NS], [backlog[2].max()]], progress]))
        return self._queued.result(), merged(lost_ns, until_ns), progress

    def _join(self) -> None:
        calls, work = np.hstack(self._calls), np.hstack(self._work)
        calls = calls[:, np.argsort(calls[0], kind="stable")]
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
        self._calls, self._work = [calls], [work]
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


def _rising(progress: Ints) -> Ints:
    progress = progress[:, np.argsort(progress[0], kind="stable")]
    progress[1] = np.maximum.accumulate(progress[1])
    return progress


def _thinned(progress: Ints) -> Ints:
    """Keeps the last launch of each slice of time, so that it stays exact before any pause."""
    slice_ns = 2 * (progress[0, -1] - progress[0, 0]) // _MOST_PROGRESS_POINTS + 1
    return progress[:, np.append(np.diff(progress[0] // slice_ns) > 0, True)]
