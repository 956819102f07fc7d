"""A real PyTorch job that times its own waits. Arguments: FOLDER wrap|plain alone|run."""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

STEPS, EPOCHS = 24, 2


class SlowData:
    def __init__(self, load_s):
        self.load_s = load_s

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(self.load_s)
        return index


def train(rank, folder, how, launch):
    if launch == "run":
        dist.init_process_group("gloo")
    slow = launch == "alone" or rank == 1
    workers = 4 if launch == "alone" else 2
    loader = DataLoader(
        SlowData(0.05 * workers if slow else 0.001),
        num_workers=workers,
        persistent_workers=launch != "alone",
        multiprocessing_context="fork",
    )
    if how == "wrap":
        from profiling import record

        loader = record(loader, folder / "out")

    waited_s, began_s = 0.0, time.perf_counter()
    for _ in range(EPOCHS):
        batches = iter(loader)
        for _ in range(STEPS):
            asked_s = time.perf_counter()
            next(batches)
            waited_s += time.perf_counter() - asked_s
            time.sleep(0.025)
            if dist.is_initialized():
                dist.all_reduce(torch.ones(1))
        ended_s = time.perf_counter()
        assert next(batches, None) is None
    (folder / f"stopwatch_{rank}.json").write_text(json.dumps([waited_s, ended_s - began_s]))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    train(int(os.environ.get("RANK", "0")), Path(sys.argv[1]), *sys.argv[2:])
