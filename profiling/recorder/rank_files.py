"""A rank's files: the latest lines as text, and before them packed segments with their totals."""

from __future__ import annotations

import errno
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from . import files, tally
from .files import NO_DESCRIPTORS, GrowingFile, Options, format_lines
from .mailbox import Mailbox
from .segment import Segment

# A short job stays one file of text.
FIRST_SEGMENT_US, SEGMENT_US = 120_000_000, 60_000_000
# Some mounted buckets send the whole file again for each append.
MOST_FILE_BYTES = 4 * 2**20
MINUTE_COLUMNS = (
    *("start_us", "end_us", "file", "offset", "bytes", "weight", "has_stacks", "next_lines"),
    *tally.COLUMNS,
)
_SEGMENTS_PER_FILE = 10  # where each write makes a file
_STACKS_UNTIL_SHARE, _TEXT_SHARE = 0.5, 0.1  # of the bound on size
_NO_FAULT_OF_APPENDING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT, *NO_DESCRIPTORS)


class NumberedFiles:
    """Read one after another. On a disk that cannot append, each write is a file of its own."""

    def __init__(self, options: Options, path_of: Callable[[int], Path], head: bytes = b"") -> None:
        self.can_append = True
        self.sizes: dict[int, int] = {}  # in bytes, by number
        self.number = -1
        self._options, self._path_of, self._head = options, path_of, head
        self._last: GrowingFile | None = None

    def append(self, content: bytes) -> None:
        if self._last is not None and self.sizes[self.number] < MOST_FILE_BYTES:
            try:
                self._last.append(content)
                self.sizes[self.number] += len(content)
                return
            except OSError as error:
                if error.errno in _NO_FAULT_OF_APPENDING:
                    raise
                self.can_append = False
        self.begin_next(content)

    def begin_next(self, content: bytes = b"") -> None:
        path = self._path_of(self.number + 1)
        self._options.create(path, self._head + content)
        self.close()
        self.number += 1
        self.sizes[self.number] = len(self._head + content)
        self._last = GrowingFile(path) if self.can_append else None

    def remove(self, number: int) -> None:
        with suppress(OSError):  # a bucket may forbid it
            self._path_of(number).unlink()
            del self.sizes[number]

    def close(self) -> None:
        if self._last is not None:
            self._last.close()
            self._last = None


class RankFiles:
    """It is the rank's one writer."""

    def __init__(
        self, options: Options, start: Path, rank: int, header: bytes, mailbox: Mailbox
    ) -> None:
        def path_of(name: str, number: int) -> Path:
            is_first = name == files.LINES_NAME and number == 0
            return start / (files.SIDE_NAME if is_first else name).format(rank=rank, number=number)

        self.path = path_of(files.LINES_NAME, 0)
        self._options, self._header, self._mailbox = options, header, mailbox
        self._lines = NumberedFiles(options, partial(path_of, files.LINES_NAME))
        self._segments = NumberedFiles(options, partial(path_of, files.SEGMENTS_NAME))
        column_names = ",".join(MINUTE_COLUMNS).encode() + b"\n"
        self._minutes = NumberedFiles(options, partial(path_of, files.MINUTES_NAME), column_names)
        self._open, self._tally = Segment(0), tally.Tally()
        self._closes_at_us: int | None = None
        self._unwritten: list[tuple[bytes, dict[str, int]]] = []
        self._removed_until = self._packed_until = 0  # numbers of files of lines
        self._lines.begin_next(header)

    @property
    def used_share(self) -> float:
        """Of the bound on size."""
        kinds = (self._lines, self._segments, self._minutes)
        return sum(sum(kind.sizes.values()) for kind in kinds) / (1e6 * self._options.most_mb)

    def write(self, lines: bytes, now_us: int) -> None:
        if lines := lines + self._mailbox.take(now_us):
            self._lines.append(lines)
            self._open.add(lines)
        self._closes_at_us = self._closes_at_us or now_us + FIRST_SEGMENT_US
        most_bytes = min(MOST_FILE_BYTES, _TEXT_SHARE * 1e6 * self._options.most_mb)
        is_large = self._open.text_bytes >= most_bytes
        if (now_us >= self._closes_at_us or is_large) and self._close_segment(now_us):
            self._closes_at_us = now_us + SEGMENT_US
            if self._lines.can_append or is_large or len(self._unwritten) >= _SEGMENTS_PER_FILE:
                # A reader may have listed the files that are packed just now, so they stay a while.
                self._remove_packed_lines()
                self._write_segments()

    def write_end(self, lines: bytes, now_us: int) -> None:
        """It stays text, so that the last lines always tell how the job ended."""
        if (self._packed_until or self._unwritten) and self._close_segment(now_us):
            self._write_segments()
            self._remove_packed_lines()
        if lines:
            self._lines.append(lines)

    def close(self) -> None:
        for kind in (self._lines, self._segments, self._minutes):
            kind.close()
        self._mailbox.remove()

    def _close_segment(self, now_us: int) -> bool:
        next_lines = self._lines.number + 1
        try:
            if self._lines.can_append:
                self._lines.begin_next()
        except OSError as error:
            if error.errno not in NO_DESCRIPTORS:
                raise
            return False  # the text goes on until the job has some to spare
        segment, self._open = self._open, Segment(now_us)
        has_stacks = self.used_share < _STACKS_UNTIL_SHARE
        if not has_stacks:
            segment.drop_stacks()
        row = {"start_us": segment.start_us, "end_us": now_us, "weight": segment.weight}
        row.update(self._tally.of(segment), has_stacks=int(has_stacks), next_lines=next_lines)
        self._unwritten.append((segment.packed(), row))
        return True

    def _write_segments(self) -> None:
        """A row is written after its segment, and the text is removed after both."""
        unwritten, self._unwritten = self._unwritten, []
        content = b"".join(packed for packed, _ in unwritten)
        self._segments.append(content)
        number, rows = self._segments.number, []
        offset = self._segments.sizes[number] - len(content)
        for packed, row in unwritten:
            row.update(file=number, offset=offset, bytes=len(packed))
            rows.append(",".join(str(row[name]) for name in MINUTE_COLUMNS) + "\n")
            offset += len(packed)
        self._minutes.append("".join(rows).encode())
        self._packed_until = unwritten[-1][1]["next_lines"]

    def _remove_packed_lines(self) -> None:
        for number in range(self._removed_until, self._packed_until):
            if number:
                self._lines.remove(number)
            else:
                self._keep_only_the_header()
        self._removed_until = self._packed_until

    def _keep_only_the_header(self) -> None:
        draft = self.path.with_name(f".{self.path.name}")
        content = self._header + format_lines([{"event": "packed"}])
        with suppress(OSError):  # where it cannot be replaced, readers pass over its lines
            self._options.create(draft, content)
            draft.replace(self.path)
            self._lines.sizes[0] = len(content)
