"""Version 2: one file per rank, with updates, every loader, stack samples and worker time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...model import Device, Facts, Floats
from ...notices import Notice
from ...quantities import counted, duration
from ..contract import Part, Reading, ReadOptions
from ..tree import File
from . import activities, sampling
from .activities import Loop, spans_of
from .calls import FETCH, UPDATE, Calls
from .events import LoaderFacts, Log, Table, read_log
from .sampling import LoaderIds
from .side_file import Header
from .timeline import Columns, Fetches, Spans, Steps, known_columns
from .version_1 import IN_BACKGROUND

_NO_LOADER = "the training batches come from no loader that was recorded; `--fetch` names one"
# Following keeps the last 20 to 30 minutes of a long recording, so that a refresh stays quick.
_FOLLOWED_US, _LET_GO_US = 20 * 60 * 10**6, 10 * 60 * 10**6
_FEWEST_ROWS_TO_SHORTEN, _FEWEST_STEPS_FOLLOWED = 100_000, 200
# These name no file, so that a run has each once and not once per rank.
_NO_END = Notice(
    "cut_off",
    "The recording has no end: the job is still running, was killed, or could no longer write. "
    "The figures cover what was recorded.",
)
_RECENT_PART = Notice(
    "ignored",
    "Follow shows only the recent part of this long recording. Turn it off to see all of it.",
)
_TRIAL = Notice(
    "trial",
    "This is a tuning's trial: it ran with other loader settings than the script's own.",
)
_COULD_NOT_WRITE = Notice(
    "cut_off",
    "The recording has no end: the recorder could no longer write, as on a full disk, and the job "
    "went on without it. The figures cover what was recorded.",
)


def read_part(part: Part, options: ReadOptions) -> Reading:
    assert part.device_id is not None
    (file,) = part.files
    log = read_log(file, _recent_part if options.follow else None)
    fetches, in_background = _loop_fetches(log)
    loop = activities.read_loop(log, fetches)
    loaders, ids = _loaders(log, loop.calls)
    calls = replace(loop.calls, loader=ids(loop.calls.loader))
    waits = calls.fetches(loop.thrown_away)
    stops = sampling.stop_table(log, calls, waits.wait_ms, ids)
    if len(calls) == 0 and stops is None:
        if log.header is None and log.lines.count:
            raise ProfileError(f"{file.label}: line 1 is damaged, and the rest holds no step.")
        raise ProfileError(f"{file.label}: no step has been recorded yet.")

    main = loaders[0] if loaders and 0 not in ids.evaluating else LoaderFacts(id=0)
    device = Device(
        id=part.device_id,
        facts=_facts(log, loop, main),
        loaders=_loader_table(loaders, ids),
        workers=sampling.worker_table(log, ids, None if stops is None else calls),
        frames=sampling.frame_table(log),
        sources=sampling.source_table(log),
        stops=stops,
    )
    iteration, origin_ns = np.ones(len(waits.loader), np.int64), int(calls.start[:1].sum())
    if len(loop.first) > (not loop.has_updates):
        evaluation, saves = calls.evaluation_spans([]), activities.checkpoints(log)
        steps = calls.steps(loop.first, loop.last, evaluation + saves, 1)
        steps = replace(steps, numbers=steps.numbers + log.steps_before)
        iteration = steps.numbers[steps.rows_at(waits.spans.start)]
        columns = _step_columns(log, replace(loop, calls=calls), steps, waits, evaluation, saves)
        device = replace(
            device,
            iterations=pd.DataFrame(columns, copy=False),
            stacks=sampling.stack_table(log, steps, evaluation, saves, ids),
        )
    if len(iteration):
        device = replace(
            device,
            fetches=waits.table(iteration, origin_ns),
            batches=waits.device_queue(iteration, main.capacity),
        )
    if in_background or (len(loop.first) and calls.kind[loop.first[0]] == UPDATE):
        why = log.facts.wait_unknown_because or (IN_BACKGROUND if in_background else _NO_LOADER)
        device = _without_waits(device, why)
    notices = _notices(part, file, log, follow=options.follow)
    if stops is None and (stuck := sampling.stuck_outside_fetches(log, calls)):
        notices.insert(0, _stuck_notice(part.device_id, *stuck))
    return Reading((device,), tuple(notices))


def _recent_part(log: Log) -> Log:
    """Cut at a round time, so that the ranks of a job keep the same steps."""
    last_us = max(log["fetches"]["start_us"].max(initial=0), log["updates"]["at_us"].max(initial=0))
    cut_us = (last_us - _FOLLOWED_US) // _LET_GO_US * _LET_GO_US
    if (
        cut_us <= (log.since_us or 0)
        or sum(map(len, log.arrays.values())) < _FEWEST_ROWS_TO_SHORTEN
    ):
        return log
    loop = activities.read_loop(log, _loop_fetches(log)[0])
    starts_us = loop.calls.start[loop.first] // 1000
    step = min(int(np.searchsorted(starts_us, cut_us)), len(starts_us) - _FEWEST_STEPS_FOLLOWED)
    return log.since(int(starts_us[step]), step) if step > 0 else log


def _loop_fetches(log: Log) -> tuple[Table, bool]:
    """In time order. Without an update, a background thread's fetches still count the steps."""
    fetches = log["fetches"]
    fetches = fetches.where(np.argsort(fetches["start_us"], kind="stable"))
    fetches = fetches.where(fetches["loader"] >= 0)
    own = (fetches.ints("flags") & activities.IN_BACKGROUND) == 0
    # A script may first look at one batch by itself.
    if own.sum() > 1 or own.all():
        return fetches.where(own), False
    return fetches.where(~own & (len(log["updates"]) == 0)), True


