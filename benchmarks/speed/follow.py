"""What one refresh of Follow costs, after an hour and after a day of 8 ranks with stacks.

A refresh reads a few more seconds of every rank, and diagnoses the run.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from profiling.catalog import Catalog
from profiling.diagnosis import diagnose
from profiling.recorder.files import SIDE_NAME
from tests.readers.recording.long_job import MINUTE_US, READ_LINE, Player, Trouble

from .long_runs import DAY
from .measuring import expect, scratch_folder
from .table import Line, time_text

_JOB = replace(DAY, troubles=(Trouble(0, 2 * DAY.minutes, "read", 100_000),))
_REFRESHES, _ADDED_US, _MOST_GROWTH = 7, 4_000_000, 1.25


def follow() -> Iterator[Line]:
    (_, hour_s), (opening_s, day_s) = _measure(60), _measure(DAY.minutes)
    yield Line(
        "Follow: a refresh of a day's recording of 8 ranks with stacks",
        f"{time_text(day_s)}, after {time_text(opening_s)} to open it",
        f"an hour's: {time_text(hour_s)}",
        f"{day_s / hour_s:.2f}× the time",
        f"≤ {_MOST_GROWTH}×",
        day_s <= _MOST_GROWTH * hour_s,
    )


def _measure(minutes: float) -> tuple[float, float]:
    """The seconds to open the recording, and those of the median refresh."""
    with scratch_folder() as folder:
        start = folder / "start-001"
        start.mkdir()
        player, times_s = Player(_JOB, start, 0), []
        catalog = Catalog([folder])
        for refresh in range(1 + _REFRESHES):
            player.train_until(minutes * MINUTE_US + refresh * _ADDED_US)
            player.flush()
            _share_with_the_other_ranks(player)
            began_s = time.perf_counter()
            run = catalog.load(catalog.refreshed(catalog.sources()[0]), follow=True)
            finding = diagnose(run).top
            times_s.append(time.perf_counter() - began_s)
            last_steps = [device.iterations["iteration"].iloc[-1] for device in run.devices]
            expect(last_steps == [player.steps] * _JOB.world_size, f"last steps: {last_steps}")
            expect(finding and finding.hot_lines[0].line == READ_LINE, "the hot line was missed")
    return times_s[0], median(times_s[1:])


def _share_with_the_other_ranks(player: Player) -> None:
    own = player.files.path
    for rank in range(1, _JOB.world_size):
        first = own.with_name(SIDE_NAME.format(rank=rank))
        first.write_bytes(_JOB.header(rank))
        for file in own.parent.glob(f"{own.stem}.*-*"):
            if not (copy := file.with_name(file.name.replace(own.stem, first.stem))).exists():
                os.link(file, copy)
