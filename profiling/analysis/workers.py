"""How a loader's workers spend their time, and from that, why the loader is slow."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..model import Device, Facts, Ints, column
from .stacks import loading_samples, stages
from .steps import Steps

LimitKind = Literal["cpu", "cores", "storage", "shards", "hand_over", "restarts"]
Because = Literal["affinity", "quota", "threads", "compute_threads", "neighbours", "lock"]

_STATES = ("running_ms", "queued_ms", "blocked_ms", "idle_ms")
# Against the busiest worker: one that works less than this is without work.
_WITHOUT_WORK = 0.5
# Of the time on or waiting for a core. A worker that shares its core with another queues half.
_QUEUED_SHARE = 0.3
_THROTTLED_SHARE = 0.1
# Workers that keep this share of the cores busy leave none for another.
_FULL_SHARE = 0.85


@dataclass(frozen=True, kw_only=True)
class WorkerTime:
    """Shares of the workers' time while their loader is in use. They sum to 1."""

    running: float
    queued: float  # for a core
    blocked: float  # inside the dataset
    idle: float


@dataclass(frozen=True, kw_only=True)
class Limit:
    kind: LimitKind
    because: Because | None = None  # why cores are short, where it is not just their number
    busy_workers: int  # those that have work


def worker_time(device: Device, loader: int | None, steps: Ints | None = None) -> WorkerTime | None:
    """None where the system does not tell. Without a loader, it is the training loader's."""
    rows = timed_workers(device, loader, steps)
    if rows is None:
        return None
    total_ms = rows[list(_STATES)].to_numpy(np.float64).sum(axis=0)
    running, queued, blocked, idle = (total_ms / total_ms.sum()).tolist()
    return WorkerTime(running=running, queued=queued, blocked=blocked, idle=idle)


def limit_of(device: Device, loader: int | None, steps: Ints | None = None) -> Limit | None:
    """What would have to change for this loader to be faster. Ask only of one that is slow."""
    rows = timed_workers(device, loader, steps)
    if rows is None:
        return None
    running_ms, queued_ms, blocked_ms, idle_ms = rows[list(_STATES)].to_numpy(np.float64).T
    work_ms = running_ms + queued_ms + blocked_ms
    in_loop = bool((rows["worker"] < 0).all())
    settings = loader_row(device, loader)
    busy = _busy_workers(rows, settings)
    if not in_loop and _is_hand_over(device, settings, rows, steps):
        return Limit(kind="hand_over", busy_workers=len(rows))
    if not work_ms.any():
        return None
    if busy < min(len(rows), settings.get("workers", len(rows))):
        return Limit(kind="shards", busy_workers=busy)
    # A worker without a shard ends at once, so later steps do not show it.
    if steps is not None and len(rows) < settings.get("workers", 0):
        of_all_steps = limit_of(device, loader)
        if of_all_steps is not None and of_all_steps.kind == "shards":
            return of_all_steps

    on_cpu_ms = float(running_ms.sum() + queued_ms.sum())
    facts = device.facts
    throttled = (facts.throttled_share or 0) >= _THROTTLED_SHARE
    # Threads of one process also block on each other, for the interpreter's lock.
    take_turns = bool(settings.get("uses_threads")) and (running_ms.sum() >= work_ms.max() / 2)
    is_locked_out = column(device.iterations, "crowded_out_ms") is not None
    if settings.get("in_background") and not settings.get("workers") and is_locked_out:
        return Limit(kind="cpu", because="lock", busy_workers=busy)
    if blocked_ms.sum() > on_cpu_ms and not take_turns:
        return Limit(kind="storage", busy_workers=busy)
    wanted_cores = float(((running_ms + queued_ms) / (work_ms + idle_ms)).sum())
    wanted_cores += 0 if settings.get("uses_threads") else facts.process_cores or 0
    queues = queued_ms.sum() >= _QUEUED_SHARE * on_cpu_ms
    # Workers that fill every core hardly queue, yet one more would gain nothing.
    cores = usable_cores(facts)
    fills = not in_loop and cores is not None and busy >= cores
    displaces = not in_loop and (model_threads(facts) or 1) > 1 and crowds_the_loop(device)
    if (
        throttled
        or queues
        or displaces
        or (fills and cores and wanted_cores >= _FULL_SHARE * cores)
    ):
        return Limit(kind="cores", because=_because(facts, rows, throttled), busy_workers=busy)
    return Limit(kind="cpu", busy_workers=busy)


