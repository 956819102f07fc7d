"""Collects what the accelerator did, as unions of intervals."""

from collections import Counter, defaultdict

import numpy as np

from ..intervals import Collector, Intervals, union
from .columns import Columns, Numbering, groups
from .event import Event
from .names import Place, Role
from .timeline import DeviceWork

_COPIES_TO_DEVICE = (Role.PAGEABLE_COPY, Role.PINNED_COPY, Role.OTHER_COPY_TO_DEVICE)
_HARDWARE, _ANALYSIS = "Ascend Hardware", "Overlap Analysis"


class GpuCollector:
    """CUDA and ROCm, whose events carry a category."""

    def __init__(self) -> None:
        self._compute, self._collectives, self._transfer = Collector(), Collector(), Collector()
        self._copy_time_ns: Counter[int] = Counter()

    def add(self, block: Columns) -> None:
        on_gpu = (block.place == Place.KERNEL) | (block.place == Place.COPY)
        if not on_gpu.any():
            return
        is_collective = on_gpu & (block.role == Role.DEVICE_COLLECTIVE)
        is_transfer = on_gpu & np.isin(block.role, _COPIES_TO_DEVICE)
        self._compute.add(*block.times(on_gpu & ~is_collective & ~is_transfer))
        self._collectives.add(*block.times(is_collective))
        self._transfer.add(*block.times(is_transfer))
        for role, rows in groups(block.role, is_transfer):
            start_ns, end_ns = block.times(rows)
            self._copy_time_ns[role] += int((end_ns - start_ns).sum())

    def work(self) -> DeviceWork | None:
        compute, collectives = self._compute.result(), self._collectives.result()
        transfer = self._transfer.result()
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


class NpuCollector:
    """Ascend, whose events are told by their process. Its name can come last, so all are kept."""

    def __init__(self) -> None:
        self._processes = Numbering()
        self._process_names: dict[int, str] = {}
        self._found: dict[tuple[int, int], Collector] = defaultdict(Collector)

    def name_processes(self, metadata: list[Event]) -> None:
        for event in metadata:
            if event.name == "process_name":
                self._process_names[self._processes[event.pid]] = str(event.argument("name"))

    def add(self, block: Columns, spans: list[Event]) -> None:
        unplaced = block.place == Place.NO_CATEGORY
        if unplaced.any():
            process = np.array([self._processes[event.pid] for event in spans])
            for key, rows in groups(process * len(Role) + block.role, unplaced):
                self._found[divmod(key, len(Role))].add(*block.times(rows))

    def work(self) -> DeviceWork | None:
        compute = self._union(Role.NPU_COMPUTING, _ANALYSIS) or self._union(Role.PLAIN, _HARDWARE)
        communication = self._union(Role.NPU_COMMUNICATION, _ANALYSIS) or self._union(
            Role.DEVICE_COLLECTIVE, "HCCL", "Communication", _HARDWARE
        )
        if not (compute or communication):
            return None
        return DeviceWork(accelerator="NPU", compute=compute, communication=communication)

    def _union(self, role: Role, *process_names: str) -> Intervals:
        return union(
            *(
                found.result()
                for (process, found_role), found in self._found.items()
                if found_role == role and self._process_names.get(process) in process_names
            )
        )
