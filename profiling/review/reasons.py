"""One run's time by what it went into, read from the attribution."""

from collections import defaultdict
from typing import Literal, cast, get_args

import numpy as np
from msgspec import Struct

from ..diagnosis import Diagnosis, Finding, Incident, job_size
from ..diagnosis.stops import ended
from ..diagnosis.team import COMPUTE
from ..model import Device, Outline, Run, column

Reason = Literal[
    "trained",
    # Lost in training steps, by cause. Compute is lost only as far as a finding says so.
    "input",
    "transfer",
    "communication",
    "idle",
    "compute",
    # The other activities
    "start_up",
    "compile",
    "evaluation",
    "checkpoint",
    "paused",
    "shut_down",
    # Of a failure
    "redone",
    "between_starts",
    "hung",
]
LOSSES: tuple[Reason, ...] = get_args(Reason)[1:]
IN_TRAINING: tuple[Reason, ...] = get_args(Reason)[:6]
IN_THE_PACE: tuple[Reason, ...] = (*IN_TRAINING, "evaluation", "checkpoint")  # as `compare` has it
ONCE: tuple[Reason, ...] = ("start_up", "shut_down")


class Saves(Struct, frozen=True, kw_only=True):
    count: int
    interval_s: float  # of training between two saves
    unsaved_s: float  # of training after the last one


def reason_of(finding: Finding) -> Reason:
    return finding.cause if finding.activity == "training" else cast(Reason, finding.activity)


def seconds_by_reason(run: Run, diagnosis: Diagnosis, with_warm_up: bool) -> dict[Reason, float]:
    """The mean over the devices. The sum is the process's life, or the length of a profile."""
    lives_ms = [diagnosis.attribution.activity_ms(device.id) for device in run.devices]
    lives_ms = [life_ms for life_ms in lives_ms if any(life_ms.values())]
    seconds: dict[Reason, float] = defaultdict(float)
    shares = _training_shares(run, diagnosis, with_warm_up)
    for life_ms in lives_ms:
        for activity, time_ms in life_ms.items():
            parts = shares if activity == "training" else {cast(Reason, activity): 1.0}
            for reason, share in parts.items():
                seconds[reason] += share * time_ms / 1000 / len(lives_ms)
    for incident in _not_yet_counted(diagnosis):
        activity, cause = incident.part
        if activity == "training":  # the minutes have counted any compiling
            lost_s = min(incident.lost_ms / 1000, seconds["trained"])
            seconds["trained"] -= lost_s
            seconds["compute" if cause == "unmeasured" else cause] += lost_s
    if diagnosis.hang is not None:
        seconds["hung"] = diagnosis.hang.since_s or 0.0
        # After the last step of a job that still hangs, nothing has been counted.
        seconds["shut_down" if diagnosis.step_count else "start_up"] -= seconds["hung"]
    return {reason: float(time_s) for reason, time_s in seconds.items() if time_s > 0}


def _not_yet_counted(diagnosis: Diagnosis) -> list[Incident]:
    """An excerpt holds none. In steps that were read, compute is lost only as a finding."""
    if diagnosis.run.outline is not None:
        return diagnosis.incidents if diagnosis.unread_shares else []
    if any((finding.activity, finding.cause) == COMPUTE for finding in diagnosis.losses):
        return []
    return [incident for incident in diagnosis.incidents if incident.part == COMPUTE]


def _training_shares(run: Run, diagnosis: Diagnosis, with_warm_up: bool) -> dict[Reason, float]:
    attribution = diagnosis.attribution
    findings = [finding for finding in diagnosis.losses if finding.activity == "training"]
    found_causes = {finding.cause for finding in findings}
    times_ms: dict[Reason, float] = defaultdict(float)
    wall_ms = 0.0
    for device_id in attribution.ids.tolist():
        counted = diagnosis.after_warm_up[attribution.model_rows(device_id)] | with_warm_up
        for part, step_ms in attribution.parts(device_id)[1].items():
            activity, cause = part
            time_ms = float(step_ms[counted].sum())
            wall_ms += time_ms
            if activity != "training":
                continue
            # An accelerator may work on while the host waits, so such a wait proves no loss.
            is_proven = cause in found_causes or not attribution.is_bound(
                run.device(device_id), part
            )
            is_lost = is_proven and cause not in ("compute", "unmeasured")
            times_ms[cast(Reason, cause) if is_lost else "trained"] += time_ms

    slowed_devices = sum(
        finding.running_share * finding.devices_slowed
        for finding in findings
        if finding.cause == "compute" and not finding.tentative
    )
    times_ms["compute"] = min(wall_ms * slowed_devices / job_size(run), times_ms["trained"])
    times_ms["trained"] -= times_ms["compute"]
    total_ms = sum(times_ms.values())
    if not total_ms:
        return {"trained": 1.0}
    return {reason: time_ms / total_ms for reason, time_ms in times_ms.items()}


def saves_of(run: Run, diagnosis: Diagnosis) -> Saves | None:
    """None if no save was seen. Often only one rank saves, so this is of the one that does most."""
    if run.outline is not None:
        return _saves_in(run.outline, ended(run) == "finished")
    saves = (_saves_on(device, diagnosis) for device in run.devices)
    return max(filter(None, saves), key=lambda own: own.count, default=None)


def _saves_in(outline: Outline, has_finished: bool) -> Saves | None:
    """To the minute."""
    training_s = outline.minutes["training_ms"].to_numpy() / 1000
    rows = np.flatnonzero(outline.minutes["checkpoint_ms"])
    if not len(rows):
        return None
    unsaved_s = 0.0 if has_finished else training_s[rows[-1] :].sum()
    interval_s = (training_s.sum() - unsaved_s) / len(rows)
    return Saves(count=len(rows), interval_s=float(interval_s), unsaved_s=float(unsaved_s))


def _saves_on(device: Device, diagnosis: Diagnosis) -> Saves | None:
    saving_ms = column(device.iterations, "checkpoint_ms")
    if saving_ms is None or device.iterations is None:
        return None
    rows = np.flatnonzero(saving_ms > 0)
    saves_at_the_end = _saves_after_its_steps(device)
    if not len(rows) and not saves_at_the_end:
        return None
    parts = diagnosis.attribution.parts(device.id)[1]
    training_ms = np.sum([ms for part, ms in parts.items() if part[0] == "training"], axis=0)
    # A save lies in the gap before its step, or in the last step's tail.
    last_step = device.iterations.iloc[-1]
    is_in_tail = last_step.get("tail_ms", 0) > 0 and saving_ms[-1] > last_step.get("gap_ms", 0)
    first_unsaved = len(training_ms) if saves_at_the_end or is_in_tail else rows[-1]
    count = len(rows) + saves_at_the_end
    return Saves(
        count=count,
        interval_s=float(training_ms[:first_unsaved].sum()) / 1000 / count,
        unsaved_s=float(training_ms[first_unsaved:].sum()) / 1000,
    )


def _saves_after_its_steps(device: Device) -> bool:
    outside = device.outside_steps
    if outside is None:
        return False
    is_save = (outside["activity"] == "checkpoint") & (outside["time_ms"] > 0)
    return bool((is_save & ~outside["is_before"]).any())
