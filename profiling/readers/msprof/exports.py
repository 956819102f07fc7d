"""msprof's exports, which are all that remains after `--clear=on`: CSV files, and timelines with an
event per step, phase and GetNext.
"""

import re
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from ...errors import ProfileError
from ...model import Ints
from ..arrays import (
    Columns,
    row_count,
    rows_of,
    without_repeats,
)
from ..text import read_document, read_table
from ..text.csv_tables import as_thousandths
from ..tree import File
from .job_files import Sources
from .step_marks import NO_MODEL, NS_PER_MS, Trace, make_trace, step_keys

STEP_CSV = r"step_trace_\d+\.csv"
QUEUE_CSV = r"aicpu_mi_\d+\.csv"

_DEVICE = {"device": ("Device_id", "Device ID")}
_LARGEST_ID = 2**32


def summary_trace(sources: Sources, device_number: int) -> Trace | None:
    def read(file: File) -> Trace | None:
        table = _step_rows(file, sources, device_number)
        end, duration = _in_ns(table, "end"), _in_ns(table, "duration")
        ids = table[["model", "iteration"]].fillna({"model": NO_MODEL}).to_numpy(np.float64)
        usable = ((ids >= 0) & (ids < _LARGEST_ID)).all(axis=1) & (duration > 0)
        ids = np.where(usable[:, None], ids, 0).astype(np.int64)
        marks = {
            "model": ids[:, 0],
            "iteration": ids[:, 1],
            "start": np.where(usable, end - duration, 0),
            "end": end,
            "forward_start": _in_ns(table, "forward_start"),
            "backward_end": _in_ns(table, "backward_end"),
        }
        return make_trace(marks, None, NS_PER_MS, sources, file)

    return sources.read(STEP_CSV, read)


def exported_dequeues(sources: Sources, device_number: int) -> Columns | None:
    """As `device_databases.data_queue`."""

    def read(file: File) -> Columns | None:
        table = _queue_rows(file, sources, device_number)
        start, end = _in_ns(table, "start"), _in_ns(table, "end")
        order = np.argsort(start, kind="stable")
        columns = {
            "queue_size": table["queue_size"].to_numpy()[order],
            "start_time": start[order] / 1000,
            "duration": (end - start)[order] / 1000,
        }
        columns = sources.keep(columns, ((start > 0) & (end >= start))[order], file)
        columns = without_repeats(file, sources.notices, columns, "start_time", "duration")
        return columns if row_count(columns) else None

    return sources.read(QUEUE_CSV, read)


def csv_devices(sources: Sources) -> set[int]:
    tables = (
        sources.read(STEP_CSV, lambda file: _step_rows(file, sources, None)),
        sources.read(QUEUE_CSV, lambda file: _queue_rows(file, sources, None)),
    )
    return {int(number) for t in tables if t is not None for number in t["device"].unique()}


def _step_rows(file: File, sources: Sources, device_number: int | None) -> pd.DataFrame:
    table = read_table(
        file,
        sources.notices,
        numbers={**_DEVICE, "model": "Model ID", "iteration": "Iteration ID"},
        stamps={
            "forward_start": "FP Start(us)",
            "backward_end": "BP End(us)",
            "end": "Iteration End(us)",
            "duration": "Iteration Time(us)",
        },
        required=("device", "model", "iteration", "end", "duration"),
    )
    return _of_device(table, file, sources, device_number)


def _queue_rows(file: File, sources: Sources, device_number: int | None) -> pd.DataFrame:
    table = read_table(
        file,
        sources.notices,
        numbers={**_DEVICE, "queue_size": "Queue Size"},
        stamps={"start": "Start Time(us)", "end": "End Time(us)"},
        required=("device", "queue_size", "start", "end"),
    )
    return _of_device(table, file, sources, device_number)


def _of_device(
    table: pd.DataFrame, file: File, sources: Sources, device_number: int | None
) -> pd.DataFrame:
    """All devices share one file. None keeps them all."""
    if table.empty:
        raise ProfileError(f"{file.label}: holds no rows.")
    named = table["device"].between(0, _LARGEST_ID) & (table["device"] % 1 == 0)
    if not named.all():
        line = table.index[~named][0]
        sources.note("damaged", f"{file.label}: line {line} names no device; skipped.")
    return table[named if device_number is None else table["device"] == device_number]


