"""One loader's steps on their way from the training loop to the disk.

The loop only appends to memory, and the writer's thread only takes from it. Each of those is
one call into C, which the interpreter does not interrupt, so neither side waits for a lock.
"""

from __future__ import annotations

import threading
from array import array
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import files
from .files import ROW_FIELDS, Destination

MAX_WAITING_FIELDS = 2**19 * ROW_FIELDS  # 12 MiB
MAX_WAITING_EVENTS = 2**14


class Recording:
    def __init__(self, destination: Destination, name: str) -> None:
        self.destination = destination
        self.name = name
        self.loop_thread = threading.current_thread()  # the one that made or wrapped the loader
        self.facts: dict[str, Any] = {}  # filled in when the first epoch begins
        self.fields = array("q")
        self.is_open = True
        self.gradients: bool | None = None  # whether they were on when the epoch began
        self.others_batches: int | None = None  # what other loaders had given by then
        self._events: deque[dict[str, Any]] = deque()
        self._taken_steps = 0
        self._dropped = (0, 0)  # steps so far, and when the last of them began
        self._dropped_events = 0
        self._reported = (0, 0)  # dropped steps and events that the side file already tells of
        self._paths: tuple[Path, Path] | None = None

    @property
    def batches(self) -> int:
        return self._taken_steps + len(self.fields) // ROW_FIELDS + self._dropped[0]

    def note_thread(self, at_ns: int) -> None:
        """Called for an epoch's first fetch. A prefetching thread's waits are not the loop's."""
        if threading.current_thread() not in (self.loop_thread, threading.main_thread()):
            self.add_event("background_epoch", at_ns, at_ns)

    def drop_step(self, start_ns: int) -> None:
        self._dropped = (self._dropped[0] + 1, start_ns)

    def add_event(self, kind: str, start_ns: int, end_ns: int, **details: object) -> None:
        if len(self._events) < MAX_WAITING_EVENTS:
            self._events.append({"event": kind, "start_ns": start_ns, "end_ns": end_ns, **details})
        else:
            self._dropped_events += 1

    def create_files(self, start: Path, job_facts: dict[str, Any]) -> None:
        folder, rank = start / self.name, job_facts["rank"] or 0
        with suppress(FileExistsError):
            self.destination.make_folder(folder)
        side, rows = (
            folder / name.format(rank=rank) for name in (files.SIDE_NAME, files.ROWS_NAME)
        )
        self.destination.create(side, files.format_header({**job_facts, **self.facts}))
        self.destination.create(rows)
        self._paths = side, rows

    def write(self) -> None:
        """Moves what is waiting to the disk, or discards it if there are no files."""
        if not (self.fields or self._events):
            return
        fields = self.fields[:]
        del self.fields[: len(fields)]
        self._taken_steps += len(fields) // ROW_FIELDS
        losses = self._take_losses()
        events = [self._events.popleft() for _ in range(len(self._events))]
        if self._paths is not None:
            # Events go first, so that a reader never sees a row without what explains it.
            side, rows = self._paths
            files.append(side, files.format_lines(events + losses))
            files.append(rows, files.format_rows(fields))

    def abandon_files(self) -> None:
        self._paths = None
        self.is_open = False

    def _take_losses(self) -> list[dict[str, Any]]:
        (steps, last_ns), events = self._dropped, self._dropped_events
        new_steps, new_events = steps - self._reported[0], events - self._reported[1]
        self._reported = steps, events
        losses: list[dict[str, Any]] = []
        if new_steps:
            losses.append({"event": "dropped_steps", "start_ns": last_ns, "count": new_steps})
        if new_events:
            losses.append({"event": "dropped_events", "count": new_events})
        return losses
