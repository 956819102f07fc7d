"""The recorder's rows, measured by recorder_overhead.py and recorded_jobs.py."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from profiling import open_run, summarize
from tests.server import free_port, running_process

from ..recorder_overhead import TARGET_US
from .data import generated
from .measuring import expect, scratch_folder
from .peers import TRACEML, PeerUnavailable
from .places import ROOT
from .table import Line

_JOBS = ROOT / "benchmarks/recorded_jobs.py"
_ROUNDS, _MOST_MB_AN_HOUR, _MOST_GROWTH_MB = 3, 2, 20


def recorder() -> Iterator[Line]:
    try:
        python = TRACEML.python()
    except PeerUnavailable as reason:
        yield _line("a plain iterable", _added_us(sys.executable, "plain"), str(reason))
        return
    beside = f"{TRACEML.name}: {_traceml_us(python):.1f} µs"
    yield _line("a DataLoader", _added_us(python, "loader"), beside)


def cost() -> Iterator[Line]:
    loops_handlers_s = _added_us(sys.executable, "loader") / 1e6
    for workers, whose, most in ((0, "without workers", 0.005), (12, "12 workers a core", 0.01)):
        rounds = [_three_jobs(workers) for _ in range(_ROUNDS)]
        own = median(
            (job["threads_s"] + job["workers_handler_s"] + loops_handlers_s) / job["cpu_s"]
            for _, _, (_, job) in rounds
        )
        work, target = f"Recorder once settled, {whose}", f"≤ {most:.1%}"
        ours = f"{own:.2%}"
        yield Line(f"{work}: its threads and handlers", ours, "", ours, target, own <= most)
        lost = sorted(_lost(bare, job, loops_handlers_s) for bare, job, _ in rounds)
        beside, ours = f"{_ROUNDS} rounds: {lost[0]:.2%} to {lost[-1]:.2%}", f"{median(lost):.2%}"
        yield Line(
            "… the throughput that is lost", ours, beside, ours, target, median(lost) <= most
        )


def _lost(
    bare: list[dict[str, float]], job: list[dict[str, float]], loops_handlers_s: float
) -> float:
    """For a job with a whole core. But for its handlers, the recorder's work goes by the clock,
    so on half a core it falls on half as many batches."""
    recorded = job[1]
    lost = 1 - _growth(bare) / _growth(job)
    by_the_batch = (recorded["workers_handler_s"] + loops_handlers_s) / recorded["cpu_s"]
    return by_the_batch + (lost - by_the_batch) * recorded["core_share"]


def _growth(turns: list[dict[str, float]]) -> float:
    """Against the process's own bare turn: two processes differ by more than the recorder costs."""
    return turns[1]["cpu_s"] / turns[0]["cpu_s"]


def _three_jobs(workers: int) -> list[list[dict[str, float]]]:
    """A bare and a recorded one share a core, so a drift in its speed cancels out.

    The third is recorded, and has another core to itself.
    """
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.recorded_jobs", "cost"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    shared, own = sorted(os.sched_getaffinity(0))[:2]
    with scratch_folder() as folder:
        jobs = [
            subprocess.Popen(
                ["taskset", "-c", str(core), *command, str(workers), *recording], cwd=ROOT, **pipes
            )
            for core, recording in ((shared, []), (shared, [folder / "a"]), (own, [folder / "b"]))
        ]
        for job in jobs:
            job.stdout.readline()
        for job in jobs:
            job.stdin.close()
        return [json.loads(job.stdout.read()) for job in jobs if job.wait() == 0]


def hour() -> Iterator[Line]:
    folder = generated("recorded-hour", record_hour)
    summary = summarize(open_run(folder / "recording"))
    source = _JOBS.read_text().splitlines()
    found = [
        (one["cause"], one["limit"], source[one["hot_lines"][0]["line"] - 1].rpartition("# ")[2])
        for one in summary["incidents"]
    ]
    planted = [("input", "storage", "the store's latency"), ("compute", None, "the slow log")]
    expect(found == planted and summary["verdict"] == "healthy", f"we found {found}")
    yield Line("A real job of an hour: its two incidents", "found", "", "found", "found", True)
    size_mb = sum(file.stat().st_size for file in folder.glob("recording/*/*")) / 1e6
    ours = f"{size_mb * 3600 / summary['time']['total_s']:.2f} MB"
    work, met = "… disk for a device-hour, at 20 steps a second", size_mb <= _MOST_MB_AN_HOUR
    yield Line(work, ours, "", ours, f"≤ {_MOST_MB_AN_HOUR} MB", met)
    first_mb, *_, last_mb = json.loads((folder / "job.json").read_text())["memory_mb"]
    grown_mb, beside = last_mb - first_mb, f"after 6 minutes: {first_mb:,.0f} MB"
    result, met = f"{grown_mb:+.0f} MB", grown_mb <= _MOST_GROWTH_MB
    yield Line("… its 9 processes' memory", f"{last_mb:,.0f} MB", beside, result, "flat", met)


def record_hour(folder: Path) -> None:
    folder.mkdir(parents=True)
    record = [sys.executable, "-m", "profiling", "record", "--output", folder / "recording", "--"]
    with (folder / "job.json").open("w") as output:
        job = [sys.executable, "-W", "ignore", _JOBS, "hour", "60"]
        subprocess.run([*record, *job], cwd=ROOT, stdout=output, check=True)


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
