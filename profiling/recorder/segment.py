"""About a minute of a rank's lines, packed. Most are rows, which pack far better as columns."""

from __future__ import annotations

import gzip
import itertools
import json
import operator
import sys
from array import array
from collections.abc import Iterator
from typing import Any

from .files import format_lines

STACK_TABLES = ("samples", "worker_samples")
_TABLES = ("fetches", "updates", "backwards", "gpu_busy", "gpu_condition", *STACK_TABLES)
_WORD_BYTES = 8
_ROWS_PER_LINE = 8  # reading a line takes about as long as so many rows

_Keys = tuple[tuple[str, Any], ...]


class Segment:
    def __init__(self, start_us: int) -> None:
        self.start_us = start_us
        self.text_bytes = 0
        self.events: list[dict[str, Any]] = []  # those that are not rows
        self._tables: dict[_Keys, array[int]] = {}

    def add(self, lines: bytes) -> None:
        self.text_bytes += len(lines)
        for line in lines.splitlines():
            try:
                event = json.loads(line)
            except ValueError:  # a worker was killed amid its write
                continue
            if event["event"] in _TABLES:
                rows = event.pop("rows")
                keys = (*event.items(), ("width", len(rows[0])))
                self._tables.setdefault(keys, array("q")).extend(itertools.chain(*rows))
            else:
                self.events.append(event)

    def rows(self, event: str) -> Iterator[tuple[int, ...]]:
        for keys, fields in self._tables.items():
            if keys[0] == ("event", event):
                yield from zip(*_columns(keys, fields))

    def drop_stacks(self) -> None:
        tables = self._tables.items()
        self._tables = {keys: fields for keys, fields in tables if keys[0][1] not in STACK_TABLES}

    @property
    def weight(self) -> int:
        """In rows, so that a reader knows its work beforehand."""
        rows = sum(len(fields) // keys[-1][1] for keys, fields in self._tables.items())
        return rows + _ROWS_PER_LINE * sum(len(event.get("rows", "1")) for event in self.events)

    def packed(self) -> bytes:
        tables, words = [], array("q")
        for keys, fields in self._tables.items():
            rising = []
            for place, column in enumerate(_columns(keys, fields)):
                growth = array("q", map(operator.sub, column, [0, *column]))
                if min(growth) >= 0:
                    rising.append(place)
                # Plus 1, because the bytes of -1 would disturb those of all small numbers.
                words.extend(map((1).__add__, growth if place in rising else column))
            tables.append({**dict(keys), "count": len(fields) // keys[-1][1], "rising": rising})
        if sys.byteorder == "big":
            words.byteswap()
        data = words.tobytes()
        planes = [data[place::_WORD_BYTES] for place in range(_WORD_BYTES)]
        # In pieces, since each call holds the interpreter lock.
        lines = [format_lines([event]) for event in self.events]
        head = format_lines([{"lines_bytes": sum(map(len, lines)), "tables": tables}])
        return gzip.compress(b"".join([head, *lines, *planes]), compresslevel=6, mtime=0)


def _columns(keys: _Keys, fields: array[int]) -> list[array[int]]:
    width = keys[-1][1]
    return [fields[place::width] for place in range(width)]
