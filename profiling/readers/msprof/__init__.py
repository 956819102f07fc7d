"""msprof's PROF_* folders: graph-mode jobs on Ascend devices.

Each of a device's tables comes from the best source that is still readable.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import ProfileError
from ...model import Device, Facts
from ..arrays import Columns, row_count, rows_of, values_at
from ..contract import Part, Reading, ReadOptions
from ..fetch_steps import attach_fetches, infer_steps
from . import cluster_databases, device_databases, exports
from .cluster_databases import Member
from .device_databases import Strategy
from .job_files import INFO, Job, Sources, monotonic_shift_us, read_job
from .prof_folders import find_parts
from .step_marks import NO_MODEL, Trace, Waits, find_waits, recorded, step_keys

__all__ = ["FORMAT", "VERSION", "find_parts", "read_part"]

FORMAT = "msprof"
VERSION = 2

_FRAMEWORKS = {"mindspore": "MindSpore", "ms": "MindSpore", "pt": "PyTorch"}
_COMMUNICATION_DETAILS = {
    "communication_total_ms": "communication_time",
    "communication_interval_ms": "interval_of_communication_time",
}
_NO_WAIT = "msprof recorded neither GetNext marks nor the data queue"


def read_part(part: Part, options: ReadOptions) -> Reading:
    sources = Sources((*part.files, *part.context), [])
    with sources.keeping_open():
        devices = _devices(part, sources)
    if not devices:
        raise ProfileError(" ".join(sources.notices) or f"{part.files[0].label}: holds no steps.")
    return Reading(tuple(devices), tuple(dict.fromkeys(sources.notices)))


def _devices(part: Part, sources: Sources) -> list[Device]:
    if part.device_id is not None:
        return [_folder_device(part, sources)]
    if "absent_ids" in part.hints:
        absent = set(str(part.hints["absent_ids"]).split(","))
        return [
            _device(sources, member, _member_job(member), imported=True)
            for member in cluster_databases.members(sources)
            if str(member.id) in absent
        ]
    return [
        _device(sources, Member(None, number, None, None, ""), Job({}, {}), imported=False)
        for number in sorted(exports.csv_devices(sources) | exports.timeline_devices(sources))
    ]


def _member_job(member: Member) -> Job:
    return Job({"jobInfo": member.job_info}, {"collectionDateBegin": member.local_time})


def _folder_device(part: Part, sources: Sources) -> Device:
    job, hints = read_job(sources), part.hints
    rank = None if hints["rank"] is None else int(hints["rank"])
    member = Member(None, int(hints["device_number"] or 0), None, rank, str(hints["dir_name"]))
    if job.megahertz is None and sources.find(r"(step_)?trace\.db"):
        where = next((file.label for file in sources.find(INFO)), f"{member.dir_name}/info.json")
        message = f"{where}: without its hwts_frequency, this device's ticks cannot be timed."
        sources.note("damaged", message)

    facts, tables = _facts_and_tables(sources, member, job, imported=True)
    if not any(tables.values()):
        if not job.info:
            raise ProfileError(" ".join(sources.notices) or f"{member.dir_name}: holds no data.")
        sources.note(
            "not_recorded",
            f"{member.dir_name}: holds job facts but no steps. If its data/ folder is still raw, "
            "run `msprof --export=on --output=PROF_…` first.",
        )
    framework = facts.framework or _FRAMEWORKS.get(str(hints["framework_folder"]))
    # Opened on its own, a device folder has no ge_info.db beside it to filter by.
    dropped = facts.dropped_models if hints["sees_host_folder"] else ()
    facts = replace(facts, framework=framework, dropped_models=dropped)
    return Device.from_columns(member.id, facts, tables)


def _device(sources: Sources, member: Member, job: Job, *, imported: bool) -> Device:
    return Device.from_columns(
        member.id, *_facts_and_tables(sources, member, job, imported=imported)
    )


def _facts_and_tables(
    sources: Sources, member: Member, job: Job, *, imported: bool
) -> tuple[Facts, dict[str, Columns | None]]:
    """With `imported`, the cluster databases stand in for what the device's own files lack."""
    trace, listed = _best_trace(sources, member, job, imported)
    strategy = device_databases.own_strategy(sources)
    parallel = device_databases.parallel_steps(sources, job.megahertz) if job.megahertz else None
    if imported and (strategy is None or parallel is None):
        strategy = strategy or cluster_databases.imported_strategies(sources).get(member.id)
        parallel = parallel or cluster_databases.imported_parallel_steps(sources, member)

    host_rows = device_databases.host_queue(sources)
    dequeues = device_databases.data_queue(sources) or exports.exported_dequeues(
        sources, member.device_number
    )
    shifts_us = [monotonic_shift_us(sources, job), 0.0, -job.epoch_shift_us, job.epoch_shift_us]
    waits = find_waits(trace, dequeues, host_rows, shifts_us)
    sink_mode = bool(host_rows["mode"][0]) if host_rows else True if waits else None
    batches = None if host_rows is None else _known(host_rows, without="mode")

    iterations = None if trace is None else _iterations(trace, parallel)
    iterations, fetches = _with_waits(iterations, waits, batches if sink_mode else None)
    from_marks = trace is not None and parallel is None and trace.has_phases
    facts = Facts(
        rank=member.rank,
        device_number=member.device_number,
        host=job.host,
        job_info=job.job_info,
        collected_at=job.collected_at,
        accelerator="NPU",
        framework="MindSpore" if host_rows else None,  # no other framework has a host queue
        loader_kind="MindSpore" if host_rows else None,
        runs_ahead=True,
        sink_mode=sink_mode,
        steps_inferred=None if iterations is None else trace is None,
        dropped_models=_dropped_models(trace, listed),
        communication_includes_update=from_marks or None,
        wait_unknown_because=None if waits else _NO_WAIT,
    )
    tables = {"iterations": iterations, "fetches": fetches, "batches": batches}
    return facts if strategy is None else _with_strategy(facts, strategy), tables


