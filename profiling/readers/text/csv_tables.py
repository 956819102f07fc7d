"""CSV files with a header."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ...errors import ProfileError
from ...limits import MAX_LINE_BYTES
from ...model import Flags, Ints
from ...notices import Notice
from ..arrays import Columns, row_count
from ..tree import File
from .lines import (
    ENCODING_CAUSE,
    ROWS_COMPARED,
    Ending,
    Skipped,
    ending_notices,
    judge_last_number,
    line_too_long,
    read_text,
    rounded_cause,
)

# Header names, or for each name in the result the spellings that it may have in the header.
Names = Sequence[str] | Mapping[str, str | Sequence[str]]

_TITLE_LINES = 20
_UNDECODED = "\ufffd"
_UNKNOWN = ["", "-", "--", "n/a", "na", "#n/a", "nan", "none", "null"]
_NUMBER = r"^[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?$"
_LARGEST_NUMBER = 1e30
_STAMP = r"^(?P<whole>\d{1,16})(?:\.(?P<decimals>\d*))?$"
_LARGEST_STAMP = 9 * 10**15
# With fewer decimals than this, a number such as 1.6E+18 has lost digits that matter.
_SHORTENED = r"^[-+]?\d(\.\d{0,9})?[eE]\+?(0?9|[1-9]\d)$"

# One cell of a pipeline file holds every sampled level of a queue.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    width: int
    positions: dict[str, int]  # of the wanted columns; of repeated ones, the first


@dataclass(frozen=True)
class _Grid:
    cells: dict[str, Any]  # an Arrow array of text per wanted column; null where a row is short
    lines: Ints
    widths: Ints  # cells in each row; beyond the header's width, empty ones do not count


def read_table(
    file: File,
    notices: list[Notice],
    *,
    numbers: Names = (),
    stamps: Names = (),
    texts: Names = (),
    required: Collection[str] = (),
) -> pd.DataFrame:
    """The wanted columns that the file has, in file order, indexed by line number.

    `numbers` are floats. `stamps` are exact Int64 thousandths, so µs become ns. `texts` are
    trimmed strings. Blanks, "N/A" and "-" are missing values. A damaged row is skipped with a
    notice. Raises ProfileError without a header that has all `required` columns, or if only
    damaged rows follow it.
    """
    columns, lines = read_columns(
        file, notices, numbers=numbers, stamps=stamps, texts=texts, required=required
    )
    return pd.DataFrame(columns, index=pd.Index(lines, name="line"), copy=False)


def read_columns(
    file: File,
    notices: list[Notice],
    *,
    numbers: Names = (),
    stamps: Names = (),
    texts: Names = (),
    required: Collection[str] = (),
) -> tuple[dict[str, Any], Ints]:
    """As `read_table`, as arrays and their line numbers: quicker where every rank has a file."""
    text = read_text(file)
    if not text or text.isspace():
        raise ProfileError(f"{file.label}: the file is empty.")
    if len(text) > MAX_LINE_BYTES and max(map(len, io.StringIO(text))) > MAX_LINE_BYTES:
        raise line_too_long(file)
    as_floats, as_stamps = _spellings(numbers), _spellings(stamps)
    spellings = as_floats | as_stamps | _spellings(texts)
    header = _find_header(file, text, spellings, required)
    body = "".join(text.split("\n", header.line)[header.line :])
    if as_floats.keys() >= header.positions.keys() and (plain := _plain_numbers(body, header)):
        return plain, np.arange(row_count(plain)) + header.line + 1
    grid = _split_regular(body, header) or _split_ragged(body, header)

    damage = _Damage(file, grid)
    if len(grid.lines) and not text.endswith("\n"):
        damage.check_ending(header, as_floats.keys() | as_stamps.keys(), text[-1])
    damage.check_widths(header)
    columns = {}
    for name, cells in grid.cells.items():
        if name in as_floats or name in as_stamps:
            convert = _as_numbers if name in as_floats else as_thousandths
            columns[name], spoilt = convert(cells, decimal_comma=header.separator != ",")
            damage.check_cells(name, spellings[name][0], spoilt)
        else:
            columns[name] = pd.array(_known(cells), dtype="str")
            if pc.any(pc.match_substring(cells, _UNDECODED)).as_py():
                notices.append(Notice("damaged", f"{file.label}: {ENCODING_CAUSE}."))

    keep = ~damage.rows & np.any([pd.notna(values) for values in columns.values()], axis=0)
    if damage.rows.any() and not keep.any():
        raise ProfileError(f"{damage.notices()[0]} No row is left.")
    notices += damage.notices()
    if keep.all():
        return columns, grid.lines
    return {name: values[keep] for name, values in columns.items()}, grid.lines[keep]


def _spellings(columns: Names) -> dict[str, tuple[str, ...]]:
    if not isinstance(columns, Mapping):
        return {name: (name,) for name in columns}
    return {
        name: (names,) if isinstance(names, str) else tuple(names)
        for name, names in columns.items()
    }


def _find_header(
    file: File, text: str, spellings: Mapping[str, tuple[str, ...]], required: Collection[str]
) -> _Header:
    """The first line that names every required column, and at least one wanted one."""
    keys = {name: [_name_key(one) for one in names] for name, names in spellings.items()}
    lines = text.lstrip("\n").split("\n", _TITLE_LINES)[:_TITLE_LINES]
    problem = None
    for number, line in enumerate(lines, start=len(text) - len(text.lstrip("\n")) + 1):
        separator = max(",;\t", key=line.count)
        separator = separator if separator in line else " "
        cells = _split_line(line, separator)
        found = {_name_key(cell): position for position, cell in reversed(list(enumerate(cells)))}
        positions = {
            name: next(found[key] for key in candidates if key in found)
            for name, candidates in keys.items()
            if any(key in found for key in candidates)
        }
        lacking = ", ".join(spellings[name][0] for name in required if name not in positions)
        if positions and not lacking:
            return _Header(number, separator, len(cells), positions)
        if positions and problem is None:
            cause = f": {ENCODING_CAUSE}" if _UNDECODED in line else ""
            problem = f"the header at line {number} lacks {lacking}{cause}"
    names = ", ".join(spellings[name][0] for name in required or list(spellings)[:3])
    raise ProfileError(f"{file.label}: {problem or f'found no header with the columns {names}'}.")


def _name_key(name: str) -> str:
    """Names match whatever their letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.lower().replace("µ", "u").replace("μ", "u"))


