"""Data type 1: the step times of all ranks in one iteration, or of one rank in all."""

from typing import Any

import numpy as np

from ...readers.msprof.columns import select
from ...readers.sqlite import Columns
from .cluster import Cluster
from .request import ALL, MISSING, ExitCode, QueryError, Request, at_least, bad_argument


def step_summary(cluster: Cluster, request: Request) -> tuple[str, Any]:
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
