"""CSV text as a grid of text cells: finds the header and the separator, and splits the rows."""

import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ...model import Ints

_SEPARATORS = (",", ";", "\t", " ")
_TITLE_LINES = 20


def name_key(name: str) -> str:
    """Names match whatever their letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.lower().replace("µ", "u").replace("μ", "u"))


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    width: int
    positions: dict[str, int]  # of the wanted columns; of repeated ones, the first


@dataclass(frozen=True)
class Grid:
    cells: dict[str, Any]  # an Arrow array of text per wanted column; null where a row is short
    lines: Ints
    widths: Ints  # cells in each row; beyond the header's width, empty ones do not count


def find_header(
    text: str, spellings: Mapping[str, tuple[str, ...]], required: Collection[str]
) -> Header | None:
    """The first line that names every required column, and at least one wanted one."""
    keys = {name: [name_key(one) for one in names] for name, names in spellings.items()}
    lines = text.lstrip("\n").split("\n", _TITLE_LINES)[:_TITLE_LINES]
    first_line = len(text) - len(text.lstrip("\n")) + 1
    for number, line in enumerate(lines, start=first_line):
        separators = [separator for separator in _SEPARATORS[:-1] if separator in line] or [
            " ",
            ",",
        ]
        header = max(
            (_as_header(line, number, separator, keys) for separator in separators),
            key=lambda header: len(header.positions),
        )
        if header.positions and all(name in header.positions for name in required):
            return header
    return None


def _as_header(line: str, number: int, separator: str, keys: dict[str, list[str]]) -> Header:
    cells = _split_line(line, separator)
    found = {name_key(cell): position for position, cell in reversed(list(enumerate(cells)))}
    positions = {
        name: next(found[key] for key in candidates if key in found)
        for name, candidates in keys.items()
        if any(key in found for key in candidates)
    }
    return Header(number, separator, len(cells), positions)


def split_rows(body: str, header: Header) -> Grid:
    """The rows below the header."""
    return _split_regular(body, header) or _split_ragged(body, header)


def _split_regular(body: str, header: Header) -> Grid | None:
    names = [str(position) for position in range(header.width)]
    wanted = sorted({names[position] for position in header.positions.values()})
    try:
        table = csv.read_csv(
            pa.BufferReader(body.encode()),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(delimiter=header.separator),
            csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != body.rstrip("\n").count("\n") + 1:
        return None  # blank lines, or a stray quote that swallowed some
    cells = {name: table[names[at]].combine_chunks() for name, at in header.positions.items()}
    lines = np.arange(table.num_rows) + header.line + 1
    return Grid(cells, lines, np.full(table.num_rows, header.width))


def _split_ragged(body: str, header: Header) -> Grid:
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
    return Grid(
        {name: pa.array(values, pa.string()) for name, values in columns.items()},
        np.array(lines, dtype=np.int64),
        np.array(widths, dtype=np.int64),
    )


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    if '"' not in line:
        return line.split(separator)
    # The csv module would refuse a long cell, and its limit is one for the whole process.
    pieces = line.split('"')
    pieces[::2] = [outside.replace(separator, "\n") or '"' for outside in pieces[::2]]
    return [cell.strip('"') for cell in "".join(pieces).split("\n")]
