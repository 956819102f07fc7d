"""A part's reading as one Parquet file, so that one rename publishes all of it.

A row is a device. Each column of its tables is one list in that row. The footer holds the
notices, the facts and which lists make up which table.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..model import TABLES, Device, Facts
from ..readers.contract import Reading
from . import disk

_FOOTER = b"stallscope"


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
    cells: dict[str, dict[int, pa.Array]] = defaultdict(dict)
    devices = []
    for row, device in enumerate(reading.devices):
        layouts: dict[str, list[tuple[str, str, str]]] = {}
        for table_name in TABLES:
            if (table := getattr(device, table_name)) is None:
                continue
            layouts[table_name] = []
            for name, series in table.items():
                values = _to_arrow(series)
                stored_as = f"{table_name} {name} {values.type}"
                cells[stored_as][row] = values
                layouts[table_name].append((name, stored_as, str(series.dtype)))
        devices.append({"id": device.id, "facts": asdict(device.facts), "tables": layouts})
    footer = disk.sealed(_plain({"notices": reading.notices, "devices": devices}))
    columns = {name: _as_lists(rows, len(devices)) for name, rows in cells.items()}
    # Timings hardly compress, and dictionaries and statistics would triple the time to write.
    pq.write_table(
        pa.table(columns, metadata={_FOOTER: footer}),
        path,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _to_arrow(series: "pd.Series[Any]") -> pa.Array:
    if isinstance(series.dtype, np.dtype):
        return pa.array(series.to_numpy())
    values = pa.array(series)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _as_lists(rows: dict[int, pa.Array], row_count: int) -> pa.Array:
    offsets = np.cumsum([0, *(len(rows.get(row, ())) for row in range(row_count))])
    arrays = list(rows.values())
    values = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
    return pa.LargeListArray.from_arrays(offsets, values)


def _read(path: Path) -> Reading:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        footer = disk.unsealed((file.metadata.metadata or {})[_FOOTER])
        stored = file.read(use_threads=False)
    devices = []
    for row, device in enumerate(footer["devices"]):
        facts = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in device["facts"].items()
        }
        tables = {name: _table(stored, row, layout) for name, layout in device["tables"].items()}
        devices.append(Device(id=device["id"], facts=Facts(**facts), **tables))
    return Reading(tuple(devices), tuple(footer["notices"]))


def _table(stored: pa.Table, row: int, layout: list[list[str]]) -> pd.DataFrame:
    columns = {
        name: _from_arrow(stored[stored_as][row].values, dtype) for name, stored_as, dtype in layout
    }
    return pd.DataFrame(columns, copy=False)


def _from_arrow(values: pa.Array, dtype: str) -> Any:
    if dtype == "object":
        return pd.Series(values.to_pylist(), dtype=object)
    if isinstance(pd.api.types.pandas_dtype(dtype), np.dtype):
        return values.to_numpy(zero_copy_only=False, writable=True)
    return pd.Series(values.to_pandas(integer_object_nulls=True)).astype(dtype)
