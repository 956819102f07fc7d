"""The row that follows a growing recording."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from profiling.catalog import Catalog
from profiling.demo.recorded_job import Job, write_job
from profiling.diagnosis import diagnose
from profiling.readers.recording.names import SIDE_NAME

from .data import generated
from .measuring import expect, scratch_folder
from .table import Line, scales

_RANKS, _REFRESHES = 8, 3
_EPOCHS_AN_HOUR, _EPOCH_STEPS = 60, 240  # of 250 ms


def day_of_ranks() -> Iterator[Line]:
    work = f"Follow, on a day's recording of {_RANKS} ranks with stacks: a refresh"
    yield scales(work, _refresh_s(24), "on an hour's", _refresh_s(1), 2)


def _refresh_s(hours: int) -> float:
    """Loading and diagnosing, after a minute of training was added."""
    epochs = hours * _EPOCHS_AN_HOUR + _REFRESHES
    job = Job(
        epochs=epochs, epoch_steps=_EPOCH_STEPS, load_ms=990, evaluation_batches=0, checkpoint_ms=0
    )
    source = generated(f"recorded-{hours}-hours", lambda folder: write_job(folder, job))
    epoch = b'{"event":"epoch_start"'
    first, *added = (source / SIDE_NAME.format(rank=0)).read_bytes().rsplit(epoch, _REFRESHES)
    times_s = []
    with scratch_folder() as folder:
        for piece in (first, *(epoch + piece for piece in added)):
            for rank in range(_RANKS):
                with Path(folder, SIDE_NAME.format(rank=rank)).open("ab") as file:
                    file.write(piece)
            started_s = time.perf_counter()
            catalog = Catalog([folder])
            run = catalog.load(catalog.sources()[0], follow=True)
            expect(diagnose(run).verdict == "input", "the shortage of input was missed")
            times_s.append(time.perf_counter() - started_s)
    last = run.devices[-1].iterations["iteration"].max()
    expect((len(times_s), last) == (_REFRESHES + 1, epochs * _EPOCH_STEPS), "steps were lost")
    return median(times_s[1:])
