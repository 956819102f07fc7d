"""Ten small training jobs. `python jobs.py NAME` trains; it knows nothing of Stallscope.

Their costs are real work, apart from a store's latency and a sleep for the accelerator's time.
`python jobs.py NAME SECONDS SETTINGS` prints its batches a second with these, by a stopwatch.
"""

import io
import json
import multiprocessing
import random
import string
import sys
import time
import zlib

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

BATCH = 4
_RNG = np.random.default_rng(0)
_PIECES = {*string.ascii_lowercase, *(a + b for a in string.ascii_lowercase for b in "aeiou")}
_WORDS = ["".join(random.Random(n).choices(string.ascii_lowercase, k=10)) for n in range(1500)]
_EVENTS = zlib.compress(json.dumps([{"at": [n / 7, n / 3]} for n in range(6000)]).encode())
_FRAMES = _RNG.random((8, 224, 224, 3), dtype=np.float32)
_PHOTO = io.BytesIO()
Image.fromarray(_RNG.integers(0, 256, (24, 32, 3), np.uint8)).resize((400, 300)).save(
    _PHOTO, "JPEG"
)


def decode(index):
    return Image.open(io.BytesIO(_PHOTO.getvalue())).rotate(index % 30 + 1, Image.BICUBIC).width


def thumbnail(index):
    return Image.open(io.BytesIO(_PHOTO.getvalue())).resize((32, 32), Image.NEAREST).width


def tokenise(index):
    count = 0
    for word in _WORDS:
        while word:
            word = word[max(n for n in (1, 2, 3) if word[:n] in _PIECES) :]
            count += 1
    return count


def parse(index):
    return len(json.loads(zlib.decompress(_EVENTS)))


def read(index):
    time.sleep(0.02)
    return index


def read_and_decode(index):
    return read(index) + decode(index)


def read_with_retries(index):
    time.sleep(0.2 if index % (25 * BATCH) == 0 else 0.001)
    return index


def clip(index):
    return _FRAMES.copy()


def open_index(worker):
    for _ in range(20):
        parse(worker)


class Rows(Dataset):
    def __init__(self, load, length=1_000_000):
        self.load, self.length = load, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.load(index)


class Shards(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for _ in range(1)[worker.id :: worker.num_workers] if worker else range(1):
            yield from map(decode, range(1_000_000))


class Model(torch.nn.Linear):
    def forward(self, batch):
        time.sleep(0.012)
        return super().forward(batch)


JOBS = {
    "photos": (Rows(decode), {"num_workers": 0}),
    "tokens": (Rows(tokenise), {"num_workers": 1}),
    "store": (Rows(read), {"num_workers": 2}),
    "store_and_decode": (Rows(read_and_decode), {"num_workers": 1}),
    "oversubscribed": (Rows(parse), {"num_workers": 12}),
    "one_shard": (Shards(), {"num_workers": 4}),
    "healthy": (Rows(thumbnail), {"num_workers": 1}),
    "short_epochs": (Rows(abs, 20 * BATCH), {"num_workers": 2, "worker_init_fn": open_index}),
    "retries": (Rows(read_with_retries), {"num_workers": 2}),
    "huge_batches": (Rows(clip), {"num_workers": 2, "collate_fn": list}),
}


def train(name, changes):
    """Yields after every step."""
    dataset, settings = JOBS[name]
    loader = DataLoader(dataset, BATCH, **settings | changes)
    model = Model(64, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    while True:
        for _ in loader:
            optimizer.zero_grad()
            model(torch.ones(BATCH, 64)).square().mean().backward()
            optimizer.step()
            yield


def batches_per_second(name, changes, seconds):
    settings = JOBS[name][1] | changes
    # Whole rounds of the workers, and whole periods of what else repeats.
    unit = {"short_epochs": 20, "retries": 25}.get(name, max(settings["num_workers"], 1))
    steps = train(name, changes)
    for _ in range(3 + settings["num_workers"] * settings.get("prefetch_factor", 2)):
        next(steps)
    start_s, count = time.perf_counter(), 0
    while count % unit or time.perf_counter() - start_s < seconds:
        next(steps)
        count += 1
    return count / (time.perf_counter() - start_s)


if __name__ == "__main__":
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork")
    if len(sys.argv) == 2:
        for _ in train(sys.argv[1], {}):
            pass
    print(batches_per_second(sys.argv[1], json.loads(sys.argv[3]), float(sys.argv[2])))
