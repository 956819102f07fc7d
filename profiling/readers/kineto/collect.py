"""Reduces blocks of events to a Timeline as they come, so that no block has to be kept."""

from array import array
from dataclasses import replace

import numpy as np

from .accelerators import GpuCollector, NpuCollector
from .columns import Columns, Numbering
from .event import Event
from .host import HostCollector
from .names import Places, Roles
from .sampling import SamplingCheck
from .timeline import Timeline
from .times import event_times_ns


class TimelineCollector:
    def __init__(self, fetch_label: str | None) -> None:
        self.untimed_events = 0
        self._places, self._roles, self._threads = Places(), Roles(fetch_label), Numbering()
        self._host, self._gpu, self._npu = HostCollector(), GpuCollector(), NpuCollector()
        self._sampling = SamplingCheck()

    def add(self, events: list[Event]) -> None:
        spans = [event for event in events if event.ph == "X"]
        self._npu.name_processes([event for event in events if event.ph == "M"])
        block = self._as_columns(spans)
        self._host.add(block)
        self._gpu.add(block)
        self._npu.add(block, spans)
        self._sampling.add(len(events), spans, block.place)

    def timeline(self, *, cut: bool) -> Timeline:
        return replace(
            self._host.timeline(),
            device=self._gpu.work() or self._npu.work(),
            cut=cut,
            sampled=self._sampling.is_sampled(),
        )

    def _as_columns(self, spans: list[Event]) -> Columns:
        """Events without usable times get the place IGNORED."""
        places, roles, threads = self._places, self._roles, self._threads
        names = [event.name for event in spans]
        place = np.frombuffer(bytes([places[event.cat] for event in spans]), np.uint8)
        start_ns, end_ns, timed = event_times_ns(spans)
        self.untimed_events += int(np.count_nonzero(place[~timed]))
        return Columns(
            name=names,
            place=place * timed,
            role=np.frombuffer(bytes(map(roles.__getitem__, names)), np.uint8),
            thread=np.frombuffer(array("q", [threads[event.tid] for event in spans]), np.int64),
            start_ns=start_ns,
            end_ns=end_ns,
        )
