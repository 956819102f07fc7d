"""What is kept of a trace once its events have been read. Times are integer nanoseconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from ..intervals import Intervals


@dataclass(frozen=True, kw_only=True, eq=False)
class DeviceWork:
    accelerator: str
    compute: Intervals
    communication: Intervals
    transfer: Intervals | None = None  # None where copies to the device cannot be told apart
    pinned_memory: bool | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    marks: pd.DataFrame  # steps, fetches and optimizer steps: role, name, thread, start_ns, end_ns
    operators: Mapping[int, Intervals] = field(default_factory=dict)  # by thread
    backward: Intervals = field(default_factory=Intervals)
    seeds: Intervals = field(default_factory=Intervals)  # `iter(loader)` begins by drawing one
    host_collectives: Intervals = field(default_factory=Intervals)
    host_span_ns: tuple[int, int]  # from the first host event's start to the last one's end
    device: DeviceWork | None = None
    cut: bool = False
    sampled: bool = False
