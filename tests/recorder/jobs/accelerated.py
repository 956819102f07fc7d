"""Accelerate, whose wrappers make each loader again and read a batch ahead."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(4, 1)
training = DataLoader(torch.rand(40, 4), 8, num_workers=1)
evaluation = DataLoader(torch.rand(6, 4), 3)
optimizer = torch.optim.SGD(model.parameters())
evaluation, training, optimizer = accelerator.prepare(evaluation, training, optimizer)
assert isinstance(training, DataLoader)
for batch in training:
    accelerator.backward(model(batch).sum())
    optimizer.step()
with torch.no_grad():
    list(evaluation)
