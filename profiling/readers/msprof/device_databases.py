"""The tables in a device's sqlite/ folder, under our names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ..arrays import (
    Columns,
    row_count,
    rows_of,
    stack,
)
from ..sqlite import Database
from .job_files import Sources
from .step_marks import Trace, make_trace, step_keys

STEP_TABLES = ("step_trace_data", "StepTime")
TRAINING_MARKS = ("fp_start", "bp_end", "iteration_end", "iteration_time")


@dataclass(frozen=True)
class Strategy:
    """A rank's place in the parallel job."""

    framework: str | None
    parallel_type: str
    stage_count: int
    stage: int | None
    world_size: int | None

    @property
    def mode(self) -> str | None:
        if self.parallel_type == "stand_alone":
            return None
        if self.stage_count > 1:
            return "pipeline"
        return "data" if self.parallel_type in ("data_parallel", "") else "model"


def step_table(sources: Sources, table: str) -> Columns | None:
    """One of STEP_TABLES in table order: model, iteration, and start and end in ticks."""
    found = sources.table(
        "step_trace.db", table, integers=("model_id", "index_id", "step_start", "step_end")
    )
    return found and dict(zip(("model", "iteration", "start", "end"), found.values(), strict=True))


def training_trace(sources: Sources, marks: Sequence[str] = TRAINING_MARKS) -> Columns | None:
    ids = ("model_id", "iteration_id")
    return sources.table("trace.db", "training_trace", integers=ids, marks=marks)


def database_trace(sources: Sources, megahertz: float) -> Trace | None:
    """Steps from step_trace.db, or else trace.db, with the marks and get-next times of trace.db."""
    found = [table for name in STEP_TABLES if (table := step_table(sources, name))]
    marks, database_name = (stack(found) if found else {}), "step_trace.db"
    # Where step_trace.db has the steps, only their phases are lacking.
    training = training_trace(sources, TRAINING_MARKS[:2] if row_count(marks) else TRAINING_MARKS)
    if training is not None and row_count(marks):
        rows = rows_of(
            step_keys(marks["model"], marks["iteration"]),
            step_keys(training["model_id"], training["iteration_id"]),
        )
        marks["forward_start"] = np.append(training["fp_start"], 0)[rows]
        marks["backward_end"] = np.append(training["bp_end"], 0)[rows]
    elif training is not None:
        marks, database_name = training_marks(training), "trace.db"
    if not marks:
        return None
    get_next = sources.table(
        "trace.db", "get_next", integers=("model_id", "index_id", "start_time", "end_time")
    )
    if get_next is not None:
        get_next = dict(zip(("model", "iteration", "start", "end"), get_next.values(), strict=True))
    file = sources.find(database_name)[0]
    return make_trace(marks, get_next, megahertz * 1000, sources, file)


def training_marks(training: Columns) -> Columns:
    end, duration = training["iteration_end"], training["iteration_time"]
    return {
        "model": training["model_id"],
        "iteration": training["iteration_id"],
        "start": np.where(duration > 0, end - duration, 0),
        "end": end,
        "forward_start": training["fp_start"],
        "backward_end": training["bp_end"],
    }


def graph_models(sources: Sources) -> set[int] | None:
    """The models in ge_info.db. None without that file or its table."""

    def distinct(database: Database) -> set[int] | None:
        if not database.has_table("TaskInfo"):
            return None
        found = database.rows("SELECT DISTINCT model_id FROM TaskInfo")
        return {model for (model,) in found if isinstance(model, int)}

    return sources.ask("ge_info.db", distinct)


def listed_models(sources: Sources) -> set[int]:
    """The models that msprof lists: those in ge_info.db, or else those that used an AI Core."""
    if (models := graph_models(sources)) is not None:
        return models
    counts = sources.table("hwts-rec.db", "HwtsIter", integers=("iter_id",), marks=("ai_core_num",))
    if counts is None:
        return set()
    steps = sources.table("step_trace.db", "step_trace_data", integers=("iter_id", "model_id"))
    if steps is None:
        return set()
    used_cores = np.isin(steps["iter_id"], counts["iter_id"][counts["ai_core_num"] > 0])
    return set(steps["model_id"][used_cores].tolist())


def data_queue(sources: Sources) -> Columns | None:
    """The device's dequeues, in order: queue_size, and start_time and duration in µs."""
    found = sources.table(
        "data_preprocess.db",
        "DataQueue",
        integers=("queue_size",),
        floats=("start_time", "duration"),
    )
    return found if row_count(found) else None


