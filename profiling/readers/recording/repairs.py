"""A file that was joined to its own copy, or that lacks a stretch in its middle."""

import numpy as np
import pandas as pd

from ...model import Floats
from .log import Log

# The lines of one moment reach the file within this time of each other.
_WRITTEN_WITHIN_US = 1_000_000
_LONG_OVER_USUAL = 3


def has_repeats(log: Log) -> bool:
    stamps = (log["usage"]["start_us"], log["updates"]["at_us"], log["fetches"]["start_us"])
    return any(len(us) > 2 and (us[2:] == us[0]).any() and us[1] != us[0] for us in stamps)


def without_repeats(log: Log) -> Log:
    once = log.copy()
    for name, rows in log.arrays.items():
        once.arrays[name] = rows[~pd.DataFrame(rows).duplicated().to_numpy()]
    return once


def find_holes(log: Log) -> list[tuple[float, float]]:
    """From the last whole step before lost lines to the first one after them.

    The reports of the process's use follow each other without a gap, so a gap shows lost lines.
    """
    usage = log["usage"]
    start_us, end_us = np.sort(usage["start_us"])[1:], np.sort(usage["end_us"])[:-1]
    missing = start_us - end_us > _WRITTEN_WITHIN_US / 2
    for from_us, until_us in log.unread_us:
        missing &= (end_us > until_us) | (start_us < from_us)
    lost = [*zip(end_us[missing], start_us[missing], strict=True)]
    lost += [(at_us, at_us) for at_us in log.lost_at_us]
    if not lost:
        return []
    fetched_us, updated_us = np.sort(log["fetches"]["start_us"]), np.sort(log["updates"]["at_us"])
    gaps = np.concatenate([_long_gaps(fetched_us), _long_gaps(updated_us)])
    holes = set()
    for from_us, until_us in lost:
        is_near = gaps[:, 0] <= until_us + _WRITTEN_WITHIN_US
        near = gaps[is_near & (gaps[:, 1] >= from_us - _WRITTEN_WITHIN_US)]
        if len(near):
            first_us, last_us = near[:, 0].min(), near[:, 1].max()
            first_us = updated_us[updated_us <= first_us].max(initial=0) or first_us
            later_us = fetched_us[fetched_us >= last_us]
            holes.add((float(first_us), float(later_us[0] if len(later_us) else last_us)))
    return sorted(holes)


def without_holes(log: Log, holes: list[tuple[float, float]]) -> Log:
    """Each is marked as the recorder marks what it had to drop."""
    if not holes:
        return log
    whole = log.copy()
    for name in {"fetches", "updates", "epoch_start", "epoch_end"} & log.arrays.keys():
        at_us = log[name]["at_us" if name == "updates" else "start_us"]
        inside = np.any([(at_us > first) & (at_us < last) for first, last in holes], axis=0)
        whole.arrays[name] = log.arrays[name][~inside]
    marks = np.array([(last_us, 0) for _, last_us in holes])
    whole.arrays["dropped"] = np.concatenate([log.arrays.get("dropped", marks[:0]), marks])
    return whole


def _long_gaps(moments_us: Floats) -> Floats:
    """Rows of a start and an end."""
    gaps = np.column_stack([moments_us[:-1], moments_us[1:]])
    if not len(gaps):
        return gaps
    lengths_us = np.diff(moments_us)
    return np.asarray(gaps[lengths_us > _LONG_OVER_USUAL * np.median(lengths_us)])
