"""The sentences that open each page, and a finding's lines."""

from collections.abc import Sequence

import numpy as np

from ..analysis.figures import DeviceFigures
from ..analysis.operators import inputs_by_id
from ..analysis.ranks import Cluster
from ..analysis.slowest import SlowStep, longest_by_its_gap
from ..analysis.stacks import HotLine, Stage
from ..analysis.steps import Steps, median, part_of
from ..diagnosis import Diagnosis, Finding, thresholds
from ..diagnosis.time_budget import TimeBudget
from ..model import Device, column
from ..quantities import counted, duration, number, whole_percent
from ..wording import (
    capitalized,
    cause_name,
    cluster_sentence,
    cure,
    cure_sentences,
    device_noun,
    finding_cost,
    finding_title,
    next_action,
    operator_name,
    stage_name,
    will_not_help,
)
from .drawing import part_name
from .rank_charts import mean_per_device
from .stack_charts import place_of
from .time_charts import Split

_MOST_ACTIONS = 3
_SELDOM_EMPTY = 0.1  # of the batches


def advice_lines(diagnosis: Diagnosis, whole: Diagnosis) -> list[tuple[str, str]]:
    """The verdict's cure, with a label for each action. `whole` is of all steps."""
    top = diagnosis.top
    if diagnosis.tentative and not whole.tentative and not diagnosis.is_stopped:
        return [("Next", "Pick a longer range, or open one of these steps on Iterations.")]
    if top is None or next_action(diagnosis) != cure(top):
        return [("Next", next_action(diagnosis))]
    first, *others = cure_sentences(top)[:_MOST_ACTIONS]
    lines = [("Next", first), *(("Or", other) for other in others)]
    if useless := will_not_help(top):
        lines.append(("Will not help", useless))
    return lines


def cost_beyond_the_verdict(diagnosis: Diagnosis) -> str:
    """The verdict's sentence has the share, unless it is about uneven stages."""
    top = diagnosis.top
    if top is None or diagnosis.tentative or diagnosis.is_stopped:
        return ""
    if top.pattern == "stage_imbalance":
        return capitalized(finding_cost(top))
    if top.device_hours_per_day is None:
        return ""
    bound = "Up to a" if top.upper_bound else "A"
    return f"{bound} projected {number(top.device_hours_per_day)} device-hours a day"


def shares_note(diagnosis: Diagnosis, device: Device, budget: TimeBudget) -> str:
    """What the shares are of, and how the verdict's own differs from them if it does."""
    sentences = ["Shares are of the steps' time after warm-up."]
    noun, top = device_noun(diagnosis.run.devices), diagnosis.top
    if any(f.holds_up_others and not f.concerns(device.id) for f in diagnosis.findings):
        sentences.append(f"Waiting for a late {noun} counts as that {noun}'s cause.")
    if top is not None and not diagnosis.tentative:
        part = part_of(top.activity, top.cause)
        share, stated = budget.shares.get(part, 0.0), whole_percent(top.running_share)
        if whole_percent(share) != stated and share > top.running_share:
            name = part_name(part, diagnosis.sees_accelerator)
            sentences.append(f"The verdict's {stated} is the part of “{name}” that it explains.")
        elif whole_percent(share) != stated:
            sentences.append(f"The verdict's {stated} is of the job, not of this selection alone.")
    return " ".join(sentences)


def wait_sentence(
    diagnosis: Diagnosis, device: Device, figures: DeviceFigures, budget: TimeBudget
) -> str:
    wait, own, share = figures.get_next, budget.own_input_share, budget.input_share
    assert wait is not None
    noun = device_noun(diagnosis.run.devices)
    text = f"A fetch waits {duration(wait.mean_ms)} on average"
    if own is not None and share is not None and share - own >= thresholds.FINDING_SHARE:
        text += (
            f". Input takes {whole_percent(share)} of the time, but only {whole_percent(own)} is "
            f"this {noun}'s own: the rest is waiting for a late {noun}"
        )
    elif share is not None and figures.timing.exposed_wait_share is not None:
        text += f", and input idles the accelerator {whole_percent(share)} of the time"
    elif share is not None:
        text += f", and input takes {whole_percent(share)} of the time"
        text += _beyond_the_fetches(diagnosis, device, share)
    if (evaluation := budget.shares.get("evaluation input", 0)) >= thresholds.FINDING_SHARE:
        text += f". Evaluation's input takes another {whole_percent(evaluation)}"
    if wait.mean_ms > 3 * wait.p50_ms and wait.max_ms >= 5:
        return (
            f"{text}. The usual one takes only {duration(wait.p50_ms)}: long waits of up to "
            f"{duration(wait.max_ms)} make the difference."
        )
    return f"{text}."


