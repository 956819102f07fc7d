"""A team's folder of dated runs, in a real format."""

import json
import os
from datetime import UTC, datetime

from profiling.catalog.review_rows import ReviewRow
from profiling.demo import mindspore
from profiling.demo.simulation import simulate
from tests.runs import times

COMMIT = "9f3c2e17a4b8d6051c2f3e4a5b6c7d8e9f001122"


def write_dated_run(folder, day, wait_share, ranks=1, steps=40, **notes):
    """On that day of March 2026. Its compute takes 60 ms a step."""
    load_ms = max(60 * wait_share / (1 - wait_share), 0.01)
    timelines = simulate(
        times(load_ms, steps, ranks=ranks, jitter=0),
        times(60, steps, ranks=ranks, jitter=0),
        workers=0,
    )
    for rank, timeline in enumerate(timelines):
        mindspore.write_sink_mode(folder / "profiler", timeline, rank=rank)
        mindspore.write_step_trace(folder / "profiler", timeline, rank=rank)
    if notes:
        (folder / "run.json").write_text(json.dumps(notes))
    for file in folder.rglob("*"):
        os.utime(file, (datetime(2026, 3, day, 12).timestamp(),) * 2)
    return folder


def write_team(folder):
    """The costliest job was fixed on the 16th. Then 24 and 6 device-hours a day are lost."""
    vision = {"owner": "vision-platform", "commit": COMMIT, "samples_per_step": 256}
    for day, share in ((2, 0.5), (9, 0.25), (16, 0)):
        write_dated_run(folder / f"resnet/march-{day:02}", day, share, ranks=4, **vision)
    for day in (3, 17):
        write_dated_run(folder / f"whisper/march-{day:02}", day, 0.5, ranks=2, owner="speech")
    write_dated_run(
        folder / "language-model-pretraining-long-context/ablation-rope-theta-500k-seed-3",
        10,
        0.25,
        owner="foundation.models@example.org",
        commit="release/2026-03-rc1",
        price_per_device_hour=12,
    )
    return folder


def row_of(run, day, lost_share, devices=1, cause="input", **fields):
    """A Review's row, made directly. The run's folder is its job."""
    hours = None if lost_share is None else 24 * devices * lost_share
    row = {
        "run": run,
        "job": run.partition("/")[0],
        "owner": None,
        "commit": None,
        "date": datetime(2026, 3, day, 12).astimezone(UTC).isoformat(),
        "framework": "PyTorch",
        "verdict": cause if hours else "unknown" if hours is None else "healthy",
        "finding": "",
        "devices": devices,
        "step_ms": 100.0,
        "loss_share": lost_share,
        "device_hours_per_day": hours,
        "hours_by_cause": {cause: hours} if hours else {},
        "visible_causes": ["input", "compute", cause],
    }
    return ReviewRow(**row | fields)
