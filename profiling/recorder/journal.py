"""How a process's rows and events get from its threads to the one that writes them.

The job's threads only append to memory, and a journal's thread only takes from it. Each of those
is one call into C, which the interpreter does not interrupt, so neither side waits for a lock.
"""

from __future__ import annotations

import queue
import threading
from array import array
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import perf_counter_ns
from typing import Any, Protocol

from .files import UNKNOWN, format_lines, reraise_if_signalled, start_thread

MAX_WAITING_FIELDS = 2**20  # 8 MiB for each kind of row
MAX_WAITING_EVENTS = 2**14
# One formatting call holds the interpreter lock throughout, so each stays near a millisecond.
_ROWS_PER_LINE = 1024

# The keys of an event that may hold a stack, until the journal's thread gives it its number.
_STACK_KEYS = ("frame", "error_frame")


class Output(Protocol):
    """Where a journal's lines go. Only the journal's thread calls it."""

    def write(self, lines: bytes, now_us: int) -> None: ...

    def write_end(self, lines: bytes, now_us: int) -> None: ...

    def close(self) -> None: ...


class Rows:
    """The waiting rows of one kind of event."""

    def __init__(self, width: int, keys: Mapping[str, object]) -> None:
        self.dropped = 0
        self._fields = array("q")
        self._width = width
        self._opening = format_lines([keys])[:-2] + b',"rows":['
        self._row = b"[" + b",".join([b"%d"] * width) + b"],"

    def add(self, row: list[int]) -> None:
        if len(self._fields) < MAX_WAITING_FIELDS:
            self._fields.fromlist(row)
        else:
            self.dropped += 1

    def take(self) -> bytes:
        fields = self._fields[:]
        del self._fields[: len(fields)]
        lines, step = [], _ROWS_PER_LINE * self._width
        for offset in range(0, len(fields), step):
            piece = tuple(fields[offset : offset + step])
            rows = self._row * (len(piece) // self._width) % piece
            lines.append(self._opening + rows[:-1] + b"]}\n")
        return b"".join(lines)


class Journal:
    """One process's part of a recording. A thread does all disk work, so no step waits for it."""

    def __init__(self, origin_ns: int, on_fault: Callable[[BaseException], None]) -> None:
        self.origin_ns = origin_ns
        self.has_output = threading.Event()  # also set if there will be none
        self.is_open = True
        self.frame_of: Callable[[Any], int] = lambda stack: UNKNOWN
        self._on_fault = on_fault
        self._fault: BaseException | None = None
        self._rows: list[Rows] = []
        self._definitions: deque[dict[str, Any]] = deque()
        self._events: deque[dict[str, Any]] = deque()
        self._numbered_events: list[dict[str, Any]] = []
        self._dropped_events = self._told_dropped = 0
        self._last_events: list[dict[str, Any]] = []
        self._requests: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        self._has_ended = False

    @property
    def is_behind(self) -> bool:
        return len(self._definitions) >= MAX_WAITING_EVENTS

    def now_us(self) -> int:
        return (perf_counter_ns() - self.origin_ns) // 1000

    def moment_us(self, at_ns: int) -> int:
        return (at_ns - self.origin_ns) // 1000

    def start(self, open_output: Callable[[], Output], report: Callable[[], float]) -> None:
        """On its thread, `report` is called before each write, and gives the time to the next."""
        start_thread(self._run, open_output, report)

    def rows(self, event: str, width: int, **keys: object) -> Rows:
        rows = Rows(width, {"event": event, **keys})
        self._rows.append(rows)
        return rows

    def add(self, event: str, **keys: object) -> None:
        if len(self._events) >= MAX_WAITING_EVENTS:
            self._dropped_events += 1
        elif not self._has_ended:
            self._events.append(_known({"event": event, **keys}))

    def add_span(self, event: str, start_ns: int, end_ns: int, **keys: object) -> None:
        self.add(event, start_us=self.moment_us(start_ns), end_us=self.moment_us(end_ns), **keys)

    def define(self, event: str, **keys: Any) -> None:
        """Adds an event that later ones refer to, so it is never dropped."""
        if not self._has_ended:
            self._definitions.append(_known({"event": event, **keys}))

    def number_stacks(self) -> None:
        """Puts its frame's number in the place of each stack. For the journal's thread."""
        events = [self._events.popleft() for _ in range(len(self._events))]
        self._numbered_events += events
        for event in (*events, *self._last_events):
            for key in _STACK_KEYS:
                if isinstance(event.get(key), list):
                    event[key] = self._frame_or_unknown(event[key])

    def flush(self, timeout_s: float) -> bool:
        """Asks for a write now. False if the disk did not answer in time."""
        if self._has_ended:
            return True
        done = threading.Event()
        self._requests.put(done)
        return self._has_ended or done.wait(timeout_s)

    def close(self, timeout_s: float, **last_event: object) -> bool:
        """Only the first call's event is written, but each waits for it."""
        if self.is_open:
            self._last_events = [_known(last_event)] if last_event else []
            self.is_open = False
        return self.flush(timeout_s)

    def fail(self, error: BaseException) -> None:
        """Stops for a fault in the recorder, on whichever thread.

        The journal's thread tells of it, because that is the one that an exit waits for.
        """
        reraise_if_signalled(error)
        if self.is_open:
            self._fault = error
            self.close(0, event="end", at_us=self.now_us(), reason="fault", detail=repr(error))

    def leave_to_parent(self) -> None:
        """After a fork, what is waiting is the parent's to write."""
        self.is_open, self._has_ended = False, True

    def _run(self, open_output: Callable[[], Output], report: Callable[[], float]) -> None:
        output = None
        requests: list[threading.Event] = []
        try:
            output = open_output()
            self.has_output.set()
            while True:
                is_last, rest_s = not self.is_open, 0.0
                try:
                    rest_s = report()
                except Exception as error:
                    self.fail(error)
                output.write(self._take(), self.now_us())
                if is_last:
                    output.write_end(format_lines(self._last_events), self.now_us())
                    break
                while requests and self.is_open:  # else they wait for the last write
                    requests.pop().set()
                with suppress(queue.Empty):
                    requests.append(self._requests.get(timeout=rest_s if self.is_open else 0))
        except Exception as error:
            self._fault = error
        self.is_open = False
        if self._fault is not None:
            self._on_fault(self._fault)
        if output is not None:
            output.close()
        self._has_ended = True
        self.has_output.set()
        while not self._requests.empty():
            requests.append(self._requests.get())
        for request in requests:
            request.set()

    def _frame_or_unknown(self, stack: object) -> int:
        try:
            return self.frame_of(stack)
        except Exception as error:
            self.fail(error)
            return UNKNOWN

    def _take(self) -> bytes:
        # Rows are taken first and written last, so that none comes before what explains it.
        rows = [kind.take() for kind in self._rows[:]]
        dropped = self._dropped_events + sum(kind.dropped for kind in self._rows[:])
        if dropped > self._told_dropped:
            self.define("dropped", at_us=self.now_us(), count=dropped - self._told_dropped)
            self._told_dropped = dropped
        self.number_stacks()
        events, self._numbered_events = self._numbered_events, []
        definitions = [self._definitions.popleft() for _ in range(len(self._definitions))]
        return b"".join([format_lines([*definitions, *events]), *rows])


def _known(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
