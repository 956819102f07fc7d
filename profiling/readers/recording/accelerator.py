"""A recording's GPU readings as the figures that a trace gives: busy, idle and exposed time.

Idle time goes to the loader where the loader was late, and otherwise to the host.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...model import Device, Facts, Floats, Ints, column
from ...notices import Notice
from ...quantities import whole_percent
from ..intervals import Intervals
from . import host_activity
from .gpu_readings import read_use
from .gpu_use import IdleCurve
from .host_activity import Doing
from .log import Log
from .timeline import Columns, Fetches, Steps

_OF_LOADERS = ("loader_start_ms", "resume_ms", "crowded_out_ms")  # beside the wait
_ON_TIME_SHARE, _LEAST_ON_TIME_STEPS = 0.05, 0.2
_STACKS_IN_A_BLOCK = 200


def with_accelerator(device: Device, log: Log, steps: Steps, waits: Fetches) -> Device:
    """`device` has the host's view of these steps."""
    host = device.iterations
    assert host is not None
    use = read_use(log, Intervals(steps.spans.start_ns[:1], steps.spans.end_ns[-1:]))
    device = replace(device, facts=replace(device.facts, **use.facts))
    fetches = None if device.fetches is None else waits
    if use.curve is not None:
        columns = _step_columns(log, use.curve, steps, fetches, host)
        stacks = device.stacks
        if stacks is not None:
            stacks = stacks.assign(idle_ms=_idle_in_stacks_ms(stacks, steps, columns))
        if (device.facts.world_size or 1) > 1:
            columns["collective_ms"] = _collective_ms(stacks, columns)
        return replace(device, iterations=host.assign(**columns), stacks=stacks)
    if device.facts.accelerator_unknown_because and fetches is not None:
        for_device_ms = (waits.wait_ms - _late_ms(log, waits)) * waits.counted_in(steps)
        device_wait_ms = steps.sums(steps.rows_at(waits.spans.start_ns), for_device_ms)
        return replace(device, iterations=host.assign(device_wait_ms=device_wait_ms))
    return device


def notices(facts: Facts) -> list[Notice]:
    told = []
    if facts.detects_anomalies:
        told.append("PyTorch's anomaly detection is on, which slows every step.")
    if facts.lowered_clock_share is not None:
        gpu = "The GPU" if facts.rank is None else f"The GPU of rank {facts.rank}"
        told.append(
            f"{gpu} was slowed by {facts.clock_lowered_by}, to "
            f"{whole_percent(facts.lowered_clock_share)} of its top clock. It still reads as busy."
        )
    return [Notice("slowed", text) for text in told]


def _step_columns(
    log: Log, curve: IdleCurve, steps: Steps, fetches: Fetches | None, host: pd.DataFrame
) -> Columns:
    """Surest claims come first. The host's time in loaders is cut to what it cost."""
    span_ms = (steps.spans.end_ns - steps.spans.start_ns) / 1e6
    columns: Columns = {}
    idle_ms, unclaimed_ms = np.zeros(len(span_ms)), span_ms.copy()

    def claim(spans: Intervals, wanted_ms: Floats) -> Floats:
        nonlocal curve, idle_ms, unclaimed_ms
        granted_ns, curve = curve.claimed_by(spans, 1e6 * wanted_ms)
        rows = steps.rows_at(spans.start_ns)
        granted_ms = steps.sums(rows, granted_ns / 1e6)
        idle_ms, unclaimed_ms = idle_ms + granted_ms, unclaimed_ms - steps.sums(rows, wanted_ms)
        return granted_ms

    if fetches is not None:
        late_ms = _late_ms(log, fetches) * fetches.counted_in(steps)
        rows = steps.rows_at(fetches.spans.start_ns)
        late_ms *= _costly_share(steps.sums(rows, late_ms), span_ms)[rows]
        columns["exposed_wait_ms"] = claim(fetches.spans, late_ms)
    elif (sampled_wait_ms := column(host, "wait_ms")) is not None:
        columns["exposed_wait_ms"] = claim(steps.spans, sampled_wait_ms)
    for name in (*_OF_LOADERS, "checkpoint_ms", "compile_ms"):
        if (host_ms := column(host, name)) is not None:
            cost_ms = claim(steps.spans, host_ms)
            columns |= {name: cost_ms} if name in _OF_LOADERS else {}
    if (start_ms := column(host, "evaluation_start_ms")) is not None:
        columns["evaluation_start_ms"] = np.minimum(start_ms, columns["loader_start_ms"])
    # What made one step longer than the others explains the idle time around it.
    claim(steps.spans, (unclaimed_ms - np.median(unclaimed_ms)).clip(0))
    idle_ms = np.minimum(idle_ms, span_ms)
    idle_ms += curve.shared_out(steps.spans, 1e6 * (span_ms - idle_ms)) / 1e6
    columns |= {"idle_ms": idle_ms, "compute_ms": span_ms - idle_ms}
    return columns


