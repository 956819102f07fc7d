"""Decodes a Chrome trace's events block by block, and salvages what it can of a damaged file.

A block is cut where an event seems to start and is decoded as one list. A wrong cut leaves
brackets open, so it cannot succeed. A block that fails is gone through event by event.
"""

import json
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import msgspec
import numpy as np

from ...errors import ProfileError
from ...limits import MAX_JSON_NESTING, MAX_TRACE_EVENT_BYTES
from ...model import Flags, Floats, Ints
from ...notices import Notice
from ...quantities import counted
from .stream import MAX_HEADER_BYTES, Header, Stream, events_start, read_header

BLOCK_BYTES = 2**19  # its decoded events stay in the processor's cache

BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|ts|dur|pid|tid)")')
_SEPARATORS = re.compile(rb"[\s,]*")
_LIST_END = re.compile(rb'\]\s*(?:(?:\}\s*)?\Z|,\s*(?:"|\Z))')
_LAST_EVENT_END = re.compile(rb"\}\s*(?=" + _LIST_END.pattern + b")")
_EVENT_KEY = re.compile(rb'"ph"\s*:\s*"X"')
# An error this near the end of the text may only mean that a token is cut in two.
_LONGEST_TOKEN = 12
_SCANNER = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)
_PLAIN_FIELD = re.compile(
    rb'"(?:ph|cat|pid|tid|ts|dur)"\s*:\s*(?:"[^"\\\x00-\x1f]*"|[-+.\deE]+)(?=\s*[,}])'
)
_NAME_START = re.compile(rb'"name"\s*:\s*"')
_NAME_END = re.compile(rb'"\s*(?:,\s*"\w+"\s*:|\}\s*\Z)')
# Within these, no sum or difference of times leaves an int64.
_LATEST_US = 4e15
_LONGEST_US = 1e14


class Event(msgspec.Struct, gc=False):
    """Each format adds the few `args` that it needs. They are most of a trace's bytes."""

    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: float | str | None = math.nan
    dur: float | str | None = math.nan


E = TypeVar("E", bound=Event)
T = TypeVar("T")


class EventBlocks(Generic[E]):
    """Iterate for lists of events. `header`, `cut` and `notices` are complete afterwards."""

    def __init__(self, stream: Stream, event_type: type[E]) -> None:
        self.header = Header()
        self.cut = False
        self.mended = 0
        self.dropped = 0
        self._stream = stream
        self._one = msgspec.json.Decoder(event_type)
        self._many = msgspec.json.Decoder(list[event_type])  # type: ignore[valid-type]
        self._label = stream.file.label
        self._buffer = b""
        self._exhausted = False
        self._list_closed = False

    def __iter__(self) -> Iterator[list[E]]:
        head = self._read_head()
        while not self._list_closed:
            self._read_more()
            try:
                events = self._whole_block() or self._event_by_event()
            except RecursionError as error:
                raise ProfileError(
                    f"{self._label}: its JSON is nested more than {MAX_JSON_NESTING} deep, and "
                    "too deep to decode."
                ) from error
            yield events
            if self._exhausted and not events:
                break
        tail = self._read_tail() if self._list_closed else b""
        self.header = read_header(head + tail)
        unclosed = head.lstrip().startswith(b"{") and not tail.rstrip().endswith(b"}")
        self.cut = self._stream.broken or not self._list_closed or unclosed
        self.dropped += len(_EVENT_KEY.findall(tail))

    @property
    def notices(self) -> list[Notice]:
        problems = []
        if self.cut:
            cause = "its gzip stream is cut off or damaged" if self._stream.broken else "cut off"
            problems.append(f"{cause}, so only the whole events before that point were read")
        if self.mended:
            problems.append(f"mended {counted(self.mended, 'event')} with invalid JSON")
        if self.dropped:
            problems.append(f"skipped {counted(self.dropped, 'damaged event')}")
        text = f"{self._label}: {'; '.join(problems)}."
        return [Notice("cut_off" if self.cut else "damaged", text)] if problems else []

    def _read_more(self) -> None:
        if len(self._buffer) > MAX_TRACE_EVENT_BYTES:
            raise ProfileError(
                f"{self._label}: one event is longer than {MAX_TRACE_EVENT_BYTES >> 20} MiB, "
                "which is the limit."
            )
        # Doubling keeps a very long event from being scanned once per block.
        room = MAX_TRACE_EVENT_BYTES - len(self._buffer)
        more = self._stream.read(max(BLOCK_BYTES, min(len(self._buffer), room)))
        self._exhausted = not more
        self._buffer += more

    def _read_head(self) -> bytes:
        while (start := events_start(self._buffer)) is None:
            if self._exhausted or len(self._buffer) > MAX_HEADER_BYTES:
                raise ProfileError(f"{self._label}: {self._why_no_events()}.")
            self._read_more()
        head, self._buffer = self._buffer[:start], self._buffer[start:]
        return head

    def _why_no_events(self) -> str:
        if self._stream.broken:
            return "its gzip stream is cut off or damaged before the first event"
        if not self._buffer.strip():
            return "the file is empty"
        return "it has no list of trace events; it is cut off, or it is not a PyTorch trace"

    def _read_tail(self) -> bytes:
        while not self._exhausted and len(self._buffer) <= MAX_HEADER_BYTES:
            self._read_more()
        # What is left unread may not be reported as an unclosed file.
        return self._buffer if self._exhausted else self._buffer + b"}"

    def _whole_block(self) -> list[E] | None:
        cut = _last_boundary(self._buffer)
        if cut is None:
            return None
        listed = b"".join((b"[", memoryview(self._buffer)[: cut.start() + 1], b"]"))
        events: list[E] | None = _decoded(listed, self._many)
        if events is not None:
            self._buffer = self._buffer[cut.end() :]
        return events

    def _event_by_event(self) -> list[E]:
        buffer, events, position = self._buffer, [], 0
        text = buffer.decode("latin-1")  # one character a byte, so that offsets agree
        boundary = BETWEEN_EVENTS.search(buffer)
        while (position := _after_separators(buffer, position)) < len(buffer):
            if closing := _LIST_END.match(buffer, position):
                self._list_closed = self._exhausted or closing.end() < len(buffer)
                break
            if boundary and boundary.start() < position:
                boundary = BETWEEN_EVENTS.search(buffer, position)
            end = boundary.start() + 1 if boundary else None
            event = _decoded(buffer[position:end], self._one) if end else None
            if end is None or event is None:
                if (end := self._event_end(text, position, end)) is None:
                    break
                event = self._salvage(buffer[position:end])
            if event is not None:
                events.append(event)
            position = end
        self._buffer = buffer[position:]
        return events

    def _event_end(self, text: str, start: int, next_boundary: int | None) -> int | None:
        """Where the event at `start` ends, valid or not. None if more of the file must tell."""
        if text[start] == "{":
            try:
                return _SCANNER.raw_decode(text, start)[1]
            except json.JSONDecodeError as error:
                in_string = "Unterminated" in error.msg
                if in_string or error.pos > len(text) - _LONGEST_TOKEN:
                    if in_string or not self._exhausted:
                        return None
                    # All before the error is valid, so no boundary in there is a true one.
                    start, next_boundary = error.pos, None
        if next_boundary is None and self._exhausted:
            last = _LAST_EVENT_END.search(self._buffer, start)
            return last.end() if last else None
        return next_boundary

    def _salvage(self, text: bytes) -> E | None:
        if (event := _decoded(text, self._one)) is not None:
            return event
        event = _mend(text, self._one)
        self.mended += event is not None
        self.dropped += event is None
        return event


