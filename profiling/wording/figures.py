"""The figures that bear a finding out."""

from ..analysis.figures import QueueCounts, batches_of, device_queue_counts
from ..analysis.operators import input_use
from ..analysis.steps import StepRange, rows_between
from ..diagnosis import Finding, thresholds
from ..model import Device, column
from ..quantities import counted, duration, id_ranges, ordinal, whole_percent
from .accelerator import idle_evidence
from .headlines import MOST_OF_IT, WORTH_NAMING, is_crowded_out, subject
from .names import (
    ACTIVITY_NAMES,
    accelerator_name,
    as_text,
    capitalized,
    device_names,
    device_noun,
    operator_name,
)


def figures(finding: Finding) -> str:
    clauses = [_shape(finding), *_support(finding)]
    return capitalized("; ".join(clause for clause in clauses if clause)) + "."


def empty_queue(device: Device, step_range: StepRange | None = None) -> str:
    queue = _queue(device, step_range)
    if queue is None or queue.batches < thresholds.STEPS_FOR_A_VERDICT:
        return ""
    return f"the device queue is empty for {queue.empty:,} of {queue.batches:,} batches"


def _queue(device: Device, step_range: StepRange | None) -> QueueCounts | None:
    batches = device.batches if step_range is None else batches_of(device, None, step_range)
    return device_queue_counts(batches)


def _measure(finding: Finding) -> str:
    """What was timed, as the subject of a clause."""
    steps = finding.device_steps
    if finding.holds_up_others:
        return f"the delay that {device_names(finding.at_fault)} cause{subject(finding)[1]}"
    if finding.activity != "training":
        if finding.cause == "input":
            return "the wait for evaluation batches"
        return ACTIVITY_NAMES[finding.activity]
    if finding.cause == "compute" and not steps.sees_accelerator:
        return "that work" if finding.is_host_work else "the time outside the input pipeline"
    if finding.cause == "transfer" and steps.column("transfer_wait_ms") is None:
        return "copying"
    names = {"compute": "compute", "communication": "communication", "idle": "the idle time"}
    return names.get(finding.cause, "the wait")


def _shape(finding: Finding) -> str:
    shape, measure = finding.shape, _measure(finding)
    usual, affected = duration(shape.usual_ms), duration(shape.affected_ms)
    against = f", against {usual} otherwise" if shape.usual_ms > 0.01 * shape.affected_ms else ""
    of_steps = (
        f"{len(shape.steps):,} of {counted(max(finding.step_count, len(shape.steps)), 'step')}"
    )
    if shape.pattern == "stage_imbalance":
        return (
            f"the heaviest stage computes for {affected} a step and the lightest for {usual}, "
            f"so even stages would save up to {whole_percent(finding.running_share)} of a step"
        )
    match finding.pattern:
        case "warm_up":
            mean = " on average" if len(shape.steps) > 1 else ""
            return f"{_steps(finding)} took {affected}{mean}, against {usual} later"
        case "rotating":
            return (
                f"in {of_steps}, one {device_noun(finding.at_fault)} is on average {affected} "
                f"later than the others, and {len(finding.at_fault):,} of them take turns at it"
            )
        case "periodic":
            return (
                f"about every {ordinal(shape.period or 0)} step, {measure} takes "
                f"{affected}{against}"
            )
        case "epoch_start":
            apart = f", {shape.period:,} steps apart" if shape.period else ""
            return f"{measure} takes {affected} in {_steps(finding)}{apart}{against}"
        case "spikes":
            verb = "averages" if len(shape.steps) > 1 else "takes"
            return f"{measure} {verb} {affected} in {_steps(finding)}{against}"
        case "drift":
            return f"{measure} climbs from {usual} at step {shape.from_step} to {affected} a step"
        case "shift":
            return f"{measure} jumps from {usual} to {affected} a step at step {shape.from_step}"
        case "cold_start" | "steady" if shape.to_step is not None:
            return f"{measure} takes {affected} a step in {_steps(finding)}{against}"
        case "steady":
            few = finding.step_count < thresholds.STEPS_FOR_A_PATTERN
            caveat = ", which are too few to show a finer pattern" if few else ""
            return f"{measure} averages {affected} in {of_steps}{caveat}"
    if finding.step_count == 1:
        return f"{measure} takes {duration(finding.lost_ms)} in the only step"
    steps = counted(finding.step_count, "step")
    return f"{measure} takes {duration(finding.lost_ms)} in {steps}, too few to tell a pattern"


