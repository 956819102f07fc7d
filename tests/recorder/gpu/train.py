"""One kind of training on the stand-in GPU, for some seconds: `train.py KIND [SECONDS]`."""

import gc
import logging
import os
import sys
import time

import device
import numpy as np
import torch

KIND, SECONDS = sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 5.0
SCORES = np.random.default_rng(0).random(1_500_000)
# A collection that kept the lock for longer than the driver's period would thin out the readings.
gc.freeze()
GARBAGE = [[number] for number in range(200_000 if KIND == "collecting" else 0)]


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if KIND in ("exposed_loading", "hidden_loading"):
            time.sleep(0.04)  # loading
        if KIND == "late_rank" and os.environ["RANK"] == "1":
            time.sleep(0.05)
        return torch.ones(4)


def copy_to_device(rows):
    device.synchronize()
    return torch.stack(rows)


class Model(torch.nn.Linear):
    def forward(self, batch):
        if KIND in ("on_the_cpu", "only_pins_memory"):
            return (
                super().forward(batch).sum() + (torch.ones(600, 600) @ torch.ones(600, 600))[0, 0]
            )
        if KIND == "tiny_kernels":
            for _ in range(4000):
                batch = torch.tanh(batch * 0.5)  # tiny_kernels
        device.run_kernels(8 if KIND in ("tiny_kernels", "anomalies") else 60)
        if KIND == "numpy":
            device.Value().item()
            np.argsort(SCORES)  # numpy
        for _ in range(300 if KIND == "anomalies" else 0):
            batch = batch + self.bias
        return super().forward(batch).sum()


def empty_cache():
    time.sleep(0.05)


def wait_for_peers():
    """As NCCL's kernel does, it keeps the GPU busy until all ranks have come."""
    device.synchronize()
    arrival = torch.distributed.all_reduce(torch.ones(1), async_op=True)
    while not arrival.is_completed():
        device.run_kernels(2)
        device.synchronize()


if KIND != "on_the_cpu":
    device.use(holds_tensors=KIND != "only_pins_memory")
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
torch.cuda.empty_cache = empty_cache
torch.autograd.set_detect_anomaly(KIND == "anomalies")
logging.basicConfig(filename=os.devnull, level=logging.INFO)
model = Model(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 1e-9)
collate = copy_to_device if KIND in ("copies", "hidden_loading") else None
loader = torch.utils.data.DataLoader(Rows(), collate_fn=collate)
device.tell_the_truth_at_exit()
began_s = time.monotonic()
for step, batch in enumerate(loader):
    model(batch).backward()
    if "RANK" in os.environ:
        wait_for_peers()
    optimizer.step()
    loss = device.Value()
    if KIND == "logging":
        logging.info("loss %.3f", loss)
    elif KIND not in ("copies", "hidden_loading"):
        loss.item()
    collects_until_s = time.monotonic() + (0.1 if KIND == "collecting" else 0)
    while time.monotonic() < collects_until_s:
        gc.collect()  # collecting
    if KIND == "emptying_cache":
        torch.cuda.empty_cache()
    if step >= 10 * SECONDS if "RANK" in os.environ else time.monotonic() - began_s > SECONDS:
        break
