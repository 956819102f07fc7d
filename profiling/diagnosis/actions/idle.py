"""What to change where an accelerator idles, and no batch is late."""

import re
from typing import TYPE_CHECKING

from ...analysis.accelerator import busy_share
from ...analysis.figures import device_queue_counts
from ...model import IdleReason
from .. import thresholds
from . import low_ends
from .action import Action, Kind

if TYPE_CHECKING:
    from ..findings import Finding

_ALLOCATES = re.compile(r"malloc|free$|freehost|hostalloc|mem(map|unmap|create|release)", re.I)
_SYNCHRONISES = re.compile(r"synchronize|aten::item|_local_scalar_dense", re.I)
# Each reason's cure, and how much of its time that saves. None where that cannot be foreseen.
_CURES: dict[IdleReason, tuple[Kind, float | None]] = {
    "cpu_work": ("less_cpu_work", 1 / 2),
    "collecting": ("fewer_collections", 1),
    "emptying_cache": ("keep_cache", 1),
    "launching": ("launch_less", None),
    "waiting": ("fewer_device_waits", None),
}
_WORTH_A_CURE = 0.25  # of the idle time


def most_gain(finding: "Finding") -> float | None:
    """That of an accelerator that never idles. None where this is no limit, or unknown."""
    if finding.cause not in ("input", "idle") or not finding.is_a_loss_as_it_runs:
        return None
    busy = busy_share(finding.device_steps.between(finding.step_range))
    if not busy:
        return None
    # A rank's busy time holds its waiting for peers, which the finding's own share allows for.
    return 1 / max(min(busy, 1 - finding.running_share), 0.01)


def for_idle_reasons(finding: "Finding") -> list[Action]:
    """From what the host did in the idle time, the largest part first."""
    shares, actions = dict(finding.idle_reasons), []
    if shares and finding.device.facts.detects_anomalies:
        # Its checks in the backward pass look like launches, so those are no advice of their own.
        actions.append(Action(kind="no_anomaly_detection"))
        shares.pop("launching", None)
        shares.pop("detecting_anomalies", None)
    for reason, share in shares.items():
        kind, saved = _CURES[reason]
        if reason == "cpu_work" and not finding.is_in_the_model(reason):
            kind = "cheaper_line"
        if share >= _WORTH_A_CURE or saved == 1:
            actions.append(_at_its_line(finding, reason, Action(kind=kind), saved))
    if actions and (name := finding.device.facts.suggested_fetch):
        actions.append(Action(kind="name_fetch", target=name))
    return actions


def _at_its_line(
    finding: "Finding", reason: IdleReason, action: Action, saved: float | None
) -> Action:
    line, share = finding.line_for(reason), finding.idle_reasons[reason] * finding.running_share
    if line is not None and line.share >= thresholds.LEAST_LINE_SHARE:
        action = action.at_line(line.file, line.line)
        share *= line.share
    elif action.kind == "cheaper_line":  # a library's callback or logger
        stage = finding.stages[0]
        action = Action(kind="cheaper_stage", target=stage.name)
        share = stage.share * finding.running_share
    if saved is None:
        return action
    likely = saved * share
    return action.saving(low_ends.IDLE_TIME * likely, likely, likely, upper_bound=False)


def for_idle_time(finding: "Finding") -> Action:
    """Where no stack samples tell what the host did."""
    if finding.launched_share >= 0.5:
        return Action(kind="check_streams")
    name, share = finding.idle_call or ("", 0.0)
    if share >= 0.5 and _ALLOCATES.search(name):
        return Action(kind="steady_allocator")
    if share >= 0.5 and not _SYNCHRONISES.search(name):
        return Action(kind="cheaper_call", target=name)
    if finding.device_steps.wait_ms is not None or finding.rules_out_data:
        is_in_long_gaps = finding.gaps is not None and finding.gaps.short_share < 0.5
        return Action(kind="find_long_gaps" if is_in_long_gaps else "launch_less")
    queue = device_queue_counts(finding.device.batches)
    enough = queue is not None and queue.batches >= thresholds.STEPS_FOR_A_VERDICT
    if queue is not None and enough and queue.empty > thresholds.MOSTLY * queue.batches:
        return Action(kind="loader_settings", settings={"num_workers": None})
    return Action(kind="record_waits")