def _best_trace(
    sources: Sources, member: Member, job: Job, imported: bool
) -> tuple[Trace | None, set[int] | None]:
    """The steps, and the models that msprof lists where it could list any."""
    trace = device_databases.database_trace(sources, job.megahertz) if job.megahertz else None
    listed = None if trace is None else device_databases.listed_models(sources)
    for read in (
        partial(exports.timeline_trace, sources, member.device_number, job.info.get("pid")),
        partial(exports.summary_trace, sources, member.device_number),
    ):
        if trace is not None and trace.has_phases:
            return trace, listed
        if (exported := read()) is not None:
            trace = exported if trace is None else trace.completed_by(exported)
    wanted = imported and (trace is None or not trace.has_phases)
    if wanted and (found := cluster_databases.imported_trace(sources, member)) is not None:
        return found if trace is None else (trace.completed_by(found[0]), listed)
    return trace, listed


def _dropped_models(trace: Trace | None, listed: set[int] | None) -> tuple[int, ...]:
    if trace is None or listed is None:
        return ()
    return tuple(sorted(set(np.unique(trace.steps["model"]).tolist()) - listed - {NO_MODEL}))


def _with_strategy(facts: Facts, strategy: Strategy) -> Facts:
    return replace(
        facts,
        framework=_FRAMEWORKS.get((strategy.framework or "").lower(), facts.framework),
        parallel_mode=strategy.mode,
        stage=strategy.stage if strategy.mode == "pipeline" else None,
        world_size=strategy.world_size,
    )


def _iterations(trace: Trace, parallel: Columns | None) -> Columns:
    steps = trace.steps
    table = {name: steps[name] for name in ("model", "iteration", "start_ms", "duration_ms")}
    table["gap_ms"] = steps["gap_ms"]
    if parallel is None:
        table["compute_ms"] = steps["forward_backward_ms"]
        table["communication_ms"] = steps["refresh_ms"]
        table["idle_ms"] = steps["lead_ms"]
    else:
        table |= _measured_times(trace, parallel)
    if (overlay := steps["model"] == NO_MODEL).any():
        table["overlay"] = overlay
    return _known(table)


def _measured_times(trace: Trace, parallel: Columns) -> Columns:
    rows = rows_of(trace.keys, step_keys(parallel["model_id"], parallel["iteration_id"]))
    compute_ms = recorded(values_at(parallel["computation_time"], rows)) / 1000
    rows = np.where(np.isnan(compute_ms), -1, rows)
    communication_ms = np.maximum(values_at(parallel["pure_communication_time"], rows), 0) / 1000
    times = {
        "compute_ms": compute_ms,
        "communication_ms": communication_ms,
        "idle_ms": np.maximum(trace.steps["duration_ms"] - compute_ms - communication_ms, 0),
    }
    for name, theirs in _COMMUNICATION_DETAILS.items():
        if theirs in parallel:
            time_ms = values_at(parallel[theirs], rows) / 1000
            times[name] = np.where(np.isfinite(time_ms), np.maximum(time_ms, 0), np.nan)
    receive_us = parallel.get("pure_communication_time_only_revice")
    if receive_us is not None and receive_us.any():
        times["receive_ms"] = values_at(receive_us, rows) / 1000
    return times


def _with_waits(
    iterations: Columns | None, waits: Waits | None, batches: Columns | None
) -> tuple[Columns | None, Columns | None]:
    if waits is None:
        return iterations, None
    fetches, rows = _known(waits.fetches), waits.step_rows
    if iterations is None:
        iterations, rows = infer_steps(fetches), np.arange(row_count(fetches))
        if iterations is None:
            return None, fetches
    iterations, fetches = attach_fetches(iterations, fetches, batches, rows, complete=waits.timed)
    if waits.timed and "model" in iterations:
        # A model with no fetch at all may only lack the marks.
        models = iterations["model"]
        if (unknown := ~np.isin(models, models[rows[rows >= 0]])).any():
            for name in {"wait_ms", "transfer_wait_ms"} & iterations.keys():
                iterations[name] = np.where(unknown, np.nan, iterations[name])
    return iterations, fetches


def _known(columns: Columns, without: str = "") -> Columns:
    """The columns that hold anything."""
    return {
        name: values
        for name, values in columns.items()
        if name != without and not (values.dtype.kind == "f" and np.isnan(values).all())
    }
