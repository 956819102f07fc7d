"""Where a job stopped: a fetch that hangs, a worker that was killed, or its error."""

import re
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from ...model import Flags, Floats, Ints
from ...recorder.files import FAILED
from . import host_activity, places
from .calls import Calls
from .host_activity import Doing
from .life import how_it_ended
from .loaders import LoaderIds, own_place
from .log import Log, Table
from .timeline import known_columns

# A fetch hangs if it has taken this long, and this many times a slow one of the same job.
_HANG_S, _HANG_AT_START_S, _HANG_FACTOR = 3.0, 10.0, 3
_RAISED_WITHIN_US = 30_000_000  # a failed fetch's error ends the job after its clean-up
_SPEAKS_OF_PEERS = re.compile(r"nccl|gloo|hccl|\bDist\w*Error|\bpeer\b|collective|timed out", re.I)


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
    has_failed = how_it_ended(log) == "failed"
    # A fetch that an error has ended is no hang.
    if not (has_failed or (rows and log.end)):
        hang = _hang(log, calls, waits_ms, ids) or _hang_in_collective(log, calls, ids)
        rows += [hang] if hang else []
    if has_failed:
        rows.append(_error(log, ids, now_us))
    return known_columns(rows).astype({"since_s": float}) if rows else None


def stuck_outside_fetches(log: Log, calls: Calls) -> tuple[float, str] | None:
    """For how many seconds an unfinished job's loop has stood in one line of its own, and which."""
    stuck = _standing_still(log, calls) if log.end is None else None
    if stuck is None:
        return None
    since_us, samples = stuck
    place = own_place(log, int(samples["frame"][-1]))[1]
    return since_us / 1e6, f"{PureWindowsPath(str(place['file'])).name}:{place['line']}"


def _standing_still(log: Log, calls: Calls) -> tuple[float, Table] | None:
    """For how long, with the latest samples."""
    samples = log["samples"]
    if len(calls) < 2 or len(samples) == 0:
        return None
    last_us = samples["at_us"].max()
    longest_us = np.diff(calls.start_ns).max() / 1e3
    least_us = max(1e6 * _HANG_AT_START_S, _HANG_FACTOR * longest_us)
    since_us = last_us - calls.end_ns.max() / 1e3
    if since_us < least_us:
        return None
    latest = samples.where(samples["at_us"] > last_us - least_us / 2)
    frames = np.unique(latest.ints("frame")).tolist()
    (own, place), *others = (own_place(log, frame) for frame in frames)
    return (since_us, latest) if own and all(other == (own, place) for other in others) else None


def _hang_in_collective(log: Log, calls: Calls, ids: LoaderIds) -> dict[str, object] | None:
    stuck = None if how_it_ended(log) == "finished" else _standing_still(log, calls)
    if stuck is None:
        return None
    # NCCL's calls return at once, so the host stands wherever it next needs a result.
    behind_a_kernel = bool(log.facts.runs_ahead) and log.has_peers
    behind_a_kernel &= bool((host_activity.doing(log, stuck[1]) == Doing.WAITING).all())
    if not (behind_a_kernel or _is_in_collective(log, int(stuck[1]["frame"][-1]))):
        return None
    row = _stop(log, "hang", -1, None, stuck[0], stuck[1].ints("frame")[-1:], ids)
    return row | {"in_collective": True}


def _error(log: Log, ids: LoaderIds, now_us: float) -> dict[str, object]:
    """`now_us` is on the clock of the fetches, which unlike the end's has no pauses."""
    assert log.end is not None
    end, fetches = log.end, log["fetches"]
    last = fetches.where(np.argsort(fetches["start_us"])[-1:])
    in_fetch = (last.ints("flags") & FAILED > 0) & (
        last["start_us"] + last["wait_us"] > now_us - _RAISED_WITHIN_US
    )
    frame = -1 if end.error_frame is None else end.error_frame
    loader = last["loader"][0] if in_fetch.any() else -1
    row = _stop(log, "error", loader, None, 0, np.array([frame]), ids)
    # The backward pass has errors of its own, above all the GPU's memory running out.
    of_peers = _SPEAKS_OF_PEERS.search(f"{end.error_type} {end.error_message}")
    return row | {
        "type": end.error_type or "SystemExit",
        "message": end.error_message if end.error_type else f"exit code {end.exit_code}",
        "in_collective": _is_in_collective(log, frame, backward_too=bool(of_peers)),
    }


def _is_in_collective(log: Log, frame: int, backward_too: bool = True) -> bool:
    """With peers, the backward pass exchanges the gradients."""
    if frame < 0:
        return False
    place = places.frame_places(list(log.frames))[frame]
    exchanges = backward_too and place == places.BACKWARD and log.has_peers
    return place == places.COLLECTIVE or exchanges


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
    returned_us = max(calls.end_ns.max(initial=0) / 1e3, begun)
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
        **own_place(log, int(frames[0]) if len(frames) else -1)[1],
    }
