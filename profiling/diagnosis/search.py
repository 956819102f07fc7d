"""The search for findings: which losses count, and what each costs."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..analysis import stacks
from ..analysis.steps import (
    by_part,
    part_of,
)
from . import thresholds
from .attribute import Attribution
from .findings import Finding, job_size
from .losses import Loss, losses_of
from .patterns import Shape
from .team import Team


def find_findings(attribution: Attribution, teams: list[Team]) -> list[Finding]:
    """Costliest first."""
    size = job_size(attribution.run)
    findings: list[Finding] = []
    alone: list[Finding] = []
    for team in teams:
        is_whole_job = len(team.devices) > 1 or len(attribution.steps.firsts) == 1
        found = [
            _finding(attribution, team, loss, size if is_whole_job else 1)
            for loss in losses_of(team, attribution)
        ]
        found = [f for f in found if f.running_share >= _least_share(f) and not _is_ordinary(f)]
        # Last, since this asks for the actions, and so may run the replay.
        found = [f for f in found if not _is_small_and_incurable(f)]
        (findings if is_whole_job else alone).extend(_as_attributed(attribution, team, found))
    findings = sorted(findings + _joined(alone), key=lambda finding: -finding.cost_share)
    return findings + _of_start_up(attribution)


def _as_attributed(attribution: Attribution, team: Team, findings: list[Finding]) -> list[Finding]:
    """A finding that is nearly all of a part states that part's share, as the charts do.

    The rest, such as the hand-over of finished batches, only helps to decide that it is one.
    """
    parts = [part_of(f.activity, f.cause) if f.is_a_loss_as_it_runs else None for f in findings]
    stated = []
    for finding, part in zip(findings, parts, strict=True):
        if part is not None and parts.count(part) == 1:
            share = _running_share(attribution, team, finding, part)
            scale = share / finding.running_share
            if abs(scale - 1) <= thresholds.NEARLY_ALL_OF_A_PART:
                finding = replace(
                    finding, running_share=share, cost_share=scale * finding.cost_share
                )
        stated.append(finding)
    return stated


def _running_share(attribution: Attribution, team: Team, finding: Finding, part: str) -> float:
    device = finding.device
    numbers, by_activity = attribution.parts(device.id, finding.model)
    span_ms = attribution.steps.span_ms[attribution.model_rows(device.id, finding.model)]
    is_warm_up = np.isin(numbers, team.cluster.numbers[: team.warm_up])
    part_ms = by_part(by_activity).get(part, 0 * span_ms)
    running_ms = attribution.wall_ms(device) - span_ms[is_warm_up].sum()
    return float(part_ms[~is_warm_up].sum() / running_ms)


def _of_start_up(attribution: Attribution) -> list[Finding]:
    """Every job imports its libraries, so only the rest of a start can be a finding."""
    if "outside_steps" not in attribution.run.tables or not len(attribution.ids):
        return []
    device = attribution.run.device(int(attribution.ids[0]))
    time_ms = attribution.activity_ms(device.id)
    life_ms = sum(time_ms.values()) - time_ms["paused"]
    stages = stacks.stages(stacks.samples(device, activity="start_up", in_workers=False))
    own_ms = time_ms["start_up"] * sum(s.share for s in stages if s.kind != "importing")
    if own_ms < max(thresholds.START_UP_SHARE * life_ms, thresholds.LEAST_START_UP_MS):
        return []
    return [
        Finding(
            run=attribution.run,
            activity="start_up",
            cause="compute",
            shape=Shape(pattern=None, steps=np.empty(0, np.int64)),
            at_fault=tuple(map(attribution.run.device, attribution.ids.tolist())),
            holds_up_others=False,
            lightest=(),
            model=None,
            is_main_model=True,
            step_count=0,
            tentative=False,
            lost_ms=time_ms["start_up"],
            cost_share=time_ms["start_up"] / life_ms,
            running_share=time_ms["start_up"] / life_ms,
            upper_bound=False,
            devices_slowed=job_size(attribution.run),
        )
    ]


def _is_ordinary(finding: Finding) -> bool:
    """What any job has: one short stall, or another program now and then."""
    if finding.is_kept_from_its_core and finding.running_share < thresholds.OVERHEAD_SHARE:
        return True
    is_lone = finding.pattern == "spikes" and len(finding.steps) == 1 and not finding.shape.marked
    is_chosen = finding.step_range is not None
    return is_lone and not is_chosen and finding.lost_ms < thresholds.LEAST_LONE_STALL_MS


def _is_small_and_incurable(finding: Finding) -> bool:
    """A little work that is spread so thinly that no change could gain much."""
    if finding.running_share >= thresholds.SMALL_LOSS_SHARE or not finding.is_a_loss_as_it_runs:
        return False
    return bool(finding.stages) and not finding.actions


def _finding(attribution: Attribution, team: Team, loss: Loss, devices_slowed: int) -> Finding:
    cluster = team.cluster
    other_models_ms = attribution.wall_ms(cluster.devices[0]) - float(
        cluster.source.span_ms[cluster.rows_of(0)].sum()
    )
    if len(team.devices) > 1 and cluster.source.column("model") is None:
        other_models_ms = 0.0  # steps that its peers lack
    warm_up_ms = float(cluster.span_ms[:, : team.warm_up].sum(axis=1).max())
    running_ms = float(team.span_ms.sum()) + other_models_ms
    wall_ms = running_ms + warm_up_ms
    if loss.activity in ("evaluation", "checkpoint") or loss.shape.pattern == "warm_up":
        running_ms = wall_ms  # these are counted in all steps
    return Finding(
        run=attribution.run,
        activity=loss.activity,
        cause=loss.cause,
        shape=loss.shape,
        at_fault=loss.at_fault,
        holds_up_others=loss.holds_up_others,
        lightest=loss.lightest,
        model=cluster.model_of(team.devices.index(loss.at_fault[0])),
        is_main_model=bool(attribution.is_main[cluster.rows[0, 0]]),
        step_count=len(team.numbers),
        tentative=len(cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT,
        lost_ms=loss.lost_ms,
        cost_share=loss.lost_ms / wall_ms,
        running_share=loss.lost_ms / running_ms,
        upper_bound=attribution.is_bound(loss.at_fault[0], (loss.activity, loss.cause)),
        devices_slowed=devices_slowed,
        step_range=attribution.step_range,
    )


def _least_share(finding: Finding) -> float:
    # Every pipeline takes a moment over its first batch, so that is no news unless it is costly.
    if finding.shape.pattern == "warm_up" and finding.cause != "input":
        return thresholds.WARM_UP_SHARE
    if finding.cause == "input" and finding.device.facts.accelerator_polled:
        exposed_ms, wait_ms = map(finding.mean_of, ("exposed_wait_ms", "wait_ms"))
        if exposed_ms is not None and wait_ms is not None and 4 * exposed_ms < wait_ms:
            return thresholds.HIDDEN_WAIT_SHARE
    return thresholds.FINDING_SHARE


def _joined(findings: list[Finding]) -> list[Finding]:
    """Devices that suffer alike, each on its own, share a finding at their mean cost."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for one in sorted(findings, key=lambda finding: -finding.running_share):
        model = "main" if one.is_main_model else one.model
        groups[one.activity, one.cause, one.pattern, one.period, one.operator, model].append(one)
    return [
        replace(
            group[0],
            at_fault=tuple(dict.fromkeys(one.device for one in group)),
            cost_share=float(np.mean([one.cost_share for one in group])),
            running_share=float(np.mean([one.running_share for one in group])),
            devices_slowed=len(group),
        )
        for group in groups.values()
    ]
