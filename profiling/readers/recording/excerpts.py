"""Some steps of a long recording, and what its minutes and its last lines tell of the rest."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...model import Device, Ints, column
from ...notices import Notice
from ..contract import Part
from . import activities
from .device import read_device
from .log import Log
from .packed import ACTIVITY_COLUMNS, PackedRank

_STEPS_BEFORE_THE_END = 20
_SEGMENTS_OF_A_HANG = 10  # at each of its ends; it may last for days


@dataclass(frozen=True, kw_only=True)
class Wanted:
    first_step: int
    last_step: int | None  # None for all that follow
    with_end: bool

    @staticmethod
    def of(part: Part) -> "Wanted | None":
        hints: dict[str, Any] = {n: part.hints.get(n) for n in Wanted.__dataclass_fields__}
        return None if hints["first_step"] is None else Wanted(**hints)


def narrowed(part: Part, wanted: Wanted) -> Part:
    """Without the files that it does not need, which a bucket would send in vain."""
    packed = PackedRank(part)
    needed = packed.with_definitions(*_rows_of(packed, wanted))
    if wanted.with_end:
        needed = np.append(needed, packed.with_definitions(*_rows_of(packed, _last_steps(packed))))
    numbers = set(packed.minutes["file"][needed].tolist())
    others = {file.path for n, file in packed.numbered["segments"].items() if n not in numbers}
    files = tuple(file for file in part.files if file.path not in others)
    return replace(part, files=files, hints={**part.hints, **asdict(wanted)})


def log_of(packed: PackedRank, wanted: Wanted) -> Log:
    rows, with_text = _rows_of(packed, wanted)
    return _cut(packed.log(rows, with_text), packed, rows, wanted)


def with_the_rest(
    device: Device, log: Log, packed: PackedRank, wanted: Wanted
) -> tuple[Device, Log, list[Notice]]:
    """With the time that was not read and the job's end, and the log that tells of that end."""
    before_ms = {} if log.since_us is None else _before_ms(packed, log.since_us)
    outside = [(activity, time_ms, True) for activity, time_ms in before_ms.items()]
    outside += _rows_in(device, with_before=log.since_us is None)
    notices: list[Notice] = []
    if wanted.with_end and log.until_us is not None:
        until_us, log = log.until_us, log_of(packed, _last_steps(packed))
        ending, notices = read_device(device.id, packed.first, log)
        length_us = _end_of_steps_us(packed, log, ending) - until_us
        after_ms = _after_ms(packed, before_ms, device, ending, length_us)
        outside += [(activity, time_ms, False) for activity, time_ms in after_ms.items()]
        outside += _rows_in(ending, with_before=False)
        device = _with_end_of(device, ending)
    table = pd.DataFrame(outside, columns=["activity", "time_ms", "is_before"])
    on_end = [notice for notice in notices if notice.code == "cut_off"]
    return replace(device, outside_steps=table if outside else None), log, on_end


def _rows_of(packed: PackedRank, wanted: Wanted) -> tuple[Ints, bool]:
    """From a segment in which an earlier step ends, to one with a later step or to the text."""
    last_steps = packed.last_steps
    earlier = last_steps[last_steps < wanted.first_step]
    first = int(np.searchsorted(last_steps, earlier.max(initial=0)))
    if wanted.last_step is not None and wanted.last_step + 1 < last_steps.max(initial=0):
        return np.arange(first, np.searchsorted(last_steps, wanted.last_step + 2) + 1), False
    return _to_the_end(packed, first), True


def _last_steps(packed: PackedRank) -> Wanted:
    first_step = max(int(packed.last_steps.max(initial=0)) - _STEPS_BEFORE_THE_END, 1)
    return Wanted(first_step=first_step, last_step=None, with_end=True)


def _to_the_end(packed: PackedRank, first: int) -> Ints:
    rows = np.arange(first, len(packed.last_steps))
    last_with_a_step = np.searchsorted(packed.last_steps, packed.last_steps.max(initial=0))
    is_early = rows <= last_with_a_step + _SEGMENTS_OF_A_HANG
    is_late = rows >= len(packed.last_steps) - _SEGMENTS_OF_A_HANG
    return np.asarray(rows[is_early | is_late])


