"""A finding's headline: who loses how much time, to what, and when."""

from ..analysis.steps import main_steps
from ..diagnosis import Finding, thresholds
from ..quantities import counted, duration, whole_percent
from .accelerator import unused_gpu, why_idle
from .names import (
    ACTIVITY_NAMES,
    accelerator_name,
    as_text,
    device_names,
    device_noun,
    operator_name,
)

# From here on, the host's call says what the idle time is about.
MOST_OF_IT = 0.5
WORTH_NAMING = 0.2


def headline_beside(first: Finding, second: Finding) -> str:
    """Two shares of one cause on the same devices add up, and must not read as rivals."""
    is_other_work = first.cause != "input" and first.activity != second.activity
    if is_other_work or (first.cause, first.devices) != (second.cause, second.devices):
        return headline(second).partition("; ")[0]
    when = _when(second).removeprefix(",") or f" in {second.activity}"
    return f"another {whole_percent(second.running_share)} is lost{when}"


def headline(finding: Finding) -> str:
    """Lower case and without a full stop, so that the verdict can build on it."""
    share = f"{whole_percent(finding.running_share)} of the time"
    cost = f"up to {share}" if finding.upper_bound else share
    shape = finding.shape
    if finding.activity == "start_up":
        return (
            f"start-up takes {duration(finding.lost_ms)} before the first step, which is "
            f"{whole_percent(finding.running_share)} of the job"
        )
    if shape.pattern == "warm_up":
        return f"{_start(finding)} takes {whole_percent(finding.running_share)} of the capture"
    if shape.pattern == "stage_imbalance":
        return (
            f"pipeline stages are uneven: compute takes {duration(shape.affected_ms)} a step on "
            f"{device_names(finding.at_fault)} and {duration(shape.usual_ms)} on "
            f"{device_names(finding.lightest)}"
        )
    if finding.pattern == "rotating":
        late = "waits for data" if finding.cause == "input" else "is late"
        noun = device_noun(finding.at_fault)
        return f"a different {noun} {late} each time and holds up the rest, which costs {cost}"
    if finding.cause == "input":
        return _input(finding, cost)
    if finding.holds_up_others:
        return f"{_lag(finding)}{_holding(finding)}, which costs {cost}{_when(finding)}"
    return _shared_loss(finding, cost) + _when(finding)


def _start(finding: Finding) -> str:
    if finding.activity == "compile":
        return "the first compilation"
    resumes = 2 * (finding.mean_of("resume_ms") or 0) * len(finding.steps) > finding.lost_ms
    return "reading batches that are thrown away, as on resuming," if resumes else "warm-up"


