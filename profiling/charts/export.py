"""Tables as CSV, and as text cells."""

import pandas as pd

from ..quantities import UNKNOWN, number

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def as_csv(table: pd.DataFrame) -> bytes:
    """With a BOM, which Excel needs for UTF-8. Text that would run as a formula gets a quote."""
    safe = table.copy(deep=False)
    for name in table.select_dtypes(include=["object", "string"]):
        text = table[name].astype("string")
        safe[name] = text.mask(text.str.contains(_FORMULA, na=False), "'" + text)
    return safe.to_csv(index=False, lineterminator="\n").encode("utf-8-sig", errors="replace")


def as_cells(table: pd.DataFrame) -> list[list[str]]:
    return [[cell_text(value) for value in row] for row in table.to_dict("split")["data"]]


def cell_text(value: object) -> str:
    if value is None or value is pd.NA:
        return UNKNOWN
    return number(value) if isinstance(value, float) else str(value)
