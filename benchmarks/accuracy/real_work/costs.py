"""The work that a job is slowed by, and a stopwatch on it. `# hot:` marks the right answers."""

import io
import json
import multiprocessing
import os
import socket
import socketserver
import time
import timeit
from pathlib import Path

import numpy as np
from PIL import Image

FEATURES = 64
_RNG = np.random.default_rng(0)
_NOISE = _RNG.random(4000)
_WORDS = ["".join(map(chr, _RNG.integers(97, 123, 9))) for _ in range(20)]
_PIECES = {chr(a) + chr(b) * (b > 96): a * b for a in range(97, 123) for b in range(96, 110)}
Image.fromarray(_RNG.integers(0, 255, (96, 96, 3), np.uint8)).save(_JPEG := io.BytesIO(), "JPEG")


def decode(times):
    for _ in range(times):
        Image.open(io.BytesIO(_JPEG.getvalue())).convert("RGB")  # hot: decode


def tokenise(times):
    for word in _WORDS * times:
        [_PIECES.get(word[at : at + size]) for at in range(9) for size in (2, 1)]  # hot: tokenise


def augment(times):
    """What a dataset does besides, so that the hot line is not all there is."""
    for _ in range(times):
        np.sort(_NOISE)


def log_gradients(model, times, path):
    gradients = next(model.parameters()).detach().flatten()
    for _ in range(times):
        levels = [gradients.quantile(level).item() for level in (0.01, 0.5, 0.99)]  # hot: log
    with path.open("a") as file:
        file.write(json.dumps(levels) + "\n")


def times_for(target_ms, work):
    """How often `work(1)` fits into the time."""
    least_s = min(timeit.repeat(lambda: work(3), number=1, repeat=5))
    return max(1, round(3 * target_ms / (1000 * least_s)))


class Store:
    """Another process that answers each request late, as a network disk does."""

    def __init__(self, path, latency_ms):
        class Answer(socketserver.BaseRequestHandler):
            def handle(self):
                while self.request.recv(1):
                    time.sleep(latency_ms / 1000)
                    self.request.sendall(b"r")

        self._path, self._connection = str(path), None
        server = socketserver.ThreadingUnixStreamServer(self._path, Answer)
        multiprocessing.get_context("fork").Process(
            target=server.serve_forever, daemon=True
        ).start()

    def __call__(self, _):
        if self._connection is None:
            self._connection = socket.socket(socket.AF_UNIX)
            self._connection.connect(self._path)
        # On one line, since the stopwatch times both the question and its one-byte answer.
        self._connection.recv(self._connection.send(b"?"))  # hot: read


class Stopwatch:
    """Adds a line to a file for each slowed batch: its time in the hot line, and in all."""

    def __init__(self, path):
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._began_s, self._hot_s = None, 0.0

    def time(self, work, times):
        began_s = time.perf_counter()
        work(times)
        self._hot_s += time.perf_counter() - began_s
        self._began_s = self._began_s or began_s

    def end_batch(self, batch):
        if self._began_s:
            os.write(self._file, b"%f %f\n" % (self._hot_s, time.perf_counter() - self._began_s))
            self._began_s, self._hot_s = None, 0.0
        return batch


class Samples:
    def __init__(self, count, cost, sample_ms, hot_share, scratch, stopwatch):
        self._count, self._cost, self._stopwatch = count, None, stopwatch
        if cost == "read":
            self._cost, self._times = Store(Path(scratch, "store"), hot_share * sample_ms), 1
        elif cost:
            self._cost = {"decode": decode, "tokenise": tokenise}[cost]
            self._times = times_for(hot_share * sample_ms, self._cost)
        self._other_times = times_for((1 - hot_share) * sample_ms, augment)

    def __len__(self):
        return self._count

    def __getitem__(self, index):
        if self._cost:
            self._stopwatch.time(self._cost, self._times)
            augment(self._other_times)
        return {"x": np.full(FEATURES, index % 7, np.float32), "labels": np.float32(index % 2)}