def _steps(finding: Finding) -> str:
    numbers = finding.steps
    if len(numbers) > 10_000 and finding.shape.to_step is None:
        return counted(len(numbers), "step")
    model = "" if finding.is_main_model else f" of model {finding.model}"
    return f"step{'s' if len(numbers) > 1 else ''} {id_ranges(numbers.tolist(), most=5)}{model}"


def _support(finding: Finding) -> list[str]:
    device, cause = finding.device, finding.cause
    clauses = []
    if finding.is_garbage_collection:
        clauses.append("recorded garbage collections cover most of it")
    if finding.is_uneven_batches:
        clauses.append("those are the steps with the longer batches")
    if finding.pattern in ("warm_up", "rotating"):
        return clauses
    exposed_ms = finding.mean_of("exposed_wait_ms") if cause == "input" else None
    if exposed_ms is not None and (wait_ms := finding.mean_of("wait_ms")):
        clauses.append(
            f"that counts only time with the {accelerator_name(device)} idle, which is "
            f"{whole_percent(min(exposed_ms / wait_ms, 1))} of the host's wait"
        )
    if cause == "input" and is_crowded_out(finding):
        crowded = duration(finding.mean_of("crowded_out_ms") or 0)
        clauses.append(f"{crowded} of it a step is lost outside the fetches")
    if finding.operator is not None:
        clauses.append(_operator(device, finding.operator))
    elif cause == "transfer" or (finding.limit and finding.limit.kind == "hand_over"):
        if queue := _queue(device, finding.step_range):
            clauses.append(f"the device queue holds {queue.mean_level:.1f} batches on average")
    elif cause == "input" and finding.activity == "training":
        queue = _queue(device, finding.step_range)
        # Batches that arrive out of order fill a queue whose next batch is missing.
        if queue is not None and 2 * queue.empty >= len(finding.steps):
            clauses.append(empty_queue(device, finding.step_range))
    if cause == "idle" and not finding.is_unused_gpu:
        clauses += idle_evidence(finding) + _idle_support(finding)
    if finding.upper_bound:
        clauses.append(
            "this is the host's time, and an accelerator may be at work during some of it"
        )
    return clauses


def _idle_support(finding: Finding) -> list[str]:
    if finding.launched_share >= MOST_OF_IT:
        launched = whole_percent(finding.launched_share)
        return [
            f"in {launched} of it the next work was already launched, so neither data nor the "
            "host is the reason"
        ]
    clauses = []
    if finding.idle_call is not None and finding.idle_call[1] >= WORTH_NAMING:
        name, share = finding.idle_call
        clauses.append(f"the host spends {whole_percent(share)} of it in `{as_text(name)}`")
    if finding.rules_out_data:
        clauses.append("it lies inside the model's own work, where the loop fetches nothing")
    if finding.device_steps.wait_ms is None and not finding.idle_is_explained:
        unknown = "the cause was not recorded: it may be data or other host work"
        clauses.append(empty_queue(finding.device, finding.step_range) or unknown)
    return clauses


def _operator(device: Device, operator: int) -> str:
    assert device.operators is not None
    name, row = (
        operator_name(device, operator),
        rows_between(device.operators, "id", (operator,) * 2),
    )
    if (use := column(row, "queue_use")) is None:
        own_ms, all_ms = column(row, "own_ms"), column(device.operators, "own_ms")
        assert own_ms is not None and all_ms is not None
        share = own_ms[0] / all_ms[all_ms > 0].sum()
        return f"{name} takes {whole_percent(share)} of the pipeline's time while the loop waits"
    feeding = input_use(device.operators, operator)
    if feeding is None:
        return f"the output queue of the source {name} is only {use[0]:.0%} full"
    return f"the input queue of {name} is {feeding:.0%} full and its output {use[0]:.0%}"
