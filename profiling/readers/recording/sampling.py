"""What a version 2 recording sampled: stacks, the workers' time, and where a job stopped."""

from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from ...model import Flags, Floats, Ints
from .calls import Calls
from .events import Log, Table
from .timeline import Columns, Spans, Steps, known_columns

_LOADER, _MODEL, _OPTIMIZER, _COLLECTIVE, _HOST, _CHECKPOINT = range(6)
_PLACES = np.array(["loader", "model", "optimizer", "collective", "host", "host"], dtype=object)
_ACTIVITIES = np.array(["training", "evaluation", "checkpoint"], dtype=object)
# A fetch hangs if it has taken this long, and this many times a slow one of the same job.
_HANG_S, _HANG_AT_START_S, _HANG_FACTOR = 3.0, 10.0, 3
_CROWDED_SHARE = 0.25  # of the time; a loop that shares cores with its workers always queues a bit
_TAKING_TURNS = 0.5  # of one core, by threads that share Python's lock


class LoaderIds:
    """From the ids in a rank's file to those of its `loaders` table."""

    def __init__(self, ids: dict[int, int], evaluating: list[int], training: list[int]) -> None:
        self.ids, self.evaluating, self.training = ids, evaluating, training

    def __call__(self, own: Ints) -> Ints:
        """-1 for none."""
        known = np.full(max(*self.ids, int(own.max(initial=0)), 0) + 2, -1)
        known[list(self.ids)] = list(self.ids.values())
        return known[own]


def _inside(samples: Table, steps: Steps) -> Table:
    at_ns = samples.ns("at_us")
    return samples.where((at_ns > steps.origin_ns) & (at_ns <= steps.spans.end[-1]))


def host_columns(log: Log, steps: Steps, accounted: Spans) -> Columns:
    """What the loop did outside loaders, evaluation and saving, shared out as its samples are."""
    samples = _inside(log["samples"], steps)
    own = (samples["place"] > _LOADER) & (samples["place"] < _CHECKPOINT)
    samples = samples.where(own & ~accounted.holds(samples.ns("at_us")))
    if len(samples) == 0:
        return {}
    free_ms = (steps.spans.end - steps.spans.start) / 1e6 - steps.covered_ms(accounted)
    rows, weight = steps.rows_at(samples.ns("at_us") - 1), samples["weight_us"] + 1e-9
    total = steps.sums(rows, weight)
    sampled = total > 0

    def time_ms(place: int) -> Floats:
        share = steps.sums(rows, weight * (samples["place"] == place))[sampled] / total[sampled]
        shares = np.full(len(total), share.mean())  # a step may be too short for a sample
        shares[sampled] = share
        return np.asarray(shares * free_ms)

    columns: Columns = {"host_ms": time_ms(_HOST)}
    if (samples["place"] == _COLLECTIVE).any() or log.facts.parallel_library:
        columns["collective_ms"] = time_ms(_COLLECTIVE)
    return columns


def crowding_columns(log: Log, steps: Steps, accounted: Spans) -> Columns:
    """Too many workers may slow the loop so much that it no longer waits for them."""
    usage, times = log["usage"], log["worker_time"]
    usage = usage.where(usage["loop_queued_us"] >= 0)
    times = times.where((times["worker"] >= 0) & (times["pid"] != (log.header and log.header.pid)))
    if len(usage) == 0 or len(times) == 0 or not log.facts.cores:
        return {}
    span_ms = (steps.spans.end - steps.spans.start) / 1e6
    queued_ms = _spread_ms(usage, "loop_queued_us", steps)
    workers_ms = _spread_ms(times, "running_us", steps) + _spread_ms(
        times, "other_running_us", steps
    )
    # What the job did not use of its cores, a neighbour may have. That part is not the workers'.
    others_ms = log.facts.cores * span_ms - _spread_ms(usage, "running_us", steps)
    theirs = workers_ms / np.maximum(np.maximum(others_ms, workers_ms), 1e-9)
    crowded_ms = queued_ms * theirs * (1 - steps.covered_ms(accounted) / np.maximum(span_ms, 1e-9))
    is_much = crowded_ms.sum() >= _CROWDED_SHARE * span_ms.sum()
    return {"crowded_out_ms": crowded_ms} if is_much else {}


