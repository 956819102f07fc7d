"""A rank that has packed its earlier lines: its minutes, its segments and its latest text."""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import csv

from ...errors import ProfileError
from ...model import Floats, Ints
from ...notices import Notice
from ...recorder.files import DEFINED_FOR_US
from ...recorder.rank_files import MINUTE_COLUMNS
from ..contract import Part
from ..text import fold_lines
from ..tree import File
from .json_lines import Count, Header, Lines, parse_header
from .log import Log
from .names import NUMBERED_FILE
from .parsing import Parser

ACTIVITY_COLUMNS = {
    "evaluation": "other_loaders_us",
    "checkpoint": "save_us",
    "compile": "compile_us",
    "paused": "paused_us",
}

_DEFINITIONS = tuple(
    b'{"event":"%b"' % name
    for name in (
        b"facts",
        b"loader",
        b"shapes",
        b"process",
        b"codes",
        b"frames",
        b"sites",
        b"source",
    )
)
_LATE_DEFINITION_US = 120_000_000  # a process notices late that they are due, and writes later
_MOST_SEGMENT_BYTES = 2**28
_WORD_BYTES = 8
_AS_NUMBERS = csv.ConvertOptions(
    column_types=dict.fromkeys(MINUTE_COLUMNS, pa.int64()),
    include_columns=MINUTE_COLUMNS,
    null_values=[],
)
_DAMAGED = (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError)


class _Head(msgspec.Struct):
    lines_bytes: Count
    tables: list[dict[str, Any]]


