"""The recorder's row, measured by recorder_overhead.py."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.server import free_port, running_process

from ..recorder_overhead import TARGET_US
from .measuring import expect, scratch_folder
from .peers import TRACEML, PeerUnavailable
from .places import ROOT
from .table import Line


def recorder() -> Iterator[Line]:
    try:
        python = TRACEML.python()
    except PeerUnavailable as reason:
        yield _line("a plain iterable", _added_us(sys.executable, "plain"), str(reason))
        return
    beside = f"{TRACEML.name}: {_traceml_us(python):.1f} µs"
    yield _line("a DataLoader", _added_us(python, "loader"), beside)


def _line(source: str, added_us: float, beside: str) -> Line:
    ours, met = f"{added_us:.1f} µs", added_us <= TARGET_US
    work = f"Recorder, per step of {source}"
    return Line(work, ours, beside, f"{ours} added", f"≤ {TARGET_US:.0f} µs", met)


def _traceml_us(python: Path) -> float:
    """With `traceml serve`, which stays on loopback. `traceml run` would start torchrun too."""
    port = free_port()
    with scratch_folder() as logs:
        command = [python.with_name("traceml"), "serve", "--run-name", "bench", "--logs-dir", logs]
        command += ["--aggregator-bind-host", "127.0.0.1", "--aggregator-port", str(port)]
        with running_process(command, "Aggregator ready", env={"PYTHONUNBUFFERED": "1"}, cwd=logs):
            return _added_us(
                python,
                "traceml",
                TRACEML_AGGREGATOR_HOST="127.0.0.1",
                TRACEML_AGGREGATOR_PORT=str(port),
                TRACEML_SESSION_ID="bench",
                TRACEML_LOGS_DIR=str(logs),
                TRACEML_ON_MISSING_AGGREGATOR="raise",  # else it would measure nothing, quickly
            )


def _added_us(python: str | Path, case: str, **environment: str) -> float:
    done = subprocess.run(
        [python, "-m", "benchmarks.recorder_overhead", case],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    expect(done.returncode == 0, f"the {case} loop failed:\n{done.stderr[-2000:]}")
    return float(json.loads(done.stdout)["added_us"])
