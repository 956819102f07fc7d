"""msprof's exported step timelines: Chrome traces with an event per step, phase and GetNext."""

import re
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ...errors import ProfileError
from ...model import Ints
from ..sqlite import Columns
from ..text import read_json
from ..text.cells import as_thousandths
from ..tree import File
from .columns import NO_MODEL, rows_of, step_keys
from .sources import Sources
from .trace import NS_PER_MS, Trace, make_trace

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
    try:
        return msgspec.convert(read_json(file), list[_Event], strict=False)
    except msgspec.ValidationError as error:
        raise ProfileError(f"{file.label}: not a step timeline ({error}).") from error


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
        sources.note(f"{file.label}: some steps name no model; shown as model {NO_MODEL}.")
    steps = sources.keep(steps, steps["iteration"] >= 0, file)
    keys = step_keys(steps["model"], steps["iteration"])
    for name, phase in (("forward_start", forward), ("backward_end", refresh)):
        rows = rows_of(keys, step_keys(phase["model"], phase["iteration"]))
        steps[name] = np.append(phase["start"], 0)[rows]
    get_next["iteration"] = _iterations_at(steps, get_next)
    return make_trace(steps, get_next, NS_PER_MS, sources, file)


def _spans(events: list[_Event], models: dict[int | str, int]) -> Columns:
    numbers = np.array([event.args.iteration for event in events], dtype=np.float64)
    start = _in_ns([event.ts for event in events])
    duration = _in_ns([event.dur for event in events])
    return {
        "model": np.array([models.get(event.tid, NO_MODEL) for event in events], dtype=np.int64),
        "iteration": np.where((numbers >= 0) & (numbers < 2**32), numbers, -1).astype(np.int64),
        "start": start,
        "end": np.where(duration >= 0, start + duration, 0),
    }


def _in_ns(times_us: list[float | str | None]) -> Ints:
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
