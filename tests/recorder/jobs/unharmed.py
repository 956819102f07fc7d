"""Prints what must be the same with and without the recorder."""

import io
import pickle
import random

import torch
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader


class Noisy:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.rand(4) + random.random() + index


def get_batch():
    return torch.rand(2, 4)


random.seed(0)
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(Noisy(), 2, shuffle=True, num_workers=2, multiprocessing_context="fork")


@torch.compile(backend="eager")
def step(batch):
    loss = model(batch).sum() + model(get_batch()).sum()
    loss.backward()
    optimizer.step()
    return loss


@torch.compile(backend="eager")
def fetching_step(batches):
    return model(next(batches)).sum()


print([step(batch).item() for batch in loader], random.random(), torch.rand(1))
print(fetching_step(iter(loader)).item())
print("breaks", sum(counters["graph_break"].values()), "graphs", counters["stats"]["unique_graphs"])
torch.save(pickle.dumps([torch.save, model.weight]), io.BytesIO())
