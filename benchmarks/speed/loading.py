"""The rows that load one profile, or a review of many."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from math import isclose
from os import environ
from pathlib import Path
from statistics import mean

from . import data
from .measuring import (
    Measurement,
    expect,
    measure,
    measure_once,
    measure_peer,
    scratch_folder,
    typical,
    uncached,
)
from .peers import HTA, MINDINSIGHT, XPROF, PeerUnavailable
from .places import ROOT, WORK
from .table import Line, faster, fits, leaner, scales, time_text, unmeasured

_STEPS = 1_000_000
_TURNS = 3
_FREE_BYTES_NEEDED = 3 * 10**9


def mindspore() -> Iterator[Line]:
    path = data.first_rank_of_long_run(_STEPS)
    work = f"MindSpore, 1M steps ({_megabytes(path, '*.txt')} MB): load and summarise"
    ours, whole = measure("figures", path), measure("summary", path)
    (device,) = whole.result["devices"]
    expect(ours.result["fetches"] == ours.result["batches"] == _STEPS, "steps were lost")
    expect(whole.result["verdict"] == "input", "the shortage of input was missed")
    expect(device["slowest"][0]["iteration"] == data.spike_step(_STEPS), "the spike was missed")
    try:
        peer = measure_peer(MINDINSIGHT.python(), "mindinsight", path)
    except PeerUnavailable as reason:
        yield unmeasured(work, reason, f"{time_text(ours.seconds)}, {ours.peak_mb:.0f} MB")
        return
    expect(ours.result == peer.result, f"we say {ours.result}, and the peer {peer.result}")
    yield faster(work, ours, MINDINSIGHT.name, peer, 10)
    yield leaner(ours, MINDINSIGHT.name, peer, 0.5)
    yield faster("… with all findings", whole, MINDINSIGHT.name, peer, 15)


def top_five() -> Iterator[Line]:
    path = data.msprof_job(10_000)
    ours = measure("top_five", path)
    peer = measure_peer(sys.executable, "correlated_subquery", path)
    expect(len(ours.result) >= 5, f"we list only {ours.result}")
    expect(ours.result == peer.result, f"we list {ours.result}, and the peer {peer.result}")
    work = "Top 5 of 10,000 iterations, from SQLite"
    yield faster(work, ours, "a correlated subquery", peer, 200)


def trace() -> Iterator[Line]:
    path, work = data.trace(200), "200 MB PyTorch trace: load and diagnose"
    ours = _checked_trace(measure("summary", path))
    (device,) = ours.result["devices"]

    def beside(python: str | Path, probe: str, name: str, target: int) -> Line:
        peer = measure_peer(python, probe, path)
        same_step = isclose(mean(peer.result), device["mean_step_ms"], abs_tol=0.01)
        expect(len(peer.result) == device["iterations"] and same_step, f"{name} sees other steps")
        return faster(work, ours, name, peer, target)

    try:
        yield beside(HTA.python(), "holistic_trace_analysis", HTA.name, 20)
    except PeerUnavailable as reason:
        yield unmeasured(work, reason, time_text(ours.seconds))
    yield beside(sys.executable, "json_load", "`json.load`", 5)


def real_trace() -> Iterator[Line]:
    work = "200 MB trace that repeats a real one's steps"
    if not data.REAL_TRACE.is_file():
        yield unmeasured(work, "It needs ../shared/captures.")
        return
    path = data.repeated_real_trace(200)
    ours, peer = measure("summary", path), measure_peer(sys.executable, "json_load", path)
    (device,) = ours.result["devices"]
    expect(device["iterations"] == len(peer.result), "`json.load` sees other steps")
    yield faster(work, ours, "`json.load`", peer, 7)


def large_trace() -> Iterator[Line]:
    small_path = data.trace(200)
    if shutil.disk_usage(WORK).free < _FREE_BYTES_NEEDED:
        yield unmeasured("2 GB trace", "It needs 3 GB of free disk.")
        return
    path, smalls, larges, agains = data.trace(2000), [], [], []
    try:
        # In turns, since the target is close to the ratio of the sizes, and machines drift.
        # Both come from disk, as the system may keep the small trace in memory and not the large.
        for _ in range(_TURNS):
            with scratch_folder() as cache:
                smalls.append(measure_once("summary", uncached(small_path)))
                larges.append(measure_once("summary", uncached(path), cache))
                agains.append(measure_once("summary", path, cache))
                smalls.append(measure_once("summary", uncached(small_path)))
    finally:
        shutil.rmtree(path)
    small, large, again = (_checked_trace(typical(own)) for own in (smalls, larges, agains))
    expect(again.result == large.result, "the cache changed the summary")
    yield scales("2 GB trace", large.seconds, "200 MB", small.seconds, 12)
    yield fits("… peak memory", large, "200 MB", small, 500)
    yield faster("… opened again", again, "the first opening", large, 20)


def huge_trace() -> Iterator[Line]:
    if shutil.disk_usage(WORK).free < 10 * _FREE_BYTES_NEEDED:
        yield unmeasured("20 GB trace", "It needs 30 GB of free disk.")
        return
    measurements = []
    for megabytes in (2000, 20_000):
        path = data.trace(megabytes)
        try:
            measurements.append(_checked_trace(measure_once("summary", uncached(path))))
        finally:
            shutil.rmtree(path)
    large, huge = measurements
    yield scales("20 GB trace", huge.seconds, "2 GB", large.seconds, 12)
    yield fits("… peak memory", huge, "2 GB", large, 500)


def xprof() -> Iterator[Line]:
    python = XPROF.python()
    path = data.jax_capture(python)
    ours, peer = measure("summary", path), measure_peer(python, "xprof", path)
    expect(ours.result["verdict"] == "input", "the shortage of input was missed")
    steps = ours.result["devices"][0]["iterations"]
    expect(data.XPROF_STEPS - 1 <= steps <= data.XPROF_STEPS, f"we see {steps} steps")
    work = f"JAX capture ({_megabytes(path, '*.pb')} MB): load and diagnose"
    yield faster(work, ours, XPROF.name, peer, 3)
    yield leaner(ours, XPROF.name, peer, 0.25)


def review() -> Iterator[Line]:
    (few, _), (many, opened_cold) = (_measure_review(count) for count in (50, 500))
    yield scales("Review of 500 indexed runs", many.seconds, "50 runs", few.seconds, 12)
    opened = many.result["files_opened"]
    beside = f"one run, not indexed: {opened_cold}"
    yield Line("… profile files opened", f"{opened}", beside, f"{opened}", "0", opened == 0)


def _checked_trace(ours: Measurement) -> Measurement:
    waits = ours.result["devices"][0]["get_next"]
    expect(waits["count"] == data.TRACE_STEPS, "fetches were lost")
    expect(isclose(waits["mean_ms"], data.TRACE_WAIT_MS, abs_tol=0.01), "the wait is wrong")
    expect(ours.result["verdict"] == "input", "the shortage of input was missed")
    return ours


def _measure_review(count: int) -> tuple[Measurement, int]:
    """Also how many files one run opens without the index, which proves that the hook sees them."""
    path = data.many_runs(count)
    with scratch_folder() as cache:
        indexing = subprocess.run(
            [sys.executable, "-m", "profiling", "index", path],
            cwd=ROOT,
            env=environ | {"STALLSCOPE_CACHE_DIR": str(cache)},
            capture_output=True,
            text=True,
        )
        expect(indexing.returncode == 0, f"indexing failed: {indexing.stderr}")
        ours = measure("review", path, cache)
    starved = count // data.STARVED_EVERY
    verdicts = ours.result["verdicts"]
    expect(verdicts == {"input": starved, "healthy": count - starved}, f"verdicts: {verdicts}")
    opened_cold = measure_once("review", path / "job-0/run-0").result["files_opened"]
    expect(opened_cold, "the audit hook sees no opening")
    return ours, opened_cold


def _megabytes(folder: Path, pattern: str) -> int:
    return round(sum(path.stat().st_size for path in folder.rglob(pattern)) / 1e6)