def _loaders(log: Log, calls: Calls) -> tuple[list[LoaderFacts], LoaderIds]:
    """Training's busiest comes first, so that ranks agree. One that is made anew is one loader."""
    fetches = calls.kind == FETCH
    used, evaluation = calls.loader[fetches], calls.evaluation[fetches]
    sites = activities.sites(log, used)
    trained, evaluated = (
        np.bincount(used, flags, len(sites)) for flags in (~evaluation, evaluation)
    )
    waited_on = np.union1d(used, log["waiting"].ints("loader")[-1:])
    groups: dict[tuple[int, bool], list[int]] = {}
    for id_ in waited_on[(waited_on >= 0) & (waited_on < len(sites))].tolist():
        groups.setdefault((sites[id_], evaluated[id_] > 0 == trained[id_]), []).append(id_)
    order = sorted(groups, key=lambda key: (key[1], -trained[groups[key]].sum(), key[0]))
    members = [groups[key] for key in order]
    ids = LoaderIds(
        {own: id_ for id_, group in enumerate(members) for own in group},
        evaluating=[id_ for id_, key in enumerate(order) if key[1]],
        training=[id_ for id_, group in enumerate(members) if not evaluated[group].any()],
    )
    return [log.loaders.get(group[0], LoaderFacts(id=group[0])) for group in members], ids


def _loader_table(loaders: list[LoaderFacts], ids: LoaderIds) -> pd.DataFrame | None:
    same = ["kind", "file", "line", "workers", "prefetch_factor", "persistent_workers"]
    same += ["batch_size", "uses_threads", "iterable", "shards"]
    rows = [
        {
            "id": id_,
            "name": loader.name or f"loader-{id_}",
            "activity": "evaluation" if id_ in ids.evaluating else "training",
            "pinned_memory": loader.pin_memory,
            **{name: getattr(loader, name) for name in same},
        }
        for id_, loader in enumerate(loaders)
    ]
    return known_columns(rows) if rows else None


def _step_columns(
    log: Log, loop: Loop, steps: Steps, waits: Fetches, evaluation: Spans, saves: Spans
) -> Columns:
    calls = loop.calls
    rows = steps.rows_at(waits.spans.start)
    columns = steps.columns() | waits.wait_columns(steps, rows)
    columns |= calls.loader_columns(steps, evaluation, loop.thrown_away)
    columns["gc_ms"] = steps.covered_ms(spans_of(log["gc"]))
    columns["checkpoint_ms"] = steps.covered_ms(saves)
    if "evaluation_ms" in columns:  # a save amid an evaluation counts once
        columns["evaluation_ms"] = steps.covered_ms(evaluation + saves) - columns["checkpoint_ms"]
    else:
        columns["evaluation_ms"] = np.zeros(len(steps.numbers))

    trained = calls.training_fetches()
    trained = trained[(trained >= loop.first[0]) & (trained <= loop.last[-1])]
    sizes = calls.samples[trained]
    if len(sizes) and sizes.min() >= 0:
        columns["samples"] = steps.sums(steps.rows_at(calls.start[trained]), sizes)
    resuming = Spans(calls.start[loop.thrown_away[:1]], calls.end[loop.thrown_away[-1:]])
    accounted = calls.spans + evaluation + resuming
    columns |= sampling.host_columns(log, steps, accounted)
    columns |= sampling.crowding_columns(log, steps, accounted + saves)
    if len(log["accelerator"]):
        columns["exposed_wait_ms"] = _exposed_wait_ms(log["accelerator"], steps, waits)
    return columns


