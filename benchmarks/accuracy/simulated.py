"""The same jobs played through the queue simulation: no framework, no clock, no files."""

import numpy as np
import pandas as pd

from profiling.demo.simulation import Timeline, jittered, simulate
from profiling.model import Device, Facts, Run

from .job import MINDSPORE, RECORDER, Job
from .stopwatch import reading

_HAND_OVER_MS, _COLLECTIVE_MS = 1.3, 1.0
_PIPELINE_CAPACITY = 16
# The operators' queues of rows hold batches too: in all, this many times the last queue.
_ALL_QUEUES_OVER_LAST = 2.5


def simulated_run(name: str, job: Job) -> tuple[Run, list[dict[str, float]]]:
    """The run as a reader would give it, and each rank's stopwatch reading."""
    tables = _pipeline_steps(job) if job.capture == MINDSPORE else _loader_steps(job)
    devices = tuple(_device(job, rank, table) for rank, table in enumerate(tables))
    readings = [reading(t["duration_ms"].to_numpy(), t["wait_ms"].to_numpy()) for t in tables]
    return Run(name=name, devices=devices), readings


def _loader_steps(job: Job) -> list[pd.DataFrame]:
    (stage,) = job.stages
    rng = np.random.default_rng(job.steps)
    epochs: list[list[pd.DataFrame]] = []
    for first in range(0, job.steps, job.epoch_steps or job.steps):
        own = slice(first, first + (job.epoch_steps or job.steps))
        timelines = simulate(
            stage.load_ms[:, own],
            job.compute_ms[:, own],
            workers=stage.workers,
            prefetch_factor=job.prefetch or 2,
            hand_over_ms=_HAND_OVER_MS,
            collective_ms=_COLLECTIVE_MS if job.ranks > 1 else 0.0,
        )
        epochs.append([_steps(timeline) for timeline in timelines])
        for rank, table in enumerate(epochs[-1]):
            table["epoch_start"] = table.index == 0
            if stage.workers:
                extra_ms = jittered(rng, _HAND_OVER_MS, len(table), 0.4) - _HAND_OVER_MS
                extra_ms[0] += job.worker_start_ms + stage.load_ms[rank, first]
                table[["wait_ms", "duration_ms"]] += extra_ms[:, None]
    tables = [pd.concat(parts, ignore_index=True) for parts in zip(*epochs, strict=True)]
    return [table[job.skipped_steps :] for table in tables]


def _pipeline_steps(job: Job) -> list[pd.DataFrame]:
    """Operators overlap, so the slowest sets each batch's pace. Ranks do not meet."""
    load_ms = np.max([stage.load_ms / stage.workers for stage in job.stages], axis=0)
    depth = round((job.prefetch or _PIPELINE_CAPACITY) * _ALL_QUEUES_OVER_LAST)
    return [
        _steps(*simulate(load_ms[rank], job.compute_ms[rank], workers=1, prefetch_factor=depth))
        for rank in range(job.ranks)
    ]


def _steps(timeline: Timeline) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "duration_ms": timeline.duration_ms,
            "wait_ms": timeline.wait_ms,
            "level": timeline.ready_batches,
            "capacity": timeline.capacity,
        }
    )
    if timeline.communication_ms.any():
        table["communication_ms"] = timeline.communication_ms
    return table


def _device(job: Job, rank: int, table: pd.DataFrame) -> Device:
    starts_ms = table["duration_ms"].cumsum() - table["duration_ms"]
    table = table.assign(iteration=table.index, start_ms=starts_ms).reset_index(drop=True)
    workers = job.stages[0].workers
    queue = table[["level", "capacity"]].assign(batch=table.index + 1, get_ms=table["wait_ms"])
    if job.capture == MINDSPORE:
        facts = Facts(framework="MindSpore", steps_inferred=True, sink_mode=False)
        queue[["level", "capacity"]] = queue[["level", "capacity"]].clip(upper=_PIPELINE_CAPACITY)
    elif job.capture == RECORDER:
        facts = Facts(framework="PyTorch", workers=workers, uses_worker_processes=workers > 0)
    else:
        facts = Facts(framework="PyTorch", world_size=job.ranks, uses_worker_processes=workers > 0)
    has_queue = job.capture == MINDSPORE or (job.capture == RECORDER and workers > 0)
    return Device(
        id=rank,
        facts=facts,
        fetches=table[["iteration", "start_ms", "wait_ms"]],
        batches=queue if has_queue else None,
        iterations=table.drop(columns=["level", "capacity"]),
        operators=_operators(job, rank) if job.capture == MINDSPORE else None,
    )


def _operators(job: Job, rank: int) -> pd.DataFrame:
    """Queues are full up to the slowest side and empty after it."""
    paces_ms = [stage.load_ms[rank].mean() / stage.workers for stage in job.stages]
    slowest = int(np.argmax([*paces_ms, 0, job.compute_ms[rank].mean()]))
    positions = range(len(job.stages) + 1)
    uses = [0.95 if position < slowest else 0.02 for position in positions]
    return pd.DataFrame(
        {
            "id": [job.operator_id(position) for position in positions],
            "name": ["GeneratorOp", *["MapOp"] * (len(job.stages) - 1), "BatchOp"],
            "workers": [*(stage.workers for stage in job.stages), 1],
            "inputs": [[], *([job.operator_id(position)] for position in positions[:-1])],
            "queue_capacity": _PIPELINE_CAPACITY,
            "queue_levels": [[round(use * _PIPELINE_CAPACITY)] for use in uses],
            "queue_use": uses,
        }
    )
