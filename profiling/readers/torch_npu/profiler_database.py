"""The database export: the same timeline as trace_view.json, in tables.

MindSpore's is msprof's own database under another name. It has no table of the framework's calls,
so its loop is read from STEP_TIME, from mstx ranges, or from the NPU's GetNext tasks.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ...model import Device, Facts, Ints
from ...notices import Notice
from ..contract import ReadOptions
from ..intervals import Collector, Intervals, without
from ..kineto import DIALECT
from ..kineto.stream import whole_number
from ..sqlite import Database, open_database
from ..timeline import (
    Events,
    Host,
    HostCollector,
    Names,
    Place,
    Role,
    Timeline,
    Work,
    build_device,
    torch_role,
)
from ..timeline.paging import timed_rows
from ..tree import File

_OPERATOR_TYPE, _MARKER_TYPE = 50001, 50004
_STEP_RANGE = re.compile(r"step[ _]?[0-9]{1,15}", re.I)


def ascend_role(name: str) -> Role:
    """With mstx on, both frameworks put a range named "dataloader" around each fetch."""
    return Role.FETCH if name == "dataloader" else torch_role(name)


def read_database(
    file: File, listed: Iterable[File], options: ReadOptions, notices: list[Notice]
) -> Device:
    """The database as a device with id 0. Raises ProfileError if it yields no step."""
    with open_database(file, listed, notices) as database:
        host = _host(database, options.fetch_label)
        host = _with_step_table(database, host)
        work = _device_work(database)
        if work is not None and not database.has_table("PYTORCH_API"):
            host, work = _with_get_next_tasks(database, host, work)
        host_name = _first_value(database, "HOST_INFO", "hostName")
        number = _first_value(database, "RANK_DEVICE_MAP", "deviceId")
    facts = Facts(
        host=host_name if isinstance(host_name, str) and host_name else None,
        device_number=whole_number(number),
    )
    timeline = Timeline(dialect=DIALECT, host=host, work=work)
    return build_device(timeline, facts, file.label, notices, options.fetch_label)[0]


def _pages(database: Database, table: str, *columns: str, where: str = "1") -> Iterator[np.ndarray]:
    """Rows with sound times, a page at a time: start, end and these columns, as integers."""
    numbers = [f"IFNULL(CAST({name} AS INTEGER), -1)" for name in columns]
    started = f"CAST(startNs AS INTEGER) > 0 AND {where}"
    for rows in timed_rows(database, table, ("startNs", "endNs"), numbers, started):
        yield np.array(rows, dtype=np.int64)[:, 1:].T


def _host(database: Database, fetch_label: str | None) -> Host:
    strings = database.values("STRING_IDS", ["id", "value"]) or {"id": [], "value": []}
    texts = dict(zip(strings["id"], map(str, strings["value"]), strict=True))
    names = Names(ascend_role, fetch_label)
    host = HostCollector(names)

    def add(page: Ints, place: np.ndarray) -> None:
        start_ns, end_ns, thread, name_id = page[:4]
        name = np.array([names[texts.get(number, "")] for number in name_id.tolist()])
        role = names.roles(name)
        host.add(
            Events(
                name=name, place=place, role=role, thread=thread, start_ns=start_ns, end_ns=end_ns
            )
        )

    calls = f"type IN ({_OPERATOR_TYPE}, {_MARKER_TYPE})"
    for page in _pages(database, "PYTORCH_API", "globalTid", "name", "type", where=calls):
        add(page, np.where(page[4] == _OPERATOR_TYPE, Place.OPERATOR, Place.LABEL))
    if not database.has_table("PYTORCH_API") and not database.has_table("STEP_TIME"):
        for number, text in texts.items():
            if _STEP_RANGE.fullmatch(text):
                texts[number] = "ProfilerStep#" + re.sub(r"[^0-9]", "", text)
    for page in _pages(database, "MSTX_EVENTS", "globalTid", "message"):
        add(page, np.full(page.shape[1], Place.LABEL))
    return host.result()


def _with_marks(host: Host, role: Role, name: str | list[str], times: Ints) -> Host:
    marks = host.marks
    thread = marks["thread"].mode()[0] if len(marks) else 0
    added = pd.DataFrame(
        {"role": role, "name": name, "thread": thread, "start_ns": times[0], "end_ns": times[1]}
    )
    marks = pd.concat([marks, added], ignore_index=True) if len(marks) else added
    return replace(host, marks=marks)


def _with_step_table(database: Database, host: Host) -> Host:
    """STEP_TIME repeats the step marks, and is all there is where no host calls were recorded."""
    if not (host.marks["role"] == Role.STEP).any():
        for page in _pages(database, "STEP_TIME", "id"):
            host = _with_marks(host, Role.STEP, [f"ProfilerStep#{n}" for n in page[2]], page)
    return host


def _with_get_next_tasks(database: Database, host: Host, work: Work) -> tuple[Host, Work]:
    """In sink mode the NPU fetches, in a task that the export counts as compute."""
    if "optype" in database.columns("COMPUTE_TASK_INFO") and database.has_table("STRING_IDS"):
        tasks = _union(
            database,
            "TASK",
            "globalTaskId IN (SELECT globalTaskId FROM COMPUTE_TASK_INFO WHERE opType IN "
            "(SELECT id FROM STRING_IDS WHERE value = 'GetNext'))",
        )
        if tasks:
            host = replace(host, marks=host.marks[host.marks["role"] != Role.FETCH])
            host = _with_marks(
                host, Role.FETCH, "GetNext", np.array([tasks.start_ns, tasks.end_ns])
            )
            work = replace(work, compute=without(work.compute, tasks))
    # Without host calls, only the NPU's work tells where the last step ends.
    last_ns = max(host.span_ns[1], *work.compute.end_ns[-1:], *work.communication.end_ns[-1:], 0)
    return replace(host, span_ns=(host.span_ns[0], int(last_ns))), work


def _device_work(database: Database) -> Work | None:
    compute = _union(database, "OVERLAP_ANALYSIS", "type = 0")
    if not compute and database.has_table("COMPUTE_TASK_INFO"):
        is_compute = "globalTaskId IN (SELECT globalTaskId FROM COMPUTE_TASK_INFO)"
        compute = _union(database, "TASK", is_compute)
    communication = _union(database, "OVERLAP_ANALYSIS", "type = 1") or _union(
        database, "COMMUNICATION_OP", "1"
    )
    if not (compute or communication):
        return None
    return Work(accelerator="NPU", compute=compute, communication=communication)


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
