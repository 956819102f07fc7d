"""Fuzzes the block-wise trace reader. Run: python -m benchmarks.fuzz_trace_reader --seconds 60

Each case is a random trace, read in blocks of a random size:
- whole, it must give the events that `json.loads` gives, and no notice;
- cut, it must give the first of those events, and a notice;
- corrupted, it must keep every event away from the damage, or say that it is cut off; it may
  change an event in silence only if it is still valid JSON; and only ProfileError may be raised.
"""

import argparse
import contextlib
import gzip
import json
import random
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

from profiling.errors import ProfileError
from profiling.notices import Notice
from profiling.readers.contract import ReadOptions
from profiling.readers.kineto import TraceEvent, decoding, read_trace
from profiling.readers.kineto.finding import look_at_trace
from profiling.readers.kineto.stream import Stream
from profiling.readers.tree import File

FIELDS = ("ph", "cat", "name", "pid", "tid", "ts", "dur")
NAMES = (
    "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
    "Optimizer.step#SGD.step",
    "AddmmBackward0",
    "aten::addmm",
    "gloo:all_reduce",
    "ncclKernel_AllReduce",
    "Memcpy HtoD (Pinned -> Device)",
    "process_name",
    "Computing",
    '}, {"ph": "X"',
    "}]}",
    "}, {",
    "C:\\训练\n😀",
)
CATEGORIES = ("cpu_op", "user_annotation", "kernel", "gpu_memcpy", "python_function", None)
JUNK = (*(bytes([byte]) for byte in b'"\\{}[],:\0\xff-.e9'), b"N/A", b"1e999", b"]}", b"")


def random_value(rng: random.Random, depth: int = 0) -> Any:
    kind = rng.randrange(6 if depth < 3 else 3)
    if kind < 3:
        return (rng.choice(NAMES), rng.uniform(-1e9, 1e9), rng.choice((None, True, 7)))[kind]
    if kind == 3:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return {key: random_value(rng, depth + 1) for key in rng.sample(FIELDS, rng.randrange(3))}


def random_event(rng: random.Random, index: int) -> dict[str, Any]:
    start_us = 1_700_000_000_000_000 + rng.randrange(10**5)
    fields = [
        ("ph", rng.choice("XXXXXMsi")),
        ("cat", rng.choice(CATEGORIES)),
        ("name", f"ProfilerStep#{index}" if rng.random() < 0.15 else rng.choice(NAMES)),
        ("pid", rng.choice((7, "Spans", 2**33))),
        ("tid", rng.choice((7, "7", 8))),
        ("ts", rng.choice((start_us, start_us + 0.25, f"{start_us}.491"))),
        ("dur", rng.choice((0, rng.randrange(10**4), rng.random()))),
        ("args", {"value": random_value(rng)}),
    ]
    if rng.random() < 0.3:
        rng.shuffle(fields)
    return dict(fields)


def random_text(rng: random.Random, events: list[dict[str, Any]]) -> str:
    keys = [("schemaVersion", 1), ("traceEvents", events), ("own", random_value(rng))]
    rng.shuffle(keys)
    return json.dumps(
        events if rng.random() < 0.3 else dict(keys),
        indent=rng.choice((None, None, 0, 2)),
        separators=rng.choice(((",", ":"), (", ", ": "), (" ,\r\n", " : "))),
        ensure_ascii=rng.random() < 0.5,
    )


def read(path: Path, data: bytes) -> tuple[list[list[Any]], list[Notice]]:
    """The events and notices, after the whole reader has been run over the file too."""
    path.write_bytes(data)
    file = File.at(path)
    look_at_trace(file)
    with contextlib.suppress(ProfileError):
        read_trace(file, ReadOptions(), [])
    with path.open("rb") as raw:
        source = decoding.EventBlocks(Stream(raw, file), TraceEvent)
        try:
            found = [[getattr(e, name) for name in FIELDS] for block in source for e in block]
        except ProfileError as error:
            return [], [Notice("cut_off", f"cut off: {error}")]
    return found, source.notices


def is_json(data: bytes) -> bool:
    try:
        json.loads(data.decode(errors="replace"), strict=False)
    except ValueError:
        return False
    return True


def run_case(seed: int, path: Path) -> None:
    rng = random.Random(seed)
    text = random_text(rng, [random_event(rng, index) for index in range(rng.randrange(40))])
    loaded = json.loads(text)
    events = loaded if isinstance(loaded, list) else loaded["traceEvents"]
    wanted = [[event[name] for name in FIELDS] for event in events]
    decoding.BLOCK_BYTES = rng.choice((rng.randrange(1, 200), rng.randrange(200, 5000), 2**20))

    data = text.encode(rng.choice(("utf-8", "utf-8", "utf-8-sig", "utf-16")))
    data = gzip.compress(data, mtime=0) if rng.random() < 0.3 else data
    assert read(path, data) == (wanted, []), "the whole file differs"

    found, notices = read(path, data[: rng.randrange(len(data))])
    assert found == wanted[: len(found)], "the cut file has other events"
    assert notices, "the cut went unnoticed"

    plain = text.encode()
    at = rng.randrange(len(plain))
    data = plain[:at] + rng.choice(JUNK) + plain[at + rng.choice((0, 1, 1, 30)) :]
    found, notices = read(path, data)
    assert found == wanted or notices or is_json(data), "the damage went unnoticed"
    lost = sum(event not in found for event in wanted)
    assert lost <= 2 or "cut off" in "".join(notices) or is_json(data), f"{lost} events were lost"


def main() -> int:
    parser = argparse.ArgumentParser(description="Fuzz the block-wise trace reader.")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    seed, failures, deadline = arguments.seed, 0, time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as scratch:
        while time.monotonic() < deadline and failures < 20:
            try:
                run_case(seed, Path(scratch) / "trace.json")
            except Exception as error:
                failures += 1
                print(f"seed {seed}: {error!r}")
            seed += 1
    print(f"{seed - arguments.seed} cases, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
