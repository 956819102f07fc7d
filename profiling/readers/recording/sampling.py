"""The parts of a step that no call bounds, so that samples and clocks must tell them."""

import numpy as np

from ...model import Flags, Floats
from ...recorder.pace import THIN_PERIOD_US
from ..intervals import Intervals
from . import places
from .activities import spans_of
from .log import Log, Table
from .stacks import inside
from .timeline import Columns, Steps

_CROWDED_SHARE = 0.25  # of the time; a loop that shares cores with its workers always queues a bit
_DISPLACED_SHARE = 0.1
_THREADS_AT_WORK = 0.2  # of a core; the recorder's and the loader's own threads use less
_STEPS_AFTER_A_FORK = 2
_FEWEST_RESTARTS = 3
_SAMPLES_FOR_A_STEP, _SAMPLES_POOLED, _ALIKE_IN_LENGTH = 20, 1000, 1.25


def host_columns(log: Log, steps: Steps, accounted: Intervals) -> Columns:
    """What the loop did outside loaders, evaluation and saving, shared out as its samples are."""
    # With peers, the backward pass exchanges the gradients. It is timed, so it needs no samples.
    with_backwards = accounted + spans_of(log["backwards"]) if log.has_peers else accounted
    backward_ms = steps.covered_ms(with_backwards) - steps.covered_ms(accounted)
    accounted = with_backwards
    samples = _of_the_loops_own_time(log, steps, accounted)
    if len(samples) == 0:
        return {"collective_ms": backward_ms} if backward_ms.any() else {}
    is_host = samples["place"] == places.HOST
    columns: Columns = {"host_ms": _sampled_ms(samples, is_host, steps, accounted)}
    in_collective = samples["place"] == places.COLLECTIVE
    if in_collective.any() or backward_ms.any() or log.facts.parallel_library:
        sampled_ms = _sampled_ms(samples, in_collective, steps, accounted)
        columns["collective_ms"] = backward_ms + sampled_ms
    return columns


def unbounded_loader_ms(log: Log, steps: Steps, accounted: Intervals) -> Floats:
    """A loader's time outside its timed calls, as when a dropped iterator ends its workers."""
    samples = inside(log["samples"], steps)
    samples = samples.where(~accounted.holds(samples.ns("at_us")))
    in_loader = (samples["place"] == places.LOADER) & (samples["loader"] < 0)
    if not in_loader.any():
        return np.zeros(len(steps.numbers))
    return _sampled_ms(samples, in_loader, steps, accounted)


def background_columns(log: Log, steps: Steps, accounted: Intervals) -> Columns:
    """For a loop that a thread of its own feeds: its wait at that thread's queue, and for the lock.

    Empty if the samples show no such thread.
    """
    samples, times = _of_the_loops_own_time(log, steps, accounted), log["worker_time"]
    if len(samples) == 0 or len(log["worker_samples"]) == 0:
        return {}
    modules = [module for _, (_, _, module, _), _ in log.frames]
    at_queue = [
        module == "threading"
        and parent >= 0
        and modules[parent] in ("queue", "concurrent.futures._base")
        for module, (parent, _, _) in zip(modules, log.frames, strict=True)
    ]
    waits = np.array([*at_queue, False])[samples.ints("frame")]
    if not waits.any() and len(log["fetches"]) == 0:
        return {}
    wait_ms = _sampled_ms(samples, waits, steps, accounted)
    is_host = (samples["place"] == places.HOST) & ~waits
    columns: Columns = {
        "wait_ms": wait_ms,
        "host_ms": _sampled_ms(samples, is_host, steps, accounted),
    }
    threads = times.where(
        (times["worker"] >= 0) & (times["pid"] == (log.header and log.header.pid))
    )
    if len(threads) and len(log["usage"]) and log.facts.runs_ahead is False:
        # The loop neither runs nor waits for a batch, while a thread of its process does run.
        threads_ms = _spread_ms(threads, "running_us", steps)
        loop_ms = _spread_ms(log["usage"], "running_us", steps) - threads_ms
        span_ms = (steps.spans.end_ns - steps.spans.start_ns) / 1e6
        locked_out_ms = np.minimum(span_ms - loop_ms, threads_ms) - wait_ms
        if locked_out_ms.sum() >= _CROWDED_SHARE * span_ms.sum():
            columns["crowded_out_ms"] = locked_out_ms.clip(0)
    return columns


def restart_slowdown_ms(work_ms: Floats, epoch_starts: Flags) -> Floats:
    """New workers fill their queues on the model's cores, and the loop copies each page it writes.

    So the steps just after a fork are slow, and that is the loader's doing if it is so every time.
    """
    slowdown_ms = np.zeros(len(work_ms))
    starts = np.flatnonzero(epoch_starts[:-_STEPS_AFTER_A_FORK])
    after_forks = starts + np.arange(_STEPS_AFTER_A_FORK)[:, None]
    later_ms = np.delete(work_ms, after_forks.ravel())
    if len(starts) < _FEWEST_RESTARTS or len(later_ms) < len(starts):
        return slowdown_ms
    for rows in after_forks:
        excess_ms = work_ms[rows] - np.median(later_ms)
        slowdown_ms[rows] = excess_ms.clip(0, max(3 * float(np.quantile(excess_ms, 0.25)), 0))
    return slowdown_ms


def _of_the_loops_own_time(log: Log, steps: Steps, accounted: Intervals) -> Table:
    samples = inside(log["samples"], steps)
    own = (samples["place"] > places.LOADER) & (samples["place"] < places.CHECKPOINT)
    return samples.where(own & ~accounted.holds(samples.ns("at_us")))


