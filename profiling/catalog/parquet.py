"""A cache entry for a run, or for one large part: a folder with one Parquet file per table."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..model import Facts
from ..notices import Notice
from . import cache

_ABOUT = "about"
_ROWS_PER_WRITE = 2**16
_NO_FACTS = vars(Facts())
_WRITER = "stallscope cache"
_WRITTEN_ASIDE_FROM_BYTES = 8 * 2**20
# Values that Parquet cannot hold are read anew each time.
_NOT_KEPT = (OSError, pa.ArrowException, ValueError, TypeError, OverflowError)


class Entry(NamedTuple):
    facts: Mapping[int, Facts]
    tables: Mapping[str, pd.DataFrame]
    notices: tuple[Notice, ...]
    failures: Mapping[str, list[str]]  # what could not be read, by the part's place in the run


def is_cached(key: str) -> bool:
    _finish_writing()
    return (cache.entry_path("tables", key) / _ABOUT).is_file()


def read_entry(key: str) -> Entry | None:
    """None if it is absent or damaged. The tables are the caller's own."""
    _finish_writing()
    folder = cache.entry_path("tables", key)
    try:
        about = cache.unsealed((folder / _ABOUT).read_bytes())
        tables = {
            name: _read_table(folder / f"{name}.parquet", **layout)
            for name, layout in about["tables"].items()
        }
    except (OSError, pa.ArrowException, ValueError, LookupError, TypeError):
        return None
    cache.mark_used(folder)
    facts = {id_: _facts(known) for id_, known in about["facts"]}
    notices = tuple(Notice(code, text) for code, text in about["notices"])
    return Entry(facts, tables, notices, about["failures"])


def write_entry(key: str, entry: Entry) -> None:
    """A large entry is written beside what follows. The next look at the cache waits for it."""
    about = {
        "facts": [(id_, _known(facts)) for id_, facts in entry.facts.items()],
        "tables": {
            name: {"rows": len(table), "dtypes": table.dtypes.astype(str).to_dict()}
            for name, table in entry.tables.items()
        },
        "notices": [(notice.code, notice) for notice in entry.notices],
        "failures": entry.failures,
    }
    # pandas copies on write, so no change by the caller reaches a table that is still held here.
    held = {name: table.copy(deep=False) for name, table in entry.tables.items()}
    with suppress(*_NOT_KEPT):
        tables = {name: _as_arrow(table) for name, table in held.items()}
        folder, sealed = cache.entry_path("tables", key), cache.sealed(about)

        def write() -> None:
            with suppress(*_NOT_KEPT), cache.drafted(folder, cache.bound_bytes()) as draft:
                draft.mkdir(0o700)
                (draft / _ABOUT).write_bytes(sealed)
                for name in held:
                    _write_table(tables[name], draft / f"{name}.parquet")

        if sum(table.nbytes for table in tables.values()) < _WRITTEN_ASIDE_FROM_BYTES:
            write()
        else:
            # No daemon, so the process waits for it before it ends.
            threading.Thread(target=write, name=_WRITER, daemon=False).start()


def _finish_writing() -> None:
    for thread in threading.enumerate():
        if thread.name == _WRITER and thread.is_alive():
            thread.join()


def _known(facts: Facts) -> dict[str, Any]:
    return {name: value for name, value in vars(facts).items() if value is not _NO_FACTS[name]}


def _facts(known: dict[str, Any]) -> Facts:
    return Facts(**{name: _as_tuples(value) for name, value in known.items()})


def _as_tuples(value: Any) -> Any:
    """JSON gives lists for them."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _as_arrow(table: pd.DataFrame) -> pa.Table:
    columns = {str(name): _to_arrow(series) for name, series in table.items()}
    # A column that cannot be null is written in two thirds of the time.
    fields = [pa.field(name, own.type, own.null_count > 0) for name, own in columns.items()]
    return pa.table(columns, schema=pa.schema(fields))


def _write_table(table: pa.Table, path: Path) -> None:
    # Timings hardly compress, and dictionaries and statistics would triple the time to write.
    pq.write_table(
        table,
        path,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=_ROWS_PER_WRITE,
    )


def _to_arrow(series: "pd.Series[Any]") -> pa.Array:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return pa.array(series.to_numpy())  # NaN stays a value, so reading copies nothing
    return pa.array(series)


def _read_table(path: Path, rows: int, dtypes: dict[str, str]) -> pd.DataFrame:
    with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
        # One column at a time, so that no second copy of a large run is held.
        columns = {
            name: _from_arrow(file.read([name], use_threads=False).column(name), dtype, rows)
            for name, dtype in dtypes.items()
        }
    return pd.DataFrame(columns, copy=False)


def _from_arrow(values: pa.ChunkedArray, dtype: str, rows: int) -> Any:
    if len(values) != rows:
        raise ValueError("rows are missing")
    if dtype == "object":
        return pd.Series(_objects(values.combine_chunks()), dtype=object)
    if not isinstance(pd.api.types.pandas_dtype(dtype), np.dtype):
        return values.to_pandas(integer_object_nulls=True).astype(dtype)
    if values.num_chunks == 1 and not values.null_count and np.dtype(dtype).kind in "if":
        # `to_numpy` would be read-only, and a copy costs as much as the reading.
        chunk = values.chunk(0)
        numbers = np.frombuffer(chunk.buffers()[1], dtype)[chunk.offset : chunk.offset + rows]
    else:
        numbers = values.to_numpy()
    return np.require(numbers, dtype=dtype, requirements="W")


def _objects(values: pa.Array) -> Iterable[Any]:
    if not pa.types.is_list(values.type) or values.null_count or values.values.null_count:
        return list(values.to_pylist())
    # Through NumPy, a thousand ranks' queue samples become lists ten times as fast.
    items = values.values.to_numpy(zero_copy_only=False)
    return [items[first:end].tolist() for first, end in pairwise(values.offsets.to_pylist())]
