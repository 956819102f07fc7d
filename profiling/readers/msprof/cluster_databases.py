"""The databases that `msprof import --cluster` leaves in the root's sqlite/ folder."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...notices import Notice
from ..arrays import (
    Columns,
    row_count,
    select,
)
from ..sqlite import Database
from ..tree import File
from .device_databases import Strategy, strategies, training_marks
from .job_files import Sources
from .step_marks import NS_PER_MS, Trace, make_trace

CLUSTER_DATABASES = ("cluster_rank.db", "cluster_step_trace.db", "cluster_parallel.db")
STEP_TIMES = ("fp_start", "bp_end", "iteration_end", "iteration_time")

_SHARED_TIMES = ("step_time", "computation_time", "pure_communication_time", "communication_time")
_MODE_TABLES = {
    "data": ("ClusterDataParallel", ("interval_of_communication_time", "hccl_op_num")),
    "model": ("ClusterModelParallel", ()),
    "pipeline": (
        "ClusterPipelineParallel",
        ("pure_communication_time_only_revice", "pure_communication_time_except_revice"),
    ),
}


@dataclass(frozen=True)
class Member:
    """One device of a cluster."""

    job_info: str | None
    device_number: int
    local_time: str | None
    rank: int | None
    dir_name: str  # "PROF_x/device_N"

    @property
    def id(self) -> int:
        return self.device_number if self.rank is None else self.rank


@dataclass(frozen=True)
class ParallelTable:
    """Every rank's steps in µs, under msprof's column names. `id` is the rank, else the device."""

    mode: str
    columns: Columns


def members(sources: Sources) -> list[Member]:
    names = ("job_info", "device_id", "collection_time", "rank_id", "dir_name")
    found = sources.ask("cluster_rank.db", lambda database: database.values("ClusterRank", names))
    return [
        Member(
            job_info if isinstance(job_info, str) else None,
            device_number,
            local_time if isinstance(local_time, str) else None,
            rank if isinstance(rank, int) and rank >= 0 else None,
            str(dir_name),
        )
        for job_info, device_number, local_time, rank, dir_name in zip(
            *(found or {}).values(), strict=True
        )
        if isinstance(device_number, int)
    ]


def imported_steps(database: Database, member: Member) -> Columns | None:
    """A member's steps in monotonic µs, with 0 for what was not recorded."""
    ids, times = ("model_id", "iteration_id", "ge_tag"), ("fp_bp_time", "data_aug_bound")
    found = database.numbers(f"ClusterStepTrace_{member.id}", (*ids, *STEP_TIMES, *times))
    return found and {
        name: np.nan_to_num(values).astype(np.int64 if name in ids else np.float64)
        for name, values in found.items()
    }


def imported_trace(sources: Sources, member: Member) -> tuple[Trace, set[int]] | None:
    """A member's steps, and the models among them that msprof lists."""
    steps = sources.ask("cluster_step_trace.db", lambda database: imported_steps(database, member))
    if steps is None:
        return None
    in_range = {name: np.clip(steps[name], 0, 2**52) for name in STEP_TIMES}
    in_ns = {name: (values * 1000).round().astype(np.int64) for name, values in in_range.items()}
    file = sources.find("cluster_step_trace.db")[0]
    trace = make_trace(training_marks(steps | in_ns), None, NS_PER_MS, sources, file)
    listed = set(steps["model_id"][steps["ge_tag"] == 1].tolist())
    return None if trace is None else (trace, listed)


def imported_strategies(sources: Sources) -> dict[int, Strategy]:
    return strategies(sources, "cluster_parallel.db", "ClusterParallelStrategy")


def imported_parallel(sources: Sources) -> ParallelTable | None:
    table, notices = _read_parallel(tuple(sources.find(r"cluster_parallel\.db(-.+)?")))
    for notice in notices:
        sources.note(notice.code, notice)
    return table


def imported_parallel_steps(sources: Sources, member: Member) -> Columns | None:
    table = imported_parallel(sources)
    steps = None if table is None else select(table.columns, table.columns["id"] == member.id)
    return steps if row_count(steps) else None


# All ranks share the table and it has no index, so each would otherwise read all the others.
@lru_cache(maxsize=1)
def _read_parallel(files: tuple[File, ...]) -> tuple[ParallelTable | None, list[Notice]]:
    sources = Sources(files, [])
    for mode, (table, own_times) in _MODE_TABLES.items():
        columns = sources.table(
            "cluster_parallel.db",
            table,
            integers=("device_id", "model_id", "iteration_id"),
            floats=(*_SHARED_TIMES, *own_times),
            marks=("rank_id",),
        )
        if columns is not None and row_count(columns):
            # Without ranks every rank_id is NULL, which has become 0, or -1.
            has_ranks = (columns["rank_id"] > 0).any()
            columns["id"] = columns["rank_id" if has_ranks else "device_id"]
            return ParallelTable(mode, columns), sources.notices
    return None, sources.notices
