"""Writes MindSpore's profiler files for a simulated rank. `folder` is the `profiler` folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pyarrow import csv

from ..model import Floats, Ints
from .simulation import Timeline

# Each file has a clock of its own, as in a real profile.
_HOST_CLOCK_MS = 86_400_000
_GET_NEXT = {
    "ascend": ("minddata_aicpu", "GetNext_dequeue_wait", 1_000, 254_000_000_000),
    "gpu": ("minddata_getnext_profiling", "GetNext", 1_000_000, 1_750_000_000_000_000_000),
}
_STEP_CLOCK_TICKS = 7_300_000_000_000
_STEP_TICKS_PER_MS = 100_000
_SEND_MS = 1
_SAMPLE_INTERVAL_MS = 100


@dataclass(frozen=True)
class Operator:
    name: str
    workers: int = 1
    queue_capacity: int | None = 16  # None for an operator without a queue


# From the pipeline's end to its source. An operator's id is its position.
IMAGE_PIPELINE = (
    Operator("BatchOp", 2),
    Operator("MapOp", 4),
    Operator("MapOp", 2),
    Operator("ImageFolderOp", 4),
)


def write_iterator_mode(folder: Path, timeline: Timeline, *, rank: int = 0) -> None:
    """The host trace of a Python loop that iterates over the dataset."""
    asked_ms = _ticks(timeline.start_ms, 1)
    handed_ms = _ticks(timeline.start_ms + timeline.wait_ms, 1)
    _write_host_trace(
        folder / f"dataset_iterator_profiling_{rank}.txt",
        get_ms=handed_ms - asked_ms,
        push_ms=np.zeros_like(asked_ms),
        level=np.maximum(timeline.ready_batches - 1, 0),  # read just after the fetch
        capacity=max(timeline.capacity, 1),
        handed_ms=handed_ms,
    )


def write_sink_mode(
    folder: Path,
    timeline: Timeline,
    *,
    rank: int = 0,
    target: Literal["ascend", "gpu"] = "ascend",
    slow_transfer: bool = False,
) -> None:
    """The get-next trace and the sender's host trace.

    With `slow_transfer`, the timeline's loader plays the copy to the device: the steps wait just
    as long, while the host queue stays full.
    """
    prefix, name, ticks_per_ms, clock = _GET_NEXT[target]
    fetched_ms = timeline.start_ms + timeline.wait_ms
    fetches = {
        "name": pa.repeat(name, len(fetched_ms)),
        "start": clock + _ticks(timeline.start_ms, ticks_per_ms),
        "end": clock + _ticks(fetched_ms, ticks_per_ms),
        "level": timeline.ready_batches,
    }
    _write_rows(folder / f"{prefix}_{rank}.txt", fetches, " ")

    capacity = 16 if slow_transfer else max(timeline.capacity, 1)
    level = np.full(len(fetched_ms), capacity) if slow_transfer else timeline.ready_batches
    handed_ms = _ticks(fetched_ms, 1)
    total_ms = np.diff(handed_ms, prepend=0)
    # A sender with batches at hand spends its time in the push; without, in the get.
    get_ms = np.where(level == 0, np.maximum(total_ms - _SEND_MS, 0), 0)
    _write_host_trace(
        folder / f"device_queue_profiling_{rank}.txt",
        get_ms=get_ms,
        push_ms=total_ms - get_ms,
        level=level,
        capacity=capacity,
        handed_ms=handed_ms,
    )


def write_step_trace(folder: Path, timeline: Timeline, *, rank: int = 0) -> None:
    forward_ms = timeline.start_ms + timeline.wait_ms
    backward_ms = forward_ms + timeline.compute_ms
    forward, backward, end = (
        _STEP_CLOCK_TICKS + _ticks(point_ms, _STEP_TICKS_PER_MS)
        for point_ms in (forward_ms, backward_ms, backward_ms + timeline.communication_ms)
    )
    start = np.concatenate([forward[:1], end[:-1]])
    columns = {
        "start_point": start,
        "end_point": end,
        "total": end - start,
        "fp_point": forward,
        "bp_point": backward,
        "iteration_interval": forward - start,
        "fp_and_bp": backward - forward,
        "tail": end - backward,
    }
    _write_rows(
        folder / f"step_trace_raw_{rank}_detail_time.csv",
        {"step_num": np.arange(1, len(end) + 1), **columns},
        ",",
        average=["-", *(str(round(values.mean())) for values in columns.values())],
    )


def write_cluster_times(
    folder: Path, timeline: Timeline, *, rank: int, ranks: int, stages: int = 1
) -> None:
    """The cluster analysis file. With stages, half of the communication is receiving."""
    columns = {
        "computation_time": timeline.compute_ms,
        "communication_alone_time": timeline.communication_ms,
    }
    if stages > 1:
        receive_ms = timeline.communication_ms / 2
        columns["stage_time"] = timeline.duration_ms - receive_ms
        columns["receive_alone_time"] = receive_ms
        columns["collective_communication_alone_time"] = timeline.communication_ms - receive_ms
    mode = "pipeline" if stages > 1 else "model"
    _write_rows(
        folder / f"ascend_cluster_analyse_{mode}-parallel_{stages}_{ranks}_{rank}.csv",
        {name: values.round(4) for name, values in columns.items()},
        ",",
        average=[f"{values.mean():.4f}" for values in columns.values()],
    )


def write_pipeline(
    folder: Path,
    *,
    rank: int = 0,
    bottleneck: int | None = None,
    operators: Sequence[Operator] = IMAGE_PIPELINE,
    samples: int = 120,
    seed: int = 0,
) -> None:
    """A chain of operators whose queues are full up to the `bottleneck` id, and empty from it."""
    rng = np.random.default_rng(seed)
    described = []
    for op_id, operator in enumerate(operators):
        metrics = None
        if (capacity := operator.queue_capacity) is not None:
            starved = bottleneck is not None and op_id <= bottleneck
            levels = rng.binomial(capacity, 0.02 if starved else 0.96, samples)
            metrics = {"output_queue": {"length": capacity, "size": levels.tolist()}}
        described.append(
            {
                "op_id": op_id,
                "op_type": operator.name,
                "num_workers": operator.workers,
                "children": [op_id + 1] if op_id + 1 < len(operators) else None,
                "metrics": metrics,
            }
        )
    document = {"sampling_interval": _SAMPLE_INTERVAL_MS, "op_info": described}
    _write_json(folder / f"pipeline_profiling_{rank}.json", document)


def write_cpu_use(
    folder: Path,
    *,
    rank: int = 0,
    bottleneck: int | None = None,
    operators: Sequence[Operator] = IMAGE_PIPELINE,
    cores: int = 16,
    host_share: float = 0.3,
    samples: int = 120,
    seed: int = 0,
) -> None:
    """The `bottleneck` operator's workers use nearly a core each, and the others a tenth."""
    rng = np.random.default_rng(seed)

    def use(percent: float) -> dict[str, list[int]]:
        total = percent * rng.uniform(0.96, 1.04, samples)
        total[0] = 0  # a rate needs two readings
        return {
            "user_utilization": np.rint(0.9 * total).astype(int).tolist(),
            "sys_utilization": np.rint(0.1 * total).astype(int).tolist(),
        }

    percents = [op.workers * (95 if i == bottleneck else 10) for i, op in enumerate(operators)]
    host = use(100 * host_share)
    idle = np.maximum(100 - np.add(host["user_utilization"], host["sys_utilization"]), 0)
    document = {
        "cpu_processor_num": cores,
        "sampling_interval": _SAMPLE_INTERVAL_MS,
        "time_stamp": (_HOST_CLOCK_MS + _SAMPLE_INTERVAL_MS * np.arange(samples)).tolist(),
        "device_info": {**host, "idle_utilization": [0, *idle[1:].tolist()]},
        "process_info": use(sum(percents)),
        "op_info": [{"op_id": i, "metrics": use(percent)} for i, percent in enumerate(percents)],
    }
    _write_json(folder / f"minddata_cpu_utilization_{rank}.json", document)


