"""A version 2 file as arrays, one per kind of event. A growing file is parsed only once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from ...model import Floats, Ints
from ..text import fold_lines
from ..tree import File
from .side_file import AnyEvent, Count, Header, Lines, parse_header

_Number = Annotated[int, msgspec.Meta(ge=-(2**50), le=2**50)]
_Known = _Number | None
_Loader = Annotated[int, msgspec.Meta(ge=-1, le=2**20)]
_BLOCKS_HELD = 16  # between two shortenings
_EVALUATES = re.compile(r"(^|_)(eval|evaluate|evaluation|val|valid|validate|validation|test)(_|$)")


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


class _Update(_Row):
    at_us: _Number
    optimizer: _Loader


class _AcceleratorTime(_Row):
    start_us: _Number
    exposed_us: _Number
    since_update_us: _Number


class _Sample(_Row):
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


class _Code(_Row):
    id: Count
    file: str
    function: str
    module: str | None
    own: bool


class _Frame(_Row):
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


class _EpochStart(Struct):
    loader: _Loader
    start_us: _Number
    end_us: _Number
    evaluation: bool | None = None
    function: str | None = None


class JobFacts(Struct):
    framework: str | None = None
    trainer: str | None = None
    parallel_library: str | None = None
    accelerator: str | None = None
    runs_ahead: bool | None = None
    cores: Count | None = None
    host_cores: Count | None = None
    affinity_cores: Count | None = None
    quota_cores: float | None = None
    memory_limit_bytes: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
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


class End(Struct):
    at_us: _Number
    reason: str | None = None
    detail: str | None = None


_PLAIN_ROWS: dict[str, type[_Row]] = {
    "fetches": _Fetch,
    "updates": _Update,
    "accelerator": _AcceleratorTime,
}
_PLAIN_EVENTS = {
    "epoch_end": _numbers("loader start_us end_us"),
    "skipped": _numbers("loader start_us count"),
    "checkpoint_start": _numbers("at_us", "background"),
    "checkpoint_end": _numbers("start_us end_us", "background"),
    "gc": _numbers("start_us end_us"),
    "usage": _numbers("start_us end_us", "running_us throttled_us host_cpu_share loop_queued_us"),
    "dropped": _numbers("at_us count"),
    "worker_killed": _numbers("loader worker at_us", "pid signal"),
    "waiting": _numbers("loader start_us at_us", "frame"),
    "worker_time": _numbers(
        "loader worker start_us end_us",
        "pid threads_counted busy_us running_us queued_us other_running_us other_queued_us "
        "sending_us batches read_bytes threads memory_bytes busy_since_us frame",
    ),
}
_COLUMNS = {
    **{name: kind.__struct_fields__ for name, kind in (_PLAIN_ROWS | _PLAIN_EVENTS).items()},
    "epoch_start": ("loader", "start_us", "end_us", "evaluation", "named_evaluation"),
    "samples": _Sample.__struct_fields__,
    "worker_samples": (*_WorkerSample.__struct_fields__, "loader", "worker"),
}
_SHAPES: dict[str, type[Struct]] = {
    **{name: _rows_of(row) for name, row in _PLAIN_ROWS.items()},
    **_PLAIN_EVENTS,
    "facts": JobFacts,
    "loader": LoaderFacts,
    "epoch_start": _EpochStart,
    "process": _numbers("pid"),
    "codes": _rows_of(_Code, pid=Count),
    "frames": _rows_of(_Frame, pid=Count),
    "source": _rows_of(_SourceLine, file=str),
    "samples": _rows_of(_Sample, pid=Count),
    "worker_samples": _rows_of(_WorkerSample, pid=Count, loader=_Loader, worker=_Number),
    "end": End,
}
_DECODERS = {name: msgspec.json.Decoder(shape) for name, shape in _SHAPES.items()}
_ANY_EVENT = msgspec.json.Decoder(AnyEvent)

Code = tuple[str, str, str | None, bool]  # file, function, module, own
FrameKey = tuple[int, Code, int | None]  # parent, code, line


class Table:
    """The events of one kind, in the order of the file. What is unknown is NaN."""

    def __init__(self, names: tuple[str, ...], values: Floats) -> None:
        self._names, self._values = names, values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, name: str) -> Floats:
        return self._values[:, self._names.index(name)]

    def ints(self, name: str) -> Ints:
        return np.nan_to_num(self[name], nan=-1).astype(np.int64)

    def ns(self, name: str) -> Ints:
        return self.ints(name) * 1000

    def where(self, rows: Any) -> "Table":
        return Table(self._names, self._values[rows])


@dataclass(frozen=True)
class _Process:
    codes: dict[int, Code] = field(default_factory=dict)
    frames: dict[int, int] = field(default_factory=dict)  # to the ids of the whole rank


@dataclass
class Log:
    """All that a rank's file holds. Frames are numbered across its processes."""

    lines: Lines = field(default_factory=Lines)
    facts: JobFacts = field(default_factory=JobFacts)
    end: End | None = None
    loaders: dict[int, LoaderFacts] = field(default_factory=dict)
    frames: dict[FrameKey, int] = field(default_factory=dict)
    sources: dict[tuple[str, int], str] = field(default_factory=dict)
    processes: dict[int, _Process] = field(default_factory=dict)
    arrays: dict[str, Floats] = field(default_factory=dict)
    since_us: int | None = None  # what came before has been let go
    steps_before: int = 0

    @property
    def header(self) -> Header | None:
        return parse_header(self.lines.first)

    def __getitem__(self, event: str) -> Table:
        names = _COLUMNS[event]
        return Table(names, self.arrays.get(event, np.empty((0, len(names)))))

    def copy(self) -> "Log":
        return Log(**{name: copy(value) for name, value in vars(self).items()})

    def since(self, moment_us: int, steps_let_go: int) -> "Log":
        """Without earlier events, except those that tell what later ones are."""
        log = self.copy()
        log.since_us, log.steps_before = moment_us, self.steps_before + steps_let_go
        for name in self.arrays.keys() - {"epoch_start", "worker_killed"}:
            stamps = self[name]["at_us" if "at_us" in _COLUMNS[name] else "start_us"]
            log.arrays[name] = self.arrays[name][stamps >= moment_us]
        return log


