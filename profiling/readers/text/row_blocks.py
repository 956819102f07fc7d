"""One block of headerless rows as integer columns: quickly if it is clean, else tolerantly."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from .damage import rounded_cause
from .decoding import as_text

Rows = dict[str, NDArray[Any]]

_GAP = r'[\s;"\x{a0}\x{feff}\x{1a}]'
_INTEGER = r"(?P<{}>-?\d{{1,19}})(?:[.,]00?)?"
_LABEL = r"[A-Za-z_][\w./:()\[\]-]*"
_SAMPLE_BYTES = 8192
_SAMPLE_LINES = 48


@dataclass(frozen=True)
class RowLayout:
    """The integer columns of a row, as (name, NumPy type), in file order."""

    columns: tuple[tuple[str, str], ...]
    label: str | None = None  # rows begin with a name, and count only if it begins like this
    optional: int = 0  # final columns that a whole file may lack


@dataclass(frozen=True)
class Block:
    rows: Rows
    line_count: int
    bad_lines: tuple[int, ...] = ()  # counted from 1 within the block
    cause: str = ""


def fitted(layout: RowLayout, block: bytes) -> RowLayout:
    """The layout without the optional columns that most of these lines lack."""
    most = len(layout.columns)
    lines = as_text(block[:_SAMPLE_BYTES]).split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    counts = Counter(len(re.findall(r"(?<![\w.])\d+(?:[.,]00?\b(?!,))?", line)) for line in lines)
    width = max(range(most, most - layout.optional - 1, -1), key=lambda width: counts[width])
    return RowLayout(layout.columns[:width], layout.label)


def parse_block(block: bytes, layout: RowLayout, *, starts_file: bool = False) -> Block:
    try:
        clean = _parse_clean(block, layout)
    except pa.ArrowInvalid:
        clean = None
    return clean or _parse_messy(block, layout, starts_file)


def _parse_clean(block: bytes, layout: RowLayout) -> Block | None:
    types = {name: pa.type_for_alias(kind) for name, kind in layout.columns}
    if layout.label:
        types = {"label": pa.binary(), **types}
    table = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1),
        csv.ParseOptions(delimiter=" ", quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=types, null_values=[]),
    )
    line_count = table.num_rows
    if layout.label and not pc.all(pc.starts_with(table["label"], layout.label)).as_py():
        if not pc.all(pc.match_substring_regex(table["label"], f"^{_LABEL}$")).as_py():
            return None
        table = table.filter(pc.starts_with(table["label"], layout.label, ignore_case=True))
    return Block({name: table[name].to_numpy() for name, _ in layout.columns}, line_count)


def _parse_messy(block: bytes, layout: RowLayout, starts_file: bool) -> Block:
    text = as_text(block).removesuffix("\n")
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
        return Block(rows, len(lines))
    cause = rounded_cause(" ".join(lines.filter(bad)[:20].to_pylist()))
    expected = f"{'a name and ' if layout.label else ''}{len(layout.columns)} whole numbers"
    bad_lines = tuple((np.flatnonzero(bad) + 1).tolist())
    return Block(rows, len(lines), bad_lines, cause or f"expected {expected}")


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
