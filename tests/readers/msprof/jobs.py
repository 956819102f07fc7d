"""Small simulated jobs, and ways to alter their files."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np

from profiling.demo.simulation import jittered, simulate
from profiling.readers.contract import ReadOptions
from profiling.readers.discovery import discover
from profiling.readers.merge import merge_readings
from profiling.readers.registry import read_part


def timelines(ranks=2, steps=12, seed=0, load_ms=100.0, compute_ms=20.0):
    """Four workers that fall short by default, so that every fourth step waits."""
    rng = np.random.default_rng(seed)
    return simulate(
        jittered(rng, load_ms, (ranks, steps), 0.05),
        jittered(rng, compute_ms, (ranks, steps), 0.02),
        workers=4,
        collective_ms=2.0,
        gap_ms=rng.uniform(0, 0.5, steps),
    )


def read_run(path):
    """Without the cache, which has tests of its own."""
    (source,), _ = discover(path)
    return merge_readings(source, [read_part(part, ReadOptions()) for part in source.parts])


def model_steps(device, model=2):
    return device.iterations[device.iterations["model"] == model].reset_index(drop=True)


def execute(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def remove(folder, *patterns):
    for pattern in patterns:
        paths = list(folder.glob(pattern))
        assert paths, pattern
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def writable_copy(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for folder in (target, *filter(lambda path: path.is_dir(), target.rglob("*"))):
        folder.chmod(0o755)
    return target


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
