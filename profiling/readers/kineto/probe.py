"""A quick look at the two ends of a file: is it a trace, and whose?"""

import re
from typing import Literal, TypedDict

from ...errors import ProfileError
from ..tree import File
from .blocks import BETWEEN_EVENTS
from .header import MAX_HEADER_BYTES, events_start, read_header
from .stream import Stream

_FIRST_LOOK_BYTES = 2**16
# The end of a gzip file can be reached only by unpacking all of it.
_MOST_MIB_READ_THROUGH = 64

_OBJECT = re.compile(rb"\s*\{")
_HEADER_KEY = re.compile(rb'"(?:schemaVersion|deviceProperties|distributedInfo)"')
_PYTORCH_KEY = re.compile(rb'"(?:deviceProperties|distributedInfo)"')
_EVENT_KEY = re.compile(rb'"ph"\s*:')
_HOST_EVENT = re.compile(
    rb'"cat"\s*:\s*"(?:cpu_op|operator|user_annotation|python_function|cuda_runtime)"', re.I
)
_PYTORCH_EVENT = re.compile(
    _HOST_EVENT.pattern
    + rb'|"cat"\s*:\s*"kernel"|"ProfilerStep#|"enumerate\(Data|"Ascend Hardware"',
    re.I,
)


class Look(TypedDict, total=False):
    # "events" are Chrome's, with no sign of PyTorch so far. "damaged" could have been anything.
    kind: Literal["trace", "events", "damaged", "other"]
    rank: int | None
    process: int | None
    first_step: int | None
    first_time: int | None


def look_at_trace(file: File) -> Look:
    try:
        with file.path.open("rb") as raw:
            return _look(Stream(raw, file))
    except (OSError, ProfileError):
        return {"kind": "damaged"}


def _look(stream: Stream) -> Look:
    head = stream.read(_FIRST_LOOK_BYTES)
    is_object = _OBJECT.match(head) is not None
    if is_object and events_start(head) is None and _HEADER_KEY.search(head):
        head += stream.read(MAX_HEADER_BYTES)
    start = events_start(head)
    if start is None:
        cut_early = stream.broken or not head.strip() or (is_object and _PYTORCH_KEY.search(head))
        return {"kind": "damaged" if cut_early else "other"}
    events = head[start : start + _FIRST_LOOK_BYTES]
    if not is_object and not (head.lstrip().startswith(b"[") and _EVENT_KEY.search(events)):
        return {"kind": "other"}
    rank = read_header(head[:start]).rank
    if rank is None and is_object:
        rank = read_header(_tail(stream, head)).rank
    return {
        "kind": "trace" if is_object or _PYTORCH_EVENT.search(events) else "events",
        "rank": rank,
        "process": _host_process(events),
        "first_step": _first_number(rb'"ProfilerStep#', events),
        "first_time": _first_number(rb'"ts"\s*:\s*"?', events),
    }


def _tail(stream: Stream, head: bytes) -> bytes:
    file = stream.file
    if not stream.compressed and stream.encoding.startswith("utf-8"):
        with file.path.open("rb") as raw:
            raw.seek(max(file.size - _FIRST_LOOK_BYTES, 0))
            return raw.read(_FIRST_LOOK_BYTES)
    # PyTorch writes the rank beside these keys, so where they come first the tail has none.
    if _PYTORCH_KEY.search(head):
        return b""
    tail = head
    for _ in range(_MOST_MIB_READ_THROUGH):
        if not (more := stream.read(2**20)):
            return tail
        tail = tail[-_FIRST_LOOK_BYTES:] + more
    return b""


def _host_process(events: bytes) -> int | None:
    """Events come in any order, and the `pid` of a device's event is the device's number."""
    on_host = filter(_HOST_EVENT.search, BETWEEN_EVENTS.split(events))
    return _first_number(rb'"pid"\s*:\s*"?', next(on_host, events))


def _first_number(before: bytes, events: bytes) -> int | None:
    found = re.search(before + rb"([1-9][0-9]{0,17}|0)", events)
    return int(found[1]) if found else None
