"""Data type 4: advice from msprof's ratios and limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...quantities import id_ranges
from ...readers.sqlite import Columns
from .cluster import Cluster
from .parallel import mode_title, stage_time
from .request import ALL, Request, bad_argument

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
