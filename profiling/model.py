"""What every reader produces and everything else consumes.

A run holds each table once, with a `device` column, and a `Device` is a slice of it. A table that
a format does not record is None, and a column that it does not record is absent. A single unknown
value is null. Nothing unknown is ever 0. Times are milliseconds, and `start_ms` counts from the
device's first record. A device's rows are in time order. The clock stands still in a pause, so
no span and no `start_ms` holds one.

`iterations`, one row per training step of one model. Its span is gap + duration + tail:
    model, iteration, start_ms, duration_ms
    gap_ms                since the previous step; 0 where a model or a profiler cycle begins
    tail_ms               what follows the last step, such as a final evaluation
    paused_ms             pauses that were cut out of the span: a prompt, a debugger, a suspension
    samples               trained on, by this device; known only where the count is certain
    tokens                in its batches, without the padding
    padded_tokens         the same, with the padding
    batch_elements        the size of each of its batches' largest array, together
    wait_ms               the fetches in the step's span together, evaluation's included
    exposed_wait_ms       the part of the wait in which the accelerator was idle
    device_wait_ms        where the accelerator is unseen, the part of the wait that was for it
    transfer_wait_ms      the part of the wait in which the batch was ready on the host
    loader_start_ms       time in `iter(loader)` and in shutting it down; no part of the wait
    crowded_out_ms        the loop's time outside fetches that loading takes from it: queued for a
                          core or for Python's lock, or slowed by workers that have just started
    evaluation_ms         the part of the span spent evaluating, with its waits and loader starts
    evaluation_wait_ms    the part of the wait spent on evaluation batches
    evaluation_start_ms   the part of the loader start that is the evaluation's
    checkpoint_ms         the part of the span spent saving
    compile_ms            the part of the span spent compiling
    recompiles_for_shape  how many compilations a new shape caused
    resume_ms             the part of the span spent on batches that were read and thrown away
    host_ms               the loop's own work in training: not model, optimizer, loader or peers
    collective_ms         time in which a rank may be waiting for another; see `attribute`
    compute_ms            accelerator work
    communication_ms      collectives that compute does not hide, waiting for peers included
    communication_total_ms     all collectives, hidden ones included; msprof only
    communication_interval_ms  the pauses between them; msprof only
    receive_ms            the part of communication spent receiving from another stage
    transfer_ms           copies to the accelerator that nothing else hides
    idle_ms               accelerator idle inside the step, the exposed wait included
    launched_idle_ms      idle time outside the wait in which the next work was already launched
    short_gaps, long_gaps the stretches of idle time outside the wait, in a trace
    short_gaps_ms         the time in the short ones
    possible_wait_ms      in a trace without fetches, the idle time that may have been a wait
    queued_ms             the loop's wait for a core, spread evenly over a few seconds
    gc_ms                 garbage-collection pauses
    fetch_count           fetches in the step's span
    epoch_start           True where an epoch is known to begin
    overlay               True for steps marked over other models' steps; they add no wall time

`fetches`, one row per get-next:
    model, iteration      the step in whose span it lies (`model` only where the format has models)
    start_ms, wait_ms
    queue_level           batches in the get-next queue, on the accelerator
    loader                its id in `loaders`
    evaluation            True for an evaluation batch
    thrown_away           True for a batch that was read and not used, as on resuming
    ready                 finished batches in the loader's queue, just before the fetch

`batches`, one row per batch through the training loader's device queue, on the host:
    batch, get_ms, push_ms, total_ms, level, capacity
    iteration             the step that took it, where the format tells

`operators`, one row per pipeline operator:
    id, name, workers
    inputs                list of the ids that feed it
    queue_capacity        of its output queue
    queue_levels          list of that queue's sampled levels; empty without a queue
    queue_use             mean level ÷ capacity
    cpu_cores             mean CPU use of all its workers, in cores
    own_ms                time spent in the operator itself while the loop waited

`loaders`, one row per loader:
    id, name              the same on all ranks
    activity              "training" or "evaluation"
    kind                  "DataLoader", "nodes", "Grain", "tf.data", "MindSpore" or "function"
    file, line            where the user's code made it
    workers, prefetch_factor, persistent_workers, pinned_memory, batch_size
    uses_threads          True if its workers are threads of the training process
    iterable              True for a dataset that is iterated, not indexed
    shards                True if an iterable is known to split its data among workers
    dataset, length       the dataset's class, and the batches of a whole pass
    passes, whole_passes  how often it was begun, and how often read to its end
    pass_file, pass_line  the user's line that begins most of those passes
    dispatches            True if one rank loads for all, and sends them their batches
    in_background         True if a thread of the user's reads it, and not the loop
    picture_pixels        of one picture, where the batches hold pictures

`workers`, one row per worker of a loader. Without workers, the loop's time in fetches is worker -1:
    loader, worker
    running_ms, queued_ms, blocked_ms, idle_ms    on a core; waiting for one; blocked inside the
                          dataset; without work. They sum to the worker's life
    hand_over_ms          time spent sending batches, beside the above
    batches, threads, memory_bytes, read_bytes

`worker_spans`, the same along the run. A worker's rows sum to its row in `workers`:
    iteration, last_iteration     the steps that the row covers

`outside_steps`, the process's time before the first step that was read and after the last:
    activity              "training" only where a long recording was read in part
    time_ms
    is_before             True before the first step

`stacks`, the time that each stack was seen in each step:
    iteration, activity, time_ms      the iteration is null outside the steps
    worker                -1 for the loop's thread
    loader                whose fetch or worker it is; null elsewhere
    place                 "loader", "model", "optimizer", "collective" or "host"
    frame                 the innermost one's id in `frames`
    stage                 the part of the loading or of the step, by a name that its author knows
    stage_kind            one of `StageKind`
    doing                 the loop's `IdleReason`, in a recording on a GPU
    idle_ms               the part of its time in which the GPU idled, with no batch late
    root                  of loading, the id of the outermost frame that lies inside the fetch

`frames`, the tree of all stacks:
    id, parent            -1 for an outermost frame; a parent's id is lower than its children's
    file, line, function
    module                its dotted name, where known
    own                   True in the user's own files
    holds_loop            True for a line under which both fetches and the model run

`sources`, lines of the user's code around sampled ones: file, line, text

`stops`, one row per fetch that has not returned, per killed worker, and for the job's error:
    kind                  "hang", "killed" or "error"
    loader, worker, since_s, file, line, function, memory_bytes
    type, message         of an error
    in_collective         True if the error came from a collective, or the loop stands in one

`resources`, what the job's processes held along the run:
    at_ms, worker         -1 for the training process
    private_bytes, open_files, shared_memory_bytes

`traced_steps`, the `iterations` of the trace that `record --trace` took beside a recording

`idle_calls`, what the host was doing while the accelerator idled outside the wait: name, idle_ms
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .notices import Notice

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
_Columns = dict[str, NDArray[Any]]

TABLES = (
    *("fetches", "batches", "iterations", "operators"),
    *("loaders", "workers", "worker_spans", "stacks", "frames", "sources", "idle_calls"),
    *("outside_steps", "stops", "resources", "traced_steps"),
)

StageKind = Literal[
    # Of loading
    "sampling",
    "reading",
    "decoding",
    "tokenising",
    "transform",
    "fixed_transform",  # known to give the same in every epoch
    "dataset",  # its own code, and any other function that it calls
    "collating",
    "hand_over",
    "worker_start",
    # Of the rest of a step, and of start-up
    "forward",
    "backward",
    "optimizer",
    "collective",
    "callback",
    "logging",
    "importing",
    "function",
]

# What the host does while an accelerator idles, and no batch is late.
IdleReason = Literal[
    "cpu_work",
    "collecting",  # `gc.collect()`
    "emptying_cache",
    "detecting_anomalies",
    "launching",  # kernels that are over before the next is launched
    "waiting",  # for copies and single values, beyond the time in which the accelerator works
]


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a profile says about one device's job. None means that it does not say."""

    framework: str | None = None  # "MindSpore", "PyTorch", "JAX" or "TensorFlow"
    trainer: str | None = None  # "Trainer", "Accelerate", "Lightning" or "Keras"
    loader_kind: str | None = None  # the training loader's, as in the `loaders` table
    parallel_library: str | None = None  # "DDP", "FSDP" or "FSDP2"
    profiler: str | None = None  # "Nsight Systems"; None for the framework's own
    script: str | None = None  # what was run
    command: str | None = None  # a digest of the script, its folder and its arguments
    code: str | None = None  # a digest of the user's modules
    fingerprint: str | None = None  # one of those, its arguments, environment and configuration
    job_name: str | None = None  # the scheduler's
    owner: str | None = None  # the account that ran it
    commit: str | None = None
    versions: tuple[tuple[str, str], ...] = ()  # of the packages that it imported
    tracker: tuple[tuple[str, str], ...] = ()  # "kind" and the ids of its W&B or MLflow run
    ended: str | None = None  # "finished", "failed", "killed" or "running"
    was_interrupted: bool | None = None  # killed by Ctrl+C
    started_unix_s: float | None = None  # of the process; the recording, before version 3
    is_trial: bool | None = None  # `tune` ran it
    rank: int | None = None
    device_number: int | None = None
    world_size: int | None = None
    host: str | None = None
    stage: int | None = None
    parallel_mode: str | None = None  # "data", "model" or "pipeline"
    job_info: str | None = None
    collected_at: str | None = None  # ISO 8601, with a zone where one is known
    accelerator: str | None = None  # "GPU", "NPU", "TPU" or "device"; None if none is in view
    runs_ahead: bool | None = None  # of an accelerator, or XLA's threads; False if there is none
    backend: str | None = None  # as a recorded job's framework calls it: "cuda", "mps", "cpu"
    accelerator_name: str | None = None
    accelerator_polled: bool | None = None  # its times come from the driver's readings
    accelerator_unknown_because: str | None = None  # a clause: "the GPU is split with MIG"
    accelerator_memory_share: float | None = None  # at its peak
    clock_lowered_by: str | None = None  # "heat", "its power supply" or "its power limit"
    lowered_clock_share: float | None = None  # of the top clock, while it was lowered
    unused_gpu: str | None = None  # the name of one that is free, while the job trains on the CPU
    framework_supports_gpus: bool | None = None  # False for a build of PyTorch for the CPU alone
    detects_anomalies: bool | None = None  # PyTorch's anomaly detection is on
    steps_inferred: bool | None = None
    sink_mode: bool | None = None
    dropped_models: tuple[int, ...] = ()  # in the tables, but not in the vendor's own listing
    communication_includes_update: bool | None = None
    wait_unknown_because: str | None = None  # a clause: "the trace has no DataLoader events"
    suggested_fetch: str | None = None  # for `--fetch`, where no loader was seen
    uses_worker_processes: bool | None = None
    workers: int | None = None
    prefetch_factor: int | None = None
    persistent_workers: bool | None = None
    pinned_memory: bool | None = None
    cores: int | None = None  # usable by this rank
    compute_threads: int | None = None  # that the model's operators run on
    uses_compute_threads: bool | None = None  # operators that are too small never wake them
    opencv_threads: int | None = None
    cpu_model: str | None = None
    open_files_limit: int | None = None
    shared_memory_bytes: int | None = None  # its size
    host_cores: int | None = None  # the machine's
    affinity_cores: int | None = None  # those that the process is bound to
    quota_cores: float | None = None  # the container's
    throttled_share: float | None = None  # of the time, by that quota
    memory_limit_bytes: int | None = None
    process_cores: float | None = None  # mean use by the training process itself
    host_cpu_share: float | None = None  # mean use of the whole host, 0 to 1
    python: str | None = None  # its version
    gauge_ns: float | None = None  # what a fixed piece of work took on the host's cores


