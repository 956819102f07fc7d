"""Runs one rank of a job with a real DataLoader, under torch.profiler or our recorder."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch._dynamo  # optimizers and the profiler import these late: pay once, before forking
import torch._inductor.config
import torch.distributed
from torch.utils.data import DataLoader, Dataset

from .job import RECORDER, Floats, Job
from .stopwatch import Stopwatch, spend

# The loader never runs dry, so that no run ends with a draining queue.
_SPARE_BATCHES = 64


class _Batches(Dataset):
    def __init__(self, load_ms: Floats) -> None:
        self._load_ms = load_ms

    def __getitem__(self, index: int) -> torch.Tensor:
        spend(self._load_ms[index % len(self._load_ms)])
        return torch.ones(4, 8)


class _Model(torch.nn.Linear):
    """The planted compute lies inside it, or the recorder would see the loop's own work."""

    def forward(self, batch: torch.Tensor, compute_ms: float) -> torch.Tensor:
        spend(compute_ms)
        return super().forward(batch)


class _Epochs:
    """A sampler that numbers batches on through the epochs."""

    def __init__(self, epoch_steps: int) -> None:
        self._epoch_steps, self._first = epoch_steps, 0

    def __len__(self) -> int:
        return self._epoch_steps

    def __iter__(self) -> Iterator[int]:
        first, self._first = self._first, self._first + self._epoch_steps
        yield from range(first, self._first)


def run_rank(job: Job, rank: int, folder: Path) -> dict[str, float]:
    warnings.simplefilter("ignore")  # more workers than cores is intended: they sleep
    os.environ["KINETO_LOG_LEVEL"] = "6"
    torch.set_num_threads(1)
    model: torch.nn.Module = _Model(8, 1)
    if job.ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group(
            "gloo", (folder.parent / "rendezvous").as_uri(), rank=rank, world_size=job.ranks
        )
        model = torch.nn.parallel.DistributedDataParallel(model)
    train = partial(_train, job, rank, model)
    if job.capture == RECORDER:
        from profiling import record

        return train(record(_loader(job, rank), str(folder)), lambda: None)
    unseen = job.skipped_steps
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(
            wait=0, warmup=unseen, active=job.steps - unseen, repeat=1
        ),
        on_trace_ready=torch.profiler.tensorboard_trace_handler(str(folder), f"rank{rank}"),
    ) as profiler:
        return train(_loader(job, rank), profiler.step)


def _loader(job: Job, rank: int) -> DataLoader:
    (stage,) = job.stages
    return DataLoader(
        _Batches(stage.load_ms[rank]),
        batch_size=None,
        sampler=_Epochs(job.epoch_steps or job.steps + _SPARE_BATCHES),
        num_workers=stage.workers,
        prefetch_factor=job.prefetch,
        persistent_workers=job.persistent_workers,
        worker_init_fn=lambda _: spend(job.worker_start_ms),
    )


def _train(
    job: Job,
    rank: int,
    model: torch.nn.Module,
    loader: Iterable[torch.Tensor],
    mark_step: Callable[[], None],
) -> dict[str, float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = _endless(loader)
    watch = Stopwatch()
    for compute_ms in job.compute_ms[rank]:
        batch = next(batches)
        watch.got_batch()
        loss = model(batch, compute_ms).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        watch.finished_step()
        mark_step()
    return watch.reading(job.skipped_steps)


def _endless(loader: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    while True:
        yield from loader
