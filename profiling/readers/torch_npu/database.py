"""The database export: the same timeline as trace_view.json, in tables."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...model import Device
from ..contract import ReadOptions
from ..intervals import Collector, Intervals
from ..kineto.columns import Columns
from ..kineto.header import whole_number
from ..kineto.host import HostCollector
from ..kineto.names import STEP_PREFIX, Place, Role, Roles
from ..kineto.tables import build_device
from ..kineto.timeline import DeviceWork, Timeline
from ..sqlite import Database, open_database
from ..tree import File

_ROWS_AT_ONCE = 100_000
_OPERATOR_TYPE, _MARKER_TYPE = 50001, 50004
_START, _END = "CAST(startNs AS INTEGER)", "CAST(endNs AS INTEGER)"
_TIMED = f"{_START} > 0 AND {_END} >= {_START} AND {_END} < {2**62}"


def read_database(
    file: File, listed: Iterable[File], options: ReadOptions, notices: list[str]
) -> Device:
    """The database as a device with id 0. Raises ProfileError if it yields no step."""
    with open_database(file, listed, notices) as database:
        timeline = _with_step_table(database, _host_timeline(database, options.fetch_label))
        timeline = replace(timeline, device=_device_work(database))
        host = _first_value(database, "HOST_INFO", "hostName")
        number = _first_value(database, "RANK_DEVICE_MAP", "deviceId")
    device = build_device(timeline, file.label, notices, fetch_label=options.fetch_label)
    facts = replace(
        device.facts,
        host=host if isinstance(host, str) and host else None,
        device_number=whole_number(number),
    )
    return replace(device, facts=facts)


def _pages(database: Database, table: str, *columns: str, where: str = "1") -> Iterator[np.ndarray]:
    """Rows with sound times, a page at a time: start, end and these columns, as integers."""
    if not database.has_table(table):
        return
    extra = "".join(f", IFNULL(CAST({name} AS INTEGER), -1)" for name in columns)
    sql = (
        f"SELECT rowid, {_START}, {_END}{extra} FROM {table} "
        f"WHERE rowid > ? AND {_TIMED} AND {where} ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
    )
    last_row = -(2**63)
    while rows := database.rows(sql, (last_row,)):
        # In a damaged file the rows can be out of order, and would come round for ever.
        if rows[-1][0] <= last_row:
            raise ProfileError(f"{database.file.label}: table {table} is damaged.")
        last_row = rows[-1][0]
        yield np.array(rows, dtype=np.int64)[:, 1:].T


def _host_timeline(database: Database, fetch_label: str | None) -> Timeline:
    strings = database.values("STRING_IDS", ["id", "value"]) or {"id": [], "value": []}
    texts = dict(zip(strings["id"], map(str, strings["value"]), strict=True))
    host, roles = HostCollector(), Roles(fetch_label)
    for start_ns, end_ns, thread, name_id, kind in _pages(
        database,
        "PYTORCH_API",
        *("globalTid", "name", "type"),
        where=f"type IN ({_OPERATOR_TYPE}, {_MARKER_TYPE})",
    ):
        names = [texts.get(number, "") for number in name_id.tolist()]
        host.add(
            Columns(
                name=names,
                place=np.where(kind == _OPERATOR_TYPE, Place.OPERATOR, Place.LABEL),
                role=np.array([roles[name] for name in names]),
                thread=thread,
                start_ns=start_ns,
                end_ns=end_ns,
            )
        )
    return host.timeline()


def _with_step_table(database: Database, timeline: Timeline) -> Timeline:
    """STEP_TIME repeats the step marks, and is all there is where no host calls were recorded."""
    marks = timeline.marks
    if (marks["role"] == Role.STEP).any():
        return timeline
    tables = [marks] if len(marks) else []
    for start_ns, end_ns, number in _pages(database, "STEP_TIME", "id"):
        steps = {
            "role": Role.STEP,
            "name": [f"{STEP_PREFIX}{value}" for value in number],
            "thread": marks["thread"].mode()[0] if len(marks) else 0,
            "start_ns": start_ns,
            "end_ns": end_ns,
        }
        tables.append(pd.DataFrame(steps))
    return replace(timeline, marks=pd.concat(tables, ignore_index=True)) if tables else timeline


def _device_work(database: Database) -> DeviceWork | None:
    compute = _union(database, "OVERLAP_ANALYSIS", "type = 0")
    if not compute and database.has_table("COMPUTE_TASK_INFO"):
        is_compute = "globalTaskId IN (SELECT globalTaskId FROM COMPUTE_TASK_INFO)"
        compute = _union(database, "TASK", is_compute)
    communication = _union(database, "OVERLAP_ANALYSIS", "type = 1") or _union(
        database, "COMMUNICATION_OP", "1"
    )
    if not (compute or communication):
        return None
    return DeviceWork(accelerator="NPU", compute=compute, communication=communication)


def _union(database: Database, table: str, where: str) -> Intervals:
    found = Collector()
    for start_ns, end_ns in _pages(database, table, where=where):
        found.add(start_ns, end_ns)
    return found.result()


def _first_value(database: Database, table: str, column: str) -> object:
    if column.lower() not in database.columns(table):
        return None
    rows = database.rows(f"SELECT {column} FROM {table} LIMIT 1")
    return rows[0][0] if rows else None
