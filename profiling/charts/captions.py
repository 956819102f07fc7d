"""The sentences that open each page, and a finding's lines."""

from collections.abc import Sequence

import numpy as np

from ..analysis.figures import DeviceFigures, QueueCounts
from ..analysis.operators import inputs_by_id
from ..analysis.slowest import SlowStep
from ..analysis.stacks import HotLine
from ..analysis.steps import Steps
from ..diagnosis import Finding
from ..model import Device, column
from ..quantities import counted, duration, whole_percent
from ..wording import cause_name, operator_name
from .stack_charts import place_of
from .time_charts import Split


def wait_sentence(figures: DeviceFigures) -> str:
    wait, timing = figures.get_next, figures.timing
    assert wait is not None
    text = f"A fetch waits {duration(wait.mean_ms)} on average"
    if timing.wait_share is not None:
        text += f", which is {whole_percent(timing.wait_share)} of the time"
    if timing.exposed_wait_share is not None:
        text += f" ({whole_percent(timing.exposed_wait_share)} with the accelerator idle)"
    if wait.mean_ms > 3 * wait.p50_ms and wait.max_ms >= 5:
        return (
            f"{text}. The usual one takes only {duration(wait.p50_ms)}: long waits of up to "
            f"{duration(wait.max_ms)} make the difference."
        )
    return f"{text}."


def queue_sentence(queue: QueueCounts, findings: Sequence[Finding], wait_known: bool) -> str:
    """The counts alone prove nothing, so the answer comes from the findings."""
    counts = f"empty for {queue.empty:,} of {counted(queue.batches, 'batch', 'batches')}"
    if queue.full is not None:
        counts += f" and full for {queue.full:,}"
    causes = {finding.cause for finding in findings if finding.pattern != "warm_up"}
    if "input" in causes:
        return f"The pipeline falls behind: the device queue is {counts}."
    if "transfer" in causes:
        return f"The pipeline keeps up, but the transfer does not: the device queue is {counts}."
    if not wait_known:
        return f"The device queue is {counts}. What that costs is unknown without get-next times."
    return f"The pipeline keeps up: the device queue is {counts}, with no starvation to speak of."


def slowest_sentence(steps: Steps, slowest: Sequence[SlowStep], gaps: Sequence[SlowStep]) -> str:
    top = slowest[0]
    text = (
        f"No step stands out: the slowest takes {duration(top.duration_ms)} and the median "
        f"{duration(steps.median_duration_ms)}."
    )
    if len(steps) == 1:
        text = f"Step {top.iteration} is the only one, and takes {duration(top.duration_ms)}."
    elif top.stands_out:
        text = (
            f"Step {top.iteration} is the slowest: {duration(top.duration_ms)}, which is "
            f"{duration(top.excess_ms)} over the median. "
            f"Cause: {step_cause(top, steps.sees_accelerator)}."
        )
    if gaps:
        gap = max(gaps, key=lambda step: step.excess_ms)
        model = "" if gap.model is None else f" of model {gap.model}"
        text += f" The longest gap is {duration(gap.gap_ms)}, before step {gap.iteration}{model}."
    return text


def step_sentence(split: Split, step: int, duration_ms: float) -> str:
    """One step's time by part, largest first, against the median step's. The parts sum to it."""
    row = int((split.numbers == step).argmax())
    parts = [
        f"{split.name(part).lower()} {duration(time_ms[row])}"
        + f" (usually {duration(float(np.median(time_ms)))})" * (len(time_ms) > 1)
        for part, time_ms in sorted(split.parts.items(), key=lambda item: -item[1][row])
        if time_ms[row] >= 0.001 * split.span_ms[row] > 0
    ]
    text = f"It takes {duration(duration_ms)}"
    if duration(split.span_ms[row]) != duration(duration_ms):
        text += f", or {duration(split.span_ms[row])} with the time between it and its neighbours"
    return text + f": {', '.join(parts)}" * bool(parts) + "."


def lines_sentence(who: str, line: HotLine) -> str:
    call = f", which calls {line.call}" if line.call else ""
    return f"{who} {whole_percent(line.share)} of the sampled time in {place_of(line)}{call}."


def operators_sentence(device: Device, starved: bool, bottleneck: int | None) -> str:
    own_ms = column(device.operators, "own_ms")
    if bottleneck is not None and device.operators is not None and own_ms is not None:
        share = own_ms[device.operators["id"] == bottleneck][0] / (np.nansum(own_ms) or 1)
        return (
            f"{operator_name(device, bottleneck)} is the slow stage: it takes "
            f"{whole_percent(share)} of the pipeline's time while training waits."
        )
    if bottleneck is not None and device.operators is not None:
        is_source = not inputs_by_id(device.operators)[bottleneck]
        before = "it is where the data comes from" if is_source else "data backs up before it"
        return (
            f"{operator_name(device, bottleneck)} starves training: {before}, "
            "and the queues run dry after it."
        )
    if starved:
        return "Training waits for data, but the profile singles out no operator."
    if device.fetches is None:
        return "No operator is blamed: without get-next times, no wait is established."
    return "No operator is blamed: the pipeline does not starve this device."


def step_cause(step: SlowStep, sees_accelerator: bool) -> str:
    if step.cause is None:
        return "unmeasured"
    cause = cause_name(step.cause, sees_accelerator)
    return cause if step.held_up_by is None else f"{cause}, on device {step.held_up_by}"
