"""A finding in one clause: who loses how much time, and to what."""

from ..quantities import duration, whole_percent
from .context import Context
from .names import accelerator_name, device_names, device_noun, operator_name


def headline(context: Context) -> str:
    """Lower case and without a full stop, so that the verdict can build on it."""
    loss = context.loss
    share = whole_percent(loss.running_share)
    if loss.shape.pattern == "warm_up":
        return f"warm-up takes {share} of the capture"
    if loss.shape.pattern == "stage_imbalance":
        return (
            f"pipeline stages are uneven: compute takes {duration(loss.shape.affected_ms)} a step "
            f"on {device_names(loss.devices)} and {duration(loss.shape.usual_ms)} "
            f"on {device_names(loss.lightest)}"
        )
    if context.pattern == "rotating":
        late = "waits for data" if loss.cause == "input" else "is late"
        return (
            f"a different {device_noun(loss.devices)} {late} each time and holds up the rest, "
            f"which costs {share} of the time"
        )
    if loss.cause == "input":
        return _input(context, share)
    return _CLAUSES[loss.cause](context, share) + _when(context)


def _who(context: Context) -> tuple[str, str]:
    """The subject, and the ending of its verbs."""
    devices, total = context.loss.devices, len(context.run.devices)
    if total == 1:
        return "training", "s"
    if len(devices) == total:
        noun = device_noun(devices)
        return (f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"), ""
    return device_names(devices), "s" if len(devices) == 1 else ""


def _holding(context: Context) -> str:
    if not context.loss.holds_up_others:
        return ""
    others = context.loss.devices_slowed - len(context.loss.devices)
    return f" and hold{_who(context)[1]} up the other{f' {others:,}' if others > 1 else ''}"


def _when(context: Context) -> str:
    shape = context.loss.shape
    match context.pattern:
        case "periodic" if shape.marked == "evaluation":
            return f", in the evaluation every {shape.period} steps"
        case "periodic":
            kind = "bursts" if context.loss.cause == "input" else "pauses"
            return f", in {kind} every {shape.period:,} steps"
        case "epoch_start" if shape.marked:
            return ", at the start of each epoch"
        case "epoch_start":
            return f", every {shape.period:,} steps, most likely as an epoch starts"
        case "spikes" if shape.marked == "evaluation":
            return ", during evaluation"
        case "spikes":
            return ", in one long stall" if len(shape.steps) == 1 else ", in rare long stalls"
        case "drift":
            return ", and more with every step"
        case "shift":
            return f", after a jump at step {shape.from_step}"
        case "cold_start" if context.begins_at_once:
            return f", until step {shape.to_step}"
        case "cold_start" | "steady" if shape.to_step is not None:
            return f", in steps {shape.from_step}–{shape.to_step}"
    return ""


def _input(context: Context, share: str) -> str:
    who, ending = _who(context)
    device, steps = context.device, context.steps
    if steps.column("exposed_wait_ms") is not None and not context.loss.holds_up_others:
        where = "" if who == "training" else f" of {who}"
        text = f"waiting for data idles the {accelerator_name(device)}{where} {share} of the time"
    else:
        text = f"{who} wait{ending} for data {share} of the time"
    text += _when(context) + ("," if _when(context) and _holding(context) else "")
    text += _holding(context)
    if context.operator is not None:
        return f"{text}; the bottleneck is {operator_name(device, context.operator)}"
    if device.facts.uses_worker_processes is False and context.loss.shape.marked is None:
        return f"{text}; the loader has no workers" if device.facts.framework == "PyTorch" else text
    return text


def _transfer(context: Context, share: str) -> str:
    who, ending = _who(context)
    if context.steps.column("transfer_wait_ms") is not None:
        return (
            f"{who} wait{ending} {share} of the time for the transfer of batches that are "
            f"ready on the host{_holding(context)}"
        )
    copies = "unpinned copies" if context.device.facts.pinned_memory is False else "copies"
    where = "" if who == "training" else f" of {who}"
    return f"{copies} to the {accelerator_name(context.device)}{where} cost {share} of the time"


def _compute(context: Context, share: str) -> str:
    who, ending = _who(context)
    seen = context.steps.sees_accelerator
    if context.loss.holds_up_others:
        verb = "is" if ending else "are"
        slow = f"compute{ending} slowly" if seen else f"{verb} slow outside the input pipeline"
        return f"{who} {slow}{_holding(context)}, which costs {share} of the time"
    where = "to extra compute" if seen else "outside the input pipeline"
    return f"{who} lose{ending} {share} of the time {where}"


def _communication(context: Context, share: str) -> str:
    if context.pattern not in ("steady", None):
        return f"slow communication costs {share} of the time"
    if context.device.facts.communication_includes_update:
        return f"gradient exchange and weight update take {share} of the time"
    return f"communication that compute does not hide takes {share} of the time"


def _idle(context: Context, share: str) -> str:
    who, _ = _who(context)
    device = context.device
    if context.loss.holds_up_others:
        return f"{who} idle{_who(context)[1]}{_holding(context)}, which costs {share} of the time"
    if context.steps.wait_ms is None and device.facts.framework != "PyTorch":
        return f"{share} of the time passes between steps"
    where = "" if len(context.loss.devices) == len(context.run.devices) else f" of {who}"
    reason = "" if context.steps.wait_ms is None else " for reasons other than data"
    return f"the {accelerator_name(device)}{where} idles {share} of the time{reason}"


_CLAUSES = {
    "transfer": _transfer,
    "compute": _compute,
    "communication": _communication,
    "idle": _idle,
}