@dataclass(frozen=True, kw_only=True, eq=False)
class Device:
    """One rank or device. Its `id` is the rank where known, else the device number."""

    id: int
    facts: Facts = Facts()
    fetches: pd.DataFrame | None = field(default=None, repr=False)
    batches: pd.DataFrame | None = field(default=None, repr=False)
    iterations: pd.DataFrame | None = field(default=None, repr=False)
    operators: pd.DataFrame | None = field(default=None, repr=False)
    loaders: pd.DataFrame | None = field(default=None, repr=False)
    workers: pd.DataFrame | None = field(default=None, repr=False)
    stacks: pd.DataFrame | None = field(default=None, repr=False)
    frames: pd.DataFrame | None = field(default=None, repr=False)
    sources: pd.DataFrame | None = field(default=None, repr=False)
    stops: pd.DataFrame | None = field(default=None, repr=False)
    idle_calls: pd.DataFrame | None = field(default=None, repr=False)
    worker_spans: pd.DataFrame | None = field(default=None, repr=False)
    outside_steps: pd.DataFrame | None = field(default=None, repr=False)
    resources: pd.DataFrame | None = field(default=None, repr=False)
    traced_steps: pd.DataFrame | None = field(default=None, repr=False)

    @staticmethod
    def from_columns(id_: int, facts: Facts, tables: Mapping[str, _Columns | None]) -> "Device":
        """From an array per column. A thousand small DataFrames cost more than parsing them."""
        device = object.__new__(_Unframed)
        vars(device).update(id=id_, facts=facts, _columns=tables)
        return device


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What the team wrote into the run's optional run.json."""

    job: str | None = None
    owner: str | None = None
    commit: str | None = None
    samples_per_step: float | None = None
    price_per_device_hour: float | None = None
    run_hours: float | None = None  # how long the run lasts, of which a profile shows a moment


