"""The events of a version 2 or 3 recording, and the columns that each is kept in."""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct

from .json_lines import AnyEvent, Count
from .places import Name

_Number = Annotated[int, msgspec.Meta(ge=-(2**50), le=2**50)]
_Known = _Number | None
_Loader = Annotated[int, msgspec.Meta(ge=-1, le=2**20)]
_Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
# The values of a compilation's `recompiled_for`. It is NaN for a first compilation.
FOR_SHAPE, FOR_OTHER = 1, 2


class _Row(Struct, array_like=True, gc=False):
    """Columns that a later release adds are skipped."""


class _Fetch(_Row):
    start_us: _Number
    wait_us: Count
    running_us: _Number
    loader: _Loader
    ready: _Number
    samples: _Number
    flags: Count
    shape: _Number = -1
    tokens: _Number = -1
    inner_us: _Number = -1


class _Backward(_Row):
    start_us: _Number
    end_us: _Number


class _Update(_Row):
    at_us: _Number
    optimizer: _Loader


class _AcceleratorTime(_Row):
    start_us: _Number
    exposed_us: _Number
    since_update_us: _Number


class _GpuBusy(_Row):
    at_us: _Number
    gpu: Count
    percent: _Number


class _GpuCondition(_Row):
    at_us: _Number
    gpu: Count
    memory_bytes: _Number
    clock_mhz: _Number
    clock_reasons: _Number
    processes: _Number


class _Sample(_Row):
    at_us: _Number
    weight_us: Count
    frame: _Number
    loader: _Loader
    flags: Count
    site: _Number


class _PlacedSample(_Row):
    """Version 2's."""

    at_us: _Number
    weight_us: Count
    frame: _Number
    place: Count
    loader: _Loader


class _WorkerSample(_Row):
    at_us: _Number
    weight_us: Count
    frame: _Number
    running_us: _Number
    site: _Number = -1


class CodeRow(_Row):
    id: Count
    file: str
    function: str
    module: str | None
    origin: str | bool  # in version 2, whether it is the user's own


class SiteRow(_Row):
    id: Count
    opcode: str
    names: tuple[Name, ...]
    calls: Count
    callee: str | None = None


class Member(NamedTuple):
    """One array of a batch."""

    key: str
    dtype: str
    dims: tuple[_Number, ...]


class _Shape(_Row):
    id: Count
    members: tuple[Member, ...]


class FrameRow(_Row):
    id: Count
    parent: _Number
    code: Count
    line: _Known


class _SourceLine(_Row):
    line: Count
    text: str


def _rows_of(row: type[_Row], **keys: Any) -> type[Struct]:
    return msgspec.defstruct("Rows", [("rows", list[row]), *keys.items()])  # type: ignore[valid-type]


def _numbers(required: str, optional: str = "") -> type[Struct]:
    """An event of numbers and flags alone."""
    keys: list[Any] = [
        (name, _Loader if name == "loader" else _Number) for name in required.split()
    ]
    keys += [(name, _Known | bool | float, None) for name in optional.split()]
    return msgspec.defstruct("Numbers", keys)


class EpochStart(Struct):
    loader: _Loader
    start_us: _Number
    end_us: _Number
    gradients: bool | None = None
    frame: _Known = None
    # Version 2 only:
    evaluation: bool | None = None
    function: str | None = None


class _Compile(Struct):
    start_us: _Number
    end_us: _Number
    recompiled_for: str | None = None


class JobFacts(Struct):
    framework: str | None = None
    trainer: str | None = None
    parallel_library: str | None = None
    accelerator: str | None = None
    runs_ahead: bool | None = None
    backend: str | None = None
    gpu_name: str | None = None
    gpu_memory_bytes: _Bytes | None = None
    gpu_top_clock_mhz: Count | None = None
    gpu_holds_tensors: bool | None = None
    gpu_unknown_because: str | None = None
    free_gpu: str | None = None
    framework_supports_gpus: bool | None = None
    detects_anomalies: bool | None = None
    cores: Count | None = None
    host_cores: Count | None = None
    affinity_cores: Count | None = None
    quota_cores: float | None = None
    memory_limit_bytes: _Bytes | None = None
    inherited_affinity_cores: Count | None = None
    ranks_on_host: Count | None = None
    compute_threads: Count | None = None
    opencv_threads: Count | None = None
    versions: dict[str, str] | None = None
    cpu_model: str | None = None
    open_files_limit: _Bytes | None = None
    shared_memory_bytes: _Bytes | None = None
    tracker: dict[str, dict[str, str]] | None = None
    wait_unknown_because: str | None = None


