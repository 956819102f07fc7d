"""Two ranks under DDP. The first takes statistics after each update, and the second waits."""

import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

VALUES = torch.rand(400_000)


def log():
    return torch.quantile(VALUES, 0.5).item()


def functional_loss(output):
    return (torch.sort(VALUES[:100_000])[0][0] * output).sum()


def train(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters())
    for batch in DataLoader(torch.rand(160, 4), 4):
        functional_loss(model(batch)).backward()
        optimizer.step()
        if rank == 0:
            log()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=2)
