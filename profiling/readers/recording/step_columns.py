"""The columns of a recording's `iterations` table."""

import numpy as np

from ...model import Floats
from ..intervals import Intervals
from . import batches, sampling
from .activities import Loop, Marks, spans_of
from .events import FOR_SHAPE, LoaderFacts
from .log import Log, Table
from .timeline import Columns, Fetches, Steps


def step_columns(
    log: Log,
    loop: Loop,
    fetches: Table,
    steps: Steps,
    waits: Fetches,
    marks: Marks,
    main: LoaderFacts,
) -> Columns:
    calls, evaluation, saves = loop.calls, marks.evaluation, marks.saves
    rows = steps.rows_at(waits.spans.start_ns)
    columns = steps.columns() | waits.wait_columns(steps, rows)
    columns |= calls.loader_columns(steps, evaluation, loop.thrown_away)
    columns["gc_ms"] = steps.covered_ms(spans_of(log["gc"]))
    columns["checkpoint_ms"] = steps.covered_ms(saves)
    if "evaluation_ms" in columns:  # a save amid an evaluation counts once
        columns["evaluation_ms"] = steps.covered_ms(evaluation + saves) - columns["checkpoint_ms"]
    else:
        columns["evaluation_ms"] = np.zeros(len(steps.numbers))
    if (log.version or 2) >= 3:
        others = calls.spans + evaluation + saves
        columns["compile_ms"] = steps.covered_ms(marks.compiles + others) - steps.covered_ms(others)
        for_shape = marks.compiles[log["compile"]["recompiled_for"] == FOR_SHAPE]
        columns["recompiles_for_shape"] = steps.sums(
            steps.rows_at(for_shape.start_ns), np.ones(len(for_shape))
        )

    trained = calls.training_fetches()
    trained = trained[(trained >= loop.first[0]) & (trained <= loop.last[-1])]
    sizes = calls.samples[trained]
    if len(sizes) and sizes.min() >= 0:
        columns["samples"] = steps.sums(steps.rows_at(calls.start_ns[trained]), sizes)
    is_trained_on = np.isin(fetches.ns("start_us"), calls.start_ns[trained])
    columns |= batches.size_columns(log, fetches.where(is_trained_on), steps)
    resuming = Intervals(calls.start_ns[loop.thrown_away[:1]], calls.end_ns[loop.thrown_away[-1:]])
    accounted = calls.spans + evaluation + resuming + marks.compiles
    columns |= sampling.host_columns(log, steps, accounted)
    unbounded_ms = sampling.unbounded_loader_ms(log, steps, accounted + saves)
    columns["loader_start_ms"] = columns["loader_start_ms"] + unbounded_ms
    columns |= sampling.queueing_columns(log, steps)
    columns |= sampling.crowding_columns(log, steps, accounted + saves)
    forks_again = main.workers and not main.uses_threads and not main.persistent_workers
    if forks_again and log.facts.runs_ahead is False:
        work_ms = (steps.own.end_ns - steps.own.start_ns - accounted.within(steps.own)) / 1e6
        slowdown_ms = sampling.restart_slowdown_ms(work_ms, columns["epoch_start"] > 0)
        if slowdown_ms.any():
            columns["crowded_out_ms"] = np.maximum(columns.get("crowded_out_ms", 0.0), slowdown_ms)
    if len(log["accelerator"]):
        columns["exposed_wait_ms"] = _exposed_wait_ms(log["accelerator"], steps, waits)
    return columns


def _exposed_wait_ms(timings: Table, steps: Steps, waits: Fetches) -> Floats:
    """Unknown in a step with a fetch whose events were never read."""
    timings = timings.where(np.argsort(timings["start_us"], kind="stable"))
    start_ns = timings.ns("start_us")
    at = np.searchsorted(start_ns, waits.spans.start_ns).clip(max=len(timings) - 1)
    exposed_ms = np.where(
        start_ns[at] == waits.spans.start_ns, timings["exposed_us"][at] / 1e3, np.nan
    )
    counted_ms = np.where(waits.counted_in(steps), np.clip(exposed_ms, 0, waits.wait_ms), 0)
    return steps.sums(steps.rows_at(waits.spans.start_ns), counted_ms)
