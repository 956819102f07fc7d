"""Cells of text as numbers."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...model import Flags, Floats

_UNKNOWN = pa.array(["", "-", "--", "n/a", "na", "#n/a", "nan", "none", "null"])
_NUMBER = r"^[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?$"
_STAMP = r"^(?P<whole>\d{1,16})(?:\.(?P<decimals>\d*))?$"
_LARGEST_STAMP = 9 * 10**15
# With fewer decimals than this, a number such as 1.6E+18 has lost digits that matter.
_SHORTENED = r"^[-+]?\d(\.\d{0,9})?[eE]\+?(0?9|[1-9]\d)$"


def known(cells: Any) -> Any:
    """Trimmed, with every spelling of "no value" as null."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), _UNKNOWN), None, cells)


def as_numbers(cells: Any, *, decimal_comma: bool) -> tuple[Any, Flags]:
    """Floats, NaN where unknown, and which cells held something that is no usable number."""
    if (values := _plain_numbers(cells)) is not None:
        return values, np.zeros(len(cells), dtype=bool)
    cells = _with_points(known(cells), decimal_comma)
    usable = pc.and_not(
        pc.match_substring_regex(cells, _NUMBER), pc.match_substring_regex(cells, _SHORTENED)
    )
    values = pc.cast(pc.if_else(usable, cells, None), pa.float64())
    return values.to_numpy(zero_copy_only=False), _spoilt(cells, values)


def _plain_numbers(cells: Any) -> Floats | None:
    """The quick way, for a column of nothing but short whole numbers."""
    if not pc.all(pc.ascii_is_decimal(cells), skip_nulls=False).as_py():
        return None
    values: Floats = pc.cast(cells, pa.float64()).to_numpy()
    return values if values.max(initial=0) < 1e30 else None


def as_thousandths(cells: Any, *, decimal_comma: bool) -> tuple[Any, Flags]:
    """Like `as_numbers`, but exact: 1700000000000000.123 is the Int64 1700000000000000123."""
    cells = _with_points(known(cells), decimal_comma)
    parts = pc.extract_regex(cells, _STAMP)
    whole = pc.cast(pc.struct_field(parts, "whole"), pa.int64())
    whole = pc.if_else(pc.less(whole, _LARGEST_STAMP), whole, None)
    decimals = pc.utf8_slice_codeunits(pc.struct_field(parts, "decimals"), 0, 3)
    values = pc.add(pc.multiply(whole, 1000), pc.cast(pc.utf8_rpad(decimals, 3, "0"), pa.int64()))
    unknown = values.is_null().to_numpy(zero_copy_only=False)
    integers = values.fill_null(0).to_numpy().copy()
    return pd.arrays.IntegerArray(integers, unknown), _spoilt(cells, values)


def _with_points(cells: Any, decimal_comma: bool) -> Any:
    if not decimal_comma or not pc.any(pc.match_substring(cells, ",")).as_py():
        return cells
    # Where commas are decimal, a point may group thousands: make such a cell unreadable.
    return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")


def _spoilt(cells: Any, values: Any) -> Flags:
    spoilt: Flags = pc.and_(cells.is_valid(), values.is_null()).to_numpy(zero_copy_only=False)
    return spoilt
