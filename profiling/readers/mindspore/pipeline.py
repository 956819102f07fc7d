"""The input pipeline's operators: their queues, and their and the host's CPU use."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated

import msgspec
import numpy as np

from ...errors import ProfileError
from ...notices import Notice
from ..arrays import Columns, row_count
from ..text import read_document, read_table
from ..tree import File
from .profiler_folders import Kind

SmallInt = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
_AS_WRITTEN = "as MindSpore writes it"


class _Queue(msgspec.Struct):
    length: SmallInt | None = None
    size: list[SmallInt] | None = None


class _Metrics(msgspec.Struct):
    output_queue: _Queue | None = None


class _Sampled(msgspec.Struct):
    op_id: SmallInt
    op_type: str
    num_workers: SmallInt | None = None
    children: list[SmallInt] | None = None
    metrics: _Metrics | None = None


class _Pipeline(msgspec.Struct):
    op_info: list[_Sampled]


class _Summary(msgspec.Struct):
    op_ids: list[SmallInt]
    op_names: list[str]
    num_workers: list[SmallInt]
    children_ids: list[list[SmallInt]]
    queue_utilization_pct: list[float]
    avg_cpu_pct: list[float] = []


@dataclass(frozen=True)
class _Operator:
    id: int
    name: str
    workers: float | None
    inputs: list[int]
    queue_capacity: float | None = None
    queue_levels: list[int] = field(default_factory=list)


def _from_samples(file: File, notices: list[Notice]) -> Columns:
    operators = []
    for op in read_document(file, _Pipeline, _AS_WRITTEN).op_info:
        queue = (op.metrics and op.metrics.output_queue) or _Queue()
        inputs, levels = op.children or [], queue.size or []
        operators.append(
            _Operator(op.op_id, op.op_type, op.num_workers, inputs, queue.length, levels)
        )
    return _table(file, operators)


def _from_csv(file: File, notices: list[Notice]) -> Columns:
    numbers = ("op_id", "num_workers", "output_queue_length")
    texts = ("op_type", "children_id", "output_queue_size")
    table = read_table(file, notices, numbers=numbers, texts=texts, required=numbers + texts)
    operators = []
    rows = table[[*numbers, *texts]].itertuples(name=None)
    for line, op_id, workers, capacity, name, children, sizes in rows:
        inputs, levels = _integer_list(children), _integer_list(sizes)
        if not 0 <= op_id < 2**31 or not isinstance(name, str) or inputs is None or levels is None:
            message = f"{file.label}: line {line} was skipped: it is no whole operator."
            notices.append(Notice("damaged", message))
        else:
            operators.append(_Operator(int(op_id), name, workers, inputs, capacity, levels))
    return _table(file, operators)


def _integer_list(cell: object) -> list[int] | None:
    """A blank cell is an empty list. None if the cell is damaged."""
    if not isinstance(cell, str):
        return []
    if not re.fullmatch(r"\[[0-9,; ]*\]", cell) or re.search(r"\d{10}", cell):
        return None
    return [int(number) for number in re.findall(r"\d+", cell)]


def _from_summary(file: File, notices: list[Notice]) -> Columns:
    """It has no sampled levels, only their mean. -1 stands for none."""
    summary = read_document(file, _Summary, _AS_WRITTEN)
    lists = (summary.op_ids, summary.op_names, summary.num_workers, summary.children_ids)
    if any(len(values) != len(summary.queue_utilization_pct) for values in lists):
        raise ProfileError(f"{file.label}: its lists of operators differ in length.")
    table = _table(file, [_Operator(*values) for values in zip(*lists, strict=True)])
    shares = {"queue_use": summary.queue_utilization_pct, "cpu_cores": summary.avg_cpu_pct}
    for name, percents in shares.items():
        if len(percents) == row_count(table):
            by_id = np.array(percents)[np.argsort(summary.op_ids)]
            table[name] = np.where((by_id >= 0) & (by_id <= 1e9), by_id / 100, np.nan)
    return table


def _table(file: File, operators: list[_Operator]) -> Columns:
    if not operators:
        raise ProfileError(f"{file.label}: holds no operators.")
    if len({operator.id for operator in operators}) < len(operators):
        raise ProfileError(f"{file.label}: an operator id appears twice.")
    operators.sort(key=lambda operator: operator.id)

    def each(name: str, kind: type) -> np.ndarray:
        return np.fromiter((getattr(operator, name) for operator in operators), kind)

    workers, capacity = (each(name, np.float64) for name in ("workers", "queue_capacity"))
    capacity = np.where(capacity > 0, capacity, np.nan)
    mean_level = [fmean(op.queue_levels) if op.queue_levels else np.nan for op in operators]
    return {
        "id": each("id", np.int64),
        "name": each("name", object),
        "workers": np.where(workers > 0, workers, np.nan),
        "inputs": each("inputs", object),
        "queue_capacity": capacity,
        "queue_levels": each("queue_levels", object),
        "queue_use": np.array(mean_level) / capacity,
    }


# The fullest source first.
OPERATOR_READERS: dict[Kind, Callable[[File, list[Notice]], Columns]] = {
    Kind.PIPELINE: _from_samples,
    Kind.PIPELINE_CSV: _from_csv,
    Kind.PIPELINE_SUMMARY: _from_summary,
}


_Percents = list[Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]]


class _Use(msgspec.Struct):
    user_utilization: _Percents = []
    sys_utilization: _Percents = []
    idle_utilization: _Percents = []


class _OperatorUse(msgspec.Struct):
    op_id: SmallInt
    metrics: _Use | None = None


class _Samples(msgspec.Struct):
    cpu_processor_num: SmallInt | None = None
    time_stamp: list[float] = []
    device_info: _Use | None = None
    op_info: list[_OperatorUse] | None = None


@dataclass(frozen=True)
class CpuUse:
    cores: int | None
    host_share: float | None
    cores_by_operator: dict[int, float]


def read_cpu_use(file: File) -> CpuUse:
    samples = read_document(file, _Samples, _AS_WRITTEN)
    cores = samples.cpu_processor_num
    return CpuUse(
        cores if cores is not None and cores > 0 else None,
        _host_share(samples),
        _cores_by_operator(samples.op_info or []),
    )


def _host_share(samples: _Samples) -> float | None:
    idle = samples.device_info.idle_utilization if samples.device_info else []
    if samples.time_stamp and len(idle) >= max(2, 2 * len(samples.time_stamp) - 1):
        # MindSpore 2.10 follows each reading with a spurious 0, which would read as a busy host.
        idle = idle[2::2]
    elif idle and idle[0] == 0:
        idle = idle[1:]  # a rate needs two readings
    return float(np.clip(1 - np.mean(idle) / 100, 0, 1)) if idle else None


def _cores_by_operator(operators: list[_OperatorUse]) -> dict[int, float]:
    percents = {}
    for operator in operators:
        if operator.op_id >= 0 and (use := operator.metrics):
            count = min(len(use.user_utilization), len(use.sys_utilization))
            percents[operator.op_id] = np.add(
                use.user_utilization[:count], use.sys_utilization[:count]
            )
    # Every operator reads 0 until the sampler has found their threads.
    first = min((int((own > 0).argmax()) for own in percents.values() if own.any()), default=0)
    return {op: float(own[first:].mean()) / 100 for op, own in percents.items() if len(own) > first}