def _ticks(time_ms: Floats, ticks_per_ms: int) -> Ints:
    return np.rint(time_ms * ticks_per_ms).astype(np.int64)


def _write_host_trace(
    path: Path, *, get_ms: Ints, push_ms: Ints, level: Ints, capacity: int, handed_ms: Ints
) -> None:
    count = len(level)
    rows: dict[str, ArrayLike] = {
        "is_queue": np.tile(np.array([0, 0, 0, 1], dtype=np.int8), count),
        "detail": np.tile(np.array([1, 2, 0, capacity], dtype=np.int32), count),
        "batch": np.repeat(np.arange(1, count + 1, dtype=np.int32), 4),
        "value": np.column_stack([push_ms, push_ms + get_ms, get_ms, level]).ravel(),
        "stamp": np.repeat(_HOST_CLOCK_MS + handed_ms, 4),
    }
    _write_rows(path, rows, " ")


def _write_rows(
    path: Path, columns: Mapping[str, ArrayLike], separator: str, *, average: Sequence[str] = ()
) -> None:
    """The files that close with an average row are also those with a header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    with path.open("wb") as stream:
        if average:
            stream.write(f"{separator.join(columns)}\n".encode())
        csv.write_csv(pa.table(columns), stream, options)
        if average:
            stream.write(f"{separator.join(average)}\n".encode())


def _write_json(path: Path, document: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding="utf-8")
