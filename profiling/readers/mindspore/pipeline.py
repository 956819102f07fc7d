"""The input pipeline's operators, from the sampled queues or the files derived from them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from ...errors import ProfileError
from ..text import read_table
from ..tree import File
from .documents import SmallInt, read_document
from .names import Kind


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


def _from_samples(file: File, notices: list[str]) -> pd.DataFrame:
    operators = []
    for op in read_document(file, _Pipeline).op_info:
        queue = (op.metrics and op.metrics.output_queue) or _Queue()
        inputs, levels = op.children or [], queue.size or []
        operators.append(
            _Operator(op.op_id, op.op_type, op.num_workers, inputs, queue.length, levels)
        )
    return _table(file, operators)


def _from_csv(file: File, notices: list[str]) -> pd.DataFrame:
    numbers = ("op_id", "num_workers", "output_queue_length")
    texts = ("op_type", "children_id", "output_queue_size")
    table = read_table(file, notices, numbers=numbers, texts=texts, required=numbers + texts)
    operators = []
    rows = table[[*numbers, *texts]].itertuples(name=None)
    for line, op_id, workers, capacity, name, children, sizes in rows:
        inputs, levels = _integer_list(children), _integer_list(sizes)
        if not 0 <= op_id < 2**31 or not isinstance(name, str) or inputs is None or levels is None:
            notices.append(f"{file.label}: line {line} was skipped: it is no whole operator.")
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


def _from_summary(file: File, notices: list[str]) -> pd.DataFrame:
    """It has no sampled levels, only their mean. -1 stands for none."""
    summary = read_document(file, _Summary)
    lists = (summary.op_ids, summary.op_names, summary.num_workers, summary.children_ids)
    if any(len(values) != len(summary.queue_utilization_pct) for values in lists):
        raise ProfileError(f"{file.label}: its lists of operators differ in length.")
    table = _table(file, [_Operator(*values) for values in zip(*lists, strict=True)])
    shares = {"queue_use": summary.queue_utilization_pct, "cpu_cores": summary.avg_cpu_pct}
    for name, percents in shares.items():
        if len(percents) == len(table):
            by_id = pd.Series(percents, index=summary.op_ids)
            table[name] = table["id"].map(by_id.where(by_id.between(0, 1e9)) / 100)
    return table


def _table(file: File, operators: list[_Operator]) -> pd.DataFrame:
    if not operators:
        raise ProfileError(f"{file.label}: holds no operators.")
    if len({operator.id for operator in operators}) < len(operators):
        raise ProfileError(f"{file.label}: an operator id appears twice.")
    operators.sort(key=lambda operator: operator.id)
    columns: dict[str, Any] = {
        name: [getattr(operator, name) for operator in operators] for name in vars(operators[0])
    }
    for name in ("workers", "queue_capacity"):
        values = np.array(columns[name], dtype=np.float64)
        columns[name] = np.where(values > 0, values, np.nan)
    mean_level = [np.mean(op.queue_levels) if op.queue_levels else np.nan for op in operators]
    columns["queue_use"] = np.array(mean_level) / columns["queue_capacity"]
    return pd.DataFrame(columns, copy=False)


# The fullest source first.
OPERATOR_READERS: dict[Kind, Callable[[File, list[str]], pd.DataFrame]] = {
    Kind.PIPELINE: _from_samples,
    Kind.PIPELINE_CSV: _from_csv,
    Kind.PIPELINE_SUMMARY: _from_summary,
}
