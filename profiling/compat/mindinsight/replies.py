"""The bodies of MindInsight's replies, in its spelling and with its types, and its own verdict."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ProfileError
from ...model import Floats
from ...notices import Notice
from ...readers.arrays import Columns
from ...readers.mindspore.profiler_folders import Kind, identify, read_job_info
from ...readers.mindspore.queue_traces import (
    HOST_TRACES,
    TICKS_PER_MS,
    host_rows_of,
    read_get_next_rows,
    read_host_rows,
)
from ...readers.tree import File

Body = dict[str, Any]

# MindInsight lists the devices of these files too, although no route here reads them.
_OPERATOR_FILE = re.compile(
    r"(?:aicore_intermediate|aicpu_intermediate|(?:gpu|cpu)_op_(?:type|detail)_info"
    r"|gpu_activity_data|(?:ascend_|gpu_|cpu_)?timeline_(?:display|summary))"
    r"_(\d+)(?:_detail|_type)?\.(?:csv|json)"
)


@dataclass(frozen=True)
class DeviceTraces:
    """One device's two traces. Its id is matched as text, so "00" is not device 0."""

    files: list[File]
    device_id: str

    def get_next(self) -> Columns | None:
        """`wait_ms` and `level`, in file order."""
        if (found := self._first(TICKS_PER_MS)) is None:
            return None
        rows = _salvaged(read_get_next_rows, found[1], ("start", "end", "level"))
        wait_ms = (rows["end"] - rows["start"]) / TICKS_PER_MS[found[0]]
        return {"wait_ms": wait_ms, "level": rows["level"]}

    def host(self) -> Columns | None:
        if (found := self._first(HOST_TRACES)) is None:
            return None
        return _salvaged(read_host_rows, found[1], ("is_queue", "detail", "batch", "value"))

    def _first(self, kinds: Iterable[Kind]) -> tuple[Kind, File] | None:
        for kind in kinds:
            for file in self.files:
                if (name := kind.pattern.fullmatch(file.name)) and name["id"] == self.device_id:
                    return kind, file
        return None


def _salvaged(
    read: Callable[[File, list[Notice]], Columns], file: File, names: Iterable[str]
) -> Columns:
    """The replies have no place for a notice, so a file of nothing usable is an empty one."""
    try:
        return read(file, [])
    except ProfileError:
        return dict.fromkeys(names, np.empty(0, dtype=np.int64))


def minddata_op(traces: DeviceTraces, trace_type: str) -> Body:
    if trace_type == "get_next":
        return {} if (rows := traces.get_next()) is None else _get_next_times(rows["wait_ms"])
    if trace_type == "device_queue":
        return {} if (rows := traces.host()) is None else _host_times(rows)
    return {"size": 0, "info": [], "summary": {"time_summary": {}}, "advise": {}}


def _get_next_times(wait_ms: Floats) -> Body:
    body: Body = {"size": len(wait_ms), "info": {"get_next": wait_ms.tolist()}}
    if len(wait_ms):
        # The mean is text, so its last digit shows: add in file order, as MindInsight does.
        mean_ms = float(np.cumsum(wait_ms)[-1]) / len(wait_ms)
        body["summary"] = {"time_summary": {"avg_cost": str(mean_ms)}}
    return body


def _host_times(rows: Columns) -> Body:
    times_ms = {
        name: host_rows_of(rows, f"{name}_ms")["value"].astype(np.float64)
        for name in ("total", "push", "get")
    }
    size = len(times_ms["total"])
    body: Body = {"size": size, "info": {f"{n}_cost": ms.tolist() for n, ms in times_ms.items()}}
    if size:
        means = {f"{name}_cost": float(ms.sum()) / size for name, ms in times_ms.items()}
        means["avg_cost"] = means.pop("total_cost")
        body["summary"] = {"time_summary": means}
    return body


