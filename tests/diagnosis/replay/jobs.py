"""Runs made with the queue simulation, whose real speed-up a second simulation gives."""

import numpy as np
import pandas as pd

from profiling.demo.simulation import jittered, simulate
from profiling.model import Device, Facts, Run

STEPS = 240


def times(mean_ms, jitter=0.01, seed=0, steps=STEPS):
    return jittered(np.random.default_rng(seed), mean_ms, steps, jitter)


def run_of(*tables, operators=None, batches=None, fetches=None, **facts):
    devices = tuple(
        Device(
            id=rank,
            facts=Facts(**{"framework": "PyTorch", **facts}),
            iterations=pd.DataFrame(table).assign(iteration=lambda rows: rows.index),
            operators=operators,
            batches=batches,
            fetches=fetches,
        )
        for rank, table in enumerate(tables)
    )
    return Run(name="job", devices=devices)


def loader_run(load_ms, compute_ms, loader_workers, prefetch=2, **facts):
    """As a trace shows it: no worker count, unless `workers` is among the facts."""
    timelines = simulate(
        load_ms, compute_ms, workers=loader_workers, prefetch_factor=prefetch, hand_over_ms=1.5
    )
    tables = [
        {"duration_ms": timeline.duration_ms, "wait_ms": timeline.wait_ms}
        | ({"communication_ms": timeline.communication_ms} if len(timelines) > 1 else {})
        for timeline in timelines
    ]
    return run_of(*tables, uses_worker_processes=loader_workers > 0, **facts)


def real_speedup(before, after):
    step_ms = [run.devices[0].iterations["duration_ms"].mean() for run in (before, after)]
    return step_ms[0] / step_ms[1]


def pipeline_run(source_levels, *, cpu_cores=(0.0, 0.02, 0.02), first_batch=1, **facts):
    """Source 2 feeds map 1, whose one worker takes 30 ms a batch; the loop needs 10 ms."""
    levels = [[0] * len(source_levels)] * 2 + [source_levels]
    operators = pd.DataFrame(
        {
            "id": [0, 1, 2],
            "workers": 1,
            "inputs": [[1], [2], []],
            "queue_capacity": 16,
            "queue_levels": levels,
            "queue_use": [np.mean(sampled) / 16 for sampled in levels],
            "cpu_cores": cpu_cores,
        }
    )
    return run_of(
        {"duration_ms": np.full(STEPS, 30.0), "wait_ms": 20.0},
        operators=operators,
        batches=pd.DataFrame({"batch": first_batch + np.arange(STEPS), "level": 0, "capacity": 16}),
        framework="MindSpore",
        **facts,
    )
