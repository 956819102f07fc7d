"""Turns a timeline into a device's tables and facts."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from ...model import Device, Facts, Floats, Ints
from ..intervals import NS_PER_MS, Intervals, union
from . import loop
from .steps import Steps, find_steps
from .timeline import DeviceWork, Timeline

# A clock that reads outside these years does not count from 1970.
_EPOCH_RANGE_S = (1.2e9, 4e9)


def build_device(
    timeline: Timeline,
    label: str,
    notices: list[str],
    *,
    fetch_label: str | None,
    base_ns: int = 0,
) -> Device:
    """The timeline's device, with id 0 and no rank: only the caller knows those."""
    steps = find_steps(timeline, label, notices)
    iterations = _step_times(steps)
    facts = Facts(
        framework="PyTorch",
        steps_inferred=steps.inferred,
        collected_at=iso_time(base_ns + int(steps.start_ns[0])),
    )
    busy = None
    if (work := timeline.device) is not None:
        facts = replace(facts, accelerator=work.accelerator, pinned_memory=work.pinned_memory)
        busy = _add_device_budget(iterations, steps, work)
        if doubt := _why_kernels_are_missing(timeline, iterations):
            notices.append(f"{label}: {doubt}, so idle time and exposed wait are not measured.")
            busy = None
            _forget_idle_time(iterations)
    elif timeline.host_collectives:
        iterations["communication_ms"] = _host_communication_ms(steps, timeline.host_collectives)

    step_rows = _step_rows(steps)
    if not (step_rows >= 0).any():
        facts = replace(facts, wait_unknown_because=_why_no_wait(fetch_label))
        return Device(id=0, facts=facts, iterations=iterations)
    if fetch_label and not (steps.marks["name"] == fetch_label).any():
        notices.append(
            f'{label}: the training loop has no event named "{fetch_label}", so the wait is that '
            "of its DataLoader."
        )
    evaluation = loop.evaluation_fetches(steps, step_rows)
    _add_waits(iterations, steps, step_rows, evaluation, busy)
    if timeline.cut or timeline.sampled:
        _forget_missing_fetches(iterations)
    else:
        _add_loader_starts(iterations, steps, step_rows, timeline.seeds, busy)
    return Device(
        id=0,
        facts=replace(facts, uses_worker_processes=loop.uses_worker_processes(steps, evaluation)),
        iterations=iterations,
        fetches=_fetch_table(iterations, steps, step_rows),
    )


