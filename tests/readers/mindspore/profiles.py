"""Small profiles to read, and the reading of them without the cache."""

from pathlib import Path

import numpy as np

from profiling.demo.simulation import jittered, simulate
from profiling.readers.contract import ReadOptions
from profiling.readers.discovery import discover
from profiling.readers.merge import merge_readings
from profiling.readers.registry import read_part


def timeline(steps=40, *, load_ms=120, workers=4, seed=0):
    """By default the loader delivers every 30 ms, and a step needs 20 ms."""
    rng = np.random.default_rng(seed)
    load, compute = jittered(rng, load_ms, steps, 0.1), jittered(rng, 18, steps, 0.05)
    return simulate(load, compute, workers=workers, collective_ms=2)[0]


def load(path, **options):
    (source,), _ = discover(Path(path))
    readings = [read_part(part, ReadOptions(**options)) for part in source.parts]
    return merge_readings(source, readings)


def only_device(path):
    run = load(path)
    assert run.notices == ()
    (device,) = run.devices
    return device


def wall_ms(steps):
    return steps["duration_ms"].sum() + (steps["gap_ms"].sum() if "gap_ms" in steps else 0)


def edit_lines(path, change):
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