class PackedRank:
    def __init__(self, part: Part) -> None:
        self.first = part.files[0]
        self.notices: list[Notice] = []
        self.numbered: dict[str, dict[int, File]] = {"lines": {}, "minutes": {}, "segments": {}}
        for file in part.files[1:]:
            if match := NUMBERED_FILE.fullmatch(file.name.lower()):
                self.numbered[match["kind"]][int(match["number"])] = file

    @cached_property
    def header(self) -> Header:
        return parse_header(self._first_line, Header) or Header()

    @cached_property
    def minutes(self) -> dict[str, Ints]:
        """The recorder's row for each segment. Raises ProfileError."""
        tables = [_read_minutes(file) for _, file in sorted(self.numbered["minutes"].items())]
        if not tables:
            return {name: np.empty(0, np.int64) for name in MINUTE_COLUMNS}
        table = pa.concat_tables(tables)
        return {name: table[name].to_numpy() for name in MINUTE_COLUMNS}

    @cached_property
    def has_every_minute(self) -> bool:
        """A running job has written a segment a moment before its row."""
        minutes = self.minutes
        if not len(minutes["file"]):
            return True
        is_unbroken = np.array_equal(minutes["start_us"], np.append(0, minutes["end_us"][:-1]))
        number, listed_bytes = minutes["file"][-1], minutes["offset"][-1] + minutes["bytes"][-1]
        later_bytes = sum(f.size for n, f in self.numbered["segments"].items() if n >= number)
        return bool(is_unbroken and later_bytes - listed_bytes <= minutes["bytes"].max())

    @cached_property
    def last_steps(self) -> Ints:
        """For each segment. Without updates, or once a graph has taken them over, fetches count."""
        updates, fetches = (np.cumsum(self.minutes[name]) for name in ("updates", "fetches"))
        if not len(updates) or not updates[-1]:
            return fetches
        until_last_update = fetches[np.searchsorted(updates, updates[-1])]
        return fetches if fetches[-1] > 3 * until_last_update > 0 else updates

    @cached_property
    def step_moments_us(self) -> Floats:
        """The start of the first step, and then the end of each segment's last."""
        first_us = self.minutes["first_call_us"].max(initial=0)
        return np.maximum.accumulate(np.append(float(first_us), self.minutes["last_step_us"]))

    @cached_property
    def text_files(self) -> list[File]:
        """Those that no segment holds yet."""
        next_number = int(self.minutes["next_lines"].max(initial=0))
        numbered = sorted(({0: self.first} | self.numbered["lines"]).items())
        return [file for number, file in numbered if number >= next_number]

    def with_definitions(self, rows: Ints, with_text: bool) -> Ints:
        """These segments, and the earlier ones that may define what they refer to."""
        start_us, end_us = self.minutes["start_us"], self.minutes["end_us"]
        needed = np.zeros(len(start_us), bool)
        needed[rows] = True
        openings_us = start_us[needed & ~np.append(False, needed[:-1])]
        for opening_us in np.append(openings_us, end_us[-1:] if with_text else []):
            since_us = opening_us - DEFINED_FOR_US - _LATE_DEFINITION_US
            needed |= (end_us >= since_us) & (start_us < opening_us)
        # After a suspension, the first lines refer to what is far older.
        return np.flatnonzero(needed | np.append(needed[1:], False))

    def log(self, rows: Ints | None = None, with_text: bool = True) -> Log:
        """Of these segments, or of all."""
        rows = np.arange(len(self.last_steps)) if rows is None else rows
        parser, wanted = Parser(Log(Lines(1, self._first_line))), set(rows.tolist())
        for row, content in self._segments(self.with_definitions(rows, with_text)):
            try:
                _feed_segment(parser, content, only_definitions=row not in wanted)
            except _DAMAGED:
                self._note_damage(row)
        for file in self.text_files if with_text else ():
            self._feed_text(parser, file)
        log = parser.finished()
        skips = np.flatnonzero(np.diff(rows) > 1)
        ends_us, starts_us = self.minutes["end_us"][rows], self.minutes["start_us"][rows]
        log.unread_us = tuple(
            zip(ends_us[skips].tolist(), starts_us[skips + 1].tolist(), strict=True)
        )
        if not self.has_every_minute:
            name = f"{self.first.path.stem}.minutes-*.csv"
            text = (
                f"{name}: rows are missing. Those minutes are left out, and later steps renumbered."
            )
            self.notices.append(Notice("damaged", text))
        if log.is_packed:
            name = f"{self.first.path.stem}.minutes-*.csv"
            raise ProfileError(f"{self.first.label}: the files {name} beside it are missing.")
        return log

    @cached_property
    def _first_line(self) -> bytes:
        with self.first.open() as stream:
            return stream.readline(2**16).strip()

    def _segments(self, rows: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        for row in rows:
            number, offset, size = (int(self.minutes[n][row]) for n in ("file", "offset", "bytes"))
            try:
                with self.numbered["segments"][number].open() as stream:
                    stream.seek(offset)
                    packed = stream.read(min(size, _MOST_SEGMENT_BYTES))
                content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(_MOST_SEGMENT_BYTES)
            except _DAMAGED:
                self._note_damage(row)
            else:
                yield row, content

    def _note_damage(self, row: int) -> None:
        name = f"{self.first.path.stem}.segments-{self.minutes['file'][row]:06d}.gz"
        text = f"{name}: it is missing, cut off or damaged, so some minutes are left out."
        self.notices = list(dict.fromkeys([*self.notices, Notice("damaged", text)]))

    def _feed_text(self, parser: Parser, file: File) -> None:
        def advance(lines: Lines, blocks: Iterator[bytes]) -> Lines:
            for block in blocks:
                lines = parser.feed(block, lines)
            return lines

        if file.path.exists():  # a running job may have packed it since the listing
            start = Lines(has_header=file is self.first)
            lines, _ = fold_lines(file, start, advance, key="packed", follow=False)
            if lines.skipped.count:
                self.notices.append(lines.skipped.notice(file))


def _read_minutes(file: File) -> pa.Table:
    try:
        content = file.fetched().read_bytes()
        whole_lines = pa.py_buffer(content[: content.rfind(b"\n") + 1])  # the job may be writing
        reading = csv.ReadOptions(use_threads=False)
        return csv.read_csv(whole_lines, reading, convert_options=_AS_NUMBERS)
    except OSError as error:
        raise ProfileError(f"{file.label}: cannot be read ({error.strerror}).") from error
    except pa.ArrowException as error:
        raise ProfileError(f"{file.label}: it is not as the recorder wrote it.") from error


def _feed_segment(parser: Parser, content: bytes, only_definitions: bool) -> None:
    first_line, _, rest = content.partition(b"\n")
    head = msgspec.json.decode(first_line, type=_Head)
    lines = rest[: head.lines_bytes]
    if only_definitions:
        lines = b"\n".join(line for line in lines.splitlines() if line.startswith(_DEFINITIONS))
    if parser.feed(lines, Lines(has_header=False)).skipped.count:
        raise ValueError
    if only_definitions:
        return
    planes = np.frombuffer(rest, np.uint8, offset=head.lines_bytes).reshape(_WORD_BYTES, -1)
    words = np.stack(tuple(planes), axis=1).view("<i8").ravel() - 1
    for table in head.tables:
        size = table["width"] * table["count"]
        columns, words = words[:size].reshape(table["width"], -1), words[size:]
        columns[table["rising"]] = columns[table["rising"]].cumsum(axis=1)
        parser.add_table(table, columns)