def _beyond_the_fetches(diagnosis: Diagnosis, device: Device, input_share: float) -> str:
    """Short waits beside a large input share would read as a contradiction."""
    wait_share = diagnosis.timings_after_warm_up[device.id].wait_share
    has_loader_starts = column(device.iterations, "loader_start_ms") is not None
    if wait_share is None or not has_loader_starts:
        return ""
    if input_share - wait_share < thresholds.FINDING_SHARE:
        return ""
    return (
        f". Fetches take only {whole_percent(wait_share)}: the rest is the loader starting, or "
        "slowing the loop"
    )


def model_title(steps: Steps) -> str:
    """msprof files the framework's own step marks under an id that is no model's."""
    return "framework steps" if steps.overlay else f"model {steps.model}"


def queue_sentence(figures: DeviceFigures, findings: Sequence[Finding], is_stopped: bool) -> str:
    """The counts alone prove nothing. Where they seem to speak against the waits, it says why."""
    queue = figures.device_queue
    assert queue is not None
    counts = f"empty for {queue.empty:,} of {counted(queue.batches, 'batch', 'batches')}"
    if queue.full is not None:
        counts += f" and full for {queue.full:,}"
    if is_stopped:
        return f"Training has stopped. Until then, the device queue was {counts}."
    if figures.get_next is None:
        return f"The device queue is {counts}. What that costs is unknown without get-next times."

    losses = [f for f in findings if f.activity == "training" and f.pattern != "warm_up"]
    waiting = next((finding for finding in losses if finding.cause == "input"), None)
    if waiting is not None and waiting.limit is not None and waiting.limit.kind == "hand_over":
        return f"Batches are ready in time, but slow to hand over: the device queue is {counts}."
    if waiting is not None and queue.empty:
        when = {"epoch_start": " as each epoch starts", "spikes": " now and then"}
        behind = f"falls behind{when.get(waiting.pattern or '', '')}"
        return f"The pipeline {behind}: the device queue is {counts}."
    if waiting is not None:
        return (
            f"Steps wait for data, although the device queue is {counts}. Its level is read only "
            "once a batch, and does not show these stalls: see Get-next."
        )
    if any(finding.cause == "transfer" for finding in losses):
        return f"Steps wait for the transfer, and not for the pipeline: the queue is {counts}."
    if queue.empty <= _SELDOM_EMPTY * queue.batches:
        return f"The pipeline keeps up: the device queue is {counts}."
    on_device = figures.get_next_queue
    if on_device is not None and on_device.empty < queue.empty:
        why = "Batches go straight on to the get-next queue, on the accelerator."
    else:
        why = "Batches are taken as soon as they are ready, so there is little in reserve."
    return f"Steps hardly wait for data, although the device queue is {counts}. {why}"


def why_no_queue(device: Device) -> tuple[str, str]:
    """A title, and the reason or how to record it."""
    facts, is_recording = device.facts, device.loaders is not None
    is_data_loader = facts.loader_kind in ("DataLoader", None)
    if facts.framework == "MindSpore" and not is_recording:
        return "The device queue was not recorded", "Profile with `data_process=True`."
    if facts.loader_kind == "function" or (
        is_data_loader and (facts.workers == 0 or facts.uses_worker_processes is False)
    ):
        return (
            "The training loader has no queue",
            "Without workers, the training loop makes each batch itself when it asks for it.",
        )
    if is_recording or facts.script or facts.framework not in ("PyTorch", None):
        how = "This loader does not tell how many batches it has ready. See Get-next for its waits."
    else:
        how = (
            "For a PyTorch DataLoader with workers, record it with "
            "`stallscope record --output runs -- python train.py`."
        )
    return "The loader's queue was not recorded", how


