"""Small runs in real formats."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from profiling.demo import mindspore
from profiling.demo.simulation import jittered, simulate
from profiling.model import TABLES


def timelines(ranks=1, steps=20, seed=0):
    rng = np.random.default_rng(seed)
    shape = (ranks, steps)
    return simulate(jittered(rng, 80, shape, 0.05), jittered(rng, 10, shape, 0.05), workers=2)


def write_run(folder, *, ranks=1, steps=20, seed=0):
    """A MindSpore run that waits for data."""
    for rank, timeline in enumerate(timelines(ranks, steps, seed)):
        mindspore.write_sink_mode(folder / "profiler", timeline, rank=rank)
        mindspore.write_pipeline(folder / "profiler", rank=rank, bottleneck=1, samples=8)
    return folder


def assert_same_devices(first, second):
    assert [device.id for device in first] == [device.id for device in second]
    for one, other in zip(first, second, strict=True):
        assert asdict(one.facts) == asdict(other.facts)
        for name in TABLES:
            if getattr(one, name) is None:
                assert getattr(other, name) is None
            else:
                pd.testing.assert_frame_equal(
                    getattr(one, name), getattr(other, name), check_exact=True
                )
