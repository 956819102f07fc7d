"""The cluster queries: data types 1 (step summary), 3 (data preparation), 5 (parallel analysis)
and 4 (advice from msprof's ratios and limits).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model import Flags, Ints
from ...quantities import id_ranges
from ...readers.arrays import Columns, row_count, select
from ...readers.msprof import device_databases
from ...readers.msprof.cluster_databases import ParallelTable
from .collection import (
    ALL,
    MISSING,
    Cluster,
    Collection,
    ExitCode,
    QueryError,
    Request,
    at_least,
    bad_argument,
    check_ranges,
)


def step_summary(cluster: Cluster, request: Request) -> tuple[str, Any]:
    """The step times of all ranks in one iteration, or of one rank in all."""
    device = at_least("--id", request.id, ALL)
    model = at_least("--model-id", request.model_id, 0)
    iteration = request.iteration_id
    if device == ALL:
        at_least("--iteration-id", iteration, 1)
    elif iteration is not None:
        # Only in this data type is it the omitted argument, and not -1, that selects the mode.
        raise bad_argument("--iteration-id", iteration, "left out when '--id' names one device")

    members = sorted((m for m in cluster.members if device in (ALL, m.id)), key=lambda m: m.id)
    rows = []
    for member, steps in zip(members, cluster.steps(members), strict=True):
        if steps is not None:
            wanted = steps["model_id"] == model
            if iteration is not None:
                wanted &= steps["iteration_id"] == iteration
            rows += _rows(member.id, select(steps, wanted))
    if not rows:
        where = f"iteration {iteration}" if device == ALL else f"id {device}"
        raise QueryError(ExitCode.NO_DATA, f"found no step of model {model} for {where}.")
    return f"step_trace_{device}_{model}_{iteration or ALL}.json", rows


def _rows(device: int, steps: Columns) -> list[dict[str, Any]]:
    end, duration = steps["iteration_end"], steps["iteration_time"]

    def shown(values: np.ndarray, *sources: np.ndarray) -> list[float | str]:
        known = np.all([source != 0 for source in sources or (values,)], axis=0)
        pairs = zip(values.tolist(), known.tolist(), strict=True)
        return [round(value, 2) if is_known else MISSING for value, is_known in pairs]

    columns: dict[str, list[Any]] = {
        "ID": [device] * len(end),
        "Model ID": steps["model_id"].tolist(),
        "Iteration ID": steps["iteration_id"].tolist(),
        "Iteration Time": shown(duration),
        "FP to BP Time": shown(steps["fp_bp_time"]),
        "Iteration Interval": shown(steps["data_aug_bound"]),
        "Iteration Refresh": shown(end - steps["bp_end"], steps["bp_end"]),
        "Iteration Start": shown(end - duration, end, duration),
        "FP Start": shown(steps["fp_start"]),
        "BP End": shown(steps["bp_end"]),
        "Iteration End": shown(end),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def data_preparation(cluster: Cluster, request: Request) -> tuple[str, Any]:
    """One rank's host queue and device queue, step by step."""
    check_ranges(request)
    device = at_least("--id", request.id, ALL)
    member = next((member for member in cluster.members if member.id == device), None)
    if member is None:
        valid = id_ranges(member.id for member in cluster.members)
        raise QueryError(ExitCode.NO_DATA, f"'--id' should be one of {valid}; got {device}.")
    entry = cluster.folder(member)
    if entry is None:
        raise QueryError(ExitCode.NO_DATA, f"{member.dir_name}: the folder is missing.")

    batches = device_databases.host_queue(entry.sources)
    result = {} if batches is None else _host_side(batches)
    if batches is None or batches["mode"][0] != 0:
        dequeues = device_databases.data_queue(entry.sources)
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


def parallel_analysis(cluster: Cluster, request: Request) -> tuple[str, Any]:
    """Compute and communication of all ranks in one iteration, or of one rank in all."""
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


_EXPOSED_LIMIT = 0.4  # of data-parallel communication
_INTERVAL_LIMIT = 0.3
_COMMUNICATION_LIMIT = 0.1  # of a model-parallel or pipeline step
_STAGE_TOLERANCE = 0.2

_BEFORE_TUNING = (
    "A rank that is slow or short of data makes the others wait in the same way, "
    "so run `stallscope summary` first."
)


@dataclass(frozen=True)
class Advice:
    verdict: str
    text: str