def _plain_numbers(body: str, header: _Header) -> Columns | None:
    """The quick way, for rows of nothing but digits, signs and points."""
    data = body.encode()
    if not data.endswith(b"\n") or data.translate(
        None, f"0123456789.-\n{header.separator}".encode()
    ):
        return None
    cells = _read_regular(data, header, pa.float64())
    columns = {name: own.to_numpy(zero_copy_only=False) for name, own in (cells or {}).items()}
    largest = np.fmax.reduce(np.abs(list(columns.values()))) if columns else np.nan
    return columns if np.all(largest < _LARGEST_NUMBER) else None  # nor is any row blank


def _split_regular(body: str, header: _Header) -> _Grid | None:
    if (cells := _read_regular(body.encode(), header, pa.string())) is None:
        return None
    lines = np.arange(row_count(cells)) + header.line + 1
    return _Grid(cells, lines, np.full(len(lines), header.width))


def _read_regular(data: bytes, header: _Header, kind: Any) -> dict[str, Any] | None:
    """None unless every line is as wide as the header, which is all that Arrow reads."""
    names = [str(position) for position in range(header.width)]
    wanted = dict.fromkeys((names[position] for position in header.positions.values()), kind)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=header.separator),
            arrow_csv.ConvertOptions(
                include_columns=list(wanted),
                column_types=wanted,
                null_values=["", "-", "N/A"],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != data.rstrip(b"\n").count(b"\n") + 1:
        return None  # blank lines, or a stray quote that swallowed some
    (batch,) = table.combine_chunks().to_batches()
    return {name: batch[names[at]] for name, at in header.positions.items()}


def _split_ragged(body: str, header: _Header) -> _Grid:
    """msprof's rows have a pair of cells for each collective of their own step."""
    columns: dict[str, list[str | None]] = {name: [] for name in header.positions}
    lines, widths = [], []
    for number, line in enumerate(io.StringIO(body), start=header.line + 1):
        cells = _split_line(line.rstrip("\n"), header.separator)
        while len(cells) > header.width and not cells[-1].strip():
            cells.pop()
        if line.strip():
            for name, position in header.positions.items():
                columns[name].append(cells[position] if position < len(cells) else None)
            lines.append(number)
            widths.append(len(cells))
    return _Grid(
        {name: pa.array(values, pa.string()) for name, values in columns.items()},
        np.array(lines, dtype=np.int64),
        np.array(widths, dtype=np.int64),
    )


def _split_line(line: str, separator: str) -> list[str]:
    """Line by line, so that a stray quote spoils one row only."""
    if '"' not in line:
        return line.split(None if separator == " " else separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _known(cells: Any) -> Any:
    """Trimmed, with every spelling of "no value" as null."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(_UNKNOWN)), None, cells)


def _as_numbers(cells: Any, *, decimal_comma: bool) -> tuple[Any, Flags]:
    """Floats, NaN where unknown, and which cells held something that is no usable number."""
    if pc.all(pc.ascii_is_decimal(cells)).as_py():  # spares whole numbers the patterns
        whole = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
        if not (whole >= _LARGEST_NUMBER).any():
            return whole, np.zeros(len(cells), dtype=bool)
    cells = _with_points(_known(cells), decimal_comma)
    usable = pc.and_not(
        pc.match_substring_regex(cells, _NUMBER), pc.match_substring_regex(cells, _SHORTENED)
    )
    values = pc.cast(pc.if_else(usable, cells, None), pa.float64())
    return values.to_numpy(zero_copy_only=False), _spoilt(cells, values)


def as_thousandths(cells: Any, *, decimal_comma: bool) -> tuple[Any, Flags]:
    """Like `_as_numbers`, but exact: 1700000000000000.123 is the Int64 1700000000000000123."""
    cells = _with_points(_known(cells), decimal_comma)
    if pc.any(pc.match_substring(cells, "e", ignore_case=True)).as_py():
        cells = pa.array(map(_written_out, cells.to_pylist()), pa.string())
    parts = pc.extract_regex(cells, _STAMP)
    whole = pc.cast(pc.struct_field(parts, "whole"), pa.int64())
    whole = pc.if_else(pc.less(whole, _LARGEST_STAMP), whole, None)
    decimals = pc.utf8_slice_codeunits(pc.struct_field(parts, "decimals"), 0, 3)
    values = pc.add(pc.multiply(whole, 1000), pc.cast(pc.utf8_rpad(decimals, 3, "0"), pa.int64()))
    unknown = values.is_null().to_numpy(zero_copy_only=False)
    integers = values.fill_null(0).to_numpy().copy()
    return pd.arrays.IntegerArray(integers, unknown), _spoilt(cells, values)


def _written_out(cell: str | None) -> str | None:
    """2.5E+04 as 25000. A stamp whose last whole digits were rounded away stays unreadable."""
    if cell is None or not re.fullmatch(_NUMBER, cell, re.ASCII):
        return cell
    number = Decimal(cell)
    is_rounded = number >= 10**9 and int(number.as_tuple().exponent) > 0
    return cell if is_rounded else f"{number:f}"


def _with_points(cells: Any, decimal_comma: bool) -> Any:
    if not decimal_comma or not pc.any(pc.match_substring(cells, ",")).as_py():
        return cells
    # Where commas are decimal, a point may group thousands: make such a cell unreadable.
    return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")


def _spoilt(cells: Any, values: Any) -> Flags:
    spoilt: Flags = pc.and_(cells.is_valid(), values.is_null()).to_numpy(zero_copy_only=False)
    return spoilt


class _Damage:
    """The rows of a grid that cannot be trusted, and why."""

    def __init__(self, file: File, grid: _Grid) -> None:
        self.rows = np.zeros(len(grid.lines), dtype=bool)
        self._file, self._grid = file, grid
        self._skipped = Skipped()
        self._ending = Ending.WHOLE

    def notices(self) -> list[Notice]:
        found = [self._skipped.notice(self._file)] if self._skipped.count else []
        last_line = int(self._grid.lines[-1]) if len(self.rows) else 0
        return found + ending_notices(self._file, last_line, self._ending)

    def check_ending(self, header: _Header, numeric: Collection[str], last_character: str) -> None:
        """The last line has no line end: it was cut, or its writer adds none."""
        widths = self._grid.widths
        final = [name for name, at in header.positions.items() if at == widths[-1] - 1]
        if widths[-1] < header.width and widths[-1] not in widths[:-1]:
            self._ending = Ending.CUT
        elif final and final[0] in numeric:
            cells = _known(self._grid.cells[final[0]][-ROWS_COMPARED:]).to_pylist()
            earlier = [cell for cell in cells[:-1] if cell is not None]
            if cells[-1] is not None:
                self._ending = judge_last_number(cells[-1], earlier)
            elif last_character == header.separator and len(earlier) == len(cells) - 1:
                self._ending = Ending.DOUBTFUL
        self.rows[-1] = self._ending is Ending.CUT

    def check_widths(self, header: _Header) -> None:
        """Short rows are usual where only unwanted columns, or those of most rows, are missing."""
        widths = self._grid.widths
        if len(widths) == 0:
            return
        usual = int(np.bincount(widths).argmax())
        needed = min(max(header.positions.values()) + 1, usual)
        self._skip(widths < needed, "it has too few cells")
        self._skip(widths > header.width, "it has more cells than the header")

    def check_cells(self, name: str, spelling: str, spoilt: Flags) -> None:
        if (spoilt := spoilt & ~self.rows).any():
            cell = self._grid.cells[name][int(spoilt.argmax())].as_py().strip()
            self._skip(spoilt, rounded_cause(cell) or f"{spelling} is {cell[:30]!r}, not a number")

    def _skip(self, rows: Flags, cause: str) -> None:
        if (rows := rows & ~self.rows).any():
            lines = self._grid.lines[rows]
            self._skipped = self._skipped.plus(len(lines), lines[:10].tolist(), cause)
            self.rows |= rows
