"""A device's files by name, read so that a damaged one costs a notice and nothing else, and what
the small ones say about the job: who it is, when it began and how its clocks relate.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from ...errors import ProfileError
from ...notices import Code, Notice
from ...quantities import counted
from ..arrays import (
    Columns,
    select,
)
from ..sqlite import Database, open_database
from ..text import read_json, read_text
from ..tree import File

T = TypeVar("T")


class Sources:
    def __init__(self, files: tuple[File, ...], notices: list[Notice]) -> None:
        self.files, self.notices = files, notices
        # The last by name first: exports carry a date.
        self._named = sorted(files, key=lambda file: file.name.lower(), reverse=True)
        self._names = tuple(file.name for file in self._named)
        self._kept: ExitStack | None = None
        self._open: dict[File, Database] = {}

    @contextmanager
    def keeping_open(self) -> Iterator[None]:
        """Within it, each database is opened once."""
        with ExitStack() as self._kept:
            try:
                yield
            finally:
                self._kept, self._open = None, {}

    def find(self, pattern: str) -> list[File]:
        """The files whose whole name matches."""
        return [self._named[place] for place in _matches(pattern, self._names)]

    def read(self, pattern: str, read: Callable[[File], T | None]) -> T | None:
        """What `read` makes of the first matching file that yields anything."""
        for file in self.find(pattern):
            try:
                if (result := read(file)) is not None:
                    return result
            except ProfileError as error:
                self.note("unreadable", str(error))
            except OSError as error:
                self.note("unreadable", f"{file.label}: cannot be read ({error.strerror}).")
        return None

    def ask(self, database_name: str, question: Callable[[Database], T | None]) -> T | None:
        def read(file: File) -> T | None:
            with ExitStack() as once:
                if (database := self._open.get(file)) is None:
                    opening = open_database(file, self.files, self.notices)
                    database = (self._kept or once).enter_context(opening)
                    if self._kept:
                        self._open[file] = database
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
            if all(values.dtype.kind == "i" for values in columns.values()):
                return columns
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
        message = f"{file.label}: skipped {skipped} {which}with a missing or impossible value."
        self.note("damaged", message)
        return select(columns, whole)

    def note(self, code: Code, text: str) -> None:
        if text not in self.notices:
            self.notices.append(Notice(code, text))


INFO = r"info\.json(\.\d+)?"
_START_INFO = r"start_info(\.\d+)?"
_ZONE_STEP = timedelta(minutes=15)


@lru_cache(maxsize=1024)
def _matches(pattern: str, names: tuple[str, ...]) -> list[int]:
    """Every host's devices have files of the same names."""
    return [place for place, name in enumerate(names) if re.fullmatch(pattern, name, re.I)]


@dataclass(frozen=True)
class Job:
    """info.json and start_info, either of which may be empty."""

    info: dict[str, Any]
    start: dict[str, Any]

    @property
    def job_info(self) -> str | None:
        return _text(self.info.get("jobInfo"))

    @property
    def host(self) -> str | None:
        return _text(self.info.get("hostname"))

    @property
    def devices(self) -> str | None:
        """The device's number as text; empty for the host folder."""
        devices = str(self.info.get("devices"))
        return devices if re.fullmatch(r"[0-9]{0,9}", devices) else None

    @property
    def rank(self) -> int | None:
        return _whole(self.info.get("rank_id"), digits=9)

    @property
    def megahertz(self) -> float | None:
        """Ticks per microsecond."""
        try:
            frequency = float(self.info["DeviceInfo"][0]["hwts_frequency"])
        except (LookupError, TypeError, ValueError, OverflowError):
            return None
        return frequency if math.isfinite(frequency) and frequency >= 0.001 else None

    @property
    def local_time(self) -> str | None:
        return _text(self.start.get("collectionDateBegin"))

    @property
    def collected_at(self) -> str | None:
        """ISO 8601. The zone is what the local time is ahead of the epoch clock."""
        epoch_us = _whole(self.start.get("collectionTimeBegin"), digits=17)
        utc = datetime(1970, 1, 1) + timedelta(microseconds=epoch_us) if epoch_us else None
        try:
            local = datetime.fromisoformat(self.local_time or "")
        except ValueError:
            return None if utc is None else utc.replace(tzinfo=UTC).isoformat()
        if utc is not None and local.tzinfo is None and abs(local - utc) < timedelta(hours=15):
            local = local.replace(tzinfo=timezone(round((local - utc) / _ZONE_STEP) * _ZONE_STEP))
        return local.isoformat()

    @property
    def epoch_shift_us(self) -> float:
        """Added to a monotonic time, it gives the epoch time."""
        epoch_us = _whole(self.start.get("collectionTimeBegin")) or 0
        return epoch_us - (_whole(self.start.get("clockMonotonicRaw")) or 0) / 1000


def read_job(sources: Sources) -> Job:
    def read(file: File) -> dict[str, Any]:
        return read_keys(file, sources.notices)

    return Job(sources.read(INFO, read) or {}, sources.read(_START_INFO, read) or {})


def read_keys(file: File, notices: list[Notice]) -> dict[str, Any]:
    document = read_json(file, notices)
    if not isinstance(document, dict):
        raise ProfileError(f"{file.label}: expected a JSON object.")
    return document


def monotonic_shift_us(sources: Sources, job: Job) -> float:
    """Added to ticks ÷ MHz, it gives the host's monotonic time. A missing log counts as 0."""
    device = sources.read(r"dev_start\.log(\.\d+)?", _read_log) or {}
    host = sources.read(r"host_start\.log(\.\d+)?", _read_log) or {}
    ticks = host.get("cntvct_diff", 0) - device.get("cntvct", 0)
    return host.get("clock_monotonic_raw", 0) / 1000 + ticks / (job.megahertz or math.inf)


def _read_log(file: File) -> dict[str, int]:
    lines = re.findall(r"^[ \t]*(\w+)[ \t]*:[ \t]*(-?[0-9]{1,19})\b", read_text(file), re.M)
    return {key.lower(): int(value) for key, value in lines}


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value and value.isprintable() else None


def _whole(value: object, digits: int = 19) -> int | None:
    """A number from 0 up, whether it was written as one or as text."""
    return int(str(value)) if re.fullmatch(rf"[0-9]{{1,{digits}}}", str(value)) else None
