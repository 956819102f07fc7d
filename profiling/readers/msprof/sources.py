"""A device's files by name, read so that a damaged one costs a notice and nothing else."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ...errors import ProfileError
from ...quantities import counted
from ..sqlite import Columns, Database, open_database
from ..tree import File
from .columns import select

T = TypeVar("T")


@dataclass(frozen=True)
class Sources:
    files: tuple[File, ...]
    notices: list[str]

    def find(self, pattern: str) -> list[File]:
        """The files whose whole name matches, the last by name first: exports carry a date."""
        fits = re.compile(pattern, re.I).fullmatch
        found = [file for file in self.files if fits(file.name)]
        return sorted(found, key=lambda file: file.name.lower(), reverse=True)

    def read(self, pattern: str, read: Callable[[File], T | None]) -> T | None:
        """What `read` makes of the first matching file that yields anything."""
        for file in self.find(pattern):
            try:
                if (result := read(file)) is not None:
                    return result
            except ProfileError as error:
                self.note(str(error))
            except OSError as error:
                self.note(f"{file.label}: cannot be read ({error.strerror}).")
        return None

    def ask(self, database_name: str, question: Callable[[Database], T | None]) -> T | None:
        def read(file: File) -> T | None:
            with open_database(file, self.files, self.notices) as database:
                return question(database)

        return self.read(re.escape(database_name), read)

    def table(
        self,
        database_name: str,
        table: str,
        *,
        integers: Sequence[str] = (),
        floats: Sequence[str] = (),
        marks: Sequence[str] = (),
    ) -> Columns | None:
        """A table's rows that have all `integers` and `floats`. A NULL among `marks` becomes 0."""

        def read(database: Database) -> Columns | None:
            columns = database.numbers(table, [*integers, *floats, *marks])
            if columns is None:
                return None
            whole = ~np.any([np.isnan(columns[name]) for name in (*integers, *floats)], axis=0)
            columns = self.keep(columns, whole, database.file, f"of {table} ")
            for name in (*integers, *marks):
                if columns[name].dtype.kind == "f":
                    columns[name] = np.nan_to_num(columns[name]).round().astype(np.int64)
            return columns

        return self.ask(database_name, read)

    def keep(self, columns: Columns, whole: np.ndarray, file: File, which: str = "") -> Columns:
        """The whole rows, with a notice on the others."""
        if whole.all():
            return columns
        skipped = counted(int((~whole).sum()), "row")
        self.note(f"{file.label}: skipped {skipped} {which}with a missing or impossible value.")
        return select(columns, whole)

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)
