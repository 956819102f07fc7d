"""What to change where the time is not lost in the loading."""

from typing import TYPE_CHECKING

from . import low_ends
from .action import Action
from .code import cheaper_code
from .idle import for_idle_reasons, for_idle_time

if TYPE_CHECKING:
    from ..findings import Finding

_HALF_AS_OFTEN = {"times_rarer": 2}


def for_the_rest(finding: "Finding") -> list[Action]:
    if finding.shape.pattern == "stage_imbalance":
        return [Action(kind="rebalance_stages")]
    if finding.activity == "start_up":
        return _for_start_up(finding)
    if finding.pattern == "warm_up":
        sees_compiling = finding.device_steps.column("compile_ms") is not None
        may_compile = finding.activity == "compile" or not sees_compiling
        return [Action(kind="compile_cache")] if may_compile else []
    if finding.activity == "compile":
        for_shapes = finding.mean_of("recompiles_for_shape") or finding.has_new_shapes
        return [
            _saving(finding, Action(kind="fixed_shapes" if for_shapes else "find_recompile"), 1)
        ]
    if finding.activity == "checkpoint":
        return [_saving(finding, Action(kind="rarer_checkpoints", settings=_HALF_AS_OFTEN), 1 / 2)]
    if finding.activity == "evaluation":
        spread = [Action(kind="spread_evaluation")] if finding.holds_up_others else []
        return [
            *spread,
            _saving(finding, Action(kind="rarer_evaluation", settings=_HALF_AS_OFTEN), 1 / 2),
        ]
    if finding.is_unused_gpu:
        return [Action(kind="use_the_gpu", target=finding.device.facts.unused_gpu)]
    if finding.is_garbage_collection and "collecting" not in finding.idle_reasons:
        return [Action(kind="manage_garbage")]
    if named := for_idle_reasons(finding):
        return named
    if finding.cause == "transfer":
        is_pinned = finding.device.facts.pinned_memory
        return [Action(kind="smaller_transfers" if is_pinned else "overlap_transfers")]
    if finding.cause == "communication":
        return [_for_communication(finding)]
    return _for_training(finding)


def _saving(finding: "Finding", action: Action, part: float) -> Action:
    """With the gain from saving this part of the finding's time."""
    share = most = part * finding.running_share
    if action.kind in ("cheaper_line", "cheaper_stage"):
        most = 2 * share  # without it
    elif action.kind == "rarer_evaluation":  # which also ends that much of its wait for data
        evaluation_ms = finding.device_steps.known("evaluation_ms")
        if evaluation_ms is not None:
            share = most = part * float(evaluation_ms.sum()) / finding.device_steps.wall_ms
    low = low_ends.OUTSIDE_THE_LOADING * share
    return action.saving(low, share, min(1.15 * most, 0.99), finding.upper_bound)


def _for_start_up(finding: "Finding") -> list[Action]:
    stage = next(stage for stage in finding.stages if stage.kind != "importing")
    action = Action(kind="cache_start_up", target=stage.name)
    share = stage.share * finding.running_share
    return [action.saving(0, share, share, upper_bound=True)]


def _for_communication(finding: "Finding") -> Action:
    if finding.pattern not in ("steady", None):
        return Action(kind="check_network")
    if len({device.facts.stage for device in finding.run.devices}) > 1:
        return Action(kind="more_micro_batches")
    return Action(kind="overlap_communication")


def _for_training(finding: "Finding") -> list[Action]:
    shape, code = finding.shape, cheaper_code(finding)
    if finding.is_uneven_batches and not finding.is_host_work:
        return [Action(kind="group_by_length")]
    if finding.is_host_work and code is not None:
        action, share = code
        actions = [_saving(finding, action, share / 2)]
        if name := finding.device.facts.suggested_fetch:
            actions.append(Action(kind="name_fetch", target=name))
        return actions
    match finding.pattern:
        case "rotating" if 2 * len(shape.steps) >= finding.step_count:
            if finding.device_steps.column("batch_elements") is None:
                return [Action(kind="group_by_length")]
            return [Action(kind="find_pause")]
        case "periodic" | "spikes" | "rotating":
            # A pause of the host would be idle time.
            if finding.cause == "compute" and finding.device_steps.sees_accelerator:
                return [Action(kind="find_extra_work")]
            return [Action(kind="find_pause")]
        case "drift":
            return [Action(kind="find_growth")]
        case "shift" | "steady" if shape.from_step is not None:
            return [Action(kind="find_change")]
    return [Action(kind="swap_device") if finding.holds_up_others else for_idle_time(finding)]