def subject(finding: Finding) -> tuple[str, str]:
    """The subject, and the ending of its verbs."""
    devices, total = finding.at_fault, len(finding.run.devices)
    if total == 1:
        return "training", "s"
    if len(devices) == total:
        noun = device_noun(devices)
        return (f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"), ""
    return device_names(devices), "s" if len(devices) == 1 else ""


def _holding(finding: Finding) -> str:
    if not finding.holds_up_others:
        return ""
    others = finding.devices_slowed - len(finding.at_fault)
    return f" and hold{subject(finding)[1]} up the other{f' {others:,}' if others > 1 else ''}"


def _when(finding: Finding) -> str:
    shape = finding.shape
    model = "" if finding.is_main_model else f" of model {finding.model}"
    match finding.pattern:
        case _ if finding.activity == "compile":
            return f", in {counted(len(shape.steps), 'step')}"
        case _ if finding.activity == "evaluation" and finding.cause != "input":
            return f", every {shape.period:,} steps" if shape.period else ""
        case "periodic" if finding.activity == "evaluation":
            return f", in the evaluation every {shape.period:,} steps"
        case "periodic" if finding.activity == "checkpoint":
            return f", every {shape.period:,} steps"
        case _ if finding.activity != "training":
            return ", during evaluation" if finding.activity == "evaluation" else ""
        case "periodic":
            kind = "bursts" if finding.cause == "input" else "pauses"
            return f", in {kind} every {shape.period:,} steps{model}"
        case "epoch_start" if shape.marked:
            return ", at the start of each epoch"
        case "epoch_start":
            return f", every {shape.period:,} steps, most likely as an epoch starts"
        case "spikes":
            if len(shape.steps) == 1:
                return ", in one long stall"
            return f", in {len(shape.steps):,} stalled steps of {finding.step_count:,}"
        case "drift":
            return ", and more with every step"
        case "shift":
            return f", after a jump at step {shape.from_step}{model}"
        case "cold_start" if _begins_at_once(finding):
            return f", until step {shape.to_step}{model}"
        case "cold_start" | "steady" if shape.to_step is not None:
            return f", in steps {shape.from_step}–{shape.to_step}{model}"
    return ""


def _begins_at_once(finding: Finding) -> bool:
    earlier = finding.device_steps.numbers < finding.steps[0]
    return int(earlier.sum()) < thresholds.STEPS_FOR_A_VERDICT


def _input(finding: Finding, cost: str) -> str:
    (who, ending), device = subject(finding), finding.device
    if finding.holds_up_others and len(finding.at_fault) > 1:
        text = f"{who} wait for data {_own_waits(finding)}{_holding(finding)}, which costs {cost}"
        return text + _when(finding) + _bottleneck(finding)
    if finding.device_steps.column("exposed_wait_ms") is not None and not finding.holds_up_others:
        where = "" if who == "training" else f" of {who}"
        text = f"waiting for data idles the {accelerator_name(device)}{where} {cost}"
    else:
        who = "the job" if who == "training" and finding.activity != "training" else who
        or_core = f", or {_crowded_by(finding)}," if is_crowded_out(finding) else ""
        text = f"{who} wait{ending} for data{or_core} {cost}"
    when, holding = _when(finding), _holding(finding)
    text += when + ("," if when and holding else "") + holding
    return text + _bottleneck(finding)


def _bottleneck(finding: Finding) -> str:
    if finding.operator is not None:
        return f"; the bottleneck is {operator_name(finding.device, finding.operator)}"
    settings = finding.loader_settings
    is_plain = settings.get("kind", "DataLoader") == "DataLoader"
    if settings.get("workers") == 0 and is_plain and not settings.get("in_background"):
        return f"; {'the' if finding.activity == 'training' else 'that'} loader has no workers"
    return ""


def _own_waits(finding: Finding) -> str:
    """Stragglers may take turns, so the cost is not the wait of each."""
    shares = []
    for device in finding.at_fault:
        steps = main_steps(device)
        assert steps is not None
        steps = steps.between(finding.step_range)
        running = slice(max(len(steps) - finding.step_count, 0), None)
        input_ms = steps.activity_parts[finding.activity, "input"]
        shares.append(float(input_ms[running].sum() / steps.span_ms[running].sum()))
    least, most = whole_percent(min(shares)), whole_percent(max(shares))
    return f"{most if least == most else f'{least} to {most}'} of the time each,"


def _crowded_by(finding: Finding) -> str:
    if finding.limit is not None and finding.limit.because == "lock":
        return "for the lock that the loading thread holds"
    return "for a core that loader workers hold"


def is_crowded_out(finding: Finding) -> bool:
    if finding.activity != "training" or finding.device_steps.sees_accelerator:
        return False
    crowded_ms = (finding.mean_of("crowded_out_ms") or 0) * len(finding.steps)
    return crowded_ms >= WORTH_NAMING * finding.lost_ms


def _lag(finding: Finding) -> str:
    who, ending = subject(finding)
    verb = "is" if ending else "are"
    if finding.activity != "training":
        if finding.activity == "checkpoint":
            return f"{who} save{ending} checkpoints"
        return f"{who} {'compile' if finding.activity == 'compile' else 'evaluate'}{ending}"
    if finding.cause == "transfer":
        return f"{who} {verb} slow to get batches to the {accelerator_name(finding.device)}"
    if finding.cause == "idle":
        return f"{who} leave{ending} the {accelerator_name(finding.device)} idle"
    if finding.device_steps.sees_accelerator:
        return f"{who} compute{ending} for longer"
    if finding.is_host_work:
        return f"{who} {verb} busy with work outside the model"
    return f"{who} {verb} slow outside the input pipeline"


def _shared_loss(finding: Finding, cost: str) -> str:
    (who, ending), device, steps = subject(finding), finding.device, finding.device_steps
    everyone = len(finding.at_fault) == len(finding.run.devices)
    accelerator = f"the {accelerator_name(device)}" + ("" if everyone else f" of {who}")
    if finding.activity in ACTIVITY_NAMES:
        what = {"checkpoint": " checkpoints", "compile": " again"}.get(finding.activity, "")
        where = "" if everyone else f" on {who}"
        return f"{ACTIVITY_NAMES[finding.activity]}{what} takes {cost}{where}"
    if finding.cause == "transfer":
        if steps.column("transfer_wait_ms") is not None:
            return (
                f"{who} wait{ending} {cost} for the transfer of batches that are ready on the host"
            )
        copies = "unpinned copies" if device.facts.pinned_memory is False else "copies"
        return f"{copies} to {accelerator} cost {cost}"
    if finding.cause == "compute":
        where = "to extra compute" if steps.sees_accelerator else "outside the input pipeline"
        where = "to work outside the model and the loader" if finding.is_host_work else where
        if finding.is_host_work and steps.wait_ms is None:
            where = "to work outside the model"
        return f"{who} lose{ending} {cost} {where}"
    if finding.cause == "communication":
        if finding.pattern not in ("steady", None):
            return f"slow communication costs {cost}"
        if device.facts.communication_includes_update:
            return f"gradient exchange and weight update take {cost}"
        return f"communication that compute does not hide takes {cost}"
    if finding.is_unused_gpu:
        return unused_gpu(finding, cost)
    if not steps.sees_accelerator or (steps.wait_ms is None and steps.model is not None):
        return f"{cost} passes between steps"
    text = f"{accelerator} idles {cost}"
    if why := why_idle(finding):
        return text + why
    if finding.launched_share >= MOST_OF_IT:
        return f"{text}, mostly with its next work already launched"
    if finding.idle_call is not None and finding.idle_call[1] >= MOST_OF_IT:
        return f"{text}, mostly while the host is in `{as_text(finding.idle_call[0])}`"
    return text if steps.wait_ms is None else f"{text} for reasons other than data"