def _collective_ms(stacks: pd.DataFrame | None, columns: Columns) -> Floats:
    """A rank may wait for its peers in a kernel, as in NCCL, or on the host with its GPU idle."""
    share = 0.0
    if stacks is not None and (idle_ms := stacks["idle_ms"].sum()):
        share = stacks["idle_ms"][stacks["place"] == "collective"].sum() / idle_ms
    return np.asarray(columns["compute_ms"] + share * _of_the_host_ms(columns), np.float64)


def _of_the_host_ms(columns: Columns) -> Floats:
    """The idle time that no loader explains."""
    of_loaders = (columns[name] for name in ("exposed_wait_ms", *_OF_LOADERS) if name in columns)
    return np.asarray(columns["idle_ms"] - sum(of_loaders), np.float64).clip(0)


def _idle_in_stacks_ms(stacks: pd.DataFrame, steps: Steps, columns: Columns) -> Floats:
    """The accelerator's busy time overlaps the calls that wait for it first, and then those that
    launch its work. So the host's other work is the first to blame for the idle time."""
    waiting, launching = (
        stacks["doing"].eq(doing).to_numpy(bool) for doing in ("waiting", "launching")
    )
    counted = (stacks["worker"] < 0) & stacks["iteration"].notna()
    counted &= (stacks["place"] != "loader") | waiting
    rows = np.searchsorted(steps.numbers, stacks["iteration"].fillna(0).to_numpy(np.int64))
    time_ms = (stacks["time_ms"] * counted).to_numpy(np.float64)

    # Whole steps are pooled, until their samples are enough for shares.
    counts = np.bincount(rows[counted], minlength=len(steps.numbers))
    step_blocks = (np.cumsum(counts) - counts) // _STACKS_IN_A_BLOCK
    left_ms, blocks = np.bincount(step_blocks, _of_the_host_ms(columns)), step_blocks[rows]
    idle_ms = np.zeros(len(stacks))
    for chosen in (~waiting & ~launching, launching, waiting):
        chosen_ms = np.bincount(blocks, time_ms * chosen, len(left_ms))
        taken_ms = np.minimum(chosen_ms, left_ms)
        idle_ms += time_ms * chosen * (taken_ms / np.maximum(chosen_ms, 1e-9))[blocks]
        left_ms = left_ms - taken_ms
    return idle_ms


def _late_ms(log: Log, waits: Fetches) -> Floats:
    """Each fetch without the time in which it only waited for the device, as a copy does."""
    fetches = log["fetches"]
    fetches = fetches.where(np.argsort(fetches["start_us"], kind="stable"))
    rows = np.searchsorted(fetches.ns("start_us"), waits.spans.start_ns).clip(max=len(fetches) - 1)
    inner_ms = fetches["inner_us"][rows] / 1e3
    is_wrapped = inner_ms >= 0

    samples = log["samples"]
    samples = samples.where(waits.spans.holds(samples.ns("at_us")))
    fetch = np.searchsorted(waits.spans.start_ns, samples.ns("at_us")) - 1
    weight_us = samples["weight_us"]
    waiting_us = weight_us * (host_activity.doing(log, samples) == Doing.WAITING)

    def waiting_share(groups: Ints, count: int) -> Floats:
        total_us = np.bincount(groups, weight_us, count)
        known = np.where(total_us > 0, total_us, np.nan)
        return np.asarray(np.bincount(groups, waiting_us, count) / known)

    # Few fetches are sampled. The others are taken to be like the rest of their loader's.
    loader = waits.loader + 1
    usual = np.nan_to_num(waiting_share(loader[fetch], int(loader.max(initial=0)) + 1))[loader]
    own = waiting_share(fetch, len(loader))
    late_ms = waits.wait_ms * (1 - np.where(np.isnan(own), usual, own))
    return np.asarray(np.where(is_wrapped, np.minimum(inner_ms, waits.wait_ms), late_ms))


def _costly_share(late_ms: Floats, span_ms: Floats) -> Floats:
    """Of each step's wait. It cannot have cost more than the step outlasted those without one."""
    on_time = late_ms < _ON_TIME_SHARE * span_ms
    if on_time.mean() < _LEAST_ON_TIME_STEPS:
        return np.ones(len(late_ms))
    longer_ms = span_ms - np.quantile(span_ms[on_time], 0.25)
    return np.where(on_time, 1, (longer_ms / np.maximum(late_ms, 1e-9)).clip(0, 1))
