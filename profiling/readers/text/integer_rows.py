"""Files of headerless, space-separated rows of integers, read in blocks."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ...errors import ProfileError
from ...notices import Notice
from ..arrays import Columns, row_count, select
from ..tree import File
from .lines import Skipped, fold_lines, rounded_cause, unfinished_notice

_THREADS = min(4, os.cpu_count() or 1)
_BLOCKS_IN_MEMORY = 8
_SHORT_ROW_BYTES = 20
_LINES_THAT_SET_THE_WIDTH = 48
_SPACED = csv.ParseOptions(delimiter=" ", quote_char=False, ignore_empty_lines=False)
_LABEL = r"[A-Za-z_][\w./:()\[\]-]*"
_CELL = re.compile(r'[^\s;"\ufeff\x1a]+')
_INTEGER = re.compile(r"(-?[0-9]{1,19})(?:[.,]00?)?")  # a spreadsheet may add decimals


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
    bad_lines: dict[int, str] = field(default_factory=dict)  # by number within the block
    title_count: int = 0  # how many of the first bad lines are titles, if no row came before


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
    found = []
    if unfinished.strip(b" \t\x1a") and not follow:
        before, progress = progress, advance(progress, iter([unfinished]))
        if unfinished[-1:].isdigit() and progress.skipped == before.skipped:
            found.append(unfinished_notice(file, progress.line_count))
        elif not row_count(progress.rows) and not progress.skipped.count:
            found.append(Notice("cut_off", f"{file.label}: it is cut off before its first row."))
    if progress.skipped.count:
        found.insert(0, progress.skipped.notice(file))
    if not row_count(progress.rows) and found:
        raise ProfileError(f"{found[0]} No row is left.")
    if not row_count(progress.rows) and not follow:
        cause = "holds no rows" if file.size else "the file is empty"
        found.append(Notice("ignored", f"{file.label}: {cause}."))
    notices += found
    return dict(progress.rows)


def _advance(
    wanted: RowLayout, file_bytes: int, progress: _Progress, blocks: Iterator[bytes]
) -> _Progress:
    first = list(islice(blocks, 1))
    count, line_count, skipped = row_count(progress.rows), progress.line_count, progress.skipped
    layout = progress.layout if count else _fitted(wanted, b"".join(first))
    rows = progress.rows if count else _no_rows(layout)
    for block in _parsed(chain(first, blocks), layout):
        bad_lines = list(block.bad_lines)
        if not count and not skipped.count:
            bad_lines = bad_lines[block.title_count :]
        if bad_lines:
            numbers = [line_count + line for line in bad_lines]
            cause = _cause(block.bad_lines[bad_lines[0]], layout)
            skipped = skipped.plus(len(numbers), numbers, cause)
        end = count + row_count(block.rows)
        if count == 0:
            rows = block.rows
        elif end > count:
            if end > row_count(rows):
                # Room for the whole file at once: pages that stay untouched cost nothing.
                whole_file = 0 if progress.line_count else file_bytes // _SHORT_ROW_BYTES
                rows = _with_room(rows, count, max(end + end // 2, whole_file))
            for name, values in block.rows.items():
                rows[name][count:end] = values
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


def _parsed(blocks: Iterator[bytes], layout: RowLayout) -> Iterator[_Block]:
    """In order. A file of one block starts no thread."""
    parse = partial(_parse_block, layout=layout)
    first = list(islice(blocks, _BLOCKS_IN_MEMORY))
    if len(first) < 2:
        yield from map(parse, first)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        parsing = deque(pool.submit(parse, block) for block in first)
        while parsing:
            yield parsing.popleft().result()
            parsing.extend(pool.submit(parse, block) for block in islice(blocks, 1))


def _fitted(layout: RowLayout, block: bytes) -> RowLayout:
    """The layout without the optional columns that most of its first lines lack."""
    if not layout.optional:
        return layout
    lines = block[:8192].splitlines()[:_LINES_THAT_SET_THE_WIDTH]
    counts = Counter(len(_cells(line.decode(errors="replace"))) for line in lines)
    most = len(layout.columns)
    width = max(range(most, most - layout.optional - 1, -1), key=lambda width: counts[width])
    return RowLayout(layout.columns[:width], layout.label)


def _parse_block(block: bytes, layout: RowLayout) -> _Block:
    """A block that is not as MindSpore wrote it is first written again that way."""
    try:
        return _parse_spaced(block, layout)
    except ValueError:
        lines = [line.decode(errors="replace") for line in block.splitlines()]
    tidy_lines: list[str] = []
    bad_lines: dict[int, str] = {}
    title_count = 0
    for number, line in enumerate(lines, start=1):
        if not (cells := _cells(line)):
            continue
        if tidy := _as_spaced(cells, layout):
            tidy_lines.append(tidy)
            continue
        if not tidy_lines and title_count == len(bad_lines) and _is_title(cells, layout):
            title_count += 1
        bad_lines[number] = line
    parsed = _parse_spaced("\n".join(tidy_lines).encode(), layout)
    return replace(parsed, line_count=len(lines), bad_lines=bad_lines, title_count=title_count)


def _parse_spaced(block: bytes, layout: RowLayout) -> _Block:
    """Raises ValueError unless every line is a row, with single spaces."""
    if not block:
        return _Block(_no_rows(layout), 0)
    names = [name for name, _ in layout.columns]
    options = csv.ReadOptions(
        column_names=["label", *names] if layout.label else names,
        use_threads=False,
        block_size=len(block) + 1,
    )
    table = csv.read_csv(pa.BufferReader(block), options, _SPACED, _as_integers(layout))
    line_count = table.num_rows
    label = (layout.label or "").encode()
    if label and block.startswith(label) + block.count(b"\n" + label) != line_count:
        if not pc.all(pc.match_substring_regex(table["label"], f"^{_LABEL}$")).as_py():
            raise ValueError("a row does not begin with a name")
        table = table.filter(pc.starts_with(table["label"], layout.label, ignore_case=True))
    return _Block({name: table[name].to_numpy() for name in names}, line_count)


@cache
def _as_integers(layout: RowLayout) -> Any:
    types = {name: pa.type_for_alias(kind) for name, kind in layout.columns}
    return csv.ConvertOptions(column_types={"label": pa.binary(), **types}, null_values=[])


def _no_rows(layout: RowLayout) -> Columns:
    return {name: np.empty(0, kind) for name, kind in layout.columns}


def _cells(line: str) -> list[str]:
    """Commas part the cells only where nothing else does. Otherwise they are decimal."""
    cells = [cell.strip(",") for cell in _CELL.findall(line) if cell.strip(",")]
    return cells[0].split(",") if len(cells) == 1 else cells


def _as_spaced(cells: list[str], layout: RowLayout) -> str | None:
    """None if these cells are no row."""
    row, numbers = (cells[:1], cells[1:]) if layout.label else ([], cells)
    if len(numbers) != len(layout.columns) or (row and not re.fullmatch(_LABEL, row[0], re.ASCII)):
        return None
    for cell, (_, kind) in zip(numbers, layout.columns, strict=True):
        match = _INTEGER.fullmatch(cell)
        if match is None or abs(int(match[1])) > _largest(kind):
            return None
        row.append(match[1])
    return " ".join(row)


@cache
def _largest(kind: str) -> int:
    return int(np.iinfo(kind).max)


def _is_title(cells: list[str], layout: RowLayout) -> bool:
    """A title or a header neither begins nor ends like a row."""
    if layout.label:
        begins_like_a_row = cells[0].lower().startswith(layout.label.lower())
    else:
        begins_like_a_row = cells[0].isdecimal()
    ends_like_a_row = re.search(r"\d -?\d+$", " ".join(cells)) is not None
    return not begins_like_a_row and not ends_like_a_row


def _cause(bad_line: str, layout: RowLayout) -> str:
    name = "a name and " if layout.label else ""
    return rounded_cause(bad_line) or f"expected {name}{len(layout.columns)} whole numbers"
