"""A part's reading as one Parquet file, so that one rename publishes all of it.

The columns of all its tables stand side by side, each with one device after another, and padded
with nulls to one length. The footer holds notices, facts and where each table's columns lie.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..model import TABLES, Device, Facts
from ..readers.contract import Reading
from . import disk

_FOOTER = b"stallscope"
# Longer columns are read one at a time, so that no second copy of a large run is held.
_MOST_ROWS_AT_ONCE = 100_000
_ROWS_PER_WRITE = 2**16


class _Place(NamedTuple):
    name: str
    dtype: str
    stored_as: str
    offset: int
    length: int


def is_cached(key: str) -> bool:
    return _path(key).is_file()


def cached_reading(key: str) -> Reading | None:
    """None if the entry is absent or damaged."""
    try:
        reading = _read(_path(key))
    except (OSError, pa.ArrowException, ValueError, LookupError, TypeError):
        return None
    disk.mark_used(_path(key))
    return reading


def cache_reading(key: str, reading: Reading) -> None:
    # Values that Parquet cannot hold are read anew each time.
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        disk.write_entry(_path(key), lambda draft: _write(reading, draft))


def _path(key: str) -> Path:
    return disk.entry_path("parts", f"{key}.parquet")


def _write(reading: Reading, path: Path) -> None:
    chunks: dict[str, list[pa.Array]] = defaultdict(list)
    lengths: dict[str, int] = defaultdict(int)

    def place(table_name: str, name: str, series: "pd.Series[Any]") -> _Place:
        values = _to_arrow(series)
        stored_as = f"{table_name} {name} {values.type}"
        offset = lengths[stored_as]
        chunks[stored_as].append(values)
        lengths[stored_as] += len(values)
        return _Place(name, str(series.dtype), stored_as, offset, len(values))

    devices = [
        {
            "id": device.id,
            "facts": asdict(device.facts),
            "tables": {
                table_name: [place(table_name, name, series) for name, series in table.items()]
                for table_name in TABLES
                if (table := getattr(device, table_name)) is not None
            },
        }
        for device in reading.devices
    ]
    footer = disk.sealed({"notices": reading.notices, "devices": devices})
    rows = max(lengths.values(), default=0)
    columns = {
        name: pa.chunked_array([*arrays, pa.nulls(rows - lengths[name], arrays[0].type)])
        for name, arrays in chunks.items()
    }
    # A column that cannot be null is written in two thirds of the time.
    fields = [pa.field(name, own.type, own.null_count > 0) for name, own in columns.items()]
    # Timings hardly compress, and dictionaries and statistics would triple the time to write.
    pq.write_table(
        pa.table(columns, schema=pa.schema(fields, metadata={_FOOTER: footer})),
        path,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=_ROWS_PER_WRITE,
    )


def _to_arrow(series: "pd.Series[Any]") -> pa.Array:
    if isinstance(series.dtype, np.dtype):
        return pa.array(series.to_numpy())
    values = pa.array(series)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _read(path: Path) -> Reading:
    with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
        footer = disk.unsealed((file.metadata.metadata or {})[_FOOTER])
        if file.metadata.num_rows <= _MOST_ROWS_AT_ONCE or len(footer["devices"]) > 1:
            column = file.read(use_threads=False).column
        else:

            def column(name: str) -> pa.ChunkedArray:
                return file.read([name], use_threads=False).column(name)

        devices = tuple(_device(entry, column) for entry in footer["devices"])
    return Reading(devices, tuple(footer["notices"]))


def _device(entry: dict[str, Any], column: Callable[[str], pa.ChunkedArray]) -> Device:
    facts: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in entry["facts"].items()
    }
    tables = {}
    for table_name, places in entry["tables"].items():
        columns = {
            place.name: _from_arrow(column(place.stored_as), place)
            for place in map(_Place._make, places)
        }
        tables[table_name] = pd.DataFrame(columns, copy=False)
    return Device(id=entry["id"], facts=Facts(**facts), **tables)


def _from_arrow(stored: pa.ChunkedArray, place: _Place) -> Any:
    values = stored.slice(place.offset, place.length)
    if len(values) != place.length:
        raise ValueError("rows are missing")
    if place.dtype == "object":
        return pd.Series(values.to_pylist(), dtype=object)
    if isinstance(pd.api.types.pandas_dtype(place.dtype), np.dtype):
        return np.require(values.to_numpy(), dtype=place.dtype, requirements="W")
    return values.to_pandas(integer_object_nulls=True).astype(place.dtype)
