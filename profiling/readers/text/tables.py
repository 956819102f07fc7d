"""CSV files with a header."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...model import Flags, Ints
from ..tree import File
from .cells import as_numbers, as_thousandths, known
from .damage import Ending, Skipped, ending_notices, judge_last_number, rounded_cause
from .decoding import read_text
from .grids import Grid, Header, find_header, split_rows

# Header names, or for each name in the result the spellings that it may have in the header.
Columns = Sequence[str] | Mapping[str, str | Sequence[str]]

_ROWS_COMPARED = 1000


def read_table(
    file: File,
    notices: list[str],
    *,
    numbers: Columns = (),
    stamps: Columns = (),
    texts: Columns = (),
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
    notices: list[str],
    *,
    numbers: Columns = (),
    stamps: Columns = (),
    texts: Columns = (),
    required: Collection[str] = (),
) -> tuple[dict[str, Any], Ints]:
    """As `read_table`, as arrays and their line numbers: quicker where every rank has a file."""
    text = read_text(file)
    if not text or text.isspace():
        raise ProfileError(f"{file.label}: the file is empty.")
    as_floats, as_stamps = _spellings(numbers), _spellings(stamps)
    spellings = as_floats | as_stamps | _spellings(texts)
    header = find_header(text, spellings, required)
    if header is None:
        partial = find_header(text, spellings, ())
        if partial and (lacking := [name for name in required if name not in partial.positions]):
            names = ", ".join(spellings[name][0] for name in lacking)
            raise ProfileError(f"{file.label}: the header at line {partial.line} lacks {names}.")
        names = ", ".join(spellings[name][0] for name in required or list(spellings)[:3])
        raise ProfileError(f"{file.label}: found no header with the columns {names}.")
    grid = split_rows("".join(text.split("\n", header.line)[header.line :]), header)

    damage = _Damage(file, grid)
    if len(grid.lines) and not text.endswith("\n"):
        damage.check_ending(header, as_floats.keys() | as_stamps.keys())
    damage.check_widths(header)
    columns = {}
    for name, cells in grid.cells.items():
        if name in as_floats or name in as_stamps:
            convert = as_numbers if name in as_floats else as_thousandths
            columns[name], spoilt = convert(cells, decimal_comma=header.separator != ",")
            damage.check_cells(name, spellings[name][0], spoilt)
        else:
            columns[name] = pd.array(known(cells), dtype="str")

    keep = ~damage.rows & np.any([pd.notna(values) for values in columns.values()], axis=0)
    if damage.rows.any() and not keep.any():
        raise ProfileError(f"{damage.notices()[0]} No row is left.")
    notices += damage.notices()
    if keep.all():
        return columns, grid.lines
    return {name: values[keep] for name, values in columns.items()}, grid.lines[keep]


def _spellings(columns: Columns) -> dict[str, tuple[str, ...]]:
    if not isinstance(columns, Mapping):
        return {name: (name,) for name in columns}
    return {
        name: (names,) if isinstance(names, str) else tuple(names)
        for name, names in columns.items()
    }


class _Damage:
    """The rows of a grid that cannot be trusted, and why."""

    def __init__(self, file: File, grid: Grid) -> None:
        self.rows = np.zeros(len(grid.lines), dtype=bool)
        self._file, self._grid = file, grid
        self._skipped = Skipped()
        self._ending = Ending.WHOLE

    def notices(self) -> list[str]:
        found = [self._skipped.notice(self._file)] if self._skipped.count else []
        last_line = int(self._grid.lines[-1]) if len(self.rows) else 0
        return found + ending_notices(self._file, last_line, self._ending)

    def check_ending(self, header: Header, numeric: Collection[str]) -> None:
        """The last line has no line end: it was cut, or its writer adds none."""
        widths = self._grid.widths
        final = [name for name, at in header.positions.items() if at == widths[-1] - 1]
        if widths[-1] < header.width and widths[-1] not in widths[:-1]:
            self._ending = Ending.CUT
        elif final and final[0] in numeric:
            cells = known(self._grid.cells[final[0]][-_ROWS_COMPARED:]).to_pylist()
            earlier = [cell for cell in cells[:-1] if cell is not None]
            if cells[-1] is not None:
                self._ending = judge_last_number(cells[-1], earlier)
            elif not self._grid.cells[final[0]][-1].as_py() and len(earlier) == len(cells) - 1:
                self._ending = Ending.DOUBTFUL
        self.rows[-1] = self._ending is Ending.CUT

    def check_widths(self, header: Header) -> None:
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
