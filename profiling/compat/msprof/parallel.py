"""Data type 5: compute and communication of all ranks in one iteration, or of one rank in all."""

from typing import Any

import numpy as np

from ...model import Flags, Ints
from ...readers.msprof.cluster import ParallelTable
from ...readers.msprof.columns import select
from ...readers.sqlite import Columns
from .cluster import Cluster
from .request import ALL, ExitCode, QueryError, Request, bad_argument, check_ranges


def parallel_analysis(cluster: Cluster, request: Request) -> tuple[str, Any]:
    table = cluster.parallel()
    steps = select(table.columns, _wanted_rows(table.columns, request))
    if request.id == ALL:
        columns = {"Rank ID": steps["id"]}
    else:
        columns = {"Iteration ID": steps["iteration_id"]}
    for header, values in _times(table.mode, steps).items():
        columns[f"{header}(us)"] = values.astype(np.float64)
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    name = f"cluster_parallel_analysis_{request.id}_{request.model_id}_{request.iteration_id}.json"
    return name, {
        "parallel_mode": mode_title(table),
        "headers": list(columns),
        "data": [list(row) for row in rows],
    }


def mode_title(table: ParallelTable) -> str:
    return f"{table.mode.title()} Parallel"


def stage_time(steps: Columns) -> np.ndarray:
    times: np.ndarray = steps["step_time"] - steps["pure_communication_time"]
    return times


def _times(mode: str, steps: Columns) -> Columns:
    times = {"Computation Time": steps["computation_time"]}
    pure = "Pure Communication Time"
    if mode == "pipeline":
        times[f"{pure}(Only Receive Op Included)"] = steps["pure_communication_time_only_revice"]
        times[f"{pure}(Receive Op Not Included)"] = steps["pure_communication_time_except_revice"]
        return times | {"Stage Time": stage_time(steps)}
    times[pure] = steps["pure_communication_time"]
    if mode == "data":
        times["Communication Time"] = steps["communication_time"]
        times["Communication Interval"] = steps["interval_of_communication_time"]
    return times


def _wanted_rows(steps: Columns, request: Request) -> Flags:
    """Checks the arguments in msprof's order."""
    if request.id == ALL:
        of_model = _rows_with("--model-id", request.model_id, steps["model_id"])
        _rows_with("--iteration-id", request.iteration_id, steps["iteration_id"][of_model])
        return of_model & np.equal(steps["iteration_id"], request.iteration_id or 0)
    if request.iteration_id == ALL:
        ids = np.unique(steps["id"]).tolist()
        if request.id is None or request.id not in ids:
            raise bad_argument("--id", request.id, f"on the list {ids}")
        of_model = _rows_with("--model-id", request.model_id, steps["model_id"])
        return of_model & np.equal(steps["id"], request.id)
    check_ranges(request)
    raise QueryError(
        ExitCode.ARGUMENT,
        "one of '--id' or '--iteration-id' must be -1: the first compares all ranks in one "
        "iteration, the second follows one rank through all.",
    )


def _rows_with(flag: str, value: int | None, values: Ints) -> Flags:
    if value is None or value not in np.unique(values).tolist():
        raise bad_argument(flag, value, f"between {values.min()} and {values.max()}")
    return np.equal(values, value)
