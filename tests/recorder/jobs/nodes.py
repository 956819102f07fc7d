"""torchdata's nodes with two threads, and its stateful loader."""

import time

import torch
import torchdata.nodes as nodes
from torchdata.stateful_dataloader import StatefulDataLoader


def read(index):
    time.sleep(0.05)
    return torch.full((4,), index)


mapped = nodes.ParallelMapper(nodes.IterableWrapper(range(16)), read, num_workers=2)
loader = nodes.Loader(nodes.Prefetcher(mapped, 2))
stateful = StatefulDataLoader(range(12), 4, num_workers=1)
for batches in (loader, loader, stateful):
    print(sum(batch.sum().item() for batch in batches), bool(batches.state_dict()))