def _in_ns(table: pd.DataFrame, name: str) -> np.ndarray:
    if name not in table:
        return np.zeros(len(table), dtype=np.int64)
    return table[name].to_numpy(dtype=np.int64, na_value=0)


OWN_TIMELINE = r"step_trace_\d+_\d+_\d+\.json"  # in the device's folder; each repeats all steps
SHARED_TIMELINE = r"step_trace_\d+\.json"

# A shared timeline keeps the device's number in the low five bits of each process id.
_DEVICES_IN_PID = 32
_STEP = "Iteration Time"


class _Arguments(msgspec.Struct):
    name: Any = None
    iteration: float | None = msgspec.field(default=None, name="Iteration ID")


class _Event(msgspec.Struct):
    name: str = ""
    cat: str = ""
    pid: int = 0
    tid: int | str = 0
    ts: float | str | None = None
    dur: float | str | None = None
    args: _Arguments = msgspec.field(default_factory=_Arguments)


def timeline_trace(sources: Sources, device_number: int, process_id: object) -> Trace | None:
    def read_shared(file: File) -> Trace | None:
        events = [
            event
            for event in _read_events(file)
            if event.pid % _DEVICES_IN_PID == device_number or str(event.pid) == str(process_id)
        ]
        return _trace(events, file, sources)

    own = sources.read(OWN_TIMELINE, lambda file: _trace(_read_events(file), file, sources))
    return own or sources.read(SHARED_TIMELINE, read_shared)


def timeline_devices(sources: Sources) -> set[int]:
    events = sources.read(SHARED_TIMELINE, _read_events) or []
    return {event.pid % _DEVICES_IN_PID for event in events if event.cat == _STEP}


def _read_events(file: File) -> list[_Event]:
    return read_document(file, list[_Event], "a step timeline")


def _trace(events: list[_Event], file: File, sources: Sources) -> Trace | None:
    models = {
        event.tid: int(named[1])
        for event in events
        if event.name == "thread_name"
        and (named := re.search(r"Model\sID:\s?([0-9]{1,10})", str(event.args.name)))
    }
    steps, forward, refresh, get_next = (
        _spans([event for event in events if event.cat == category], models)
        for category in (_STEP, "FP_BP Time", "Iteration Refresh", "GetNext Time")
    )
    if any(event.cat == _STEP and event.tid not in models for event in events):
        message = f"{file.label}: some steps name no model; shown as model {NO_MODEL}."
        sources.note("inferred", message)
    steps = sources.keep(steps, steps["iteration"] >= 0, file)
    keys = step_keys(steps["model"], steps["iteration"])
    for name, phase in (("forward_start", forward), ("backward_end", refresh)):
        rows = rows_of(keys, step_keys(phase["model"], phase["iteration"]))
        steps[name] = np.append(phase["start"], 0)[rows]
    get_next["iteration"] = _iterations_at(steps, get_next)
    return make_trace(steps, get_next, NS_PER_MS, sources, file)


def _spans(events: list[_Event], models: dict[int | str, int]) -> Columns:
    numbers = np.array([event.args.iteration for event in events], dtype=np.float64)
    start = _exact_ns([event.ts for event in events])
    duration = _exact_ns([event.dur for event in events])
    return {
        "model": np.array([models.get(event.tid, NO_MODEL) for event in events], dtype=np.int64),
        "iteration": np.where((numbers >= 0) & (numbers < 2**32), numbers, -1).astype(np.int64),
        "start": start,
        "end": np.where(duration >= 0, start + duration, 0),
    }


def _exact_ns(times_us: list[float | str | None]) -> Ints:
    """Exact, as epoch times come as text because they do not fit a float. -1 if unreadable."""
    cells = [f"{time:.3f}" if isinstance(time, float) else time for time in times_us]
    values, _ = as_thousandths(pa.array(cells, pa.string()), decimal_comma=False)
    times_ns: Ints = values.to_numpy(dtype=np.int64, na_value=-1)
    return times_ns


def _iterations_at(steps: Columns, get_next: Columns) -> Ints:
    """GetNext events carry no step number: each goes to its model's next step to end."""
    numbers = np.full(len(get_next["start"]), -1)
    for model in np.unique(get_next["model"]):
        own, fetches = steps["model"] == model, get_next["model"] == model
        order = np.argsort(steps["end"][own], kind="stable")
        rows = np.searchsorted(steps["end"][own][order], get_next["start"][fetches], side="right")
        numbers[fetches] = np.append(steps["iteration"][own][order], -1)[rows]
    return numbers
