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
from ..tree import File
from .lines import (
    ENCODING_CAUSE,
    UNDECODED,
    Skipped,
    line_too_long,
    read_text,
    rounded_cause,
    unfinished_notice,
)

# Header names, or for each name in the result the spellings that it may have in the header.
Names = Sequence[str] | Mapping[str, str | Sequence[str]]

_TITLE_LINES = 20
_UNKNOWN = ["", "-", "--", "n/a", "na", "#n/a", "nan", "none", "null"]
_NUMBER = r"^[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?$"
_LARGEST_NUMBER = 1e30
_STAMP = r"^(?P<whole>\d{1,16})(?:\.(?P<decimals>\d*))?$"
_LARGEST_STAMP = 9 * 10**15
# With fewer decimals than this, a number such as 1.6E+18 has lost digits that matter.
_SHORTENED = r"^[-+]?\d(\.\d{0,9})?[eE]\+?(0?9|[1-9]\d)$"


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


def read_table(file: File, notices: list[Notice], **wanted: Any) -> pd.DataFrame:
    """The result of `read_columns` as a table, indexed by line number."""
    columns, lines = read_columns(file, notices, **wanted)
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
    """The wanted columns that the file has, in file order, and their rows' line numbers.

    `numbers` are floats. `stamps` are exact Int64 thousandths, so µs become ns. `texts` are
    trimmed strings. Blanks, "N/A" and "-" are missing values. A damaged row is skipped with a
    notice. Raises ProfileError without a header that has all `required` columns, or if only
    damaged rows follow it.
    """
    text = read_text(file)
    if not text or text.isspace():
        raise ProfileError(f"{file.label}: the file is empty.")
    if len(text) > MAX_LINE_BYTES and max(map(len, io.StringIO(text))) > MAX_LINE_BYTES:
        raise line_too_long(file)
    as_floats, as_stamps = _spellings(numbers), _spellings(stamps)
    spellings = as_floats | as_stamps | _spellings(texts)
    header = _find_header(file, text, spellings, required)
    body = "".join(text.split("\n", header.line)[header.line :])
    grid = _split(file, body, header)

    faults = _of_wrong_width(grid, header)
    columns = {}
    for name, cells in grid.cells.items():
        if name in as_floats or name in as_stamps:
            convert = _as_numbers if name in as_floats else as_thousandths
            columns[name], spoilt = convert(cells, decimal_comma=header.separator != ",")
            if spoilt.any():
                cell = cells[int(spoilt.argmax())].as_py().strip()
                no_number = f"{spellings[name][0]} is {cell[:30]!r}, not a number"
                faults.append((spoilt, rounded_cause(cell) or no_number))
        else:
            columns[name] = pd.array(_known(cells), dtype="str")
            if pc.any(pc.match_substring(cells, UNDECODED)).as_py():
                notices.append(Notice("damaged", f"{file.label}: {ENCODING_CAUSE}."))

    damaged = np.any([rows for rows, _ in faults], axis=0)
    keep = ~damaged & np.any([pd.notna(values) for values in columns.values()], axis=0)
    if damaged.any():
        cause = next(cause for rows, cause in faults if rows[damaged.argmax()])
        lines = grid.lines[damaged].tolist()
        notice = Skipped().plus(len(lines), lines, cause).notice(file)
        if not keep.any():
            raise ProfileError(f"{notice} No row is left.")
        notices.append(notice)
    if body and not body.endswith("\n") and not damaged[-1]:
        numeric = [at for name, at in header.positions.items() if name in as_floats | as_stamps]
        if grid.widths[-1] - 1 <= max(numeric, default=-1):
            notices.append(unfinished_notice(file, int(grid.lines[-1])))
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
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))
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
            cause = f": {ENCODING_CAUSE}" if UNDECODED in line else ""
            problem = f"the header at line {number} lacks {lacking}{cause}"
    names = ", ".join(spellings[name][0] for name in required or list(spellings)[:3])
    raise ProfileError(f"{file.label}: {problem or f'found no header with the columns {names}'}.")


