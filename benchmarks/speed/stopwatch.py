"""The measured process's side. It runs in the peers' environments too, so it imports little."""

import json
import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

ANSWER = "measured: "
_elapsed_s: list[float] = []


def timed(work: Callable[[], T]) -> T:
    started = time.perf_counter()
    result = work()
    _elapsed_s.append(time.perf_counter() - started)
    return result


def run_probe(*probes: Callable[[str], object]) -> None:
    """Runs the probe that the command line names, then stays alive for its memory to be read."""
    name, path = sys.argv[1:]
    result = {probe.__name__: probe for probe in probes}[name](path)
    print(f"\n{ANSWER}{json.dumps([sum(_elapsed_s), result])}", flush=True)
    sys.stdin.read()
