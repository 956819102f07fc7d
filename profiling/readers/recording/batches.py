"""What the batches hold: samples, tokens and pictures. A count that is not certain is unknown."""

import math
from collections.abc import Callable

import numpy as np

from ...model import Floats, Ints
from ...recorder.files import REPEATED
from .events import Member
from .log import Log, Table
from .timeline import Columns, Steps

_CHANNELS = (1, 3, 4)


def sample_counts(log: Log, fetches: Table) -> Ints:
    """-1 where unknown. A batch that comes again for another micro-step adds none."""
    pairs = np.column_stack([fetches.ints("shape"), fetches.ints("samples")])
    if (log.version or 2) < 3 or not len(pairs):
        return fetches.ints("samples")
    width = int(pairs[:, 1].max()) + 2
    keys, rows = np.unique((pairs[:, 0] + 1) * width + pairs[:, 1] + 1, return_inverse=True)
    counts = [
        _count(log.shapes.get(key // width - 1, ()), key % width - 1) for key in keys.tolist()
    ]
    return np.where(fetches.ints("flags") & REPEATED, 0, np.array(counts)[rows])


def size_columns(log: Log, fetches: Table, steps: Steps) -> Columns:
    """Of these training fetches."""
    if not (fetches["shape"] >= 0).any():
        return {}
    rows = steps.rows_at(fetches.ns("start_us"))
    columns: Columns = {"batch_elements": steps.sums(rows, _by_shape(log, fetches, _elements))}
    padded = _by_shape(log, fetches, _mask_elements)
    if (fetches["tokens"] >= 0).all() and padded.all():
        columns["tokens"] = steps.sums(rows, fetches["tokens"])
        columns["padded_tokens"] = steps.sums(rows, padded)
    return columns


def picture_pixels(log: Log, fetches: Table) -> int | None:
    members = log.shapes.get(int(fetches["shape"][0]), ()) if len(fetches) else ()
    dims = _largest(members)
    if len(dims) == 4 and dims[1] in _CHANNELS:
        return dims[2] * dims[3]
    return dims[1] * dims[2] if len(dims) == 4 and dims[3] in _CHANNELS else None


def _count(members: tuple[Member, ...], items: int) -> int:
    """`items` were drawn from the dataset, or -1. The batch's arrays must bear the count out.

    One item may hold several crops, and an array may have a row for each box or for each token.
    """
    # The first member of a list that was not stacked is one sample, and its rows are no samples.
    lists = tuple(
        f"{member.key}." if member.key else "" for member in members if member.dtype == "list"
    )
    members = tuple(m for m in members if m.dtype == "list" or not m.key.startswith(lists))
    largest = _largest(members)
    if items >= 0:
        is_time_major = len(largest) > 1 and largest[1] == items and _is_sequences(members)
        return items if not largest or largest[0] == items or is_time_major else -1
    leading = {member.dims[0] for member in members if member.dims}
    return leading.pop() if len(leading) == 1 and len(largest) > 1 else -1


def _is_sequences(members: tuple[Member, ...]) -> bool:
    """Pictures have their channels there, which may be as many as the items by chance."""
    return len(_largest(members)) <= 3


def _largest(members: tuple[Member, ...]) -> tuple[int, ...]:
    return max((member.dims for member in members), key=math.prod, default=())


def _elements(members: tuple[Member, ...]) -> int:
    return math.prod(_largest(members))


def _mask_elements(members: tuple[Member, ...]) -> int:
    masks = (member for member in members if member.key.endswith("attention_mask"))
    return next((math.prod(mask.dims) for mask in masks), 0)


def _by_shape(log: Log, fetches: Table, measure: Callable[[tuple[Member, ...]], int]) -> Floats:
    shapes, rows = np.unique(fetches.ints("shape"), return_inverse=True)
    return np.array([measure(log.shapes.get(id_, ())) for id_ in shapes.tolist()], float)[rows]
