"""Reads SQLite files without touching them: no lock, no journal and no side file."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..errors import ProfileError
from ..notices import Notice
from .arrays import Columns
from .tree import File, Folder

__all__ = ["Columns", "Database", "database_files", "open_database"]

_WAL, _JOURNAL = "-wal", "-journal"
_WAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
# Beyond this, the difference of two values could overflow an int64.
_LARGEST_NUMBER = 2**62


def database_files(folder: Folder, relative_path: str) -> tuple[File, ...]:
    """A listed database and its side files, for a part to hold. Empty without the database."""
    if (database := folder.file(relative_path)) is None:
        return ()
    side_files = (folder.file(relative_path + suffix) for suffix in (_WAL, _JOURNAL))
    return (database, *filter(None, side_files))


@dataclass(frozen=True)
class Database:
    """An open database. Tables and columns are found in any letter case."""

    file: File
    connection: sqlite3.Connection
    notices: list[Notice]

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self._named_errors():
            return self.connection.execute(sql, parameters).fetchall()

    def tables(self) -> list[str]:
        return list(self._tables.values())

    def has_table(self, table: str) -> bool:
        return table.lower() in self._tables

    @cached_property
    def _tables(self) -> dict[str, str]:
        found = self.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {str(name).lower(): str(name) for (name,) in found}

    def columns(self, table: str) -> list[str]:
        """Lower-case column names; empty if there is no such table."""
        # A view could run for ever, so only true tables count.
        if not self.has_table(table):
            return []
        return [str(row[1]).lower() for row in self.rows(f"PRAGMA table_info({_quoted(table)})")]

    def numbers(
        self, table: str, required: Sequence[str], optional: Sequence[str] = ()
    ) -> Columns | None:
        """As `values`, for numbers: int64, or float64 where there are fractions or NULLs (NaN)."""
        names = self._present(table, required, optional)
        if names is None:
            return None
        found = self._integers(table, names)
        others = self._cells(table, [name for name in names if name not in found])
        found |= {name: self._as_numbers(table, name, cells) for name, cells in others.items()}
        for name, numbers in found.items():
            if ((numbers >= _LARGEST_NUMBER) | (numbers <= -_LARGEST_NUMBER)).any():
                raise self._refusal(table, name, "holds a number that is out of range")
        return {name: found[name] for name in names}

    def values(
        self, table: str, required: Sequence[str], optional: Sequence[str] = ()
    ) -> dict[str, list[Any]] | None:
        """These columns in table order, under the names given. None if there is no such table."""
        names = self._present(table, required, optional)
        return None if names is None else self._cells(table, names)

    def _present(
        self, table: str, required: Sequence[str], optional: Sequence[str]
    ) -> list[str] | None:
        if not (present := self.columns(table)):
            return None
        if missing := [name for name in required if name.lower() not in present]:
            raise ProfileError(f"{self.file.label}: table {table} has no column {missing[0]}.")
        return [*required, *(name for name in optional if name.lower() in present)]

    def _cells(self, table: str, names: Sequence[str]) -> dict[str, list[Any]]:
        if not names:
            return {}
        with self._named_errors():
            # Flat, because keeping a tuple per row keeps the garbage collector busy.
            rows = self.connection.execute(_select(table, map(_quoted, names)))
            cells = list(chain.from_iterable(rows))
        return {name: cells[at :: len(names)] for at, name in enumerate(names)}

    def _integers(self, table: str, names: Sequence[str]) -> Columns:
        """Those of the columns that hold only integers: as JSON, they come twice as fast."""
        first_row = self.rows(f"{_select(table, map(_quoted, names))} LIMIT 1")
        first_cells = zip(names, chain(*first_row), strict=False)
        likely = [name for name, cell in first_cells if isinstance(cell, int)]
        found: Columns = {}
        with suppress(sqlite3.Error, UnicodeDecodeError):  # `_cells` copes, or names the fault
            arrays = (f"json_group_array({_quoted(name)})" for name in likely)
            texts = self.connection.execute(_select(table, arrays)).fetchone() if likely else ()
            for name, text in zip(likely, texts, strict=True):
                if text.encode().translate(None, b"0123456789-,") == b"[]":
                    found[name] = np.fromstring(text[1:-1], np.int64, sep=",")
        return found

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        # SQLite's own message quotes the schema, which may be damaged past decoding.
        except (sqlite3.Error, UnicodeDecodeError, OverflowError, MemoryError) as error:
            raise ProfileError(f"{self.file.label}: not a readable database ({error}).") from error

    def _as_numbers(self, table: str, name: str, values: list[Any]) -> NDArray[Any]:
        numbers = np.array(values) if values else np.zeros(0, dtype=np.int64)
        if numbers.dtype.kind in "if":
            return numbers
        try:
            return pd.to_numeric(np.array(values, dtype=object))
        except (ValueError, TypeError) as error:
            raise self._refusal(table, name, "holds a value that is no number") from error

    def _refusal(self, table: str, name: str, cause: str) -> ProfileError:
        return ProfileError(f"{self.file.label}: column {name} of table {table} {cause}.")


@contextmanager
def open_database(
    file: File, listed: Iterable[File] = (), notices: list[Notice] | None = None
) -> Iterator[Database]:
    """Open `file` for reading. Its `-wal` file is read too, if `listed` (a part's files) has it.

    Whatever goes wrong is a ProfileError that names the file. With `notices`, a `-wal` file that
    ends early is only noted, and the rows before that are read.
    """
    if file.size == 0:
        raise ProfileError(f"{file.label}: the file is empty.")
    filled = {str(other.path).lower(): other for other in listed if other.size > 0}
    log, journal = (filled.get(f"{file.path}{suffix}".lower()) for suffix in (_WAL, _JOURNAL))
    if journal is not None:
        _refuse_half_written(file, journal)
    with ExitStack() as stack:
        copy = None
        try:
            if log is not None:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="stallscope-"))
                copy = _copy_with_log(file, log, Path(scratch))
                address = sqlite_uri(copy)
            else:
                address = f"{sqlite_uri(file.fetched().absolute())}?mode=ro&immutable=1"
            connection = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        except sqlite3.Error as error:
            raise ProfileError(f"{file.label}: cannot be opened ({error}).") from error
        except OSError as error:
            raise ProfileError(
                f"{file.label}: incomplete without its -wal file, and the two could not be copied "
                f"for reading ({error.strerror})."
            ) from error
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        database = Database(file, connection, [] if notices is None else notices)
        # SQLite would take the missing part of a page for zeros.
        if file.size % database.rows("PRAGMA page_size")[0][0]:
            raise ProfileError(
                f"{file.label}: not a readable database (cut off, or no SQLite file)."
            )
        if copy is not None and not _replays_whole(database, Path(f"{copy}{_WAL}")):
            message = (
                f"{file.label}: incomplete, as its -wal file is cut off, damaged or still being "
                "written. The last rows may be missing."
            )
            if notices is None:
                raise ProfileError(message)
            notices.append(Notice("cut_off", message))
        yield database


def sqlite_uri(path: PurePath) -> str:
    """SQLite refuses a host name in a URI, so that of a UNC path goes into the URI's path."""
    text = path.as_posix().removeprefix("//?/")
    text = f"/{text[3:]}" if text.startswith("UNC/") else text
    return f"file://{'' if text.startswith('/') else '/'}{quote(os.fsencode(text), safe='/:')}"


def _refuse_half_written(file: File, journal: File) -> None:
    """Never rolled back, even on a copy: SQLite may then delete a file that the journal names."""
    with suppress(FileNotFoundError), journal.open() as stream:
        if any(stream.read(8)):  # a finished transaction leaves zeros here
            raise ProfileError(
                f"{file.label}: incomplete, as its -journal file shows a write that has not "
                "finished. Let its writer finish, or export the run again."
            )


def _replays_whole(database: Database, log: Path) -> bool:
    """SQLite drops whatever follows the last sound commit, and says nothing."""
    frame_bytes = _FRAME_HEADER_BYTES + database.rows("PRAGMA page_size")[0][0]
    frame_count = database.rows("PRAGMA wal_checkpoint")[0][1]
    if frame_count <= 0:
        return False
    with log.open("rb") as stream:
        salt = stream.read(_WAL_HEADER_BYTES)[16:24]
        stream.seek(_WAL_HEADER_BYTES + frame_count * frame_bytes)
        following = stream.read(_FRAME_HEADER_BYTES)
    # A log is reused, and frames left from before carry another salt.
    return not following or (len(following) == _FRAME_HEADER_BYTES and following[8:16] != salt)


def _copy_with_log(file: File, log: File, scratch: Path) -> Path:
    """SQLite replays a log only where it may write, so it gets a copy."""
    copy = scratch / "copy.db"
    before = File.at(file.fetched())
    shutil.copyfile(file.path, copy)
    shutil.copyfile(log.fetched(), f"{copy}{_WAL}")
    # A growing log is fine. A checkpoint meanwhile moves rows from one file to the other.
    if File.at(file.path) != before:
        raise ProfileError(f"{file.label}: incomplete, as it is being written. Try again.")
    return copy


def _select(table: str, expressions: Iterable[str]) -> str:
    # NOT INDEXED keeps table order where an index happens to cover the columns.
    return f"SELECT {', '.join(expressions)} FROM {_quoted(table)} NOT INDEXED"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