def _name_key(name: str) -> str:
    """Names match whatever their letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.lower().replace("µ", "u").replace("μ", "u"))


def _split(file: File, body: str, header: _Header) -> _Grid:
    """A row for each line. msprof's rows have a pair of cells for each collective of their step.

    Arrow takes only lines as wide as the header, so any others are made so and it is asked again.
    """
    if '"' in body:  # a stray quote would swallow the lines below it
        body = "\n".join("?" if line.count('"') % 2 else line for line in body.split("\n"))
    body = body.removesuffix("\n") + "\n"
    table, misfits = _parse(body, header)
    widths = np.full(table.num_rows + len(misfits), header.width)
    if len(widths) != body.count("\n"):
        raise ProfileError(f"{file.label}: a quote opens a cell and is not closed on its line.")
    if misfits:
        lines = body.split("\n")
        for row in misfits:
            lines[row.number - 1], widths[row.number - 1] = _to_width(row, header)
        table, _ = _parse("\n".join(lines), header)
    cells = {name: table[str(at)].combine_chunks() for name, at in header.positions.items()}
    return _Grid(cells, np.arange(len(widths)) + header.line + 1, widths)


def _parse(body: str, header: _Header) -> tuple[Any, list[Any]]:
    """The wanted columns as text, named by position, and the rows of another width."""
    misfits = []

    def set_aside(row: Any) -> str:
        misfits.append(row)
        return "skip"

    wanted = {str(position): pa.string() for position in header.positions.values()}
    table = arrow_csv.read_csv(
        pa.BufferReader(body.encode()),
        arrow_csv.ReadOptions(
            column_names=[str(position) for position in range(header.width)],
            use_threads=False,
            block_size=4 * MAX_LINE_BYTES,
        ),
        arrow_csv.ParseOptions(
            delimiter=header.separator, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        arrow_csv.ConvertOptions(
            include_columns=list(wanted),
            column_types=wanted,
            null_values=["", "-", "N/A"],
            strings_can_be_null=True,
        ),
    )
    return table, misfits


def _to_width(row: Any, header: _Header) -> tuple[str, int]:
    """A line of the header's width, and the cells that it had. Empty surplus ones do not count."""
    surplus = row.actual_columns - header.width
    if not row.text.strip(f" \t{header.separator}"):
        return "", header.width
    if surplus < 0:
        return row.text + header.separator * -surplus, row.actual_columns
    if row.text.endswith(header.separator * surplus):
        return row.text[:-surplus], header.width
    return "", row.actual_columns


def _of_wrong_width(grid: _Grid, header: _Header) -> list[tuple[Flags, str]]:
    """Short rows are usual where only unwanted columns, or those of most rows, are missing."""
    usual = int(np.bincount(grid.widths).argmax())
    needed = min(max(header.positions.values()) + 1, usual)
    return [
        (grid.widths < needed, "it has too few cells, or a stray quote"),
        (grid.widths > header.width, "it has more cells than the header"),
    ]


def _known(cells: Any) -> Any:
    """Trimmed, with every spelling of "no value" as null."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(_UNKNOWN)), None, cells)


def _as_numbers(cells: Any, *, decimal_comma: bool) -> tuple[Any, Flags]:
    """Floats, NaN where unknown, and which cells held something that is no usable number."""
    if _are_digits(cells) or _are_digits(pc.replace_substring(cells, ".", "", max_replacements=1)):
        # The patterns below take far longer, and most files need none.
        plain = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
        if not (plain >= _LARGEST_NUMBER).any():
            return plain, np.zeros(len(cells), dtype=bool)
    cells = _with_points(_known(cells), decimal_comma)
    usable = pc.and_not(
        pc.match_substring_regex(cells, _NUMBER), pc.match_substring_regex(cells, _SHORTENED)
    )
    values = pc.cast(pc.if_else(usable, cells, None), pa.float64())
    return values.to_numpy(zero_copy_only=False), _spoilt(cells, values)


def _are_digits(cells: Any) -> bool:
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py())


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