def tuning(cluster: Cluster, request: Request) -> tuple[str, Any]:
    table = cluster.parallel()
    flags = ("--id", "--model-id", "--iteration-id")
    for flag, value in zip(
        flags, (request.id, request.model_id, request.iteration_id), strict=True
    ):
        if value != ALL:
            raise bad_argument(flag, value, "-1 for data type 4")
    is_automatic = bool(cluster.strategy and cluster.strategy.parallel_type == "auto_parallel")
    texts = [advice.text for advice in advise(table.mode, table.columns, is_automatic)]
    result = {"parallel_mode": mode_title(table), "suggestion": texts}
    return "cluster_parallel_suggestion_-1_-1_-1.json", result


def advise(mode: str, steps: Columns, is_automatic: bool) -> list[Advice]:
    if mode == "data":
        found = _gradient_advice(steps)
    elif mode == "model":
        found = _sharding_advice(steps, "pure_communication_time", is_automatic)
    else:
        found = _sharding_advice(steps, "pure_communication_time_except_revice", False)
        found += _stage_advice(steps)
    return found or [Advice("ok", "Communication is within the usual limits; nothing to tune.")]


def _gradient_advice(steps: Columns) -> list[Advice]:
    if np.median(steps["hccl_op_num"]) == 1:
        text = (
            "All gradients go out in one collective, which cannot start before the backward pass "
            "ends. Split gradient fusion into several groups, so that the early ones overlap it."
        )
        return [Advice("no_gradient_split", text)]
    communication, interval = steps["communication_time"], steps["interval_of_communication_time"]
    exposed = _mean_ratio(steps, steps["pure_communication_time"], communication)
    pauses = _mean_ratio(steps, interval, interval + communication)
    signs = []
    if exposed > _EXPOSED_LIMIT:
        signs.append(f"{exposed:.1%} of communication is not hidden behind compute.")
    if pauses > _INTERVAL_LIMIT:
        signs.append(f"{pauses:.1%} of the communication phase is pauses between collectives.")
    action = "Move the gradient fusion split points, so that collectives overlap the backward pass."
    return [Advice("gradient_split", " ".join([*signs, action, _BEFORE_TUNING]))] if signs else []


def _sharding_advice(steps: Columns, name: str, is_automatic: bool) -> list[Advice]:
    share = _share_of_work(steps, name)
    if share <= _COMMUNICATION_LIMIT:
        return []
    sign = f"Collectives that compute does not hide take {share:.1%} of the time."
    if is_automatic:
        action = (
            "The sharding that the automatic search chose is costly: switch to "
            "semi_auto_parallel and shard the largest operators yourself."
        )
        return [Advice("operator_split_auto", f"{sign} {action} {_BEFORE_TUNING}")]
    action = "Shard neighbouring operators alike, so that fewer tensors are redistributed."
    return [Advice("operator_split", f"{sign} {action} {_BEFORE_TUNING}")]


def _stage_advice(steps: Columns) -> list[Advice]:
    signs = []
    receiving = _share_of_work(steps, "pure_communication_time_only_revice")
    if receiving > _COMMUNICATION_LIMIT:
        signs.append(f"Waiting to receive from another stage takes {receiving:.1%} of the time.")
    per_rank = _sum_per_rank(steps, stage_time(steps))
    uneven = np.abs(per_rank - per_rank.mean()) > _STAGE_TOLERANCE * per_rank.mean()
    if uneven.any():
        ranks = id_ranges(np.unique(steps["id"])[uneven].tolist())
        signs.append(f"Stage time is uneven: over a fifth from the mean on rank {ranks}.")
    action = "Move layers between stages until all take about as long."
    return [Advice("stage_balance", " ".join([*signs, action, _BEFORE_TUNING]))] if signs else []


def _share_of_work(steps: Columns, name: str) -> float:
    work = steps["pure_communication_time"] + steps["computation_time"]
    return _mean_ratio(steps, steps[name], work)


def _mean_ratio(steps: Columns, part: np.ndarray, whole: np.ndarray) -> float:
    """A ratio of sums for each rank, averaged over the ranks."""
    parts, wholes = _sum_per_rank(steps, part), _sum_per_rank(steps, whole)
    known = wholes > 0
    return float((parts[known] / wholes[known]).mean()) if known.any() else 0.0


def _sum_per_rank(steps: Columns, values: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(steps["id"], return_inverse=True)[1], values)


_QUERIES: dict[int | None, Callable[[Cluster, Request], tuple[str, Any]]] = {
    1: step_summary,
    3: data_preparation,
    4: tuning,
    5: parallel_analysis,
}
DATA_TYPES = "1 (step summary), 3 (data preparation), 4 (tuning advice) or 5 (parallel analysis)"


def answer(collection: Collection, data_type: int | None, request: Request) -> tuple[str, Any]:
    """The name that msprof gives the result's file, and its JSON. Raises QueryError."""
    if data_type not in _QUERIES:
        raise bad_argument("--data-type", data_type, DATA_TYPES)
    return _QUERIES[data_type](Cluster(collection), request)