class LoaderFacts(Struct):
    id: _Loader
    name: str | None = None
    kind: str | None = None
    file: str | None = None
    line: Count | None = None
    workers: Count | None = None
    prefetch_factor: Count | None = None
    capacity: Count | None = None
    persistent_workers: bool | None = None
    pin_memory: bool | None = None
    batch_size: Count | None = None
    uses_threads: bool | None = None
    iterable: bool | None = None
    shards: bool | None = None
    dataset: str | None = None
    length: _Bytes | None = None
    dataset_length: _Bytes | None = None
    dispatches: bool | None = None


class End(Struct):
    at_us: _Number
    reason: str | None = None  # "exit", "killed", "seconds", "size" or "fault"
    detail: str | None = None  # of a fault; after an exit, the same as `error_type`
    error_type: str | None = None
    error_message: str | None = None
    error_frame: _Known = None  # an id of `Log.frames`
    exit_code: _Known = None


PLAIN_ROWS: dict[str, type[_Row]] = {
    "fetches": _Fetch,
    "updates": _Update,
    "backwards": _Backward,
    "accelerator": _AcceleratorTime,
    "gpu_busy": _GpuBusy,
    "gpu_condition": _GpuCondition,
}
_PLAIN_EVENTS = {
    "epoch_end": _numbers("loader start_us end_us"),
    "skipped": _numbers("loader start_us count"),
    "checkpoint_start": _numbers("at_us", "background frame"),
    "checkpoint_end": _numbers("start_us end_us", "background"),
    "gc": _numbers("start_us end_us"),
    "suspended": _numbers("start_us end_us"),
    "traced": _numbers("start_us end_us"),
    "usage": _numbers(
        "start_us end_us",
        "running_us throttled_us host_cpu_share loop_queued_us memory_bytes read_bytes "
        "private_bytes open_files shared_memory_used_bytes loop_running_us gauge_ns",
    ),
    "dropped": _numbers("at_us count"),
    "worker_killed": _numbers("loader worker at_us", "pid signal"),
    "waiting": _numbers("loader start_us at_us", "frame"),
    "worker_time": _numbers(
        "loader worker start_us end_us",
        "pid threads_counted busy_us running_us queued_us other_running_us other_queued_us "
        "sending_us batches read_bytes threads memory_bytes busy_since_us frame "
        "sending_running_us private_bytes open_files",
    ),
}
COLUMNS = {
    **{name: kind.__struct_fields__ for name, kind in (PLAIN_ROWS | _PLAIN_EVENTS).items()},
    "epoch_start": (
        "loader",
        "start_us",
        "end_us",
        "evaluation",
        "named_evaluation",
        "gradients",
        "frame",
    ),
    "compile": _Compile.__struct_fields__,
    "samples": (*_PlacedSample.__struct_fields__, "flags", "site"),
    "worker_samples": (*_WorkerSample.__struct_fields__, "loader", "worker"),
}
_SHAPES: dict[str, type[Struct]] = {
    **{name: _rows_of(row) for name, row in PLAIN_ROWS.items()},
    **_PLAIN_EVENTS,
    "facts": JobFacts,
    "loader": LoaderFacts,
    "epoch_start": EpochStart,
    "compile": _Compile,
    "shapes": _rows_of(_Shape),
    "sites": _rows_of(SiteRow, pid=Count),
    "process": _numbers("pid"),
    "codes": _rows_of(CodeRow, pid=Count),
    "frames": _rows_of(FrameRow, pid=Count),
    "source": _rows_of(_SourceLine, file=str),
    "samples": _rows_of(_Sample, pid=Count),
    "worker_samples": _rows_of(_WorkerSample, pid=Count, loader=_Loader, worker=_Number),
    "end": End,
}
DECODERS = {name: msgspec.json.Decoder(shape) for name, shape in _SHAPES.items()}
PLACED_SAMPLES = msgspec.json.Decoder(_rows_of(_PlacedSample, pid=Count))
ANY_EVENT = msgspec.json.Decoder(AnyEvent)