def _cut(log: Log, packed: PackedRank, rows: Ints, wanted: Wanted) -> Log:
    """At the starts of steps, which get the numbers that they have in the whole."""
    starts_us = activities.step_starts_us(log)
    numbers = np.arange(1, len(starts_us) + 1)
    if len(rows) and packed.last_steps[rows[0]] < wanted.first_step and packed.last_steps[rows[0]]:
        ended = np.searchsorted(starts_us, packed.minutes["last_step_us"][rows[0]], "right")
        numbers += packed.last_steps[rows[0]] - ended
    if wanted.last_step is not None:
        # By the clock too, since the steps of a damaged segment are missing from the count.
        ends_us = packed.minutes["last_step_us"][packed.last_steps >= wanted.last_step]
        is_later = (numbers > wanted.last_step) | (starts_us > next(iter(ends_us), np.inf))
        if is_later.any():
            log = log.until(int(starts_us[is_later][0]))
    first = min(int(np.searchsorted(numbers, wanted.first_step)), len(numbers) - 1)
    if first >= 0 and numbers[first] > 1:
        log = log.since(int(starts_us[first]), int(numbers[first]) - 1)
    return log


def _rows_in(device: Device, with_before: bool) -> list[tuple[str, float, bool]]:
    own = device.outside_steps
    rows = [] if own is None else list(own.itertuples(index=False, name=None))
    return [(activity, ms, before) for activity, ms, before in rows if with_before or not before]


def _before_ms(packed: PackedRank, until_us: int) -> dict[str, float]:
    moments_us = packed.step_moments_us
    time_ms = {"start_up": moments_us[0] / 1e3}
    for activity, name in ACTIVITY_COLUMNS.items():
        totals_us = np.append(0, np.cumsum(packed.minutes[name]))
        time_ms[activity] = float(np.interp(until_us, moments_us, totals_us)) / 1e3
    return _with_training(time_ms, until_us / 1e3)


def _after_ms(
    packed: PackedRank, before_ms: dict[str, float], read: Device, ending: Device, length_us: float
) -> dict[str, float]:
    time_ms = {}
    for activity, name in ACTIVITY_COLUMNS.items():
        counted_ms = before_ms.get(activity, 0) + _sum_ms(read, f"{activity}_ms")
        time_ms[activity] = packed.minutes[name].sum() / 1e3 - counted_ms
        # The minutes end with the last step, which a save may follow.
        if (own_ms := column(ending.iterations, f"{activity}_ms")) is not None:
            time_ms[activity] += min(own_ms[-1], _sum_ms(ending, "tail_ms"))
    return _with_training(time_ms, length_us / 1e3)


def _with_training(time_ms: dict[str, float], length_ms: float) -> dict[str, float]:
    """It is all that no other activity takes."""
    kept_ms: dict[str, float] = {}
    for activity, own_ms in {**time_ms, "training": length_ms}.items():
        if (left_ms := min(own_ms, length_ms - sum(kept_ms.values()))) > 0:
            kept_ms[activity] = float(left_ms)
    return kept_ms


def _end_of_steps_us(packed: PackedRank, log: Log, ending: Device) -> float:
    names = ("duration_ms", "gap_ms", "tail_ms", "paused_ms")
    begun_us = log.since_us or float(packed.step_moments_us[0])
    return begun_us + 1e3 * sum(_sum_ms(ending, name) for name in names)


def _sum_ms(device: Device, name: str) -> float:
    time_ms = column(device.iterations, name)
    return 0.0 if time_ms is None else float(np.nansum(time_ms))


def _with_end_of(device: Device, ending: Device) -> Device:
    facts = replace(
        device.facts, ended=ending.facts.ended, was_interrupted=ending.facts.was_interrupted
    )
    if ending.stops is None:
        return replace(device, facts=facts)
    held = [table for table in (device.resources, ending.resources) if table is not None]
    resources = pd.concat(held, ignore_index=True) if held else None
    return replace(device, facts=facts, stops=ending.stops, resources=resources)
