"""Joins fetches to steps, for the readers whose formats keep them in separate files."""

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d

from ..model import Flags, Ints, column

# The sender runs ahead of the device by at most its queue, so one batch's rows lie this close.
SENDER_LEAD_BATCHES = 128


def infer_steps(fetches: pd.DataFrame) -> pd.DataFrame | None:
    """One step per fetch, from its start to the next one's. None with fewer than two fetches.

    Nothing marks the end of the last step, so it gets the median time outside the wait.
    """
    start_ms, wait_ms = column(fetches, "start_ms"), column(fetches, "wait_ms")
    if start_ms is None or wait_ms is None or len(start_ms) < 2:
        return None
    duration_ms = np.empty_like(start_ms)
    np.maximum(np.diff(start_ms), wait_ms[:-1], out=duration_ms[:-1])
    recent = slice(-1001, -1)
    duration_ms[-1] = wait_ms[-1] + np.median(duration_ms[recent] - wait_ms[recent])
    return pd.DataFrame(
        {
            "iteration": fetches["iteration"].to_numpy(),
            "start_ms": start_ms,
            "duration_ms": duration_ms,
            "wait_ms": wait_ms,
        },
        copy=False,
    )


def attach_fetches(
    iterations: pd.DataFrame,
    fetches: pd.DataFrame,
    batches: pd.DataFrame | None,
    step_rows: Ints,
    *,
    complete: bool,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables, with waits summed per step and each fetch named by its step.

    `step_rows` gives each fetch's row in `iterations`, or -1. With `complete`, a step without
    fetches waited 0 ms; otherwise its wait is unknown. Pass `batches` in sink mode only.
    """
    placed = step_rows >= 0
    rows = step_rows[placed]
    wait_ms = fetches["wait_ms"].to_numpy(dtype=np.float64)

    def per_step(values: np.ndarray) -> np.ndarray:
        return np.bincount(rows, weights=values[placed], minlength=len(iterations))

    total_ms = per_step(wait_ms).astype(np.float64)
    if not complete:
        total_ms[np.bincount(rows, minlength=len(iterations)) == 0] = np.nan
    iterations = iterations.assign(wait_ms=total_ms)
    if (ready := ready_on_host(fetches, batches)) is not None:
        iterations["transfer_wait_ms"] = per_step(wait_ms * ready)
    names = {
        name: iterations[name].to_numpy()[step_rows]
        if placed.all()
        else pd.Series(iterations[name].to_numpy()[step_rows], dtype="Int64").where(placed).array
        for name in ("model", "iteration")
        if name in iterations
    }
    return iterations, fetches.assign(**names)


def rows_by_order(step_count: int, fetch_count: int) -> Ints:
    """Each fetch's step where no clock is shared: equal runs if they divide, else one each."""
    order = np.arange(fetch_count)
    if step_count and fetch_count % step_count == 0:
        return order // max(fetch_count // step_count, 1)
    return np.where(order < step_count, order, -1)


def ready_on_host(fetches: pd.DataFrame, batches: pd.DataFrame | None) -> Flags | None:
    """In sink mode, the fetches that waited although the host had batches: a slow transfer."""
    level, wait_ms = column(batches, "level"), column(fetches, "wait_ms")
    if level is None or wait_ms is None:
        return None
    capacity, get_ms, push_ms = (column(batches, n) for n in ("capacity", "get_ms", "push_ms"))
    has_batches = level > 0
    if capacity is not None and get_ms is not None and push_ms is not None:
        has_batches &= (2 * level >= capacity) | (push_ms >= get_ms)

    count = min(len(level), len(wait_ms))
    ready = np.ones(len(wait_ms), dtype=bool)
    ready[:count] = has_batches[:count]
    if (device_level := column(fetches, "queue_level")) is not None:
        ready &= ~(device_level > 0)
    if get_ms is not None and push_ms is not None and ready.any():
        # The two files may be a few batches apart. A lone long wait near a long stop of the
        # pipeline is that stop, whatever the row opposite it says.
        stop_ms = np.where(level == 0, np.nan_to_num(get_ms), 0.0)
        nearby_stop_ms = maximum_filter1d(stop_ms, 2 * SENDER_LEAD_BATCHES + 1)[:count]
        lone = wait_ms[:count] > 2 * np.nanmedian(get_ms + push_ms)
        ready[:count] &= ~(lone & (2 * nearby_stop_ms >= wait_ms[:count]))
    if count < len(wait_ms):
        # A killed job's host trace ends early. Later waits are taken for what most others were.
        known_ms = np.nan_to_num(wait_ms[:count])
        ready[count:] &= 2 * known_ms[ready[:count]].sum() > known_ms.sum()
    return ready
