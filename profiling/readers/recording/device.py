"""The tables and facts of a rank, from its log."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...model import Device, Facts, Floats
from ...notices import Notice
from ...quantities import duration
from ..tree import File
from . import accelerator, activities, life, pauses, remarks, sampling, stops, workers
from .activities import Loop, Marks
from .calls import UPDATE
from .events import LoaderFacts
from .json_lines import Header
from .loaders import group_loaders, loader_table
from .log import Log
from .stacks import StackReader, source_table
from .step_columns import step_columns
from .timeline import Steps

_NO_LOADER = "the training batches come from no loader that was recorded; `--fetch` names one"
_WAIT_FROM_SAMPLES = Notice(
    "inferred",
    "A background thread fetches the batches, so the loop's wait is estimated from stack samples.",
)


def read_device(id_: int, file: File, whole_log: Log) -> tuple[Device, list[Notice]]:
    paused = pauses.find_pauses(whole_log)
    log = paused.cut_from(whole_log)
    fetches, in_background = activities.loop_fetches(log)
    loop = activities.read_loop(log, fetches)
    loaders, ids = group_loaders(log, loop.calls, in_background)
    calls = replace(loop.calls, loader=ids(loop.calls.loader))
    loop, waits = replace(loop, calls=calls), calls.fetches(loop.thrown_away)
    is_to_its_end = log.until_us is None
    stop_table = stops.stop_table(log, calls, waits.wait_ms, ids) if is_to_its_end else None
    if len(calls) == 0 and stop_table is None and life.how_it_ended(log) != "killed":
        if log.header is None and log.lines.count:
            raise ProfileError(f"{file.label}: line 1 is damaged, and the rest holds no step.")
        raise remarks.no_step_yet(file)

    main = loaders[0] if loaders and 0 not in ids.evaluating else LoaderFacts(id=0)
    marks = activities.marks_of(log, calls)
    steps = _steps(log, loop, marks)
    stack_reader, until_stop = StackReader(log), None if stop_table is None else calls
    device = Device(
        id=id_,
        facts=_facts(log, loop, main),
        loaders=loader_table(log, loaders, ids, in_background),
        workers=workers.worker_table(log, ids, until_stop),
        resources=workers.resource_table(log),
        frames=stack_reader.frame_table(),
        sources=source_table(log),
        stops=stop_table,
        outside_steps=life.outside_steps(log, steps, marks, paused),
    )
    iteration, origin_ns = np.ones(len(waits.loader), np.int64), int(calls.start_ns[:1].sum())
    if steps is not None:
        iteration = steps.numbers[steps.rows_at(waits.spans.start_ns)]
        columns = step_columns(log, loop, fetches, steps, waits, marks, main)
        device = replace(
            device,
            iterations=pd.DataFrame(columns | {"paused_ms": paused.in_steps_ms(steps)}, copy=False),
            stacks=stack_reader.stack_table(steps, marks, ids),
            worker_spans=workers.worker_span_table(log, ids, until_stop, steps),
        )
    if len(iteration):
        device = replace(
            device,
            fetches=waits.table(iteration, origin_ns),
            batches=waits.device_queue(iteration, main.capacity),
        )
    notices: list[Notice] = []
    if len(in_background) or (len(loop.first) and calls.kind[loop.first[0]] == UPDATE):
        why = remarks.READ_IN_BACKGROUND if len(in_background) else _NO_LOADER
        device = _without_waits(device, log.facts.wait_unknown_because or why)
        if steps is not None:
            device, notices = _with_sampled_waits(device, log, steps, marks, stack_reader)
    if steps is not None:
        device = accelerator.with_accelerator(device, log, steps, waits)
        notices += accelerator.notices(device.facts)
    if is_to_its_end and stop_table is None and (stuck := stops.stuck_outside_fetches(log, calls)):
        notices.append(_stuck_notice(id_, *stuck))
    return device, notices


def _steps(log: Log, loop: Loop, marks: Marks) -> Steps | None:
    """Without an update, nothing ends the work on a lone batch."""
    if len(loop.first) < (1 if loop.has_updates else 2):
        return None
    steps = loop.calls.steps(loop.first, loop.last, marks.evaluation + marks.saves, 1)
    return replace(steps, numbers=steps.numbers + log.steps_before)


def _with_sampled_waits(
    device: Device, log: Log, steps: Steps, marks: Marks, stack_reader: StackReader
) -> tuple[Device, list[Notice]]:
    """For a loop whose fetches were not timed. Failing that, the name of what to time."""
    assert device.iterations is not None
    accounted = marks.evaluation + marks.saves + marks.compiles
    if estimated := sampling.background_columns(log, steps, accounted):
        facts = replace(device.facts, wait_unknown_because=None)
        device = replace(device, facts=facts, iterations=device.iterations.assign(**estimated))
        return device, [_WAIT_FROM_SAMPLES]
    if device.facts.wait_unknown_because == _NO_LOADER:
        facts = replace(device.facts, suggested_fetch=stack_reader.suggested_fetch(steps))
        device = replace(device, facts=facts)
    return device, []


def _without_waits(device: Device, why: str) -> Device:
    steps = device.iterations
    if steps is not None:
        of_loaders = ["wait_ms", "evaluation_wait_ms", "loader_start_ms", "evaluation_start_ms"]
        others = ["crowded_out_ms", "fetch_count"]
        steps = steps.drop(columns=of_loaders + others, errors="ignore")
    facts = replace(device.facts, wait_unknown_because=why)
    return replace(device, facts=facts, fetches=None, iterations=steps)


def _facts(log: Log, loop: Loop, main: LoaderFacts) -> Facts:
    header, job, usage = log.header or Header(), log.facts, log["usage"]
    if len(loop.calls):
        begun, ended = loop.calls.start_ns[0], loop.calls.end_ns.max()
        during = (usage.ns("end_us") > begun) & (usage.ns("start_us") < ended)
        usage = usage.where(during)
    length_us = usage["end_us"] - usage["start_us"]

    def rate(values: Floats) -> float | None:
        total_us = length_us[~np.isnan(values)].sum()
        return float(np.nansum(values) / total_us) if total_us > 0 else None

    uses_processes = None if main.workers is None else main.workers > 0 and not main.uses_threads
    return Facts(
        framework=job.framework,
        trainer=job.trainer,
        loader_kind=main.kind,
        parallel_library=job.parallel_library,
        script=header.script,
        command=header.command,
        code=header.code,
        fingerprint=header.fingerprint,
        job_name=header.job_name,
        python=header.python,
        owner=header.owner,
        commit=header.commit,
        versions=tuple(sorted((job.versions or {}).items())),
        tracker=next(
            ((("kind", kind), *ids.items()) for kind, ids in (job.tracker or {}).items()), ()
        ),
        ended=life.how_it_ended(log),
        was_interrupted=log.end is not None and log.end.error_type == "KeyboardInterrupt",
        started_unix_s=None if header.started_ns is None else header.started_ns / 1e9,
        is_trial=header.trial,
        rank=header.rank,
        world_size=header.world_size,
        host=header.host,
        job_info=header.job_id,
        collected_at=header.collected_at,
        accelerator=(job.accelerator or "device") if len(log["accelerator"]) else None,
        runs_ahead=job.runs_ahead,
        steps_inferred=not loop.has_updates,
        uses_worker_processes=uses_processes,
        workers=main.workers,
        prefetch_factor=main.prefetch_factor,
        persistent_workers=main.persistent_workers,
        pinned_memory=main.pin_memory,
        cores=job.cores,
        compute_threads=job.compute_threads,
        uses_compute_threads=sampling.uses_compute_threads(log),
        opencv_threads=job.opencv_threads,
        cpu_model=job.cpu_model,
        open_files_limit=job.open_files_limit,
        shared_memory_bytes=job.shared_memory_bytes,
        host_cores=job.host_cores,
        affinity_cores=job.affinity_cores,
        quota_cores=job.quota_cores,
        memory_limit_bytes=job.memory_limit_bytes,
        throttled_share=rate(usage["throttled_us"]),
        host_cpu_share=rate(usage["host_cpu_share"] * length_us),
        gauge_ns=rate(usage["gauge_ns"] * length_us),
        process_cores=rate(usage["running_us"]),
    )


def _stuck_notice(device: int, since_s: float, place: str) -> Notice:
    """No verdict, since a job may also have finished training and gone on to something else."""
    text = f"Device {device} has made no step for {duration(1000 * since_s)}, and may hang"
    return Notice("cut_off", f"{text}: its loop is in {place}. The figures cover the time before.")