@dataclass(frozen=True, kw_only=True)
class Measured:
    """What a tuning's trial showed of other settings, against the run that holds this."""

    loader: str  # its name
    settings: tuple[tuple[str, int], ...]  # those that differ, by the names that actions use
    speedup: float
    low: float | None = None
    high: float | None = None
    is_gain: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class SlowStretch:
    """Whole minutes of a long recording in which the pace fell."""

    steps: tuple[int, int]
    duration_ms: float
    lost_ms: float
    usual_step_ms: float
    margin_ms: float  # by which a slow step exceeds that
    run: "Run | None" = field(
        default=None, repr=False
    )  # its steps or the first of them, with some from before


@dataclass(frozen=True, kw_only=True, eq=False)
class Outline:
    """All of a recording that is too large to read at once. Its run's tables hold an excerpt.

    `minutes` has a row for each minute or so, which ends with a step:
        last_step, steps
        end_unix_s, span_ms
        evaluation_ms, checkpoint_ms, compile_ms, paused_ms
        training_ms           the span without evaluating, saving and pauses
        wait_ms, longest_wait_ms      in training's fetches: the ranks' mean, and their most
        weight                the work of reading it for one rank, in rows
        has_stacks            False where the bound on size has dropped them
    """

    minutes: pd.DataFrame = field(repr=False)
    waits_ms: pd.DataFrame = field(repr=False)  # in each minute, by the ranks that were read
    ranks: tuple[int, ...] = field(repr=False)
    steps_read: tuple[int, int]
    slow_stretches: tuple[SlowStretch, ...] = ()
    is_typical: bool = False  # the excerpt stands for all minutes outside those stretches

    @property
    def last_step(self) -> int:
        return max(int(self.minutes["last_step"].iloc[-1]), self.steps_read[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """One start of one job. Devices are sorted by id."""

    name: str
    devices: tuple[Device, ...]
    notices: tuple[Notice, ...] = ()
    notes: Notes = Notes()
    trials: tuple[Measured, ...] = ()
    outline: Outline | None = None

    @classmethod
    def from_tables(
        cls, facts: Mapping[int, Facts], tables: Mapping[str, pd.DataFrame], **fields: Any
    ) -> Self:
        """From long tables, sorted by device. Devices cut their slices on first use."""
        devices = tuple(_Slice.of(id_, facts[id_], tables) for id_ in sorted(facts))
        return cls(devices=devices, **fields)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each recorded table for all devices, as it was when first asked for."""
        return long_tables(self.devices)

    def as_it_is_now(self) -> "Run":
        """A copy that holds any edits to the devices' tables, and no result from before them."""
        facts = {device.id: device.facts for device in self.devices}
        tables = long_tables(self.devices, with_edits=True)
        same = {"name": self.name, "notices": self.notices, "notes": self.notes}
        return Run.from_tables(facts, tables, trials=self.trials, outline=self.outline, **same)

    def device(self, device_id: int) -> Device:
        """The device with this id. Raises KeyError if there is none."""
        if device_id not in self._by_id:
            raise KeyError(f"{self.name} has no device {device_id}")
        return self._by_id[device_id]

    @cached_property
    def _by_id(self) -> dict[int, Device]:
        return {device.id: device for device in self.devices}


def column(table: pd.DataFrame | None, name: str) -> Floats | None:
    """A column as floats, or None if it is absent or holds no known value."""
    if table is None or name not in table.columns:
        return None
    return if_any_known(table[name].to_numpy(dtype=np.float64, na_value=np.nan))


def column_by_device(table: pd.DataFrame | None, name: str) -> dict[int, Floats | None]:
    """A long table's column for each device that has rows in it."""
    values = column(table, name)
    if table is None or values is None:
        return {}
    owners = table["device"].to_numpy()
    firsts = np.flatnonzero(np.r_[True, owners[1:] != owners[:-1]])
    own = map(if_any_known, np.split(values, firsts[1:]))
    return dict(zip(owners[firsts].tolist(), own, strict=True))


def if_any_known(values: Floats) -> Floats | None:
    if len(values) == 0 or (np.isnan(values[0]) and np.isnan(values).all()):
        return None
    return values


def long_tables(
    devices: Iterable[Device], with_edits: bool = False, names: Iterable[str] = TABLES
) -> dict[str, pd.DataFrame]:
    """The devices' tables one below the other. Slices of one run give its tables, uncopied."""
    devices = sorted(devices, key=lambda device: device.id)
    whole = _tables_behind(devices)
    tables = {}
    for name in names:
        if whole is not None and not (with_edits and any(name in vars(d) for d in devices)):
            table = whole.get(name)
        else:
            own = {d.id: part for d in devices if (part := _as_held(d, name)) is not None}
            table = _stacked(own) if own else None
        if table is not None:
            tables[name] = table
    return tables


def table_behind(device: Device, name: str) -> pd.DataFrame | None:
    """The long table that this device is a slice of. None for a device that stands alone."""
    table: pd.DataFrame | None = vars(device).get("_tables", {}).get(name)
    return table


def _tables_behind(devices: list[Device]) -> Mapping[str, pd.DataFrame] | None:
    whole: Mapping[str, pd.DataFrame] | None = vars(devices[0]).get("_tables") if devices else None
    if whole is None or any(vars(device).get("_tables") is not whole for device in devices):
        return None
    ids = [device.id for device in devices]
    for table in whole.values():
        owners = table["device"].to_numpy()
        rows = np.searchsorted(owners, ids, "right") - np.searchsorted(owners, ids)
        if rows.sum() < len(owners):
            return None
    return whole


def _as_held(device: Device, name: str) -> pd.DataFrame | _Columns | None:
    if isinstance(device, _Unframed) and name not in vars(device):
        return device._columns.get(name)
    table: pd.DataFrame | None = getattr(device, name)
    return table


def _plain_layout(part: pd.DataFrame | _Columns) -> tuple[str, ...] | None:
    is_plain = isinstance(part, dict) and all(type(own) is np.ndarray for own in part.values())
    return tuple(map(str, part)) if is_plain else None


def _stacked(parts: dict[int, pd.DataFrame | _Columns]) -> pd.DataFrame:
    frames = []
    for names, group in groupby(parts.values(), _plain_layout):
        alike: list[Any] = list(group)
        if names and len(alike) > 1:
            alike = [{name: np.concatenate([part[name] for part in alike]) for name in names}]
        frames += [pd.DataFrame(own, copy=False) if isinstance(own, dict) else own for own in alike]
    table = pd.concat(frames, ignore_index=True)
    # Where some devices lack a column, its whole numbers and flags must stay what they are.
    layouts = {tuple(frame.columns): frame for frame in frames}
    for frame in layouts.values() if len(layouts) > 1 else ():
        for name, dtype in frame.dtypes.items():
            if dtype.kind in "ib" and any(name not in layout for layout in layouts):
                with_nulls = table[name].convert_dtypes()
                table[name] = with_nulls if with_nulls.dtype.kind in "ib" else table[name]
    lengths = [len(next(iter(p.values())) if isinstance(p, dict) else p) for p in parts.values()]
    table.insert(0, "device", np.repeat(np.array(list(parts), dtype=np.int64), lengths))
    return table


class _Slice(Device):
    """A device of a run's long tables."""

    _tables: Mapping[str, pd.DataFrame]

    @classmethod
    def of(cls, id_: int, facts: Facts, tables: Mapping[str, pd.DataFrame]) -> "_Slice":
        device = object.__new__(cls)
        vars(device).update(id=id_, facts=facts, _tables=tables)
        return device

    def __repr__(self) -> str:
        return f"Device(id={self.id}, facts={self.facts})"


def _cut(device: _Slice, name: str) -> pd.DataFrame | None:
    whole = device._tables.get(name)
    if whole is None:
        return None
    owners = whole["device"].to_numpy()
    first, end = np.searchsorted(owners, device.id), np.searchsorted(owners, device.id, "right")
    if first == end:
        return None
    table = whole.iloc[first:end, 1:].reset_index(drop=True)
    if end - first == len(whole):
        return table
    for label in table.columns[table.iloc[0].isna().to_numpy()]:
        if table[label].isna().all():  # another device's column
            del table[label]
    for label, dtype in zip(table.columns, table.dtypes, strict=True):
        if isinstance(dtype, pd.Int64Dtype | pd.BooleanDtype) and not table[label].hasnans:
            table[label] = table[label].to_numpy(bool if dtype.kind == "b" else np.int64)
    return table


class _Unframed(Device):
    """A device whose tables are arrays until they are asked for."""

    _columns: Mapping[str, _Columns | None]


def _framed(device: _Unframed, name: str) -> pd.DataFrame | None:
    columns = device._columns.get(name)
    return None if columns is None else pd.DataFrame(columns, copy=False)


def _make_tables_on_use(kind: type[Device], make: Callable[..., pd.DataFrame | None]) -> None:
    for name in TABLES:
        table = cached_property(partial(make, name=name))
        table.__set_name__(kind, name)
        setattr(kind, name, table)


_make_tables_on_use(_Slice, _cut)
_make_tables_on_use(_Unframed, _framed)