def read_log(file: File, shorten: Callable[[Log], Log] | None = None) -> Log:
    """With `shorten`, it follows the file, and keeps only what that leaves of the log."""
    advance = partial(_advance, shorten=shorten)
    log, unfinished = fold_lines(file, Log(), advance, key="version 2", follow=bool(shorten))
    if unfinished and not shorten:
        # A whole line that only lacks its line end counts. A running job may be amid a write.
        whole = advance(log, iter([unfinished]))
        return whole if whole.lines.skipped == log.lines.skipped else log
    return log


def _advance(log: Log, blocks: Iterator[bytes], shorten: Callable[[Log], Log] | None) -> Log:
    for first in blocks:
        log = _parsed(log, chain([first], islice(blocks, _BLOCKS_HELD if shorten else None)))
        log = shorten(log) if shorten else log
    return log


def _parsed(known: Log, blocks: Iterator[bytes]) -> Log:
    parser = _Parser(known.copy())
    pieces: dict[str, list[Floats]] = defaultdict(list)
    log = parser.log
    for block in blocks:
        if not log.lines.count:  # its events need the header
            log.lines = Lines(first=next(iter(block.splitlines()), b""))
        log.lines = log.lines.feed(block, parser.take)
        for name, rows in parser.rows.items():
            pieces[name].append(np.array(rows, np.float64).reshape(-1, len(_COLUMNS[name])))
        parser.rows.clear()
    for name, new in pieces.items():
        log.arrays[name] = np.concatenate([log.arrays[name], *new] if name in log.arrays else new)
    return log


class _Parser:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._copied: set[int] = set()

    def take(self, line: bytes) -> None:
        name = _ANY_EVENT.decode(line).event
        if name not in _DECODERS:  # a later release has added it
            return
        event: Any = _DECODERS[name].decode(line)
        log = self.log
        match name:
            case "samples" | "worker_samples":
                frames = self._process(event.pid).frames
                owner = (event.loader, event.worker) if name == "worker_samples" else ()
                self.rows[name] += [
                    (row[0], row[1], frames.get(row[2], -1), *row[3:], *owner)
                    for row in map(astuple, event.rows)
                ]
            case "fetches" | "updates" | "accelerator":
                self.rows[name] += map(astuple, event.rows)
            case "epoch_start":
                named = bool(_EVALUATES.search((event.function or "").lower()))
                self.rows[name].append((*astuple(event)[:-1], named))
            case "codes":
                self._process(event.pid).codes.update((r.id, astuple(r)[1:]) for r in event.rows)
            case "frames":
                self._add_frames(self._process(event.pid), event.rows)
            case "source":
                log.sources.update(((event.file, row.line), row.text) for row in event.rows)
            case "process":
                log.processes.pop(event.pid, None)
                self._copied.discard(event.pid)
            case "facts":
                known = {k: v for k, v in msgspec.structs.asdict(event).items() if v is not None}
                log.facts = msgspec.structs.replace(log.facts, **known)
            case "loader":
                log.loaders[event.id] = event
            case "end":
                log.end = event
            case _:
                if getattr(event, "frame", None) is not None:
                    pid = getattr(event, "pid", None) or (log.header or Header()).pid
                    event.frame = self._process(pid or 0).frames.get(event.frame)
                self.rows[name].append(astuple(event))

    def _process(self, pid: int) -> _Process:
        """Viewers share the earlier log, so this gives a copy."""
        if pid not in self._copied:
            known = self.log.processes.get(pid, _Process())
            self.log.processes[pid] = _Process(dict(known.codes), dict(known.frames))
            self._copied.add(pid)
        return self.log.processes[pid]

    def _add_frames(self, process: _Process, rows: list[_Frame]) -> None:
        for row in rows:
            # One that rests on a lost line is left out, and so are its samples.
            parent = -1 if row.parent < 0 else process.frames.get(row.parent)
            if parent is not None and row.code in process.codes:
                key = (parent, process.codes[row.code], row.line)
                process.frames[row.id] = self.log.frames.setdefault(key, len(self.log.frames))
