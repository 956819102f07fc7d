"""Small traces made by hand. Times are given in milliseconds."""

import gzip
import json

from profiling.readers.contract import ReadOptions
from profiling.readers.discovery import discover
from profiling.readers.merge import merge_readings
from profiling.readers.registry import read_part

FETCH = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
PLAIN_FETCH = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
BACKWARD = "autograd::engine::evaluate_function: AddmmBackward0"
EPOCH_US = 1_700_000_000_000_000


def span(name, start_ms, length_ms, cat="user_annotation", pid=7, tid=7, **args):
    times = {"ts": EPOCH_US + round(start_ms * 1000), "dur": round(length_ms * 1000)}
    event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **times, "args": args}
    return {key: value for key, value in event.items() if value is not None}


def operator(name, start_ms, length_ms, **rest):
    return span(name, start_ms, length_ms, "cpu_op", **rest)


def kernel(name, start_ms, length_ms, cat="kernel", **args):
    return span(name, start_ms, length_ms, cat, pid=0, **args)


def launched(number, call_ms, start_ms, length_ms, call="cudaLaunchKernel"):
    """A launch of 10 µs and its kernel."""
    return [
        span(call, call_ms, 0.01, "cuda_runtime", correlation=number),
        kernel("gemm", start_ms, length_ms, correlation=number),
    ]


def loop(count=5, first=1, cat="user_annotation", wait_ms=40, marks=True, fetch=FETCH, pid=7):
    """100 ms steps: a fetch, then one operator."""
    events = []
    for index in range(count):
        at = 100 * (first - 1 + index)
        if marks:
            events.append(span(f"ProfilerStep#{first + index}", at, 100, cat, pid))
        if fetch:
            events.append(span(fetch, at, wait_ms, cat, pid))
        events.append(operator("aten::addmm", at + wait_ms, 100 - wait_ms, pid=pid))
    return events


def played(*steps):
    """Steps as letters of 10 ms: Fetch, Plain fetch, forward, backward, copy, update, seed."""
    kinds = {
        "F": (span, FETCH),
        "P": (span, PLAIN_FETCH),
        "f": (operator, "aten::addmm"),
        "b": (operator, BACKWARD),
        "c": (operator, "aten::copy_"),
        "u": (span, "Optimizer.step#SGD.step"),
        "r": (operator, "aten::random_"),
    }
    events, at = [], 0
    for number, letters in enumerate(steps):
        events.append(span(f"ProfilerStep#{number}", at, 10 * len(letters)))
        for letter in letters:
            make, name = kinds[letter]
            events.append(make(name, at, 9))
            at += 10
    return events


def document(events, rank=None, world_size=4):
    ranks = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": world_size}}
    return json.dumps({"schemaVersion": 1, **ranks, "traceEvents": events}).encode()


def write(path, content, **header):
    data = content if isinstance(content, bytes) else document(content, **header)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def read_run(path, **options):
    (source,), _ = discover(path)
    readings = [read_part(part, ReadOptions(**options)) for part in source.parts]
    return merge_readings(source, readings)


def read_events(folder, content, **options):
    """The one device of a trace with this content, and the notices."""
    run = read_run(write(folder / "trace.json", content), **options)
    (device,) = run.devices
    return device, run.notices


def values(device, column):
    return device.iterations[column].tolist()
