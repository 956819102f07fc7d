"""A recording's side file: a line of JSON about the job, then a line per event."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...recorder import files
from ..text import Rows, Skipped, fold_lines
from ..tree import File

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]
_Stamp = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_COLUMNS = ("kind", "start_ns", "end_ns", "count", "without_gradients")
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Kind(IntEnum):
    EPOCH_START = 0
    EPOCH_END = 1
    GC = 2
    DROPPED_STEPS = 3
    DROPPED_EVENTS = 4
    BACKGROUND_EPOCH = 5


_KINDS = {kind.name.lower(): kind for kind in Kind}


class _Version(msgspec.Struct):
    format: str
    version: int


class Header(msgspec.Struct):
    started_ns: _Stamp | None = None
    rank: _Count | None = None
    world_size: _Count | None = None
    host: str | None = None
    job_id: str | None = None
    cores: _Count | None = None
    framework: str | None = None
    workers: _Count | None = None
    prefetch_factor: _Count | None = None
    capacity: _Count | None = None
    persistent_workers: bool | None = None
    pin_memory: bool | None = None


class _AnyEvent(msgspec.Struct):
    event: str


class _Event(_AnyEvent):
    start_ns: _Stamp = 0
    end_ns: _Stamp = 0
    count: _Count = 0
    gradients: bool | None = None
    other_batches: _Count | None = None


def read_side_file(file: File, notices: list[str], *, follow: bool) -> tuple[Header, pd.DataFrame]:
    """The header, and the events in time order. An epoch's `count` is its `other_batches`.

    Raises ProfileError only for a newer version: the waits are good without this file.
    """
    try:
        start = _Progress(_no_events())
        progress, unfinished = fold_lines(file, start, _advance, key=_COLUMNS, follow=follow)
        if not follow:
            progress = _advance(progress, [unfinished])
    except ProfileError as error:
        notices.append(str(error))
        return Header(), pd.DataFrame(_no_events())
    header = _parse_header(file, progress.head.decode(errors="replace"), notices)
    if progress.skipped.count:
        notices.append(progress.skipped.notice(file))
    return header, pd.DataFrame(progress.rows).sort_values("start_ns", kind="stable")


def _parse_header(file: File, line: str, notices: list[str]) -> Header:
    try:
        mark = msgspec.json.decode(line, type=_Version)
        if mark.format == files.FORMAT and mark.version > files.VERSION:
            raise ProfileError(
                f"{file.label}: a recording of version {mark.version}, and this Stallscope reads "
                f"up to version {files.VERSION}. Upgrade Stallscope to open it."
            )
        return msgspec.json.decode(line, type=Header)
    except _UNREADABLE:
        notices.append(f"{file.label}: line 1 is damaged, so the loader's settings are unknown.")
        return Header()


def _decode_event(line: bytes) -> _Event | None:
    """None for a kind of event that a later release has added."""
    if msgspec.json.decode(line, type=_AnyEvent).event not in _KINDS:
        return None
    return msgspec.json.decode(line, type=_Event)


def _no_events() -> dict[str, np.ndarray]:
    return {name: np.empty(0, np.int64) for name in _COLUMNS}


@dataclass(frozen=True)
class _Progress:
    rows: Rows
    head: bytes = b""
    line_count: int = 0
    skipped: Skipped = field(default_factory=Skipped)


def _advance(progress: _Progress, blocks: Iterable[bytes]) -> _Progress:
    lines = b"".join(blocks).splitlines()
    events, bad_lines = [], []
    for number, line in enumerate(lines, start=progress.line_count + 1):
        if number == 1 or not line.strip():
            continue
        try:
            event = _decode_event(line)
        except _UNREADABLE:
            bad_lines.append(number)
            continue
        if event is not None:
            kind, count = _KINDS[event.event], event.other_batches or event.count
            events.append((kind, event.start_ns, event.end_ns, count, event.gradients is False))
    columns = np.array(events, dtype=np.int64).reshape(-1, len(_COLUMNS)).T
    skipped = progress.skipped
    if bad_lines:
        skipped = skipped.plus(len(bad_lines), bad_lines, "it is cut off or damaged")
    return replace(
        progress,
        head=progress.head if progress.line_count else b"".join(lines[:1]),
        rows={
            name: np.concatenate([progress.rows[name], values])
            for name, values in zip(_COLUMNS, columns, strict=True)
        },
        line_count=progress.line_count + len(lines),
        skipped=skipped,
    )
