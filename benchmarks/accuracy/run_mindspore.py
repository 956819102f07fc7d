"""Runs one rank of a job as a real MindSpore pipeline on CPU, under its dataset profiler."""

import math
import os
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path

import mindspore.dataset as ds
import numpy as np
from mindspore._c_dataengine import GlobalContext

from .job import Floats, Job
from .stopwatch import Stopwatch, spend

ROWS_PER_BATCH = 4
_SAMPLING_INTERVAL_MS = 50


def run_rank(job: Job, rank: int, folder: Path) -> dict[str, float]:
    """Ranks run side by side and never wait for each other."""
    os.environ["RANK_ID"] = str(rank)
    ds.config.set_monitor_sampling_interval(_SAMPLING_INTERVAL_MS)
    if job.prefetch is not None:
        ds.config.set_prefetch_size(job.prefetch)
    profiler = GlobalContext.profiling_manager()
    profiler.init()
    profiler.start()
    epochs = math.ceil(job.steps / (job.epoch_steps or job.steps))
    iterator = _pipeline(job, rank).create_tuple_iterator(num_epochs=epochs, output_numpy=True)
    batches = chain.from_iterable(iterator for _ in range(epochs))
    watch = Stopwatch()
    for compute_ms, _ in zip(job.compute_ms[rank], batches, strict=False):
        watch.got_batch()
        spend(compute_ms)
        watch.finished_step()
    profiler.stop()
    (folder / "profiler").mkdir(exist_ok=True)
    profiler.save(str(folder / "profiler"))
    return watch.reading(job.skipped_steps)


def _pipeline(job: Job, rank: int) -> ds.Dataset:
    source, *maps = job.stages
    row_numbers = count()
    read = _delay(source.load_ms[rank])

    def epoch() -> Iterator[tuple[np.ndarray]]:
        for _ in range((job.epoch_steps or job.steps) * ROWS_PER_BATCH):
            yield (read(np.array(next(row_numbers))),)

    data = ds.GeneratorDataset(epoch, ["row"], shuffle=False)
    for stage in maps:
        data = data.map(_delay(stage.load_ms[rank]), "row", num_parallel_workers=stage.workers)
    return data.batch(ROWS_PER_BATCH, num_parallel_workers=1)


def _delay(load_ms: Floats) -> Callable[[np.ndarray], np.ndarray]:
    def delayed(row: np.ndarray) -> np.ndarray:
        spend(load_ms[int(row) // ROWS_PER_BATCH % len(load_ms)] / ROWS_PER_BATCH)
        return row

    return delayed