def iso_time(epoch_ns: int) -> str | None:
    if not _EPOCH_RANGE_S[0] < epoch_ns / 1e9 < _EPOCH_RANGE_S[1]:
        return None
    return datetime.fromtimestamp(epoch_ns // 10**9, UTC).isoformat()


def _gaps_ns(steps: Steps) -> Ints:
    """Where numbers jump, a profiler cycle begins, and the time before it was not recorded."""
    gaps_ns = np.maximum(steps.start_ns[1:] - steps.end_ns[:-1], 0)
    return np.append(0, np.where(np.diff(steps.number) == 1, gaps_ns, 0))


def _step_times(steps: Steps) -> pd.DataFrame:
    length_ns, gaps_ns = steps.end_ns - steps.start_ns, _gaps_ns(steps)
    return pd.DataFrame(
        {
            "iteration": steps.number,
            "start_ms": (np.cumsum(length_ns + gaps_ns, dtype=np.float64) - length_ns) / NS_PER_MS,
            "duration_ms": length_ns / NS_PER_MS,
            "gap_ms": gaps_ns / NS_PER_MS,
        }
    )


def _add_device_budget(iterations: pd.DataFrame, steps: Steps, work: DeviceWork) -> Intervals:
    """Each kind of work gets the time that no earlier kind covers. Gives all of it together."""
    busy, counted_ns = Intervals(), np.zeros(len(steps), dtype=np.int64)
    for name, intervals in (
        ("compute_ms", work.compute),
        ("communication_ms", work.communication),
        ("transfer_ms", work.transfer),
    ):
        if intervals is not None:
            busy = union(busy, intervals) if busy else intervals
            busy_ns = busy.overlap_ns(steps.start_ns, steps.end_ns)
            iterations[name] = (busy_ns - counted_ns) / NS_PER_MS
            counted_ns = busy_ns
    iterations["idle_ms"] = (steps.end_ns - steps.start_ns - counted_ns) / NS_PER_MS
    return busy


def _without_device_work(iterations: pd.DataFrame) -> "pd.Series[bool]":
    return iterations["idle_ms"] == iterations["duration_ms"]


def _why_kernels_are_missing(timeline: Timeline, iterations: pd.DataFrame) -> str | None:
    if timeline.sampled:
        return "its events were sampled after recording and most are missing"
    if timeline.cut and _without_device_work(iterations).any():
        return "some steps lost their kernels where the file is cut off"
    return None


def _forget_idle_time(iterations: pd.DataFrame) -> None:
    measured = iterations.columns.intersection(["compute_ms", "communication_ms", "transfer_ms"])
    iterations.loc[_without_device_work(iterations), measured] = np.nan
    del iterations["idle_ms"]


def _forget_missing_fetches(iterations: pd.DataFrame) -> None:
    waits = [name for name in iterations.columns if name.endswith("wait_ms")]
    iterations.loc[iterations["fetch_count"] == 0, waits] = np.nan


def _host_communication_ms(steps: Steps, collectives: Intervals) -> Floats:
    own = union(steps.operators, steps.fetches)
    edges = steps.start_ns, steps.end_ns
    return (union(own, collectives).overlap_ns(*edges) - own.overlap_ns(*edges)) / NS_PER_MS


def _opens_ns(steps: Steps) -> Ints:
    """Where each step's gap begins."""
    return np.maximum.accumulate(steps.start_ns - _gaps_ns(steps))


def _step_rows(steps: Steps) -> Ints:
    """The step that each fetch starts in, or in whose gap it starts; -1 for neither."""
    rows = np.searchsorted(_opens_ns(steps), steps.fetches.start_ns, side="right") - 1
    return np.where(steps.fetches.start_ns < steps.end_ns[rows], rows, -1)


def _add_waits(
    iterations: pd.DataFrame,
    steps: Steps,
    step_rows: Ints,
    evaluation: np.ndarray,
    busy: Intervals | None,
) -> None:
    placed, fetches = step_rows >= 0, steps.fetches

    def per_step_ms(time_ns: Ints) -> Floats:
        return np.bincount(step_rows[placed], time_ns[placed], len(steps)) / NS_PER_MS

    wait_ns = fetches.end_ns - fetches.start_ns
    iterations["wait_ms"] = per_step_ms(wait_ns)
    if busy is not None:
        hidden_ns = busy.overlap_ns(fetches.start_ns, fetches.end_ns)
        iterations["exposed_wait_ms"] = per_step_ms(wait_ns - hidden_ns)
    if evaluation[placed].any():
        iterations["evaluation_wait_ms"] = per_step_ms(wait_ns * evaluation)
    iterations["fetch_count"] = np.bincount(step_rows[placed], minlength=len(steps))
    if (epoch_start := loop.epoch_starts(steps, step_rows, evaluation)).any():
        iterations["epoch_start"] = epoch_start


def _add_loader_starts(
    iterations: pd.DataFrame,
    steps: Steps,
    step_rows: Ints,
    seeds: Intervals,
    busy: Intervals | None,
) -> None:
    """Like a wait, `iter(loader)` costs only the time in which the accelerator is idle."""
    placed = step_rows >= 0
    rows, end_ns = step_rows[placed], steps.fetches.start_ns[placed]
    start_ns = np.maximum(loop.loader_starts_ns(steps, seeds)[placed], _opens_ns(steps)[rows])
    lost_ns = end_ns - start_ns - (busy or Intervals()).overlap_ns(start_ns, end_ns)
    if lost_ns.any():
        iterations["loader_start_ms"] = np.bincount(rows, lost_ns, len(steps)) / NS_PER_MS


def _fetch_table(iterations: pd.DataFrame, steps: Steps, step_rows: Ints) -> pd.DataFrame:
    placed = step_rows >= 0
    rows = step_rows[placed]
    start_ns, end_ns = steps.fetches.start_ns[placed], steps.fetches.end_ns[placed]
    into_step_ms = (start_ns - steps.start_ns[rows]) / NS_PER_MS
    return pd.DataFrame(
        {
            "iteration": steps.number[rows],
            "start_ms": iterations["start_ms"].to_numpy()[rows] + into_step_ms,
            "wait_ms": (end_ns - start_ns) / NS_PER_MS,
        }
    )


def _why_no_wait(fetch_label: str | None) -> str:
    missing = f' and none named "{fetch_label}"' if fetch_label else ""
    return f"the wait was not recorded: the trace has no DataLoader events in its steps{missing}"