def slowest_sentence(
    steps: Steps, slowest: Sequence[SlowStep], gaps: Sequence[SlowStep], noun: str = "device"
) -> str:
    """Leads with the step whose bar is tallest. `gaps` are of the same model."""
    top = slowest[0]
    if (tallest := longest_by_its_gap(steps)) is not None:
        text = (
            f"Step {tallest.iteration} stands out: with the time between it and its neighbours it "
            f"takes {duration(tallest.span_ms)}, which is {duration(tallest.excess_ms)} over the "
            f"median. Cause: {step_cause(tallest, steps.sees_accelerator, noun)}."
        )
        if top.stands_out and top.iteration != tallest.iteration:
            text += f" By duration, step {top.iteration} is slowest: {duration(top.duration_ms)}."
        return text
    if len(steps) == 1:
        return f"Step {top.iteration} is the only one, and takes {duration(top.duration_ms)}."
    if top.stands_out:
        text = (
            f"Step {top.iteration} is the slowest: {duration(top.duration_ms)}, which is "
            f"{duration(top.excess_ms)} over the median. "
            f"Cause: {step_cause(top, steps.sees_accelerator, noun)}."
        )
    else:
        text = (
            f"No step stands out: the slowest takes {duration(top.duration_ms)} and the median "
            f"{duration(steps.median_duration_ms)}."
        )
    if gaps:
        gap = max(gaps, key=lambda step: step.excess_ms)
        text += f" The longest gap is {duration(gap.gap_ms)}, before step {gap.iteration}."
    return text


def ranks_sentence(
    diagnosis: Diagnosis, cluster: Cluster, lesser_model: int | None, show_hosts: bool = True
) -> str:
    """Only the training loop is searched for a straggler, so another model gets its own figures."""
    if lesser_model is None:
        return cluster_sentence(diagnosis.run, diagnosis, show_hosts)
    noun, step_ms = device_noun(cluster.devices), mean_per_device(cluster.span_ms)
    slowest, fastest = int(np.nanargmax(step_ms)), int(np.nanargmin(step_ms))
    text = f"Model {lesser_model} runs {counted(len(cluster.numbers), 'step')}"
    if duration(step_ms[slowest]) == duration(step_ms[fastest]):
        text += f", of {duration(step_ms[slowest])} on every {noun}."
    else:
        text += (
            f", of {duration(step_ms[fastest])} on {noun} {cluster.ids[fastest]} to "
            f"{duration(step_ms[slowest])} on {noun} {cluster.ids[slowest]}."
        )
    titles = [finding_title(f) for f in diagnosis.losses if f.model == lesser_model]
    return " ".join([text, *titles, "Only the training loop is searched for a straggler."])


def step_sentence(split: Split, step: int, duration_ms: float) -> str:
    """One step's time by part, largest first, against the median step's. The parts sum to it."""
    row = int((split.numbers == step).argmax())
    parts = [
        f"{split.name(part).lower()} {duration(time_ms[row])}"
        + f" (usually {duration(median(time_ms))})" * (len(time_ms) > 1)
        for part, time_ms in sorted(split.parts.items(), key=lambda item: -item[1][row])
        if time_ms[row] >= 0.001 * split.span_ms[row] > 0
    ]
    text = f"It takes {duration(duration_ms)}"
    if duration(split.span_ms[row]) != duration(duration_ms):
        text += f", or {duration(split.span_ms[row])} with the time between it and its neighbours"
    return text + f": {', '.join(parts)}" * bool(parts) + "."


def stages_sentence(who: str, stages: Sequence[Stage]) -> str:
    top = stages[0]
    if top.ms_per_sample is None:
        return f"{who} {whole_percent(top.share)} of the sampled time in {stage_name(top)}."
    sample_ms = top.ms_per_sample / top.share
    return (
        f"{who} {duration(sample_ms)} on a sample, {whole_percent(top.share)} of it in "
        f"{stage_name(top)}."
    )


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


def step_cause(step: SlowStep, sees_accelerator: bool, noun: str) -> str:
    if step.activity != "training":
        cause = part_name(part_of(step.activity, step.cause or "unmeasured"), True).lower()
    elif step.cause is None:
        cause = "unmeasured"
    else:
        cause = cause_name(step.cause, sees_accelerator)
    return cause if step.held_up_by is None else f"{cause}, on {noun} {step.held_up_by}"