def _sampled_ms(samples: Table, counted: Flags, steps: Steps, accounted: Intervals) -> Floats:
    free_ms = (steps.spans.end_ns - steps.spans.start_ns) / 1e6 - steps.covered_ms(accounted)
    rows, weight = steps.rows_at(samples.ns("at_us") - 1), samples["weight_us"] + 1e-9
    total = steps.sums(rows, weight)
    sampled = total > 0
    share = steps.sums(rows, weight * counted)[sampled] / total[sampled]
    shares = np.full(len(total), share.mean())  # a step may be too short for a sample
    shares[sampled] = share
    order = np.argsort(rows, kind="stable")
    places_in_time = np.searchsorted(rows[order], np.arange(len(total))).clip(max=len(rows) - 1)
    period_us = weight[order][places_in_time]
    is_thin = (period_us >= THIN_PERIOD_US) & (1e3 * free_ms < _SAMPLES_FOR_A_STEP * period_us)
    if is_thin.any():
        # One or two samples tell nothing of a step, so it shares with its like in length and time.
        lengths = np.floor(np.log(free_ms.clip(1e-3)) / np.log(_ALIKE_IN_LENGTH))
        groups = np.unique(
            lengths + 1000 * (places_in_time // _SAMPLES_POOLED), return_inverse=True
        )[1]
        pooled_us = np.bincount(groups, total)[groups]
        counted_us = np.bincount(groups, steps.sums(rows, weight * counted))[groups]
        np.divide(counted_us, pooled_us, out=shares, where=is_thin & (pooled_us > 0))
    return np.asarray(shares * free_ms)


def crowding_columns(log: Log, steps: Steps, accounted: Intervals) -> Columns:
    """Too many workers may slow the loop so much that it no longer waits for them."""
    usage, times = log["usage"], log["worker_time"]
    usage = usage.where(usage["loop_queued_us"] >= 0)
    times = times.where((times["worker"] >= 0) & (times["pid"] != (log.header and log.header.pid)))
    if len(usage) == 0 or len(times) == 0 or not log.facts.cores:
        return {}
    span_ms = (steps.spans.end_ns - steps.spans.start_ns) / 1e6
    queued_ms = _spread_ms(usage, "loop_queued_us", steps)
    workers_ms = _spread_ms(times, "running_us", steps) + _spread_ms(
        times, "other_running_us", steps
    )
    # What the job did not use of its cores, a neighbour may have. That part is not the workers'.
    others_ms = log.facts.cores * span_ms - _spread_ms(usage, "running_us", steps)
    theirs = workers_ms / np.maximum(np.maximum(others_ms, workers_ms), 1e-9)
    crowded_ms = queued_ms * theirs * (1 - steps.covered_ms(accounted) / np.maximum(span_ms, 1e-9))
    is_much = crowded_ms.sum() >= _CROWDED_SHARE * span_ms.sum()
    if not is_much and _threads_fill_the_cores(log):
        # The model's threads wait for each other, so all stand still while a worker displaces one.
        in_model = 1 - steps.covered_ms(accounted) / np.maximum(span_ms, 1e-9)
        crowded_ms = np.minimum(workers_ms, span_ms / 2) * in_model
        is_much = crowded_ms.sum() >= _DISPLACED_SHARE * span_ms.sum()
    return {"crowded_out_ms": crowded_ms} if is_much else {}


def queueing_columns(log: Log, steps: Steps) -> Columns:
    usage = log["usage"].where(log["usage"]["loop_queued_us"] >= 0)
    return {"queued_ms": _spread_ms(usage, "loop_queued_us", steps)} if len(usage) else {}


def uses_compute_threads(log: Log) -> bool | None:
    """Whether other threads of the process run for a good part of the time outside fetches."""
    usage, fetches = log["usage"], log["fetches"]
    if not len(fetches):
        return None
    amid = (usage["end_us"] > fetches["start_us"][0]) & (
        usage["start_us"] < fetches["start_us"][-1]
    )
    usage = usage.where(amid & (usage["loop_running_us"] >= 0))
    if not len(usage):
        return None
    outside_us = np.ptp(fetches["start_us"]) - fetches["wait_us"][:-1].sum()
    others_us = np.nansum(usage["running_us"] - usage["loop_running_us"])
    return bool(others_us > _THREADS_AT_WORK * outside_us)


def _threads_fill_the_cores(log: Log) -> bool:
    facts = log.facts
    has_one_a_core = (facts.compute_threads or 1) >= max(facts.cores or 1, 2)
    return facts.runs_ahead is False and has_one_a_core and bool(uses_compute_threads(log))


def _spread_ms(reports: Table, name: str, steps: Steps) -> Floats:
    """Each step's part of totals that were reported over spans, which may overlap."""
    start_us, end_us = reports["start_us"], reports["end_us"]
    rates = np.nan_to_num(reports[name]) / np.maximum(end_us - start_us, 1)
    order = np.argsort(at_us := np.append(start_us, end_us), kind="stable")
    grown_us = np.cumsum(np.append(rates, -rates)[order])[:-1] * np.diff(at_us[order])
    edges_us = np.append(steps.spans.start_ns, steps.spans.end_ns[-1]) / 1e3
    totals_us: Floats = np.interp(edges_us, at_us[order], np.append(0, np.cumsum(grown_us)))
    return np.diff(totals_us) / 1e3