def _spread_ms(reports: Table, name: str, steps: Steps) -> Floats:
    """Each step's part of totals that were reported over spans, which may overlap."""
    start_us, end_us = reports["start_us"], reports["end_us"]
    rates = np.nan_to_num(reports[name]) / np.maximum(end_us - start_us, 1)
    order = np.argsort(at_us := np.append(start_us, end_us), kind="stable")
    grown_us = np.cumsum(np.append(rates, -rates)[order])[:-1] * np.diff(at_us[order])
    edges_us = np.append(steps.spans.start, steps.spans.end[-1]) / 1e3
    totals_us: Floats = np.interp(edges_us, at_us[order], np.append(0, np.cumsum(grown_us)))
    return np.diff(totals_us) / 1e3


def stack_table(
    log: Log, steps: Steps, evaluation: Spans, saves: Spans, ids: LoaderIds
) -> pd.DataFrame | None:
    loop, workers = _inside(log["samples"], steps), _inside(log["worker_samples"], steps)
    at_ns = np.append(loop.ns("at_us"), workers.ns("at_us"))
    loader = ids(np.append(loop.ints("loader"), workers.ints("loader")))
    place = np.append(loop.ints("place"), np.full(len(workers), _LOADER))
    worker = np.append(np.full(len(loop), -1), workers.ints("worker"))
    frame = np.append(loop.ints("frame"), workers.ints("frame"))
    # Workers read ahead, so a loader's own use tells more than the moment does.
    evaluates = evaluation.holds(at_ns) & ~np.isin(loader, ids.training)
    evaluates |= np.isin(loader, ids.evaluating)
    saving = (place == _CHECKPOINT) | (saves.holds(at_ns) & (worker < 0))
    keys = {
        "iteration": steps.numbers[steps.rows_at(at_ns - 1)],
        "activity": np.where(saving, 2, evaluates),
        "worker": worker,
        "loader": loader,
        "place": np.minimum(place, _CHECKPOINT),
        "frame": frame,
    }
    time_ms = np.append(loop["weight_us"], _worker_weights_us(log, workers)) / 1e3
    table = pd.DataFrame(keys | {"time_ms": time_ms})[(frame >= 0) & (time_ms > 0)]
    if table.empty:
        return None
    table = table.groupby(list(keys), as_index=False, sort=False).sum()
    table = table.sort_values("iteration", kind="stable", ignore_index=True)
    return table.assign(
        activity=pd.array(_ACTIVITIES, "str").take(table["activity"].to_numpy()),
        place=pd.array(_PLACES, "str").take(table["place"].to_numpy()),
        loader=table["loader"].astype("Int64").where(table["loader"] >= 0),
    )


def _worker_weights_us(log: Log, samples: Table) -> Floats:
    """Threads that wait for Python's lock are seen where they let go of it, not at their work."""
    weight_us = samples["weight_us"].copy()
    for id_, loader in log.loaders.items():
        own = (samples["loader"] == id_) & (samples["running_us"] >= 0)
        if loader.uses_threads and own.any():
            busiest_us = np.bincount(np.abs(samples.ints("worker")[own]), weight_us[own]).max()
            if samples["running_us"][own].sum() >= _TAKING_TURNS * busiest_us:
                weight_us[own] = samples["running_us"][own]
    return weight_us


def frame_table(log: Log) -> pd.DataFrame | None:
    rows = [
        (id_, parent, file, line or 0, function, module, own)
        for (parent, (file, function, module, own), line), id_ in log.frames.items()
    ]
    names = ["id", "parent", "file", "line", "function", "module", "own"]
    return pd.DataFrame(rows, columns=names).astype({"module": "str"}) if rows else None


