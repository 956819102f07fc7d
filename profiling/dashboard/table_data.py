"""A table as `web/table.js` takes it: texts, and what each column is like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.types import is_numeric_dtype

from ..charts.export import column_texts
from ..charts.markdown import BETWEEN_NAMES, words_and_code

# In characters.
_LONG_WORD = 24  # such a word may break anywhere, so that its table fits the page
_SHORT_LINE = 12
_SHORT_CODE = 32


class Order(NamedTuple):
    column: str | None
    descending: bool

    @classmethod
    def from_link(cls, text: str | None, rows: pd.DataFrame) -> "Order":
        """From a column's name, with "-" before it for descending."""
        text = text or ""
        column = text.removeprefix("-")
        return cls(column if column in rows else None, text.startswith("-"))

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        if self.column is None:
            return rows
        return rows.sort_values(self.column, ascending=not self.descending, kind="stable")

    def link_after_click(self, column: str, rows: pd.DataFrame) -> str:
        """A second click reverses the order. Numbers begin with the largest."""
        if column == self.column:
            descending = not self.descending
        else:
            descending = column in rows and is_numeric_dtype(rows[column])
        return f"-{column}" if descending else column


@dataclass(frozen=True, kw_only=True)
class TableView:
    """The rows on screen, in their order. Their index is their position in the whole table."""

    shown: pd.DataFrame
    order: Order
    texts: pd.DataFrame | None
    remarks: str | None
    code: Sequence[str]
    help: Mapping[str, str]
    bars: Mapping[str, str]

    def data(self, ids: Sequence[str | None], marked: Sequence[bool]) -> dict[str, Any]:
        cells = self._cells()
        rows = [
            {
                "id": ids[position],
                "cells": [texts[position] for texts in cells.values()],
                "remark": self._remark(position),
                "bar": self._bar(position),
                "marked": marked[position],
            }
            for position in range(len(self.shown))
        ]
        return {
            "columns": [self._header(column, texts) for column, texts in cells.items()],
            "rows": rows,
            "colors": list(self.bars.values()) or None,
            "betweenNames": BETWEEN_NAMES.pattern,
        }

    def _cells(self) -> dict[str, list[str]]:
        columns = {name: self.shown[name] for name in self.shown.columns if name != self.remarks}
        if self.texts is not None:
            columns |= {
                name: self.texts[name].iloc[self.shown.index] for name in self.texts.columns
            }
        return {name: column_texts(values) for name, values in columns.items()}

    def _header(self, column: str, texts: list[str]) -> dict[str, Any]:
        direction = "descending" if self.order.descending else "ascending"
        return {
            "name": column,
            "kind": self._css_class(column, texts),
            "color": self.bars.get(column),
            "help": self.help.get(column, ""),
            "sorted": direction if column == self.order.column else None,
        }

    def _css_class(self, column: str, texts: list[str]) -> str:
        if is_numeric_dtype(self.shown[column]):
            return "number"
        longest_line = max((len(line) for text in texts for line in text.splitlines()), default=0)
        if column in self.code:
            return "code short" if longest_line <= _SHORT_CODE else "code"
        if longest_line <= _SHORT_LINE:
            return "short"
        has_long_word = any(len(word) > _LONG_WORD for text in texts for word in text.split())
        return "long" if has_long_word else ""

    def _remark(self, position: int) -> list[str]:
        """Words and code in turns."""
        remark = None if self.remarks is None else self.shown[self.remarks].iloc[position]
        return [] if pd.isna(remark) else words_and_code(str(remark))

    def _bar(self, position: int) -> list[float] | None:
        shares = [self.shown[column].iloc[position] for column in self.bars]
        return [0.0 if pd.isna(share) else float(share) for share in shares] or None
