"""Joins fetches to steps, for the readers whose formats keep them in separate files."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ..model import Flags, Floats, Ints
from .arrays import Columns

Table = TypeVar("Table", pd.DataFrame, Columns)

# The sender runs ahead of the device by at most its queue, so one batch's rows lie this close.
SENDER_LEAD_BATCHES = 128


def known_column(table: pd.DataFrame | Columns | None, name: str) -> Floats | None:
    """A column as floats, or None if it is absent or holds no known value."""
    if table is None or name not in table:
        return None
    values = np.asarray(table[name], dtype=np.float64)
    if len(values) == 0 or (np.isnan(values[0]) and np.isnan(values).all()):
        return None
    return values


def infer_steps(fetches: Table) -> Table | None:
    """One step per fetch, from its start to the next one's. None with fewer than two fetches.

    Nothing marks the end of the last step, so it gets the median time outside the wait.
    """
    start_ms, wait_ms = known_column(fetches, "start_ms"), known_column(fetches, "wait_ms")
    if start_ms is None or wait_ms is None or len(start_ms) < 2:
        return None
    duration_ms = np.empty_like(start_ms)
    np.maximum(np.diff(start_ms), wait_ms[:-1], out=duration_ms[:-1])
    recent = slice(-1001, -1)
    duration_ms[-1] = wait_ms[-1] + np.median(duration_ms[recent] - wait_ms[recent])
    steps = {
        "iteration": np.asarray(fetches["iteration"]),
        "start_ms": start_ms,
        "duration_ms": duration_ms,
        "wait_ms": wait_ms,
    }
    return type(fetches)(steps)


def attach_fetches(
    iterations: Table, fetches: Table, batches: Table | None, step_rows: Ints, *, complete: bool
) -> tuple[Table, Table]:
    """Both tables, with waits summed per step and each fetch named by its step.

    `step_rows` gives each fetch's row in `iterations`, or -1. With `complete`, a step without
    fetches waited 0 ms; otherwise its wait is unknown. Pass `batches` in sink mode only.
    """
    placed = step_rows >= 0
    rows, step_count = step_rows[placed], len(iterations["iteration"])
    wait_ms = np.asarray(fetches["wait_ms"], dtype=np.float64)
    iterations, fetches = iterations.copy(), fetches.copy()

    total_ms = np.bincount(rows, wait_ms[placed], step_count).astype(np.float64)
    if not complete:
        total_ms[np.bincount(rows, minlength=step_count) == 0] = np.nan
    iterations["wait_ms"] = total_ms
    if (ready := ready_on_host(fetches, batches)) is not None:
        iterations["transfer_wait_ms"] = np.bincount(rows, (wait_ms * ready)[placed], step_count)
    for name in ("model", "iteration"):
        if name in iterations:
            ids: Any = np.asarray(iterations[name])[step_rows]
            if not placed.all():
                ids = pd.arrays.IntegerArray(ids, ~placed)
            fetches[name] = ids
    return iterations, fetches


def rows_by_order(step_count: int, fetch_count: int) -> Ints:
    """Each fetch's step where no clock is shared: equal runs if they divide, else one each."""
    order = np.arange(fetch_count)
    if step_count and fetch_count % step_count == 0:
        return order // max(fetch_count // step_count, 1)
    return np.where(order < step_count, order, -1)


def ready_on_host(fetches: Table, batches: Table | None) -> Flags | None:
    """In sink mode, the fetches that waited although the host had batches: a slow transfer."""
    level, wait_ms = known_column(batches, "level"), known_column(fetches, "wait_ms")
    if level is None or wait_ms is None:
        return None
    capacity, get_ms, push_ms = (
        known_column(batches, name) for name in ("capacity", "get_ms", "push_ms")
    )
    has_batches = level > 0
    if capacity is not None and get_ms is not None and push_ms is not None:
        has_batches &= (2 * level >= capacity) | (push_ms >= get_ms)

    count = min(len(level), len(wait_ms))
    ready = np.ones(len(wait_ms), dtype=bool)
    ready[:count] = has_batches[:count]
    if (device_level := known_column(fetches, "queue_level")) is not None:
        ready &= ~(device_level > 0)
    if get_ms is not None and push_ms is not None and ready.any():
        # The two files may be a few batches apart. A lone long wait near a long stop of the
        # pipeline is that stop, whatever the row opposite it says.
        stop_ms = _largest_nearby(np.where(level == 0, np.fmax(get_ms, 0), 0.0))[:count]
        lone = wait_ms[:count] > 2 * np.nanmedian(get_ms + push_ms)
        ready[:count] &= ~(lone & (2 * stop_ms >= wait_ms[:count]))
    if count < len(wait_ms):
        # A killed job's host trace ends early. Later waits are taken for what most others were.
        known_ms = np.nan_to_num(wait_ms[:count])
        ready[count:] &= 2 * known_ms[ready[:count]].sum() > known_ms.sum()
    return ready


def _largest_nearby(values: Floats) -> Floats:
    """Within SENDER_LEAD_BATCHES rows either way. Importing SciPy for it would take longer."""
    margin = np.zeros(SENDER_LEAD_BATCHES)
    largest, width = np.concatenate([margin, values, margin]), 1
    while shift := min(width, 2 * SENDER_LEAD_BATCHES + 1 - width):
        largest, width = np.maximum(largest[:-shift], largest[shift:]), width + shift
    return largest