def queue_info(traces: DeviceTraces, trace_type: str) -> Body:
    if trace_type == "get_next" and (rows := traces.get_next()) is not None:
        return _queue_body(rows["level"])
    if trace_type == "device_queue" and (rows := traces.host()) is not None:
        queue = host_rows_of(rows, "level")
        return _queue_body(queue["value"], full_queue=_full_count(queue))
    return {}


def _queue_body(level: np.ndarray, **counts: int) -> Body:
    summary = {"queue_summary": {"empty_queue": _empty_count(level), **counts}}
    return {"size": len(level), "info": {"queue": level.tolist()}, "summary": summary}


def _empty_count(level: np.ndarray) -> int:
    return int((level == 0).sum())


def _full_count(queue: Columns) -> int:
    return int((queue["value"] == queue["detail"]).sum())


def process_summary(traces: DeviceTraces, generation: int) -> Body:
    if (rows := traces.host()) is None:
        return {}
    queue, fetches = host_rows_of(rows, "level"), traces.get_next()
    empty, total = _empty_count(queue["value"]), len(queue["value"])
    host = {
        "empty_batch_count": empty,
        "full_batch_count": _full_count(queue),
        "total_batch": total,
    }
    body: Body = {"device_queue_info": {"summary": host}}
    empty_fetches = None
    if fetches is not None:
        empty_fetches = _empty_count(fetches["level"])
        device = {"empty_batch_count": empty_fetches, "total_batch": len(fetches["level"])}
        body["get_next_queue_info"] = {"summary": device}
    statuses = stage_statuses(generation, empty, total, empty_fetches)
    return body | {stage: {"status": status} for stage, status in statuses.items()}


def devices(files: list[File]) -> Body:
    ids, mode = set(), ""
    for file in files:
        if operator_file := _OPERATOR_FILE.fullmatch(file.name):
            ids.add(operator_file[1])
        elif identity := identify(file.name):
            ids.add(identity[1])
            if identity[0] is Kind.JOB_INFO:
                mode = mode or _context_mode(file)
    return {"device_list": sorted(ids), "profiler_mode": mode}


def _context_mode(file: File) -> str:
    try:
        mode = read_job_info(file).get("context_mode")
    except ProfileError:
        return ""
    return mode if isinstance(mode, str) else ""


# MindInsight's verdict counts empty queues, and its two generations disagree.
_MOSTLY_EMPTY = {1: 0.7, 2: 0.3}
_SENDER_STAGE = {1: "device_queue_op", 2: "device_queue_warning"}


def stage_statuses(
    generation: int, empty_batches: int, batches: int, empty_fetches: int | None
) -> dict[str, str]:
    """Each stage as "normal" or "warning". `empty_fetches` is None without a get-next trace."""
    starved = empty_batches > _MOSTLY_EMPTY[generation] * batches
    if empty_fetches is not None:
        stages = ["data_process", _SENDER_STAGE[generation], "data_transmission", "get_next"]
    elif generation == 1:
        stages = ["data_process", "fpbp"]
    else:
        stages = ["data_process", _SENDER_STAGE[generation], "fpbp"]
    if generation == 1:
        warned = _first_warnings(starved, batches, empty_fetches)
    else:
        warned = _second_warnings(starved, empty_fetches)
    return {stage: "warning" if stage in warned else "normal" for stage in stages}


def _first_warnings(starved: bool, batches: int, empty_fetches: int | None) -> set[str]:
    # One empty fetch is forgiven: on a GPU the first step always finds the queue empty.
    if empty_fetches is not None and empty_fetches <= 1:
        return set()
    if starved:
        return {"data_process"}
    return {"data_transmission", "device_queue_op"} if empty_fetches and batches else set()


def _second_warnings(starved: bool, empty_fetches: int | None) -> set[str]:
    if starved:
        return {"data_process"}
    # This "warning" is the healthy outcome.
    return {"data_transmission" if empty_fetches else "device_queue_warning"}