def host_queue(sources: Sources) -> Columns | None:
    """A row per batch, by number, with the columns of `batches` and the mode (1 is sink mode)."""
    found = sources.table(
        "data_preprocess.db",
        "HostQueue",
        integers=("type", "extra_info", "index_id"),
        floats=("value",),
    )
    mode = sources.ask("data_preprocess.db", _sink_mode) if row_count(found) else None
    if found is None or mode is None:
        return None
    numbers, batch_rows = np.unique(found["index_id"], return_inverse=True)
    is_time, is_level = found["type"] == 0, found["type"] == 1

    def per_batch(rows: np.ndarray, name: str = "value") -> np.ndarray:
        own = batch_rows[rows]
        sums = np.bincount(own, found[name][rows], len(numbers))
        return np.where(np.bincount(own, minlength=len(numbers)) > 0, sums, np.nan)

    return {
        "batch": numbers,
        "get_ms": per_batch(is_time & (found["extra_info"] == 0)),
        "push_ms": per_batch(is_time & (found["extra_info"] == 1)),
        "total_ms": per_batch(is_time & (found["extra_info"] == 2)),
        "level": per_batch(is_level),
        "capacity": per_batch(is_level, "extra_info"),
        "mode": np.full(len(numbers), mode),
    }


def _sink_mode(database: Database) -> int | None:
    """Every row repeats it."""
    found = database.rows("SELECT CAST(mode AS INTEGER) FROM HostQueue WHERE mode NOT NULL LIMIT 1")
    return int(found[0][0]) if found else None


def strategies(sources: Sources, database_name: str, table: str) -> dict[Any, Strategy]:
    """Each rank's strategy, by the rank that the framework gave."""
    names = ("rankid", "ai_frame_type", "paralleltype", "stage_num", "stageid", "stagedevices")
    found = sources.ask(database_name, lambda database: database.values(table, names))
    return {
        rank: Strategy(
            framework=framework if isinstance(framework, str) else None,
            parallel_type=str(parallel_type or ""),
            stage_count=stage_count if isinstance(stage_count, int) else 1,
            stage=stage if isinstance(stage, int) and stage >= 0 else None,
            world_size=_count_of(str(members)) or None,
        )
        for rank, framework, parallel_type, stage_count, stage, members in zip(
            *(found or {}).values(), strict=True
        )
    }


@lru_cache(maxsize=1)  # every rank lists all ranks
def _count_of(members: str) -> int:
    return len(re.findall(r"\d+", members))


def own_strategy(sources: Sources) -> Strategy | None:
    return next(iter(strategies(sources, "parallel.db", "ParallelStrategy").values()), None)


def parallel_steps(sources: Sources, megahertz: float) -> Columns | None:
    """Each step's compute and communication in µs, named as in msprof's cluster tables."""
    steps = sources.table(
        "parallel.db",
        "ComputationTime",
        integers=("model_id", "index_id"),
        floats=("step_time", "computation_time"),
    )
    operators = sources.ask("parallel.db", _communication_operators)
    if steps is None or operators is None or not row_count(steps):
        return None
    rows = rows_of(operators["key"], step_keys(steps["model_id"], steps["index_id"]))
    known = (rows >= 0) & ~np.isnan(operators["end"] - operators["start"])
    rows, start, end = rows[known], operators["start"][known], operators["end"][known]
    pure = end - start - np.nan_to_num(operators["overlap"][known])
    count = row_count(steps)

    first_start, last_end = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first_start, rows, start)
    np.maximum.at(last_end, rows, end)
    communication = np.bincount(rows, end - start, count)
    receives = operators["is_receive"][known]
    ticks = {
        "step_time": steps["step_time"],
        "computation_time": steps["computation_time"],
        "communication_time": communication,
        "pure_communication_time": np.bincount(rows, pure, count),
        "interval_of_communication_time": last_end - first_start - communication,
        "pure_communication_time_only_revice": np.bincount(rows, pure * receives, count),
        "pure_communication_time_except_revice": np.bincount(rows, pure * ~receives, count),
    }
    return {
        "model_id": steps["model_id"],
        "iteration_id": steps["index_id"],
        "hccl_op_num": np.bincount(rows, minlength=count),
        # Multiplying, as msprof does, gives its figures to the last bit.
        **{name: values * (1 / megahertz) for name, values in ticks.items()},
    }


def _communication_operators(database: Database) -> Columns | None:
    table = "HcclOperatorOverlap"
    found = database.numbers(
        table, ("model_id", "index_id", "start_time", "end_time", "overlap_time")
    )
    if found is None:
        return None
    # One letter per row, since a string for each would take as long as all the numbers.
    (receives,) = database.rows(
        f"SELECT group_concat(op_type IS 'Receive', '') FROM {table} NOT INDEXED"
    )[0]
    ids = (np.nan_to_num(found[name], nan=-1).astype(np.int64) for name in ("model_id", "index_id"))
    return {
        "key": step_keys(*ids),
        "start": found["start_time"].astype(np.float64),
        "end": found["end_time"].astype(np.float64),
        "overlap": found["overlap_time"],
        "is_receive": np.frombuffer((receives or "").encode(), np.uint8) == ord("1"),
    }
