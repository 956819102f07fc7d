"""Files of headerless, space-separated rows of integers, read in blocks."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from ...errors import ProfileError
from ...notices import Notice
from ..arrays import Columns, row_count, select, stack
from ..tree import File
from .lines import (
    ROWS_COMPARED,
    Ending,
    Skipped,
    ending_notices,
    fold_lines,
    judge_last_number,
    rounded_cause,
    with_line_feeds,
)

_THREADS = min(4, os.cpu_count() or 1)
_GAP = r'[\s;"\x{a0}\x{feff}\x{1a}]'
_INTEGER = r"(?P<{}>-?\d{{1,19}})(?:[.,]00?)?"
_LABEL = r"[A-Za-z_][\w./:()\[\]-]*"
_SPACED = csv.ParseOptions(delimiter=" ", quote_char=False, ignore_empty_lines=False)
_SAMPLE_BYTES = 8192
_SAMPLE_LINES = 48


@dataclass(frozen=True)
class RowLayout:
    """The integer columns of a row, as (name, NumPy type), in file order."""

    columns: tuple[tuple[str, str], ...]
    label: str | None = None  # rows begin with a name, and count only if it begins like this
    optional: int = 0  # final columns that a whole file may lack


@dataclass(frozen=True)
class _Block:
    rows: Columns
    line_count: int
    bad_lines: tuple[int, ...] = ()  # counted from 1 within the block
    cause: str = ""


@dataclass(frozen=True)
class _Progress:
    """What the lines so far held."""

    layout: RowLayout
    rows: Columns = field(default_factory=dict)
    line_count: int = 0
    skipped: Skipped = field(default_factory=Skipped)


def read_rows(
    file: File, notices: list[Notice], layout: RowLayout, *, follow: bool = False
) -> Columns:
    """A read-only array per column, in file order. Absent optional columns are left out.

    Bad lines and an empty file give a notice; a file of only bad lines raises ProfileError.
    With `follow`, only bytes added since the last call are read, and an unfinished last line
    waits for the next call.
    """
    advance = partial(_advance, layout, file.size)
    progress, unfinished = fold_lines(file, _Progress(layout), advance, key=layout, follow=follow)
    rows = dict(progress.rows)
    found = [progress.skipped.notice(file)] if progress.skipped.count else []
    if unfinished.strip(b" \t\x1a") and not follow:
        rows, ending = _with_last_line(layout, progress, unfinished)
        found += ending_notices(file, progress.line_count + len(unfinished.splitlines()), ending)
    if not row_count(rows) and found:
        raise ProfileError(f"{found[0]} No row is left.")
    if not row_count(rows) and not follow:
        cause = "holds no rows" if file.size else "the file is empty"
        found.append(Notice("ignored", f"{file.label}: {cause}."))
    notices += found
    return rows


def _advance(
    wanted: RowLayout, file_bytes: int, progress: _Progress, blocks: Iterator[bytes]
) -> _Progress:
    first = next(blocks, b"")
    count, line_count, skipped = row_count(progress.rows), progress.line_count, progress.skipped
    layout = progress.layout if count else _fitted(wanted, first)
    rows = progress.rows if count else {name: np.empty(0, kind) for name, kind in layout.columns}
    for block in _parsed(chain([first], blocks), layout, starts_file=not count) if first else ():
        end = count + row_count(block.rows)
        if count == 0:
            rows = block.rows
        elif end > count:
            if end > row_count(rows):
                # Room for the whole file at once: pages that stay untouched cost nothing.
                expected = 0 if progress.line_count else (file_bytes // len(first) + 1) * line_count
                rows = _with_room(rows, count, max(end + end // 2, min(expected, file_bytes // 8)))
            for name, values in block.rows.items():
                rows[name][count:end] = values
        if block.bad_lines:
            lines = [line_count + line for line in block.bad_lines[:10]]
            skipped = skipped.plus(len(block.bad_lines), lines, block.cause)
        count, line_count = end, line_count + block.line_count
    rows = select(rows, slice(count))
    for values in rows.values():
        values.flags.writeable = False  # every viewer of a growing file gets these same arrays
    return _Progress(layout, rows, line_count, skipped)


def _with_room(rows: Columns, count: int, room: int) -> Columns:
    larger = {name: np.empty(room, values.dtype) for name, values in rows.items()}
    for name, values in rows.items():
        larger[name][:count] = values[:count]
    return larger


def _parsed(blocks: Iterator[bytes], layout: RowLayout, *, starts_file: bool) -> Iterator[_Block]:
    """In order, with only a few blocks in memory. A file of one block starts no thread."""
    for block in blocks:
        yield (parsed := _parse_block(block, layout, starts_file))
        if row_count(parsed.rows) or parsed.bad_lines:
            break
    if (second := next(blocks, None)) is None:
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[_Block]] = deque()
        for block in chain([second], blocks):
            pending.append(pool.submit(_parse_block, block, layout))
            if len(pending) > 2 * _THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _with_last_line(wanted: RowLayout, progress: _Progress, line: bytes) -> tuple[Columns, Ending]:
    layout = progress.layout if row_count(progress.rows) else _fitted(wanted, line)
    block = _parse_block(line, layout)
    ending = Ending.CUT if block.bad_lines else Ending.WHOLE
    if row_count(block.rows) and line[-1:].isdigit():
        name = layout.columns[-1][0]
        above = progress.rows[name][-ROWS_COMPARED:].tolist() if name in progress.rows else []
        ending = judge_last_number(str(block.rows[name][-1]), list(map(str, above)))
    if ending is Ending.CUT:
        return progress.rows, ending
    return stack([progress.rows, block.rows]) if row_count(progress.rows) else block.rows, ending


def _as_text(block: bytes) -> str:
    """Bytes that are no UTF-8 spoil only the row that holds them."""
    return with_line_feeds(block.decode(errors="replace"))


def _fitted(layout: RowLayout, block: bytes) -> RowLayout:
    """The layout without the optional columns that most of these lines lack."""
    most = len(layout.columns)
    if not layout.optional or _fills(block, most):
        return layout
    lines = _as_text(block[:_SAMPLE_BYTES]).split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    counts = Counter(len(re.findall(r"(?<![\w.])\d+(?:[.,]00?\b(?!,))?", line)) for line in lines)
    width = max(range(most, most - layout.optional - 1, -1), key=lambda width: counts[width])
    return RowLayout(layout.columns[:width], layout.label)


def _fills(block: bytes, width: int) -> bool:
    return bool(re.match(rb"(?:\d+(?: \d+){%d}\n){%d}" % (width - 1, _SAMPLE_LINES), block))


def _parse_block(block: bytes, layout: RowLayout, starts_file: bool = False) -> _Block:
    try:
        clean = _parse_clean(block, layout)
    except pa.ArrowInvalid:
        clean = None
    return clean or _parse_messy(block, layout, starts_file)


def _parse_clean(block: bytes, layout: RowLayout) -> _Block | None:
    names = [*(["label"] if layout.label else []), *(name for name, _ in layout.columns)]
    table = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
        _SPACED,
        _as_integers(layout),
    )
    line_count = table.num_rows
    label = (layout.label or "").encode()
    if label and block.startswith(label) + block.count(b"\n" + label) != line_count:
        if not pc.all(pc.match_substring_regex(table["label"], f"^{_LABEL}$")).as_py():
            return None
        table = table.filter(pc.starts_with(table["label"], layout.label, ignore_case=True))
    if table.num_rows == 0:
        return _Block({name: np.empty(0, kind) for name, kind in layout.columns}, line_count)
    (batch,) = table.combine_chunks().to_batches()
    return _Block({name: batch[name].to_numpy() for name, _ in layout.columns}, line_count)


@cache
def _as_integers(layout: RowLayout) -> Any:
    types = {name: pa.type_for_alias(kind) for name, kind in layout.columns}
    return csv.ConvertOptions(column_types={"label": pa.binary(), **types}, null_values=[])


def _parse_messy(block: bytes, layout: RowLayout, starts_file: bool) -> _Block:
    text = _as_text(block).removesuffix("\n")
    lines = pc.split_pattern(pa.array([text]), "\n").flatten()
    trimmed = pc.replace_substring_regex(lines, rf"^{_GAP}+|(?:{_GAP}|,)+$", "")
    fields = pc.extract_regex(trimmed, _pattern(layout, f"{_GAP}+"))
    if fields.null_count and "," in text:
        fields = pc.coalesce(fields, pc.extract_regex(trimmed, _pattern(layout, '"?, ?"?')))

    good = _flags(fields.is_valid())
    for name, kind in layout.columns:
        size = np.abs(pc.cast(pc.struct_field(fields, name), pa.float64()).to_numpy(False))
        good &= size < np.iinfo(kind).max
    bad = ~good & _flags(pc.not_equal(trimmed, ""))
    if starts_file:
        above = int(good.argmax()) if good.any() else len(good)
        bad[:above] &= _resemble_rows(trimmed[:above], layout)

    if layout.label:
        labels = pc.struct_field(fields, "label")
        good &= _flags(pc.starts_with(labels, layout.label, ignore_case=True).fill_null(False))
    kept = fields.filter(good)
    rows = {name: pc.cast(kept.field(name), kind).to_numpy() for name, kind in layout.columns}
    if not bad.any():
        return _Block(rows, len(lines))
    cause = rounded_cause(" ".join(lines.filter(bad)[:20].to_pylist()))
    expected = f"{'a name and ' if layout.label else ''}{len(layout.columns)} whole numbers"
    bad_lines = tuple((np.flatnonzero(bad) + 1).tolist())
    return _Block(rows, len(lines), bad_lines, cause or f"expected {expected}")


def _resemble_rows(lines: Any, layout: RowLayout) -> NDArray[np.bool_]:
    """Above the first row, a line that neither begins nor ends like one is a title or a header."""
    begins = layout.label or r"\d+(?:\s|;|,|$)"
    pattern = rf"^{begins}|\d(?:{_GAP}|,)+-?\d+$"
    return _flags(pc.match_substring_regex(lines, pattern, ignore_case=True))


def _pattern(layout: RowLayout, gap: str) -> str:
    label = [f"(?P<label>{_LABEL})"] if layout.label else []
    return f"^{gap.join(label + [_INTEGER.format(name) for name, _ in layout.columns])}$"


def _flags(array: Any) -> NDArray[np.bool_]:
    return np.array(array.to_numpy(zero_copy_only=False), dtype=bool)