def _after_separators(buffer: bytes, position: int) -> int:
    separators = _SEPARATORS.match(buffer, position)
    return separators.end() if separators else position


def _last_boundary(buffer: bytes) -> re.Match[bytes] | None:
    reach = 4096
    while True:
        found = list(BETWEEN_EVENTS.finditer(buffer, max(len(buffer) - reach, 0)))
        if found or reach >= len(buffer):
            return found[-1] if found else None
        reach *= 8


def _decoded(text: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    try:
        return decoder.decode(text)
    except ValueError:
        return None


def _mend(text: bytes, decoder: msgspec.json.Decoder[E]) -> E | None:
    """The event rebuilt from its plain fields, if only its name or its arguments are broken."""
    fields = _PLAIN_FIELD.findall(text)
    keys = {field.split(b'"')[1] for field in fields}
    name_start = _NAME_START.search(text)
    name_end = name_start and _NAME_END.search(text, name_start.end())
    # A key that comes twice means that two events have run together.
    if len(keys) < len(fields) or not name_start or not name_end:
        return None
    event = _decoded(b"{" + b",".join(fields) + b"}", decoder)
    if event is None or not event.ph or (event.ph == "X" and not keys >= {b"ts", b"dur"}):
        return None
    event.name = text[name_start.end() : name_end.start()].decode(errors="replace")
    return event


def event_times_ns(events: Sequence[Event]) -> tuple[Ints, Ints, Flags]:
    """Starts and ends as integers, so that nothing later is rounded, and which are usable."""
    start_us, start_fraction_us = _split([event.ts for event in events])
    length_us, length_fraction_us = _split([event.dur for event in events])
    usable = (np.abs(start_us) < _LATEST_US) & (length_us >= 0) & (length_us < _LONGEST_US)

    def nanoseconds(time_us: Floats, fraction_us: Floats | float) -> Ints:
        time_us = np.where(usable, time_us, 0)
        whole_us = np.floor(time_us)
        rest_ns = np.rint((time_us - whole_us + fraction_us) * 1000)
        result: Ints = whole_us.astype(np.int64) * 1000 + rest_ns.astype(np.int64)
        return result

    start_ns = nanoseconds(start_us, start_fraction_us)
    return start_ns, start_ns + nanoseconds(length_us, length_fraction_us), usable


def _split(values: list[float | str | None]) -> tuple[Floats, Floats | float]:
    """Two terms that add up to each value: one float cannot hold epoch time to the nanosecond."""
    try:
        return np.frombuffer(array("d", values)), 0.0  # type: ignore[type-var]
    except TypeError:
        pairs = np.array([_split_one(value) for value in values])
        return pairs[:, 0], pairs[:, 1]


def _split_one(value: float | str | None) -> tuple[float, float]:
    if not isinstance(value, str):
        return math.nan if value is None else value, 0.0
    whole, _, fraction = value.partition(".")
    try:
        if whole.isdigit() and fraction.isdigit():
            return float(whole), float("." + fraction)
        return float(value), 0.0
    except ValueError:
        return math.nan, 0.0
