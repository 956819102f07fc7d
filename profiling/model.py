"""What every reader produces and everything else consumes.

A table that a format does not record is None, and a column that it does not record is absent.
A single unknown value is NaN. Nothing unknown is ever 0. Times are milliseconds, and `start_ms`
counts from the device's first record. Rows are in time order.

`fetches`, one row per get-next:
    model, iteration      the step it belongs to (`model` only where the format has models)
    start_ms, wait_ms
    queue_level           batches in the get-next queue, on the accelerator

`batches`, one row per batch through the device queue, on the host:
    batch, get_ms, push_ms, total_ms, level, capacity

`iterations`, one row per step of one model:
    model, iteration, start_ms, duration_ms
    gap_ms                since the previous step; 0 where a model or a profiler cycle begins
    wait_ms               the step's fetches together; they lie in the step or in its gap
    exposed_wait_ms       the part of the wait in which the accelerator was idle
    transfer_wait_ms      the part of the wait in which the batch was ready on the host
    compute_ms            accelerator work
    communication_ms      collectives that compute does not hide, waiting for peers included
    receive_ms            the part of communication spent receiving from another stage
    transfer_ms           copies to the accelerator that nothing else hides
    idle_ms               accelerator idle inside the step, the exposed wait included
    loader_start_ms       time in `iter(loader)`, which is no part of the wait
    evaluation_wait_ms    the part of the wait spent on evaluation batches
    gc_ms                 garbage-collection pauses
    fetch_count           fetches in the step
    epoch_start           True where an epoch is known to begin
    overlay               True for steps marked over other models' steps; they add no wall time

`operators`, one row per pipeline operator:
    id, name, workers
    inputs                list of the ids that feed it
    queue_capacity        of its output queue
    queue_levels          list of that queue's sampled levels; empty without a queue
    queue_use             mean level ÷ capacity
    cpu_cores             mean CPU use of all its workers, in cores
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

TABLES = ("fetches", "batches", "iterations", "operators")


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a profile says about one device's job. None means that it does not say."""

    framework: str | None = None  # "MindSpore" or "PyTorch": whose parameters the advice names
    rank: int | None = None
    device_number: int | None = None
    world_size: int | None = None
    host: str | None = None
    stage: int | None = None
    parallel_mode: str | None = None  # "data", "model" or "pipeline"
    job_info: str | None = None
    collected_at: str | None = None  # ISO 8601, with a zone where one is known
    accelerator: str | None = None  # "GPU", "NPU" or "device"; None if the profile cannot see one
    steps_inferred: bool | None = None
    sink_mode: bool | None = None
    dropped_models: tuple[int, ...] = ()  # in the tables, but not in the vendor's own listing
    communication_includes_update: bool | None = None
    wait_unknown_because: str | None = None  # a clause: "the trace has no DataLoader events"
    uses_worker_processes: bool | None = None
    workers: int | None = None
    prefetch_factor: int | None = None
    persistent_workers: bool | None = None
    pinned_memory: bool | None = None
    cores: int | None = None  # usable by this rank
    host_cpu_share: float | None = None  # mean use of the whole host, 0 to 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Device:
    """One rank or device. Its `id` is the rank where known, else the device number."""

    id: int
    facts: Facts = Facts()
    fetches: pd.DataFrame | None = field(default=None, repr=False)
    batches: pd.DataFrame | None = field(default=None, repr=False)
    iterations: pd.DataFrame | None = field(default=None, repr=False)
    operators: pd.DataFrame | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What the team wrote into the run's optional run.json."""

    job: str | None = None
    owner: str | None = None
    commit: str | None = None
    samples_per_step: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """One profiled job. Devices are sorted by id."""

    name: str
    devices: tuple[Device, ...]
    notices: tuple[str, ...] = ()
    notes: Notes = Notes()

    def device(self, device_id: int) -> Device:
        """The device with this id. Raises KeyError if there is none."""
        for device in self.devices:
            if device.id == device_id:
                return device
        raise KeyError(f"{self.name} has no device {device_id}")


def column(table: pd.DataFrame | None, name: str) -> Floats | None:
    """A column as floats, or None if it is absent or holds no known value."""
    if table is None or name not in table.columns:
        return None
    values: Floats = table[name].to_numpy(dtype=np.float64, na_value=np.nan)
    if len(values) == 0 or (np.isnan(values[0]) and np.isnan(values).all()):
        return None
    return values
