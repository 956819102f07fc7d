"""How a recording's workers spent their time, in all and along the run, and what they held."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...model import Ints
from .calls import Calls
from .loaders import LoaderIds
from .log import Log, Table
from .timeline import Steps

_MOST_SPANS = 500  # along the run, for each worker
_PEAKS = ("threads", "memory_bytes")
_AMOUNTS = (
    *("busy_us", "running_us", "queued_us", "other_running_us", "other_queued_us"),
    *("sending_us", "batches", "read_bytes"),
)

_Sums = dict[str, NDArray[Any]]


def worker_table(log: Log, ids: LoaderIds, only_during: Calls | None) -> pd.DataFrame | None:
    """`only_during` keeps a hang from passing for what the workers did in the steps before it."""
    times = _reports(log, ids, only_during)
    if len(times) == 0:
        return None
    sums = _summed(times, ids, np.zeros(len(times), np.int64))
    for loader in np.unique(sums["loader"]):
        own = (sums["loader"] == loader) & (sums["worker"] >= 0)
        # A worker that ends before the others, as for want of a shard, is idle from then on.
        sums["life_us"][own] += sums["span_us"][own].max(initial=0) - sums["span_us"][own]
        if not np.isnan(sums["batches"][own]).all():
            sums["batches"][own] = np.nan_to_num(sums["batches"][own])
    return _states(sums)


def worker_span_table(
    log: Log, ids: LoaderIds, only_during: Calls | None, steps: Steps
) -> pd.DataFrame | None:
    times = _reports(log, ids, only_during)
    if len(times) == 0:
        return None
    first, last = (steps.rows_at(times.ns(name)) for name in ("start_us", "end_us"))
    sums = _summed(times, ids, first * _MOST_SPANS // len(steps.numbers), first=-first, last=last)
    ends = {"iteration": -sums["first"], "last_iteration": sums["last"]}
    return _states(sums, **{name: steps.numbers[rows] for name, rows in ends.items()})


def resource_table(log: Log) -> pd.DataFrame | None:
    usage, times = log["usage"], log["worker_time"]
    times = times.where(times["worker"] >= 0)
    table = pd.DataFrame(
        {
            "at_ms": np.append(usage["end_us"], times["end_us"]) / 1e3,
            "worker": np.append(np.full(len(usage), -1), times.ints("worker")),
            "private_bytes": np.append(usage["private_bytes"], times["private_bytes"]),
            "open_files": np.append(usage["open_files"], times["open_files"]),
            "shared_memory_bytes": np.append(
                usage["shared_memory_used_bytes"], np.full(len(times), np.nan)
            ),
        }
    )
    held = ["private_bytes", "open_files", "shared_memory_bytes"]
    table = table.dropna(subset=held, how="all").sort_values("at_ms", kind="stable")
    if table.empty:
        return None
    # Each process keeps its last reading in each stretch of the run.
    stretch = (table["at_ms"] * _MOST_SPANS // max(table["at_ms"].iloc[-1], 1)).rename("stretch")
    thinned = table.groupby([stretch, "worker"], sort=False).last().reset_index("worker")
    return thinned[table.columns].dropna(axis="columns", how="all").reset_index(drop=True)


def _reports(log: Log, ids: LoaderIds, only_during: Calls | None) -> Table:
    times = log["worker_time"]
    if only_during is not None:
        times = times.where(times.ns("end_us") <= only_during.end_ns.max(initial=0))
    return times.where(ids(times.ints("loader")) >= 0)


def _summed(times: Table, ids: LoaderIds, stretch: Ints, **peaks: Ints) -> _Sums:
    """By stretch, loader and worker. pandas would take most of the time that a rank is read in."""
    keys = {"worker": times.ints("worker"), "loader": ids(times.ints("loader")), "stretch": stretch}
    order = np.lexsort(list(keys.values()))
    opens = np.any([np.diff(key[order], prepend=-2) != 0 for key in keys.values()], axis=0)
    firsts = np.flatnonzero(opens)
    span_us = np.maximum(times["end_us"] - times["start_us"], 0)
    amounts = {name: times[name] for name in _AMOUNTS}
    amounts.update(
        span_us=span_us, life_us=span_us * np.nan_to_num(times["threads_counted"], nan=1)
    )
    sums: _Sums = {}
    for name, values in amounts.items():
        is_known = np.logical_or.reduceat(~np.isnan(values[order]), firsts)
        sums[name] = np.where(
            is_known, np.add.reduceat(np.nan_to_num(values[order]), firsts), np.nan
        )
    highest: _Sums = {**keys, **peaks, **{name: times[name] for name in _PEAKS}}
    return sums | {name: np.fmax.reduceat(own[order], firsts) for name, own in highest.items()}


def _states(sums: _Sums, **more: Ints) -> pd.DataFrame:
    # Clocks are read one after another, so the parts of a span may add up to a little more.
    running_us, queued_us = sums["running_us"], sums["queued_us"]
    blocked_us = (sums["busy_us"] - running_us - queued_us).clip(0)
    # A worker that waits for threads of its own only seems blocked.
    others_running_us = np.nan_to_num(sums["other_running_us"])
    others_queued_us = np.nan_to_num(sums["other_queued_us"])
    others_us = others_running_us + others_queued_us
    lent = np.nan_to_num(blocked_us / np.maximum(others_us, 1)).clip(max=1)
    states_us = {
        "running": running_us + lent * others_running_us,
        "queued": queued_us + lent * others_queued_us,
        "blocked": blocked_us - lent * others_us,
        "idle": (sums["life_us"] - np.fmax(sums["busy_us"], running_us + queued_us)).clip(0),
        "hand_over": sums["sending_us"],
    }
    columns = {name: sums[name] for name in ("loader", "worker")}
    columns |= {f"{name}_ms": time_us / 1e3 for name, time_us in states_us.items()}
    columns |= {name: sums[name] for name in ("batches", "read_bytes", *_PEAKS)} | more
    return pd.DataFrame({name: own for name, own in columns.items() if not np.isnan(own).all()})
