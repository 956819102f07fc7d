"""Runs made directly in the common model, for the tests of what comes after the readers."""

import numpy as np
import pandas as pd

from profiling.demo.simulation import jittered, simulate
from profiling.model import Device, Facts, Run


def times(mean_ms, steps=None, *, ranks=1, jitter=0.03, seed=0):
    """ranks × steps, around a number or a series."""
    steps = steps or np.shape(mean_ms)[-1]
    return jittered(np.random.default_rng(seed), mean_ms, (ranks, steps), jitter)


def device_of(columns, id=0, **facts):
    """From columns of the iterations table. Without a duration, it is the sum of the parts."""
    steps = pd.DataFrame(columns)
    if "duration_ms" not in steps:
        parts = steps.filter(["wait_ms", "rest_ms", "compute_ms", "communication_ms"])
        steps["duration_ms"] = parts.sum(axis=1)
    if "iteration" not in steps:
        steps["iteration"] = np.arange(1, len(steps) + 1)
    steps["start_ms"] = steps["duration_ms"].cumsum() - steps["duration_ms"]
    fetches = steps[["iteration", "start_ms", "wait_ms"]] if "wait_ms" in steps else None
    return Device(
        id=id,
        facts=Facts(**{"framework": "PyTorch", "rank": id} | facts),
        iterations=steps.drop(columns="rest_ms", errors="ignore"),
        fetches=fetches,
    )


def run_of(*devices, **fields):
    return Run(**{"name": "run", "devices": devices} | fields)


def played(load_ms, compute_ms, *, workers=0, collectives=True, **options):
    """A simulated job as a CPU trace shows it, or without `collectives`, as a recording does."""
    timelines = simulate(load_ms, compute_ms, workers=workers, **{"hand_over_ms": 1.3} | options)
    devices = []
    for rank, timeline in enumerate(timelines):
        columns = {"wait_ms": timeline.wait_ms, "duration_ms": timeline.duration_ms}
        if collectives and len(timelines) > 1:
            columns["communication_ms"] = timeline.communication_ms
        devices.append(device_of(columns, rank, uses_worker_processes=workers > 0))
    return run_of(*devices)
