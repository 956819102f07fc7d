"""A run's losses, put into words and ordered by cost."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from ..analysis.operators import bottleneck_operator
from ..analysis.steps import Cause, main_steps, timed_steps
from ..model import Ints, Run
from ..quantities import counted
from . import thresholds
from .advice import advice, needs_more_workers
from .context import Context
from .evidence import evidence
from .headlines import headline
from .lockstep import Lockstep
from .losses import Loss, Pattern
from .single_device import device_losses
from .synchronous import synchronous_losses
from .replay import recommend

_HOURS_PER_DAY = 24


@dataclass(frozen=True, kw_only=True)
class Finding:
    cause: Cause
    pattern: Pattern | None
    devices: tuple[int, ...]  # at fault, not those held up
    holds_up_others: bool
    model: int | None
    operator: int | None
    period: int | None
    from_step: int | None
    steps: Ints = field(repr=False)
    cost_share: float  # of wall time
    running_share: float  # of wall time after warm-up: what it costs as the job goes on
    devices_slowed: int
    device_hours_per_day: float | None
    headline: str
    evidence: str
    advice: str
    will_not_help: str
    gain: str | None = None

    @property
    def cure(self) -> str:
        return " ".join(filter(None, (self.advice, self.gain)))

    def concerns(self, device_id: int) -> bool:
        return not self.devices or device_id in self.devices


def job_size(run: Run) -> int:
    return max(len(run.devices), *(device.facts.world_size or 0 for device in run.devices))


def find_findings(run: Run, lockstep: Lockstep | None) -> list[Finding]:
    losses = synchronous_losses(lockstep, job_size(run)) if lockstep else []
    judged = set(lockstep.cluster.devices) if lockstep else set()
    apart = []
    for device in run.devices:
        for steps in timed_steps(device):
            is_main = steps is main_steps(device)
            # A start-up graph that runs once or twice is no training loop.
            if device not in judged if is_main else len(steps) >= thresholds.STEPS_FOR_A_VERDICT:
                apart += device_losses(device, steps, job_size(run) if len(run.devices) == 1 else 1)
    findings = [
        _in_words(Context(run, loss))
        for loss in losses + _grouped(apart)
        if loss.running_share >= _least_share(loss)
    ]
    return sorted(findings, key=lambda finding: -finding.cost_share)


def _least_share(loss: Loss) -> float:
    # Every pipeline takes a moment over its first batch, so that is no news unless it is costly.
    if loss.shape.pattern == "warm_up" and loss.cause != "input":
        return thresholds.WARM_UP_SHARE
    return thresholds.FINDING_SHARE


def _grouped(losses: list[Loss]) -> list[Loss]:
    """Devices that suffer alike, each on its own, share a finding at their mean cost."""
    groups: dict[object, list[Loss]] = defaultdict(list)
    for loss in losses:
        if loss.running_share >= thresholds.FINDING_SHARE or loss.shape.pattern == "warm_up":
            device = loss.devices[0]
            operator = bottleneck_operator(device.operators) if loss.cause == "input" else None
            main = main_steps(device)
            model = "main" if main and main.model == loss.model else loss.model
            groups[loss.cause, loss.shape.pattern, loss.shape.period, operator, model].append(loss)
    merged = []
    for group in groups.values():
        group.sort(key=lambda loss: -loss.running_share)
        merged.append(
            replace(
                group[0],
                devices=tuple(dict.fromkeys(loss.devices[0] for loss in group)),
                cost_share=float(np.mean([loss.cost_share for loss in group])),
                running_share=float(np.mean([loss.running_share for loss in group])),
                devices_slowed=sum(loss.devices_slowed for loss in group),
            )
        )
    return merged


def _in_words(context: Context) -> Finding:
    loss, shape = context.loss, context.loss.shape
    nobody = shape.pattern in ("rotating", "stage_imbalance")
    recurs = not context.tentative and shape.pattern != "warm_up"
    cure, will_not_help = advice(context)
    return Finding(
        cause=loss.cause,
        pattern=context.pattern,
        devices=() if nobody else tuple(sorted(device.id for device in loss.devices)),
        holds_up_others=loss.holds_up_others,
        model=loss.model,
        operator=context.operator,
        period=shape.period,
        from_step=shape.from_step,
        steps=shape.steps,
        cost_share=loss.cost_share,
        running_share=loss.running_share,
        devices_slowed=loss.devices_slowed,
        device_hours_per_day=(
            loss.running_share * loss.devices_slowed * _HOURS_PER_DAY if recurs else None
        ),
        headline=headline(context),
        evidence=evidence(context),
        advice=cure,
        will_not_help=will_not_help,
        gain=_gain(context) if recurs and needs_more_workers(context) else None,
    )


def _gain(context: Context) -> str | None:
    prediction = recommend(context.run, context.device)
    if prediction is None or prediction.workers is None:
        return None
    gain = (
        f"With {counted(prediction.workers, 'worker')}, expect about {prediction.speedup:.1f}× "
        f"the throughput ({prediction.low:.1f}–{prediction.high:.1f}×)"
    )
    # No rhythm shows this count, and a busy host makes several workers look like one.
    guessed = prediction.current.workers_from == "period" and prediction.current.workers == 1
    return f"{gain}, if there is 1 worker now." if guessed else f"{gain}."