def source_table(log: Log) -> pd.DataFrame | None:
    rows = [(file, line, text) for (file, line), text in sorted(log.sources.items())]
    return pd.DataFrame(rows, columns=["file", "line", "text"]) if rows else None


def worker_table(log: Log, ids: LoaderIds, only_during: Calls | None) -> pd.DataFrame | None:
    """`only_during` keeps a hang from passing for what the workers did in the steps before it."""
    times = log["worker_time"]
    if only_during is not None:
        times = times.where(times.ns("end_us") <= only_during.end.max(initial=0))
    times = times.where(ids(times.ints("loader")) >= 0)
    if len(times) == 0:
        return None

    span_us = np.maximum(times["end_us"] - times["start_us"], 0)
    names = ["busy_us", "running_us", "queued_us", "sending_us", "batches", "read_bytes"]
    names += ["other_running_us", "other_queued_us", "threads", "memory_bytes"]
    table = pd.DataFrame({name: times[name] for name in names}).assign(
        span_us=span_us,
        life_us=span_us * np.nan_to_num(times["threads_counted"], nan=1),
        loader=ids(times.ints("loader")),
        worker=times.ints("worker"),
    )
    groups = table.groupby(["loader", "worker"])
    sums, peaks = groups.sum(min_count=1), groups.max()
    # A worker that ends before the others, as for want of a shard, is idle from then on.
    spans_us = sums["span_us"][sums.index.get_level_values("worker") >= 0]
    missing_us = spans_us.groupby("loader").transform("max") - spans_us
    sums["life_us"] = sums["life_us"].add(missing_us, fill_value=0)
    counted = sums["batches"][spans_us.index].groupby("loader").transform("count") > 0
    sums.loc[counted.index[counted], "batches"] = sums["batches"].fillna(0)
    # Clocks are read one after another, so the parts of a span may add up to a little more.
    running_us, queued_us = sums["running_us"], sums["queued_us"]
    blocked_us = (sums["busy_us"] - running_us - queued_us).clip(lower=0)
    # A worker that waits for threads of its own only seems blocked.
    others_us = sums[["other_running_us", "other_queued_us"]].fillna(0)
    lent = (blocked_us / others_us.sum(axis=1)).clip(upper=1).fillna(0)
    states_us = {
        "running": running_us + lent * others_us["other_running_us"],
        "queued": queued_us + lent * others_us["other_queued_us"],
        "blocked": blocked_us - lent * others_us.sum(axis=1),
        "idle": (sums["life_us"] - np.fmax(sums["busy_us"], running_us + queued_us)).clip(lower=0),
        "hand_over": sums["sending_us"],
    }
    table = pd.DataFrame({f"{name}_ms": time_us / 1e3 for name, time_us in states_us.items()})
    table[["batches", "read_bytes"]] = sums[["batches", "read_bytes"]]
    table[["threads", "memory_bytes"]] = peaks[["threads", "memory_bytes"]]
    return table.dropna(axis="columns", how="all").reset_index()


def stop_table(log: Log, calls: Calls, waits_ms: Floats, ids: LoaderIds) -> pd.DataFrame | None:
    times, killed = log["worker_time"], log["worker_killed"]
    now_us = max(log["waiting"]["at_us"].max(initial=0), log["usage"]["end_us"].max(initial=0))
    rows = []
    for row in range(len(killed)):
        loader, worker, at_us = (killed[name][row] for name in ("loader", "worker", "at_us"))
        reports = _of_worker(times, loader, worker, times["start_us"] <= at_us)
        memory_bytes = reports["memory_bytes"][reports["memory_bytes"] > 0]
        samples = log["worker_samples"]
        frames = _of_worker(samples, loader, worker, samples["at_us"] <= at_us).ints("frame")
        stop = _stop(log, "killed", loader, worker, now_us - at_us, frames[-1:], ids)
        rows.append(stop | {"memory_bytes": int(memory_bytes[-1]) if len(memory_bytes) else None})
    # A fetch that a killed worker's error has ended is no hang.
    if not (rows and log.end) and (hang := _hang(log, calls, waits_ms, ids)):
        rows.append(hang)
    return known_columns(rows).astype({"since_s": float}) if rows else None


