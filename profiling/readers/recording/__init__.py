"""Stallscope's own recordings: MindSpore's GetNext rows, with a side file that holds the rest."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...model import Device, Facts, Ints
from ...recorder.files import ROWS_NAME, SIDE_NAME
from ..contract import Part, Reading, ReadOptions
from ..mindspore.queue_traces import read_get_next_rows
from ..text import Rows
from ..tree import Folder
from .side_file import Header, Kind, read_side_file
from .timeline import build_tables

FORMAT = "Stallscope recording"
VERSION = 2

_WHY_NO_WAIT = (
    "a background thread takes this loader's batches, and its waits are not the training loop's"
)

_SIDE_NAME = re.compile(SIDE_NAME.replace(".", r"\.").format(rank=r"(\d{1,9})"))


def find_parts(folder: Folder) -> list[Part]:
    parts = []
    for name, side in folder.files.items():
        if match := _SIDE_NAME.fullmatch(name):
            rows = folder.file(ROWS_NAME.format(rank=match[1]))
            files = (side,) if rows is None else (rows, side)
            parts.append(Part(reader="recording", files=files, device_id=int(match[1])))
    return parts


def read_part(part: Part, options: ReadOptions) -> Reading:
    assert part.device_id is not None
    side = part.files[-1]
    notices: list[str] = []
    if len(part.files) == 1:
        read_side_file(side, notices, follow=False)  # a newer version may name its rows otherwise
        missing = Path(side.label).with_name(ROWS_NAME.format(rank=part.device_id))
        raise ProfileError(f"{missing.as_posix()}: missing, so this recording has no steps.")
    file = part.files[0]
    # Rows first: events are written before their rows, so each row read has its events.
    try:
        rows = _in_order(read_get_next_rows(file, notices, follow=options.follow))
    finally:  # if the version is newer, that is the error to show
        header, events = read_side_file(side, notices, follow=options.follow)
    if len(rows["start"]) == 0:
        raise ProfileError(f"{file.label}: no step has been recorded yet.")

    fetches, iterations = build_tables(file, rows["start"], rows["end"], events, notices)
    device = Device(
        id=part.device_id,
        facts=_facts(header),
        fetches=fetches,
        batches=_batches(fetches["iteration"].to_numpy(), rows["level"], header),
        iterations=iterations,
    )
    if _is_read_in_background(events):
        device = _without_waits(device)
    return Reading((device,), tuple(notices))


def _is_read_in_background(events: pd.DataFrame) -> bool:
    """Half of the epochs are enough: a script may first look at one batch by itself."""
    in_background = int((events["kind"] == Kind.BACKGROUND_EPOCH).sum())
    return 0 < 2 * in_background >= int((events["kind"] == Kind.EPOCH_START).sum())


def _without_waits(device: Device) -> Device:
    steps = device.iterations
    if steps is not None:
        steps = steps.drop(columns=["wait_ms", "loader_start_ms"], errors="ignore")
    facts = replace(device.facts, wait_unknown_because=_WHY_NO_WAIT)
    return replace(device, facts=facts, fetches=None, iterations=steps)


def _in_order(rows: Rows) -> Rows:
    # Threads that share a loader write their rows in the order in which they finish.
    if (np.diff(rows["start"]) < 0).any():
        order = np.argsort(rows["start"], kind="stable")
        rows = {name: values[order] for name, values in rows.items()}
    return rows


def _batches(numbers: Ints, level: Ints, header: Header) -> pd.DataFrame | None:
    known = level >= 0
    if not header.capacity and not known.any():
        return None
    table = pd.DataFrame({"batch": numbers, "level": np.where(known, level, np.nan)}, copy=False)
    return table.assign(capacity=header.capacity) if header.capacity else table


def _facts(header: Header) -> Facts:
    started = None
    if header.started_ns is not None:
        started = datetime.fromtimestamp(header.started_ns // 10**9, UTC).isoformat()
    return Facts(
        framework=header.framework,
        rank=header.rank,
        world_size=header.world_size,
        host=header.host,
        job_info=header.job_id,
        collected_at=started,
        steps_inferred=True,
        uses_worker_processes=None if header.workers is None else header.workers > 0,
        workers=header.workers,
        prefetch_factor=header.prefetch_factor,
        persistent_workers=header.persistent_workers,
        pinned_memory=header.pin_memory,
        cores=header.cores,
    )
