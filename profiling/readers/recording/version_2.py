"""Versions 2 and 3: how much of a rank's files is read, and what to say of them."""

import numpy as np

from ...errors import ProfileError
from ...notices import Notice
from ...quantities import duration
from ..contract import Part, Reading, ReadOptions
from ..tree import File
from . import activities, excerpts, life, remarks, repairs
from .device import read_device
from .log import Log
from .packed import PackedRank
from .parsing import read_log

# Following keeps the last 20 to 30 minutes of a long recording, so that a refresh stays quick.
_FOLLOWED_US, _LET_GO_US = 20 * 60 * 10**6, 10 * 60 * 10**6
_FEWEST_ROWS_TO_SHORTEN, _FEWEST_STEPS_FOLLOWED = 100_000, 200
# These name no file, so that a run has each once and not once per rank.
_NO_END = Notice(
    "cut_off",
    "The recording has no end: the job is still running, was killed, or could no longer write. "
    "The figures cover what was recorded.",
)
_RECENT_PART = Notice(
    "ignored",
    "Follow shows only the recent part of this long recording. Turn it off to see all of it.",
)
_KILLED = Notice("cut_off", "The job was killed. The figures cover the time before.")
_TRIAL = Notice(
    "trial",
    "This is a tuning's trial: it was ended early, and its settings may not be the script's own.",
)
_COULD_NOT_WRITE = Notice(
    "cut_off",
    "The recording has no end: the recorder could no longer write, as on a full disk, and the job "
    "went on without it. The figures cover what was recorded.",
)
_NO_STACKS = Notice(
    "not_recorded",
    "The recording came near its bound on size, so its later stacks were not kept. Every step was. "
    "`--max-mb` sets the bound.",
)
_TOO_LARGE = Notice(
    "cut_off",
    "The recording reached its bound on size, and the job went on without it. The figures cover "
    "what was recorded. `--max-mb` sets the bound.",
)


def read_part(part: Part, options: ReadOptions) -> Reading:
    assert part.device_id is not None
    file, wanted = part.files[0], excerpts.Wanted.of(part)
    packed = PackedRank(part) if len(part.files) > 1 else None
    if packed is None:
        log = read_log(file, _recent_part if options.follow else None)
        if log.is_packed:
            raise ProfileError(f"{file.label}: the files {file.path.stem}.* beside it are missing.")
    else:
        log = packed.log() if wanted is None else excerpts.log_of(packed, wanted)
    log, notices = _repaired(file, log)
    try:
        device, more_notices = read_device(part.device_id, file, log)
    except ProfileError as error:
        if packed is None or not packed.notices:
            raise
        raise ProfileError(" ".join(packed.notices)) from error
    notices += _notices_on_lines(file, log)
    if packed is None:
        notices += [] if log.since_us is None else [_RECENT_PART]
    else:
        if wanted is not None:
            device, log, on_end = excerpts.with_the_rest(device, log, packed, wanted)
            more_notices += on_end
        notices += packed.notices + ([] if packed.minutes["has_stacks"].all() else [_NO_STACKS])
    if log.until_us is None:
        notices += _notices_on_end(part, file, log, follow=options.follow)
    return Reading((device,), (*more_notices, *notices))


def _repaired(file: File, log: Log) -> tuple[Log, list[Notice]]:
    notices = []
    if repairs.has_repeats(log):
        log = repairs.without_repeats(log)
        notices.append(remarks.lines_twice(file))
    if holes := repairs.find_holes(log):
        lost = duration(sum(last_us - first_us for first_us, last_us in holes) / 1e3)
        text = f"lines are missing in its middle, so {lost} of the job is left out"
        notices.append(Notice("lost_events", f"{file.label}: {text}."))
    return repairs.without_holes(log, holes), notices


def _recent_part(log: Log) -> Log:
    """Cut at a round time, so that the ranks of a job keep the same steps."""
    last_us = max(log["fetches"]["start_us"].max(initial=0), log["updates"]["at_us"].max(initial=0))
    cut_us = (last_us - _FOLLOWED_US) // _LET_GO_US * _LET_GO_US
    if (
        cut_us <= (log.since_us or 0)
        or sum(map(len, log.arrays.values())) < _FEWEST_ROWS_TO_SHORTEN
    ):
        return log
    starts_us = activities.step_starts_us(log)
    step = min(int(np.searchsorted(starts_us, cut_us)), len(starts_us) - _FEWEST_STEPS_FOLLOWED)
    return log.since(int(starts_us[step]), step) if step > 0 else log


def _notices_on_lines(file: File, log: Log) -> list[Notice]:
    notices = []
    if log.header is None:
        text = f"{file.label}: line 1 is damaged, so the job's rank and date are unknown."
        notices.append(Notice("damaged", text))
    elif log.header.trial:
        notices.append(_TRIAL)
    if log.lines.skipped.count:
        notices.append(log.lines.skipped.notice(file))
    if count := int(log["dropped"]["count"].sum()):
        notices.append(remarks.dropped(file, count, "record"))
    return notices


def _notices_on_end(part: Part, file: File, log: Log, *, follow: bool) -> list[Notice]:
    if log.end is not None and log.end.reason == "fault":
        text = f"the recorder stopped itself before the job ended ({log.end.detail or 'a fault'})"
        return [Notice("cut_off", f"{file.label}: {text}. The figures cover the time before.")]
    if log.end is not None and log.end.reason == "size":
        return [_TOO_LARGE]
    if life.how_it_ended(log) == "killed":
        return [_KILLED]
    if part.hints.get("could_not_write"):
        return [_COULD_NOT_WRITE]
    return [_NO_END] if log.end is None and not follow else []
