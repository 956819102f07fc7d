"""A whole `stallscope summary` of a day of 8 ranks, and of a week of 512.

The jobs are played into the recorder's own files. All ordinary ranks share one rank's bytes.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from profiling.recorder.files import SIDE_NAME
from tests.readers.recording.long_job import READ_LINE, LongJob, Trouble

from .data import generated
from .measuring import Measurement, expect, measure_command, repeated, scratch_folder
from .places import ROOT
from .table import Line, time_text

_DAY_MINUTES, _SLOW_RANK = 24 * 60, 5
DAY = LongJob(
    minutes=_DAY_MINUTES,
    step_us=250_000,
    workers=4,
    world_size=8,
    troubles=(Trouble(900, 910, "read", 840_000, _SLOW_RANK),),
)
WEEK = LongJob(
    minutes=7 * _DAY_MINUTES,
    step_us=1_000_000,
    workers=4,
    world_size=512,
    troubles=(Trouble(6000, 6010, "read", 3_300_000, _SLOW_RANK),),
)


def day() -> Iterator[Line]:
    folder = generated("day", partial(write_job, DAY))
    first = repeated(lambda: _first_summary(folder))
    yield from _lines("First `summary` of a day of 8 ranks, at 4 steps a second", first, 5, 500)


def week() -> Iterator[Line]:
    folder = generated("week", partial(write_job, WEEK))
    with scratch_folder() as cache:
        first = _summary(folder, cache)
        _check(first)
        ranges = [(start, start + 599) for start in (100_000, 300_000, 500_000)]
        later = [_summary(folder, cache, "--steps", "{}-{}".format(*own)) for own in ranges]
    expect(all(own.result["devices"][0]["iterations"] == 600 for own in later), "other steps came")
    yield from _lines("First `summary` of a week of 512 ranks, at a step a second", first, 60, 2000)
    seconds = sorted(own.seconds for own in later)[1]
    ours = time_text(seconds)
    yield Line("… then ten minutes of it, on 8 ranks", ours, "", ours, "≤ 2 s", seconds <= 2)


def write_job(job: LongJob, folder: Path) -> None:
    start = job.write(folder / "start-001", ranks=(0, _SLOW_RANK))
    ordinary = start / SIDE_NAME.format(rank=0)
    others = list(start.glob(f"{ordinary.stem}.*-*"))
    for rank in set(range(job.world_size)) - {0, _SLOW_RANK}:
        first = start / SIDE_NAME.format(rank=rank)
        first.write_bytes(ordinary.read_bytes().replace(job.header(0), job.header(rank)))
        for file in others:
            os.link(file, start / file.name.replace(ordinary.stem, first.stem))


def _first_summary(folder: Path) -> Measurement:
    with scratch_folder() as cache:
        first = _summary(folder, cache)
    _check(first)
    return first


def _summary(folder: Path, cache: Path, *options: str) -> Measurement:
    return measure_command(ROOT, ["summary", "--json", folder, *options], cache)


def _check(first: Measurement) -> None:
    found = [(one["limit"], one["hot_lines"][0]["line"]) for one in first.result["incidents"]]
    expect(found == [("storage", READ_LINE)], f"the incidents are {found}")


def _lines(work: str, own: Measurement, most_s: int, most_mb: int) -> Iterator[Line]:
    time, memory = time_text(own.seconds), f"{own.peak_mb:,.0f} MB"
    yield Line(work, time, "", time, f"≤ {most_s} s", own.seconds <= most_s)
    yield Line("… peak memory", memory, "", memory, f"≤ {most_mb:,} MB", own.peak_mb <= most_mb)