def _exposed_wait_ms(timings: Table, steps: Steps, waits: Fetches) -> Floats:
    """Unknown in a step with a fetch whose events were never read."""
    timings = timings.where(np.argsort(timings["start_us"], kind="stable"))
    start_ns = timings.ns("start_us")
    at = np.searchsorted(start_ns, waits.spans.start).clip(max=len(timings) - 1)
    exposed_ms = np.where(
        start_ns[at] == waits.spans.start, timings["exposed_us"][at] / 1e3, np.nan
    )
    counted_ms = np.where(waits.counted_in(steps), np.clip(exposed_ms, 0, waits.wait_ms), 0)
    return steps.sums(steps.rows_at(waits.spans.start), counted_ms)


def _without_waits(device: Device, why: str) -> Device:
    steps = device.iterations
    if steps is not None:
        of_loaders = ["wait_ms", "evaluation_wait_ms", "loader_start_ms", "evaluation_start_ms"]
        others = ["crowded_out_ms", "fetch_count", "host_ms"]
        steps = steps.drop(columns=of_loaders + others, errors="ignore")
    facts = replace(device.facts, wait_unknown_because=why)
    return replace(device, facts=facts, fetches=None, iterations=steps)


def _facts(log: Log, loop: Loop, main: LoaderFacts) -> Facts:
    header, job, usage = log.header or Header(), log.facts, log["usage"]
    if len(loop.calls):
        begun, ended = loop.calls.start[0], loop.calls.end.max()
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
        host_cores=job.host_cores,
        affinity_cores=job.affinity_cores,
        quota_cores=job.quota_cores,
        memory_limit_bytes=job.memory_limit_bytes,
        throttled_share=rate(usage["throttled_us"]),
        host_cpu_share=rate(usage["host_cpu_share"] * length_us),
        process_cores=rate(usage["running_us"]),
    )


def _stuck_notice(device: int, since_s: float, place: str) -> Notice:
    """No verdict, since a job may also have finished training and gone on to something else."""
    text = f"Device {device} has made no step for {duration(1000 * since_s)}, and may hang"
    return Notice("cut_off", f"{text}: its loop is in {place}. The figures cover the time before.")


def _notices(part: Part, file: File, log: Log, *, follow: bool) -> list[Notice]:
    notices = [] if log.since_us is None else [_RECENT_PART]
    if log.header is None:
        text = f"{file.label}: line 1 is damaged, so the job's rank and date are unknown."
        notices.append(Notice("damaged", text))
    elif log.header.trial:
        notices.append(_TRIAL)
    if log.lines.skipped.count:
        notices.append(log.lines.skipped.notice(file))
    if count := int(log["dropped"]["count"].sum()):
        text = f"the disk fell behind, so the recorder dropped {counted(count, 'record')}"
        notices.append(Notice("lost_events", f"{file.label}: {text}. The figures cover the rest."))
    if log.end is not None and log.end.reason == "fault":
        text = f"the recorder stopped itself before the job ended ({log.end.detail or 'a fault'})"
        notices.append(
            Notice("cut_off", f"{file.label}: {text}. The figures cover the time before.")
        )
    elif log.end is not None and log.end.detail:
        text = f"The job crashed with {log.end.detail}. The figures cover the time before."
        notices.append(Notice("cut_off", text))
    elif part.hints.get("could_not_write"):
        notices.append(_COULD_NOT_WRITE)
    elif log.end is None and not follow:
        notices.append(_NO_END)
    return notices
