"""The input pipeline as a graph, and the operator in it that cannot keep up."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..model import column

# Queue use falls by at least this much across an operator that holds the pipeline up.
_CLEAR_DROP = 0.1


def inputs_by_id(operators: pd.DataFrame) -> dict[int, list[int]]:
    known = {int(operator) for operator in operators["id"]}
    return {
        int(operator): [int(source) for source in inputs if int(source) in known]
        for operator, inputs in zip(operators["id"], operators["inputs"], strict=True)
    }


def depths(operators: pd.DataFrame) -> dict[int, int]:
    """Each operator's distance from the pipeline's end, which is 0."""
    inputs = inputs_by_id(operators)
    feeding = {source for sources in inputs.values() for source in sources}
    level = [operator for operator in inputs if operator not in feeding]
    found: dict[int, int] = {}
    for depth in range(len(inputs)):
        found.update(dict.fromkeys(level, depth))
        level = list({s for operator in level for s in inputs[operator] if s not in found})
    return {operator: found.get(operator, 0) for operator in inputs}


def bottleneck_operator(operators: pd.DataFrame | None) -> int | None:
    """The operator whose inputs are fuller than its output by the most.

    A source can always read, so its input counts as full. Healthy pipelines show such a drop
    too: ask only once a wait is established.
    """
    if operators is None:
        return None
    if (own_ms := column(operators, "own_ms")) is not None:  # measured, so no queue is needed
        return int(operators["id"].iloc[np.nanargmax(own_ms)]) if (own_ms > 0).any() else None
    if "queue_use" not in operators:
        return None
    inputs, depth = inputs_by_id(operators), depths(operators)
    use = {
        int(operator): float(share)
        for operator, share in zip(operators["id"], operators["queue_use"], strict=True)
        if pd.notna(share)
    }
    drops = {}
    for operator, own_use in use.items():
        # An operator with several inputs is held up by the emptiest.
        drop = min(_feeding_use(operator, inputs, use), default=1.0) - own_use
        if drop > _CLEAR_DROP:
            drops[operator] = drop
    # Of two slow operators in a row, the later is the slower if its input backs up at all.
    backed_up = [op for op, drop in drops.items() if drop >= 0.5 * max(drops.values())]
    return min(backed_up, key=lambda op: (depth[op], -drops[op]), default=None)


def _feeding_use(
    operator: int, inputs: Mapping[int, list[int]], use: Mapping[int, float]
) -> list[float]:
    """The use of the nearest queues upstream, looking through operators that have none."""
    found, pending, seen = [], list(inputs[operator]), {operator}
    while pending:
        source = pending.pop()
        if source in use:
            found.append(use[source])
        elif source not in seen:
            seen.add(source)
            pending += inputs[source]
    return found


def input_use(operators: pd.DataFrame, operator: int) -> float | None:
    """How full the operator's emptiest input queue is. None for a source."""
    shares = operators["queue_use"].to_numpy(dtype=float, na_value=np.nan)
    use = {int(i): float(s) for i, s in zip(operators["id"], shares, strict=True) if s == s}
    return min(_feeding_use(operator, inputs_by_id(operators), use), default=None)
