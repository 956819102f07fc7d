"""Files of headerless, space-separated rows of integers."""

import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

import numpy as np

from ...errors import ProfileError
from ..tree import File
from . import following
from .damage import Ending, ending_notices, judge_last_number
from .decoding import as_text, is_finished, line_blocks, opened
from .following import Progress
from .row_blocks import Block, RowLayout, Rows, fitted, parse_block

__all__ = ["RowLayout", "Rows", "read_rows"]

_THREADS = min(4, os.cpu_count() or 1)
_ROWS_COMPARED = 1000


def read_rows(file: File, notices: list[str], layout: RowLayout, *, follow: bool = False) -> Rows:
    """An array per column, in file order. Do not write to them. Absent optional ones are left out.

    Bad lines and an empty file give a notice; a file of only bad lines raises ProfileError.
    With `follow`, only bytes added since the last call are read, and an unfinished last line
    waits for the next call.
    """
    key = (file.path, layout)
    with opened(file) as (stream, encoding):
        # Offsets count the file's own bytes, and no training job writes another encoding.
        resumable = follow and encoding == "utf-8"
        start = Progress(stream.tell(), layout)
        progress = (following.recall(key, stream) if resumable else None) or start
        stream.seek(progress.offset)
        progress, unfinished = _advance(progress, line_blocks(file, stream, encoding))
        if resumable and _row_count(progress.rows):
            following.remember(key, stream, progress)

    rows, found = dict(progress.rows), []
    if progress.skipped.count:
        found.append(progress.skipped.notice(file))
    if unfinished.strip(b" \t\x1a") and not follow:
        found += _add_last_line(file, rows, progress, unfinished)
    if not _row_count(rows) and found:
        raise ProfileError(f"{found[0]} No row is left.")
    if not _row_count(rows) and not follow:
        found.append(f"{file.label}: {'holds no rows' if file.size else 'the file is empty'}.")
    notices += found
    return rows


def _row_count(rows: Rows) -> int:
    return len(next(iter(rows.values()), ()))


def _advance(progress: Progress, blocks: Iterator[bytes]) -> tuple[Progress, bytes]:
    """The progress after all finished lines, and the unfinished last one."""
    first = next(blocks, b"")
    layout = fitted(progress.layout, first) if progress.layout.optional else progress.layout
    # A bytearray grows in place, so the blocks and the whole are never in memory together.
    columns = {name: bytearray() for name, _ in layout.columns}
    for name, values in progress.rows.items():
        columns[name] += values.data
    offset, line_count, skipped = progress.offset, progress.line_count, progress.skipped
    unfinished = b""

    def finished_blocks() -> Iterator[bytes]:
        nonlocal offset, unfinished
        for data in chain([first], blocks):
            if is_finished(data):
                offset += len(data)
                yield data
            else:
                unfinished = data

    for block in _parsed(finished_blocks(), layout, starts_file=not progress.rows):
        for name, values in block.rows.items():
            columns[name] += values.data
        if block.bad_lines:
            lines = [line_count + line for line in block.bad_lines[:10]]
            skipped = skipped.plus(len(block.bad_lines), lines, block.cause)
        line_count += block.line_count
    rows = {name: np.frombuffer(columns[name], kind) for name, kind in layout.columns}
    return Progress(offset, layout, rows, line_count, skipped), unfinished


def _parsed(blocks: Iterator[bytes], layout: RowLayout, *, starts_file: bool) -> Iterator[Block]:
    """In order, with only a few blocks in memory. A file of one block starts no thread."""
    for block in blocks:
        yield (parsed := parse_block(block, layout, starts_file=starts_file))
        if _row_count(parsed.rows) or parsed.bad_lines:
            break
    pending: deque[Future[Block]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for block in blocks:
            pending.append(pool.submit(parse_block, block, layout))
            if len(pending) > 2 * _THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _add_last_line(file: File, rows: Rows, progress: Progress, line: bytes) -> list[str]:
    block = parse_block(line, progress.layout)
    ending = Ending.CUT if block.bad_lines else Ending.WHOLE
    if _row_count(block.rows) and re.search(r"\d$", as_text(line)):
        name = progress.layout.columns[-1][0]
        earlier = [str(value) for value in rows[name][-_ROWS_COMPARED:].tolist()]
        ending = judge_last_number(str(block.rows[name][-1]), earlier)
    if ending is not Ending.CUT:
        for name, values in block.rows.items():
            rows[name] = np.concatenate([rows[name], values])
    return ending_notices(file, progress.line_count + block.line_count, ending)
