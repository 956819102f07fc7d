"""Reduces blocks of events to a Timeline as they come, so that no block has to be kept."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from ...model import Flags, Ints
from ..intervals import Collector, Intervals, union
from .event import Event
from .names import Place, Places, Role, Roles
from .sampling import SamplingCheck
from .timeline import DeviceWork, Timeline
from .times import event_times_ns

# Operators only tell whether the host was busy, so past this many the shortest pauses may go.
_MOST_OPERATOR_INTERVALS = 400_000
_COPIES_TO_DEVICE = (Role.PAGEABLE_COPY, Role.PINNED_COPY, Role.OTHER_COPY_TO_DEVICE)


class _Numbering(dict[Hashable, int]):
    """Numbers threads or processes from 0. The same one may be written as 7 and as "7"."""

    def __init__(self) -> None:
        self._by_text: dict[str, int] = defaultdict(itertools.count().__next__)

    def __missing__(self, key: Hashable) -> int:
        self[key] = self._by_text[str(key)]
        return self[key]


class TimelineCollector:
    def __init__(self, fetch_label: str | None) -> None:
        self.untimed_events = 0
        self._places, self._roles, self._ids = Places(), Roles(fetch_label), _Numbering()
        self._marks: list[tuple[int, str, int, int, int]] = []
        self._host_edges_ns: list[int] = []
        self._operators: dict[int, Collector] = defaultdict(
            lambda: Collector(_MOST_OPERATOR_INTERVALS)
        )
        self._backward = Collector(_MOST_OPERATOR_INTERVALS)
        self._host_collectives = Collector()
        self._gpu_compute, self._gpu_collectives = Collector(), Collector()
        self._gpu_transfer = Collector()
        self._copy_time_ns: Counter[Role] = Counter()
        self._process_names: dict[int, str] = {}
        self._npu_work: dict[tuple[int, int], Collector] = defaultdict(Collector)
        self._sampling = SamplingCheck()

    def add(self, events: list[Event]) -> None:
        spans = [event for event in events if event.ph == "X"]
        if len(spans) < len(events):
            self._name_processes(events)
        block = _Block(spans, self._places, self._roles)
        self.untimed_events += block.untimed_count
        self._add_host(block)
        self._add_gpu(block)
        self._add_npu(block)
        self._sampling.add(len(events), spans, block.place)

    def timeline(self, *, cut: bool) -> Timeline:
        return Timeline(
            marks=pd.DataFrame(
                self._marks, columns=["role", "name", "thread", "start_ns", "end_ns"]
            ),
            operators={thread: found.result() for thread, found in self._operators.items()},
            backward=self._backward.result(),
            host_collectives=self._host_collectives.result(),
            host_span_ns=(min(self._host_edges_ns, default=0), max(self._host_edges_ns, default=0)),
            device=self._gpu() or self._npu(),
            cut=cut,
            sampled=self._sampling.is_sampled(),
        )

    def _name_processes(self, events: list[Event]) -> None:
        for event in [event for event in events if event.name == "process_name"]:
            self._process_names[self._ids[event.pid]] = str(event.argument("name"))

    def _add_host(self, block: "_Block") -> None:
        role = block.role
        is_operator = block.place == Place.OPERATOR
        on_host = is_operator | (block.place == Place.LABEL)
        is_mark = (role >= Role.STEP) & (role <= Role.OPTIMIZER)
        is_mark &= on_host | (block.place == Place.NO_CATEGORY)
        on_host |= is_mark
        if not on_host.any():
            return
        start_ns, end_ns = block.times(on_host)
        self._host_edges_ns += [int(start_ns.min()), int(end_ns.max())]
        thread = np.frombuffer(array("q", [self._ids[e.tid] for e in block.spans]), np.int64)
        names = [block.spans[row].name for row in np.flatnonzero(is_mark)]
        self._marks += zip(
            role[is_mark].tolist(),
            names,
            thread[is_mark].tolist(),
            *(times.tolist() for times in block.times(is_mark)),
            strict=True,
        )
        is_backward = on_host & (role == Role.BACKWARD)
        is_work = is_operator & (role == Role.PLAIN) | is_backward
        is_work |= on_host & (role == Role.OPTIMIZER)
        for number, rows in _groups(thread, is_work):
            self._operators[number].add(*block.times(rows))
        self._backward.add(*block.times(is_backward))
        self._host_collectives.add(*block.times(on_host & (role == Role.HOST_COLLECTIVE)))

    def _add_gpu(self, block: "_Block") -> None:
        on_gpu = (block.place == Place.KERNEL) | (block.place == Place.COPY)
        if not on_gpu.any():
            return
        is_collective = on_gpu & (block.role == Role.DEVICE_COLLECTIVE)
        is_transfer = on_gpu & np.isin(block.role, _COPIES_TO_DEVICE)
        self._gpu_compute.add(*block.times(on_gpu & ~is_collective & ~is_transfer))
        self._gpu_collectives.add(*block.times(is_collective))
        self._gpu_transfer.add(*block.times(is_transfer))
        for role, rows in _groups(block.role, is_transfer):
            start_ns, end_ns = block.times(rows)
            self._copy_time_ns[Role(role)] += int((end_ns - start_ns).sum())

    def _add_npu(self, block: "_Block") -> None:
        unplaced = block.place == Place.NO_CATEGORY
        if not unplaced.any():
            return
        # The record that names a process can come last, so every process is kept until then.
        process = np.array([self._ids[event.pid] for event in block.spans], dtype=np.int64)
        for key, rows in _groups(process * len(Role) + block.role, unplaced):
            self._npu_work[divmod(key, len(Role))].add(*block.times(rows))

    def _gpu(self) -> DeviceWork | None:
        compute, collectives = self._gpu_compute.result(), self._gpu_collectives.result()
        transfer = self._gpu_transfer.result()
        if not (compute or collectives or transfer):
            return None
        pageable_ns = self._copy_time_ns[Role.PAGEABLE_COPY]
        pinned_ns = self._copy_time_ns[Role.PINNED_COPY]
        return DeviceWork(
            accelerator="GPU",
            compute=compute,
            communication=collectives,
            transfer=transfer,
            pinned_memory=pinned_ns >= pageable_ns if pinned_ns or pageable_ns else None,
        )

    def _npu(self) -> DeviceWork | None:
        def work(role: Role, *process_names: str) -> Intervals:
            return union(
                *(
                    found.result()
                    for (process, found_role), found in self._npu_work.items()
                    if found_role == role and self._process_names.get(process) in process_names
                )
            )

        compute = work(Role.NPU_COMPUTING, "Overlap Analysis") or work(
            Role.PLAIN, "Ascend Hardware"
        )
        communication = work(Role.NPU_COMMUNICATION, "Overlap Analysis") or work(
            Role.DEVICE_COLLECTIVE, "HCCL", "Communication", "Ascend Hardware"
        )
        if not (compute or communication):
            return None
        return DeviceWork(accelerator="NPU", compute=compute, communication=communication)


class _Block:
    """A block's complete events, as columns. Those without usable times are ignored."""

    def __init__(self, spans: list[Event], places: Places, roles: Roles) -> None:
        self.spans = spans
        self.role = np.frombuffer(bytes([roles[event.name] for event in spans]), np.uint8)
        place = np.frombuffer(bytes([places[event.cat] for event in spans]), np.uint8)
        self._start_ns, self._end_ns, timed = event_times_ns(spans)
        self.untimed_count = int(np.count_nonzero(place[~timed]))
        self.place = place * timed

    def times(self, rows: Flags | Ints) -> tuple[Ints, Ints]:
        return self._start_ns[rows], self._end_ns[rows]


def _groups(keys: np.ndarray, chosen: Flags) -> Iterator[tuple[int, Ints]]:
    """Each key among the chosen rows, with its rows."""
    rows = np.flatnonzero(chosen)
    if len(rows):
        rows = rows[np.argsort(keys[rows], kind="stable")]
        for group in np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1):
            yield int(keys[group[0]]), group
