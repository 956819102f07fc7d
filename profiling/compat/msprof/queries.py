"""The cluster queries, by data type."""

from collections.abc import Callable
from typing import Any

from .cluster import Cluster
from .collection import Collection
from .data_preparation import data_preparation
from .parallel import parallel_analysis
from .request import Request, bad_argument
from .step_summary import step_summary
from .tuning import tuning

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
