"""Data type 3: one rank's host queue and device queue, step by step."""

import math
from typing import Any

import numpy as np

from ...quantities import id_ranges
from ...readers.msprof import databases
from ...readers.msprof.columns import row_count
from ...readers.sqlite import Columns
from .cluster import Cluster
from .request import ALL, ExitCode, QueryError, Request, at_least, check_ranges


def data_preparation(cluster: Cluster, request: Request) -> tuple[str, Any]:
    check_ranges(request)
    device = at_least("--id", request.id, ALL)
    member = next((member for member in cluster.members if member.id == device), None)
    if member is None:
        valid = id_ranges(member.id for member in cluster.members)
        raise QueryError(ExitCode.NO_DATA, f"'--id' should be one of {valid}; got {device}.")
    entry = cluster.folder(member)
    if entry is None:
        raise QueryError(ExitCode.NO_DATA, f"{member.dir_name}: the folder is missing.")

    batches = databases.host_queue(entry.sources)
    result = {} if batches is None else _host_side(batches)
    if batches is None or batches["mode"][0] != 0:
        dequeues = databases.data_queue(entry.sources)
        if dequeues is None:
            where = f"{entry.dir_name}/sqlite/data_preprocess.db"
            raise QueryError(ExitCode.NO_DATA, f"{where}: found no DataQueue rows.")
        result |= _device_side(dequeues, row_count(batches) or row_count(dequeues))
    return f"data_preparation_{device}.json", result


def _host_side(batches: Columns) -> dict[str, Any]:
    get, send, total, level = (
        _stored(batches[name]) for name in ("get_ms", "push_ms", "total_ms", "level")
    )
    count = len(get)
    names = ("step", "get_time", "send_time", "total_time", "queue_size")
    rows = zip(batches["batch"].tolist(), get, send, total, level, strict=True)
    return {
        "host_total_info": {
            "step_count": count,
            "empty_queue": level.count(0),
            "avg_get_time": round(sum(get) / count, 3),
            "avg_send_time": round(sum(send) / count, 3),
            "avg_total_time": round((sum(get) + sum(send)) / count, 3),
            "mode": int(batches["mode"][0]),
        },
        "host_data_list": [dict(zip(names, row, strict=True)) for row in rows],
    }


def _stored(values: np.ndarray) -> list[float]:
    """Whole numbers as such, and 0 for a missing record, as msprof shows them."""
    return [int(v) if v.is_integer() else v for v in np.nan_to_num(values).tolist()]


def _device_side(dequeues: Columns, step_count: int) -> dict[str, Any]:
    count = row_count(dequeues)
    firsts = np.arange(0, count, math.ceil(count / step_count))
    durations = np.add.reduceat(dequeues["duration"].astype(np.float64), firsts).tolist()
    sizes = dequeues["queue_size"][firsts].tolist()
    return {
        "total_info": {
            "step_count": step_count,
            "empty_queue": sizes.count(0),
            "total_time": sum(durations),
            "avg_time": round(sum(durations) / step_count, 3),
        },
        "data_list": [
            {"step": step, "duration": duration, "queue_size": size}
            for step, (duration, size) in enumerate(zip(durations, sizes, strict=True), start=1)
        ],
    }