def crowds_the_loop(device: Device) -> bool:
    """The loading takes more of the loop's time outside its fetches than inside."""
    crowded_ms, wait_ms = (column(device.iterations, n) for n in ("crowded_out_ms", "wait_ms"))
    if crowded_ms is None or wait_ms is None:
        return False
    return bool(np.nansum(crowded_ms) > np.nansum(wait_ms))


def model_threads(facts: Facts) -> int | None:
    """The threads of a model that runs on the same cores as the loading. None with a GPU."""
    if facts.runs_ahead is not False or facts.compute_threads is None:
        return None
    return facts.compute_threads if facts.uses_compute_threads else 1


def usable_cores(facts: Facts) -> float | None:
    known = [n for n in (facts.cores, facts.affinity_cores, facts.quota_cores) if n]
    return min(known, default=None)


def loader_row(device: Device, loader: int | None) -> dict[str, Any]:
    """What is known of a loader. Without one, of the training loader that is fetched from most."""
    loaders = device.loaders
    if loaders is None:
        return {}
    if loader is None:
        rows = loaders[loaders["activity"] == "training"] if "activity" in loaders else loaders
        if len(rows) > 1 and device.fetches is not None and "loader" in device.fetches:
            uses = rows["id"].map(device.fetches["loader"].value_counts()).fillna(0)
            rows = rows.loc[[uses.idxmax()]]
    else:
        rows = loaders[loaders["id"] == loader]
    if rows.empty:
        return {}
    return {str(name): value for name, value in rows.iloc[0].dropna().items()}


def timed_workers(
    device: Device, loader: int | None, steps: Ints | None = None
) -> pd.DataFrame | None:
    """The loader's rows of `workers` whose whole time is known, idle only while it is in use."""
    spans = device.worker_spans
    is_whole_run = steps is None or spans is None
    table = device.workers if steps is None or spans is None else _summed_over(spans, steps)
    if table is None or not set(_STATES) <= set(table.columns):
        return None
    wanted = loader_row(device, None).get("id") if loader is None else loader
    rows = table[table["loader"] == wanted].dropna(subset=list(_STATES))
    if (rows["worker"] >= 0).any():
        rows = rows[rows["worker"] >= 0]
    # A tokenizer's caller only seems blocked, while the tokenizer's own threads run.
    if tokenising := _tokenising_share(device, wanted):
        work_ms = rows[list(_STATES[:3])].sum(axis=1)
        lent_ms = np.minimum(rows["blocked_ms"], tokenising * work_ms)
        rows = rows.assign(
            running_ms=rows["running_ms"] + lent_ms, blocked_ms=rows["blocked_ms"] - lent_ms
        )
    # Kept workers also idle while the job does something else, which says nothing of their pace.
    if is_whole_run and (in_use_ms := _in_use_ms(device, loader_row(device, wanted))):
        spare_ms = (in_use_ms - rows[list(_STATES[:3])].sum(axis=1)).clip(lower=0)
        rows = rows.assign(idle_ms=np.minimum(rows["idle_ms"], spare_ms))
    rows = rows[rows[list(_STATES)].sum(axis=1) > 0]
    return None if rows.empty else rows


def _tokenising_share(device: Device, loader: int | None) -> float:
    stacks = device.stacks
    if (
        stacks is None
        or "stage_kind" not in stacks
        or not (stacks["stage_kind"] == "tokenising").any()
    ):
        return 0.0
    return sum(s.share for s in stages(loading_samples(device, loader)) if s.kind == "tokenising")


def _summed_over(spans: pd.DataFrame, steps: Ints) -> pd.DataFrame:
    """As `workers`, from the rows that cover one of these steps."""
    steps = np.sort(steps)
    first = np.searchsorted(steps, spans["iteration"].to_numpy())
    covers = first < np.searchsorted(steps, spans["last_iteration"].to_numpy(), "right")
    groups = spans[covers].groupby(["loader", "worker"])
    sums = groups.sum(min_count=1)
    peaks = [name for name in ("threads", "memory_bytes") if name in spans]
    sums[peaks] = groups[peaks].max()
    return sums.reset_index()


