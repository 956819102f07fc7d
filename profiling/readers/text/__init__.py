"""The one place that takes text, however it was copied, re-saved or cut on its way here.

Each function gives what the clean file would give, or says why not: in a notice where something
is left, in a ProfileError where nothing is.
"""

from .decoding import read_text
from .documents import read_json
from .repeats import without_repeats
from .rows import RowLayout, Rows, read_rows
from .tables import read_columns, read_table

__all__ = [
    "RowLayout",
    "Rows",
    "read_columns",
    "read_json",
    "read_rows",
    "read_table",
    "read_text",
    "without_repeats",
]