def stuck_outside_fetches(log: Log, calls: Calls) -> tuple[float, str] | None:
    """For how many seconds an unfinished job's loop has stood in one line of its own, and which."""
    samples = log["samples"]
    if log.end is not None or len(calls) < 2 or len(samples) == 0:
        return None
    last_us = samples["at_us"].max()
    longest_us = np.diff(calls.start).max() / 1e3
    least_us = max(1e6 * _HANG_AT_START_S, _HANG_FACTOR * longest_us)
    since_us = last_us - calls.end.max() / 1e3
    frames = samples.ints("frame")[samples["at_us"] > last_us - least_us / 2]
    if since_us < least_us:
        return None
    (own, place), *others = (_place(log, frame) for frame in np.unique(frames).tolist())
    if not own or any(other != (own, place) for other in others):
        return None
    return since_us / 1e6, f"{PureWindowsPath(str(place['file'])).name}:{place['line']}"


def _place(log: Log, frame: int) -> tuple[bool, dict[str, object]]:
    """The innermost of the user's own lines in the frame's stack, or else the innermost."""
    keys, stack = list(log.frames), []
    while frame >= 0:
        frame, (file, function, _, own), line = keys[frame]
        place: dict[str, object] = {"file": file, "line": line, "function": function}
        stack.append((bool(own), place))
    return max(stack, key=lambda entry: entry[0], default=(False, {}))


def _of_worker(table: Table, loader: float, worker: float, rows: Flags) -> Table:
    return table.where(rows & (table["loader"] == loader) & (table["worker"] == worker))


def _hang(log: Log, calls: Calls, waits_ms: Floats, ids: LoaderIds) -> dict[str, object] | None:
    waiting = log["waiting"]
    if len(waiting) == 0:
        return None
    last = waiting.where([waiting["at_us"].argmax()])
    loader, start_us, at_us = (last[name][0] for name in ("loader", "start_us", "at_us"))
    least_s = _HANG_AT_START_S
    if len(waits_ms) > 1:  # the first holds the workers' start
        least_s = max(_HANG_S, _HANG_FACTOR * float(np.quantile(waits_ms[1:], 0.99)) / 1e3)
    begun = log["epoch_start"]["end_us"].max(initial=0)
    returned_us = max(calls.end.max(initial=0) / 1e3, begun)
    if returned_us > start_us + 1 or at_us - start_us < least_s * 1e6:
        return None
    times = log["worker_time"]
    since = (times["loader"] == loader) & (times["worker"] >= 0) & (times["end_us"] > start_us)
    times = times.where(np.flatnonzero(since)[::-1])
    latest = times.where(np.unique(times["worker"], return_index=True)[1])
    stuck = latest.where((latest["frame"] >= 0) & ~np.isnan(latest["busy_since_us"]))
    worker, frames = None, last.ints("frame")
    if len(stuck):  # the one that has been on its batch longest
        stuck = stuck.where([stuck["busy_since_us"].argmin()])
        worker, frames = stuck["worker"][0], stuck.ints("frame")
    return _stop(log, "hang", loader, worker, at_us - start_us, frames, ids)


def _stop(
    log: Log,
    kind: str,
    loader: float,
    worker: float | None,
    since_us: float,
    frames: Ints,
    ids: LoaderIds,
) -> dict[str, object]:
    return {
        "kind": kind,
        "loader": ids.ids.get(int(loader)),
        "worker": None if worker is None else int(worker),
        "since_s": max(since_us, 0) / 1e6,
        **_place(log, int(frames[0]) if len(frames) else -1)[1],
    }