def _in_use_ms(device: Device, settings: dict[str, Any]) -> float:
    """The time in which the loop goes through this loader, or 0 where that is not known."""
    if settings.get("activity") == "evaluation":
        fetches = device.fetches
        if fetches is None or not {"loader", "iteration", "start_ms"} <= set(fetches.columns):
            return 0.0
        own = fetches[fetches["loader"] == settings["id"]]
        passes = own.assign(end_ms=own["start_ms"] + own["wait_ms"]).groupby("iteration")
        return float((passes["end_ms"].max() - passes["start_ms"].min()).sum())
    if device.iterations is None:
        return 0.0
    steps = Steps(None, device.iterations)
    pauses_ms = map(steps.known, ("evaluation_ms", "checkpoint_ms", "compile_ms"))
    return max(steps.wall_ms - sum(float(ms.sum()) for ms in pauses_ms if ms is not None), 0.0)


def _busy_workers(rows: pd.DataFrame, settings: dict[str, Any]) -> int:
    """An indexed dataset's batches are dealt out in turn, so none of its workers goes without."""
    is_dealt_out = not settings.get("iterable", True) or settings.get("kind") == "nodes"
    if is_dealt_out or settings.get("uses_threads"):
        return len(rows)
    work = column(rows, "batches")
    if work is None or np.isnan(work).any():
        work = rows[list(_STATES[:3])].to_numpy(np.float64).sum(axis=1)
    return int((work >= _WITHOUT_WORK * work.max()).sum())


def _is_hand_over(
    device: Device, settings: dict[str, Any], rows: pd.DataFrame, steps: Ints | None
) -> bool:
    """The loop waits longer than the busiest worker works, or mostly for finished batches."""
    fetches = device.fetches
    if fetches is None or "loader" not in fetches:
        return False
    own = fetches[fetches["loader"] == settings.get("id", rows["loader"].iloc[0])]
    wait_ms = column(own if steps is None else own[own["iteration"].isin(steps)], "wait_ms")
    if wait_ms is None:
        return False
    # The first wait holds the workers' start, and slow batches are no slow hand-over.
    usual_wait_ms = float(np.nanmedian(wait_ms)) * len(wait_ms)
    work_ms = rows[list(_STATES[:3])].to_numpy(np.float64).sum(axis=1)
    idle_share = float(rows["idle_ms"].min()) / (float(rows["idle_ms"].min()) + work_ms.max())
    is_usual = usual_wait_ms > max(work_ms.max(), _WITHOUT_WORK * float(np.nansum(wait_ms)))
    # Batches that arrive out of order are received several in one fetch, and the next are instant.
    # So it also counts that workers were sending, for a wait that all their loading cannot explain.
    later_ms = float(np.nansum(wait_ms[1:]))
    sending_ms = float(rows["hand_over_ms"].sum()) if "hand_over_ms" in rows else 0.0
    for_sending_ms = min(later_ms - work_ms.sum(), sending_ms)
    return idle_share > _WITHOUT_WORK and (is_usual or for_sending_ms > _WITHOUT_WORK * later_ms)


def _because(facts: Facts, rows: pd.DataFrame, throttled: bool) -> Because | None:
    cores = usable_cores(facts)
    if throttled:
        return "quota"
    threads = column(rows, "threads")
    # A library's pool shows in most workers, unlike a thread that one of them once started.
    many_threads = threads is not None and np.nanmedian(threads) >= 1
    workers = int((rows["worker"] >= 0).sum())
    computing = model_threads(facts) or 1
    if computing > 1 and cores is not None and workers + computing > cores:
        return "compute_threads"
    # If each of the job's threads could have a core, those that it queues behind are not its own.
    own = workers + max(round(facts.process_cores or np.inf, 0), computing)
    if not many_threads and cores is not None and own <= cores:
        return "neighbours"
    if many_threads and cores is not None and len(rows) <= cores:
        return "threads"
    if facts.affinity_cores and facts.host_cores and facts.affinity_cores < facts.host_cores:
        return "affinity"
    return "threads" if many_threads else None
