"""The evidence for a finding, as one sentence with numbers."""

from ..analysis.figures import device_queue_counts
from ..analysis.operators import input_use
from ..analysis.steps import main_steps
from ..quantities import counted, duration, id_ranges, ordinal, whole_percent
from . import thresholds
from .context import Context
from .names import accelerator_name, capitalized, device_names, device_noun, operator_name


def evidence(context: Context) -> str:
    clauses = [_shape(context), *_support(context)]
    return capitalized("; ".join(clause for clause in clauses if clause)) + "."


def _measure(context: Context) -> str:
    """What was timed, as the subject of a clause."""
    loss = context.loss
    if loss.cause == "compute" and not context.steps.sees_accelerator:
        measure = "the time outside the input pipeline"
    elif loss.cause == "transfer" and context.steps.column("transfer_wait_ms") is None:
        measure = "copying"
    else:
        measure = {
            "input": "the wait",
            "transfer": "the wait",
            "compute": "compute",
            "communication": "communication",
            "idle": "idle time",
        }[loss.cause]
    if loss.holds_up_others and context.pattern != "rotating":
        return f"{measure} on {device_names(loss.devices)} beyond the others'"
    return measure


def _shape(context: Context) -> str:
    loss, shape, measure = context.loss, context.loss.shape, _measure(context)
    usual, affected = duration(shape.usual_ms), duration(shape.affected_ms)
    against = f", against {usual} otherwise" if shape.usual_ms > 0.01 * shape.affected_ms else ""
    of_steps = f"{len(shape.steps):,} of {counted(loss.step_count, 'step')}"
    if shape.pattern == "stage_imbalance":
        return (
            f"the heaviest stage computes for {affected} a step and the lightest for {usual}, "
            f"so even stages would save up to {whole_percent(loss.running_share)} of a step"
        )
    match context.pattern:
        case "warm_up":
            mean = " on average" if len(shape.steps) > 1 else ""
            return f"{_steps(context)} took {affected}{mean}, against {usual} later"
        case "rotating":
            return (
                f"in {of_steps}, one {device_noun(loss.devices)} is on average {affected} later "
                f"than the others, and {len(loss.devices):,} of them take turns at it"
            )
        case "periodic" | "spikes" if shape.marked == "evaluation":
            return f"evaluation batches add a wait of {affected} to {_steps(context)}"
        case "periodic":
            every = ordinal(shape.period or 0)
            return f"about every {every} step, {measure} is {affected}{against}"
        case "epoch_start":
            apart = f", {shape.period:,} steps apart" if shape.period else ""
            return f"{measure} is {affected} in {_steps(context)}{apart}{against}"
        case "spikes":
            regular = ", with no period" if len(shape.steps) >= 3 else ""
            if context.is_between_epochs:
                regular = ", between epochs"
            verb = "averages" if len(shape.steps) > 1 else "is"
            return f"{measure} {verb} {affected} in {_steps(context)}{against}{regular}"
        case "drift":
            return f"{measure} climbs from {usual} at step {shape.from_step} to {affected} a step"
        case "shift":
            return f"{measure} jumps from {usual} to {affected} a step at step {shape.from_step}"
        case "cold_start" if context.begins_at_once:
            return f"{measure} is {affected} a step until step {shape.to_step}, then {usual}"
        case "cold_start" | "steady" if shape.to_step is not None:
            return f"{measure} is {affected} a step in {_steps(context)}{against}"
        case "steady":
            few = loss.step_count < thresholds.STEPS_FOR_A_PATTERN
            caveat = ", too few to show a finer pattern" if few else ""
            return f"{measure} averages {affected} in {of_steps}{caveat}"
    return (
        f"{measure} takes {duration(shape.lost_ms)} in {counted(loss.step_count, 'step')}, "
        "too few to tell a pattern"
    )


def _steps(context: Context) -> str:
    numbers = context.loss.shape.steps
    if len(numbers) > 10_000 and context.loss.shape.to_step is None:
        return counted(len(numbers), "step")
    main = context.steps is main_steps(context.device)
    model = "" if main else f" of model {context.loss.model}"
    return f"step{'s' if len(numbers) > 1 else ''} {id_ranges(numbers.tolist(), most=5)}{model}"


def _support(context: Context) -> list[str]:
    loss, device = context.loss, context.device
    clauses = []
    if context.is_garbage_collection:
        clauses.append("recorded garbage collections cover most of it")
    if context.pattern in ("warm_up", "rotating"):
        return clauses
    exposed_ms = context.mean_of("exposed_wait_ms") if loss.cause == "input" else None
    if exposed_ms is not None and (wait_ms := context.mean_of("wait_ms")):
        clauses.append(
            f"that counts only time with the {accelerator_name(device)} idle, which is "
            f"{whole_percent(min(exposed_ms / wait_ms, 1))} of the host's wait"
        )
    if context.operator is not None and context.operator_row is not None:
        clauses.append(_operator(context, context.operator))
    elif loss.cause in ("input", "transfer") and (queue := device_queue_counts(device.batches)):
        full = loss.cause == "transfer" or context.is_hand_over
        state = f"holds {queue.mean_level:.1f} batches on average"
        if not full:
            state = f"is empty for {queue.empty:,} of {counted(queue.batches, 'batch', 'batches')}"
        clauses.append(f"the device queue {state}")
    if loss.cause == "idle" and context.steps.wait_ms is None:
        clauses.append("the cause was not recorded: it may be data or other host work")
    return clauses


def _operator(context: Context, operator: int) -> str:
    assert context.device.operators is not None and context.operator_row is not None
    name = operator_name(context.device, operator)
    output = f"{context.operator_row['queue_use']:.0%}"
    feeding = input_use(context.device.operators, operator)
    if feeding is None:
        return f"the output queue of the source {name} is only {output} full"
    return f"the input queue of {name} is {feeding:.0%} full and its output {output}"
